//! What the controller asks of the seed, and how soon it repairs what it has made.

use std::slice::from_ref;

use botanist_cli::landscape::{BOTANIST, Counterpart};
use gardener_api::extensions::{Cluster, OperatingSystemConfig, Worker};
use gardener_api::resources::ManagedResource;
use k8s_openapi::api::core::v1::{Node, Secret};
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use sandbox::AuditEvent;
use serde_json::json;

use super::status_mentions;
use crate::harness::fleet::{Fleet, condition, member};
use crate::harness::{Fault, Proxy, Stage, eventually, patch, until, until_gone};

/// All that botanist has ever made, other tests' too.
pub(super) fn lists_in_shoot(stage: &Stage, plural: &str) -> Vec<AuditEvent> {
    let requests = stage.landscape.shoot().audit(BOTANIST).unwrap().into_iter();
    requests.filter(|it| it.verb == "list" && it.resource == plural).collect()
}

/// Deletes the object, and waits until another has taken its name.
async fn comes_back<K: flow_kube::Object>(api: &Api<K>, name: &str) {
    let uid = api.get(name).await.unwrap().uid();
    api.delete(name, &<_>::default()).await.unwrap();
    until(api, name, |it| it.uid() != uid).await;
}

#[tokio::test]
async fn a_restart_costs_two_requests_per_shoot_and_health_checks_none() {
    let stage = Stage::new().await;
    let fleet = Fleet::install(&stage).await;
    let shoots = [member("calm1", 1), member("calm3", 3)];
    fleet.settle("maker", &shoots).await;

    let earlier = lists_in_shoot(&stage, "nodes").len();
    let second = fleet.start("reader", None, &["--check-period=100ms"]).await;
    let has_run = async || (second.process.reconciles_of("calm") == 2).then_some(());
    eventually("both shoots have run", has_run).await;
    let checks = || lists_in_shoot(&stage, "secrets").len();
    let checked = checks();
    eventually("the checks go on", async || (checks() > checked + 8).then_some(())).await;

    let requests = stage.landscape.seed().audit(second.user.name()).unwrap();
    let count =
        |is_it: &dyn Fn(&AuditEvent) -> bool| requests.iter().filter(|it| is_it(it)).count();
    for files in &shoots {
        let about: Vec<_> = requests.iter().filter(|it| it.uri.contains(files.name())).collect();
        let kinds: Vec<_> = about.iter().map(|it| it.resource.as_str()).collect();
        assert_eq!(kinds, ["namespaces", "secrets"], "{about:#?}");
    }
    assert_eq!(count(&|it| it.verb == "get" && it.resource == "cloudprofiles"), 1);
    assert_eq!(count(&|it| it.verb == "list" && it.resource == "workers"), 1);
    // A new connection is tried with a list of one node. A first check and a first run may race.
    let node_lists = lists_in_shoot(&stage, "nodes").split_off(earlier);
    let unpaged = node_lists.iter().filter(|it| !it.uri.contains("limit=250"));
    let unpaged: Vec<_> = unpaged.map(|it| it.uri.rsplit('&').next().unwrap()).collect();
    assert!(unpaged.len() <= 4 && unpaged.iter().all(|it| *it == "limit=1"), "{unpaged:?}");
}

#[tokio::test]
async fn a_health_check_that_fails_is_not_repeated_before_its_period() {
    let stage = Stage::new().await;
    let fleet = Fleet::install(&stage).await;
    let files = member("denied", 1);
    fleet.settle("builder", from_ref(&files)).await;

    // While the Shoot is paused, only checks go to the shoot.
    let paused = json!({"metadata": {"annotations": {"shoot.gardener.cloud/ignore": "true"}}});
    patch(&fleet.shoots, "denied", paused).await;
    let shoot = stage.landscape.shoot();
    let powerless = shoot.certificate_user("denied-checker", "nobody").unwrap();
    stage.landscape.store_kubeconfig(&files.seed_namespace(), &powerless).await.unwrap();
    let _second = fleet.start("checker", None, &[]).await;
    until(&fleet.shoots, "denied", |it| condition(it, "EveryNodeReady")["status"] == "Unknown")
        .await;
    let attempts = || shoot.audit(powerless.name()).unwrap().len();
    let after_the_check = attempts();
    tokio::time::sleep(flow::secs(2)).await;
    assert!(after_the_check > 0 && attempts() == after_the_check);
}

#[tokio::test]
async fn what_others_delete_or_edit_is_repaired_without_a_resync() {
    let stage = Stage::new().await;
    let fleet = Fleet::install(&stage).await;
    let files = member("mended", 1);
    fleet.prepare(from_ref(&files)).await;
    // Repairs that follow each other at once are slowed by the backoff.
    let replica = fleet.start("repairer", None, &["--max-backoff=100ms"]).await;
    fleet.apply(&files).await;
    fleet.healthy(&files).await;
    assert_eq!(replica.process.reconciles_of("mended"), 1);
    let (seed, namespace) = (|| stage.seed.clone(), &files.seed_namespace());

    let workers = Api::<Worker>::namespaced(seed(), namespace);
    let nodes = Api::<Node>::all(stage.shoot.clone());
    let node = nodes.list(&<_>::default()).await.unwrap().items.remove(0);
    comes_back(&workers, "mended").await;
    until(&nodes, &node.name_any(), |it| it.uid() != node.uid()).await;
    patch(&workers, "mended", json!({"spec": {"region": "elsewhere"}})).await;
    until(&workers, "mended", |it| it.spec.region == "north").await;

    let clusters = Api::<Cluster>::all(seed());
    let spec = clusters.get(namespace).await.unwrap().spec;
    patch(&clusters, namespace, json!({"spec": {"cloudProfile": {"spec": null}}})).await;
    until(&clusters, namespace, |it| it.spec == spec).await;

    let resources = Api::<ManagedResource>::namespaced(seed(), namespace);
    let resource = resources.list(&<_>::default()).await.unwrap().items.remove(0);
    patch(&resources, &resource.name_any(), json!({"spec": {"keepObjects": true}})).await;
    until(&resources, &resource.name_any(), |it| it.spec == resource.spec).await;
    let secrets = Api::<Secret>::namespaced(seed(), namespace);
    comes_back(&secrets, &resource.spec.secret_refs[0].name).await;
    fleet.healthy(&files).await;
}

