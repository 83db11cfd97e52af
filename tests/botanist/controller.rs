//! `botanist controller`, under the RBAC that `botanist manifests` prints.

mod caches;
mod requests;

use std::collections::BTreeSet;
use std::slice::from_ref;

use botanist_cli::landscape::Counterpart;
use gardener_api::extensions::OPERATION_ANNOTATION;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::DynamicObject;
use kube::{Api, ResourceExt};
use rustix::process::Signal;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::harness::fleet::{Fleet, Replica, is, member};
use crate::harness::{Process, Stage, create, eventually, patch, until, until_gone};
use crate::reconcile::assert_nodes_are_current;

async fn get(replica: &mut Replica, path: &str) -> String {
    replica.process.says("serving http://").await;
    let log = replica.process.stderr();
    let address = log.split("serving http://").nth(1).unwrap().split_whitespace().next().unwrap();
    let mut stream = TcpStream::connect(address).await.unwrap();
    let request = format!("GET {path} HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\n\r\n");
    stream.write_all(request.as_bytes()).await.unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).await.unwrap();
    answer
}

fn status_mentions(shoot: &DynamicObject, text: &str) -> bool {
    shoot.data["status"].to_string().contains(text)
}

#[tokio::test]
async fn a_shoot_is_created_changed_and_deleted_with_no_more_than_the_printed_rights() {
    let stage = Stage::new().await;
    let fleet = Fleet::install(&stage).await;
    let mut files = member("life", 2);
    fleet.prepare(from_ref(&files)).await;
    let theirs = json!({"metadata": {"name": "theirs"}});
    create(&Api::<ConfigMap>::namespaced(stage.seed.clone(), &files.seed_namespace()), theirs)
        .await;
    let before = stage.snapshot().await;
    let audit = || stage.landscape.seed().audit("system:serviceaccount:botanist:botanist").unwrap();
    let earlier = audit().len();
    let mut replica = fleet.start("botanist", None, &["--bootstrap-token"]).await;

    fleet.apply(&files).await;
    assert_eq!(fleet.ready(&files).await.data["status"]["lastOperation"]["state"], "Succeeded");
    assert_nodes_are_current(&stage.snapshot().await, &files);
    assert!(get(&mut replica, "/readyz").await.starts_with("HTTP/1.1 200"));

    files.pools().remove(1);
    files.pools()[0]["sysctls"] = json!({"vm.swappiness": "1"});
    fleet.apply(&files).await;
    fleet.healthy(&files).await;
    assert_nodes_are_current(&stage.snapshot().await, &files);

    fleet.shoots.delete(files.name(), &<_>::default()).await.unwrap();
    until_gone(&fleet.shoots, files.name()).await;
    let mut after = stage.snapshot().await;
    after.retain(|id, _| !id.starts_with("seed Lease"));
    assert_eq!(after.keys().collect::<Vec<_>>(), before.keys().collect::<Vec<_>>());
    replica.process.signal(Signal::TERM);
    let log = replica.process.end().await.exited(143, "task succeeded").stderr;
    assert!(
        log.lines().all(|line| !line.contains("task succeeded") || line.contains("life")),
        "{log}"
    );

    let requests = audit().split_off(earlier);
    let used: BTreeSet<_> = requests
        .iter()
        .map(|r| {
            format!("{} {}/{}", r.verb, r.resource, r.subresource).trim_end_matches('/').to_owned()
        })
        .collect();
    let mut unused = Vec::new();
    for rule in ["ClusterRole", "Role"]
        .iter()
        .flat_map(|kind| fleet.printed(kind).data["rules"].as_array().unwrap())
    {
        let list = |key: &str| serde_json::from_value::<Vec<String>>(rule[key].clone()).unwrap();
        for resource in list("resources") {
            unused.extend(
                list("verbs")
                    .iter()
                    .map(|verb| format!("{verb} {resource}"))
                    .filter(|right| !used.contains(right)),
            );
        }
    }
    // A `get` is for when a cache cannot answer, and this seed lacks some kinds.
    unused.retain(|right| !right.starts_with("get "));
    let unserved = ["dnsrecords", "infrastructures", "machinedeployments", "machines"];
    unused.retain(|right| unserved.iter().all(|kind| *right != format!("watch {kind}")));
    // These are for a restored Worker and an edited secret.
    assert_eq!(unused, ["patch workers/status", "update secrets"]);
}