#[tokio::test]
async fn after_a_restart_a_deletion_that_only_a_new_list_shows_is_repaired() {
    let stage = Stage::new().await;
    let fleet = Fleet::install(&stage).await;
    let files = member("relisted", 1);
    fleet.settle("founder", from_ref(&files)).await;

    let proxy = Proxy::start(stage.landscape.seed()).await;
    let second = fleet.start("relister", Some(&proxy), &[]).await;
    let has_run = async || (second.process.reconciles_of("relisted") == 1).then_some(());
    eventually("it has run", has_run).await;
    proxy.rule(|call| call.path.ends_with("/clusters").then_some(Fault::Status(500)));
    proxy.expire_watches();
    let is_broken =
        async || second.process.stderr().contains("cannot watch clusters").then_some(());
    eventually("the watch has broken", is_broken).await;
    let (clusters, name) = (Api::<Cluster>::all(stage.seed.clone()), files.seed_namespace());
    clusters.delete(&name, &<_>::default()).await.unwrap();
    until_gone(&clusters, &name).await;
    proxy.rule(|_| None);
    until(&clusters, &name, |_| true).await;
}

#[tokio::test]
async fn after_a_restart_an_object_that_stops_being_ours_is_noticed() {
    let stage = Stage::new().await;
    let fleet = Fleet::install(&stage).await;
    let files = member("disowned", 1);
    fleet.settle("owner", from_ref(&files)).await;

    let second = fleet.start("heir", None, &[]).await;
    let has_run = async || (second.process.reconciles_of("disowned") == 1).then_some(());
    eventually("it has run", has_run).await;
    let workers = Api::<Worker>::namespaced(stage.seed.clone(), &files.seed_namespace());
    patch(&workers, "disowned", json!({"metadata": {"labels": null}})).await;
    until(&fleet.shoots, "disowned", |shoot| status_mentions(shoot, "--adopt")).await;
}

#[tokio::test]
async fn a_config_that_is_deleted_under_a_run_is_made_again_whatever_the_run_waits_for() {
    let mut stage = Stage::without(&[Counterpart::OsGardenlinux, Counterpart::Machines]).await;
    let files = member("undone", 1);
    let configs =
        Api::<OperatingSystemConfig>::namespaced(stage.seed.clone(), &files.seed_namespace());
    let fleet = Fleet::install(&stage).await;
    fleet.prepare(from_ref(&files)).await;
    fleet.apply(&files).await;
    let (replica, shoots) = (fleet.start("remaker", None, &[]).await, fleet.shoots);
    let waits_for = async |type_| {
        let reason = format!("no extension of type {type_} has picked it up");
        until(&shoots, "undone", |shoot| status_mentions(shoot, &reason)).await;
    };

    waits_for("gardenlinux").await;
    let name = configs.list(&<_>::default()).await.unwrap().items[0].name_any();
    comes_back(&configs, &name).await;
    stage.serve_without(&[Counterpart::Machines]).await;
    waits_for("local").await;
    let confirmed = json!({gardener_api::extensions::CONFIRM_DELETION_ANNOTATION: "true"});
    patch(&configs, &name, json!({"metadata": {"annotations": confirmed}})).await;
    comes_back(&configs, &name).await;
    assert!(!replica.process.stderr().contains("timed out"), "{}", replica.process.stderr());
}

#[tokio::test]
async fn with_the_first_releases_rights_and_without_its_ca_bundle_a_shoot_still_goes() {
    let stage = Stage::new().await;
    let fleet = Fleet::install(&stage).await;
    let mut role = json!(fleet.printed("ClusterRole"));
    for rule in role["rules"].as_array_mut().unwrap() {
        match rule["resources"][0].as_str().unwrap() {
            "clusters" => rule["verbs"] = json!(["get", "list", "create", "update", "delete"]),
            "dnsrecords" | "customresourcedefinitions" => rule["verbs"] = json!(["get"]),
            "machinedeployments" => rule["verbs"] = json!(["list"]),
            "secrets" => rule["verbs"] = json!(["get", "list", "create", "update", "delete"]),
            _ => {}
        }
    }
    let name = fleet.printed("ClusterRole").name_any();
    patch(&fleet.api_for(&role), &name, json!({"rules": role["rules"]})).await;
    let files = member("bare", 1);
    fleet.prepare(from_ref(&files)).await;
    let mut replica = fleet.start("veteran", None, &[]).await;
    fleet.apply(&files).await;
    fleet.healthy(&files).await;
    replica.process.says("cannot watch clusters, and so reads them from the server").await;

    let secrets = Api::<Secret>::namespaced(stage.seed.clone(), &files.seed_namespace());
    let bundle = ListParams::default().labels("name=ca-bundle");
    secrets.delete_collection(&<_>::default(), &bundle).await.unwrap();
    fleet.shoots.delete("bare", &<_>::default()).await.unwrap();
    until_gone(&fleet.shoots, "bare").await;
    replica.process.says("the shoot's CA bundle is gone").await;
    until_gone(&Api::<Cluster>::all(stage.seed.clone()), &files.seed_namespace()).await;
}