#[tokio::test]
async fn only_selected_shoots_without_a_gardenlet_are_touched() {
    let stage = Stage::new().await;
    let fleet = Fleet::install(&stage).await;
    let mut shoots = ["other", "owned", "ours"].map(|name| member(name, 1));
    shoots[0].shoot["metadata"]["labels"] = json!({});
    shoots[1].shoot["spec"]["seedName"] = "elsewhere".into();
    fleet.prepare(&shoots).await;
    for files in &shoots {
        fleet.apply(files).await;
    }
    let replica = fleet.start("selective", None, &[]).await;
    fleet.ready(&shoots[2]).await;
    replica.process.signal(Signal::TERM);
    replica.process.end().await;
    for write in stage.writes(replica.user.name()) {
        assert!(!write.uri.contains("other") && !write.uri.contains("owned"), "{write:?}");
    }

    let _adopter = fleet.start("adopter", None, &["--adopt"]).await;
    fleet.ready(&shoots[1]).await;
    assert!(fleet.shoots.get("other").await.unwrap().finalizers().is_empty());
}

#[tokio::test]
async fn an_idle_fleet_causes_no_writes_but_leases() {
    let stage = Stage::new().await;
    let fleet = Fleet::install(&stage).await;
    let shoots = ["idle1", "idle2"].map(|name| member(name, 1));
    fleet.settle("busy", &shoots).await;

    let in_shoot = stage.writes(botanist_cli::landscape::BOTANIST).len();
    let second = fleet.start("idle", None, &["--resync=200ms"]).await;
    let runs = |name: &str| second.process.reconciles_of(name);
    let resynced = async || shoots.iter().all(|files| runs(files.name()) > 3).then_some(());
    eventually("each shoot has had some whole runs", resynced).await;
    let written: BTreeSet<_> =
        stage.writes(second.user.name()).into_iter().map(|w| w.resource).collect();
    assert_eq!(written, ["leases".to_owned()].into());
    assert_eq!(stage.writes(botanist_cli::landscape::BOTANIST).len(), in_shoot);
}

#[tokio::test]
async fn mistakes_are_reported_in_the_status_and_mending_them_starts_a_run() {
    let stage = Stage::new().await;
    let fleet = Fleet::install(&stage).await;
    let mut files = member("typo", 1);
    fleet.prepare(from_ref(&files)).await;
    let _replica = fleet.start("mender", None, &[]).await;
    let stalls_on = async |text| {
        until(&fleet.shoots, "typo", |shoot| is(shoot, "Stalled") && status_mentions(shoot, text))
            .await
    };

    files.pools()[0]["minimum"] = "many".into();
    fleet.apply(&files).await;
    stalls_on("spec.provider.workers[0].minimum").await;
    files.pools()[0]["minimum"] = 1.into();
    files.shoot["spec"]["cloudProfileName"] = "late".into();
    fleet.apply(&files).await;
    stalls_on("there is no CloudProfile late").await;
    files.profile["metadata"]["name"] = "late".into();
    create(&fleet.profiles, files.profile.clone()).await;
    assert!(fleet.ready(&files).await.data["status"]["lastErrors"].is_null());

    patch(
        &fleet.shoots,
        "typo",
        json!({"metadata": {"annotations": {OPERATION_ANNOTATION: "retry"}}}),
    )
    .await;
    until(&fleet.shoots, "typo", |shoot| shoot.annotations().is_empty()).await;

    // Deleting needs neither a valid Shoot nor its profile.
    fleet.profiles.delete("late", &<_>::default()).await.unwrap();
    stalls_on("there is no CloudProfile late").await;
    fleet.shoots.delete("typo", &<_>::default()).await.unwrap();
    until_gone(&fleet.shoots, "typo").await;
    assert!(
        !stage
            .snapshot()
            .await
            .keys()
            .any(|id| id.contains("typop0") || id.starts_with("seed Cluster"))
    );
}

#[tokio::test]
async fn a_namesake_neither_overwrites_nor_deletes_another_shoots_objects() {
    let stage = Stage::new().await;
    let fleet = Fleet::install(&stage).await;
    let files = member("twin", 1);
    // Without its `garden-`, the namespace leads to the same seed namespace.
    let mut namesake = files.clone();
    namesake.shoot["metadata"]["namespace"] = "demo".into();
    namesake.pools()[0]["name"] = "intruder".into();
    fleet.prepare(from_ref(&namesake)).await;
    fleet.prepare(from_ref(&files)).await;
    let _replica = fleet.start("twins", None, &[]).await;
    fleet.apply(&files).await;
    fleet.ready(&files).await;

    let others = fleet.shoots_in("demo");
    create(&others, namesake.shoot).await;
    until(&others, "twin", |shoot| {
        is(shoot, "Stalled") && status_mentions(shoot, "garden-demo/twin")
    })
    .await;
    others.delete("twin", &<_>::default()).await.unwrap();
    until_gone(&others, "twin").await;
    assert_nodes_are_current(&stage.snapshot().await, &files);
}

#[tokio::test]
async fn a_wait_shows_in_the_status_and_on_the_page_and_a_deletion_cuts_it_short() {
    let stage = Stage::without(&[Counterpart::OsGardenlinux]).await;
    let fleet = Fleet::install(&stage).await;
    let files = member("stuck", 1);
    fleet.prepare(from_ref(&files)).await;
    let mut replica = fleet.start("waiter", None, &[]).await;
    fleet.apply(&files).await;
    let reason = "no extension of type gardenlinux has picked it up";
    until(&fleet.shoots, "stuck", |shoot| status_mentions(shoot, reason)).await;
    assert!(get(&mut replica, "/").await.contains(reason));
    fleet.shoots.delete("stuck", &<_>::default()).await.unwrap();
    until_gone(&fleet.shoots, "stuck").await;
}

#[tokio::test]
async fn shoots_that_wait_for_a_dead_extension_hold_no_worker() {
    let stage = Stage::without(&[Counterpart::OsGardenlinux]).await;
    let fleet = Fleet::install(&stage).await;
    let shoots = ["stuck1", "stuck2", "stuck3"].map(|name| member(name, 1));
    fleet.prepare(&shoots).await;
    let mut replica = fleet.start("single", None, &["--workers=1"]).await;
    for files in &shoots {
        fleet.apply(files).await;
        until(&fleet.shoots, files.name(), |it| status_mentions(it, "has picked it up")).await;
    }
    let all_wait = "flow_queue_runs_waiting{controller=\"botanist\",periodic=\"\"} 3";
    let probe = async || get(&mut replica, "/metrics").await.contains(all_wait).then_some(());
    eventually("all three wait without a worker", probe).await;
}

#[tokio::test]
async fn an_unreachable_shoot_delays_no_other() {
    let stage = Stage::new().await;
    let fleet = Fleet::install(&stage).await;
    let shoots = ["mute", "well1", "well2"].map(|name| member(name, 1));
    fleet.prepare(&shoots).await;
    let mute = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let lost =
        stage.landscape.shoot().admin().via(format!("https://{}", mute.local_addr().unwrap()));
    stage.landscape.store_kubeconfig(&shoots[0].seed_namespace(), &lost).await.unwrap();
    let _replica = fleet.start("patient", None, &["--concurrency=2"]).await;
    fleet.apply(&shoots[0]).await;
    let _never_answered = mute.accept().await.unwrap();
    for files in &shoots[1..] {
        fleet.apply(files).await;
        fleet.ready(files).await;
    }
    let still_waiting = fleet.shoots.get("mute").await.unwrap();
    assert!(!is(&still_waiting, "Ready") && !is(&still_waiting, "Stalled"));
}

#[tokio::test]
async fn the_controller_and_its_manifests_refuse_what_cannot_work() {
    Process::run(&["controller"]).await.exited(2, "--selector");
    Process::run(&["controller", "--selector= "]).await.exited(2, "must name a label");
    Process::run(&["controller", "-l=a"]).await.exited(2, "--seed-kubeconfig is required");
    let one_url = ["controller", "-l=a", "--api-server-url=https://api.invalid"];
    Process::run(&one_url).await.exited(2, "every shoot's nodes");
    Process::run(&["controller", "-l=a", "--workers=0"]).await.exited(2, "--workers");
    Process::run(&["manifests", "--image=i", "-l=a", "--shards=257"]).await.exited(2, "1..=256");
    let sharded = Process::run(&["manifests", "--image=i", "-l=a", "--shards=12"]).await;
    assert!(sharded.succeeded().stdout.contains("--shards=12"));
    let typo = ["manifests", "--image=i", "-l=a", "--", "--concurency=3"];
    assert_eq!(Process::run(&typo).await.exited(2, "--concurency").stdout, "");

    let stage = Stage::without(&Counterpart::ALL).await;
    let run = async |args: &[&str]| {
        stage.start(&[&["controller", "--listen=127.0.0.1:0"], args].concat()).end().await
    };
    run(&["-l=a", "--seed-kubeconfig=shoot.kubeconfig"]).await.exited(1, "install its CRD");
    run(&["-l=a=b=c", "--seed-kubeconfig=seed.kubeconfig"]).await.exited(2, "selector");
}
