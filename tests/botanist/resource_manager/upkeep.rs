//! Brotli, ignoring, all classes, garbage, leaders and the nodes' delays.

use botanist_cli::landscape::Counterpart;
use gardener_api::extensions::Cluster;
use gardener_api::resources::{self, APPLIED, compression};
use gardener_api::{labels, names};
use k8s_openapi::ByteString;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{ConfigMap, Node, Secret};
use kube::{Api, ResourceExt};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{Scene, map, map_with};
use crate::harness::{create, eventually, patch, until, until_gone};

#[tokio::test]
async fn compressed_and_plain_manifests_mix_and_damaged_brotli_prunes_nothing() {
    let scene = Scene::new().await;
    scene.manage("r", json!({"plain": map("a")}), json!({})).await;
    let packed =
        compression::compress(format!("{}\n---\n{}", map("b"), map("c")).as_bytes()).unwrap();
    let store = async |bytes: &[u8]| {
        let data = json!({"data": {compression::KEY: ByteString(bytes.to_vec())}});
        patch(&scene.secrets, "r", data).await
    };
    store(&packed).await;
    until(&scene.maps, "c", |_| true).await;
    store(&packed[..packed.len() - 3]).await;
    assert!(scene.reaches("r", APPLIED, "DecodingFailed").await.contains("Brotli"));
    assert_eq!(scene.map_names().await, ["a", "b", "c"]);
}

#[tokio::test]
async fn what_is_marked_to_be_ignored_is_not_updated_but_still_deleted() {
    let scene = Scene::new().await;
    let ignore = json!({resources::IGNORE_ANNOTATION: "true"});
    let once = map_with(json!({"name": "once", "annotations": ignore}));
    scene.manage("r", json!({"1": once, "2": map("a")}), json!({})).await;
    scene.reaches("r", APPLIED, "ApplySucceeded").await;
    let edited = patch(&scene.maps, "once", json!({"data": {"k": "edited"}})).await;
    scene.pass("r").await;
    assert_eq!(scene.maps.get("once").await.unwrap(), edited);

    patch(&scene.resources, "r", json!({"metadata": {"annotations": ignore}})).await;
    scene.reaches("r", APPLIED, "ManagedResourceIgnored").await;
    scene.replace_data("r", json!({"1": map("new")})).await;
    // Another that was made later shows that the change has been seen.
    scene.manage("later", json!({"1": map("later")}), json!({})).await;
    scene.reaches("later", APPLIED, "ApplySucceeded").await;
    assert_eq!(scene.map_names().await, ["a", "later", "once"]);
    scene.delete("r").await;
    assert_eq!(scene.map_names().await, ["later"]);
}

#[tokio::test]
async fn marks_of_others_go_only_by_force_and_of_two_manifests_the_last_counts() {
    let scene = Scene::new().await;
    let last = map("a").replace("\"v\"", "\"last\"");
    scene
        .manage("r", json!({"1": map("a"), "2": last}), json!({"forceOverwriteLabels": true}))
        .await;
    scene.reaches("r", APPLIED, "ApplySucceeded").await;
    let theirs = json!({"metadata": {"labels": {"theirs": "1"}, "annotations": {"theirs": "1"}}});
    patch(&scene.maps, "a", theirs).await;
    let map = until(&scene.maps, "a", |map| !map.labels().contains_key("theirs")).await;
    assert!(map.annotations().contains_key("theirs"));
    scene.pass("r").await;
    assert_eq!(scene.maps.get("a").await.unwrap(), map);
    assert_eq!(map.data.unwrap()["k"], "last");
}

#[tokio::test]
async fn one_manager_can_serve_every_class_in_its_own_cluster() {
    let scene = Scene::without(&Counterpart::ALL).await;
    let args = ["resource-manager", "--seed-kubeconfig=seed.kubeconfig", "--same-cluster", "-A"];
    let _process = scene.stage.start(&[&args[..], &["--class=*"]].concat());
    let maps = Api::<ConfigMap>::default_namespaced(scene.stage.seed.clone());
    for (name, class) in [("none", Value::Null), ("seed", "seed".into())] {
        scene.manage(name, json!({"1": map(name)}), json!({"class": class})).await;
        until(&maps, name, |_| true).await;
        assert_eq!(scene.resources.get(name).await.unwrap().finalizers(), [resources::FINALIZER]);
    }
    assert_eq!(scene.map_names().await, [""; 0]);
}

#[tokio::test]
async fn garbage_is_collected_once_it_is_old_and_nothing_refers_to_it() {
    let scene = Scene::without(&Counterpart::ALL).await;
    let marks = json!({resources::GARBAGE_COLLECTABLE_LABEL: "true"});
    let collectable = |name| json!({"name": name, "labels": marks});
    let secrets = Api::<Secret>::default_namespaced(scene.stage.shoot.clone());
    create(&scene.maps, json!({"metadata": {"name": "unlabelled"}})).await;
    create(&secrets, json!({"metadata": collectable("used")})).await;
    let reference = json!({names::reference_annotation("configmap", "used"): "used"});
    let deployments = Api::<Deployment>::default_namespaced(scene.stage.shoot.clone());
    let pod = json!({"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "c", "image": "i"}]}});
    let spec = json!({"selector": {"matchLabels": {"a": "b"}}, "template": pod});
    create(
        &deployments,
        json!({"metadata": {"name": "d", "annotations": reference}, "spec": spec}),
    )
    .await;
    let data = json!({"1": map_with(collectable("used")), "2": map_with(collectable("wanted"))});
    scene.manage("r", data, json!({})).await;

    let young = scene.command(&["--garbage-period=50ms"]);
    scene.reaches("r", APPLIED, "ApplySucceeded").await;
    let wanted = scene.maps.get("wanted").await.unwrap();
    scene.replace_data("r", json!({"2": map_with(collectable("wanted"))})).await;
    scene.pass("r").await;
    assert!(secrets.get_opt("used").await.unwrap().is_some(), "it is younger than 10 minutes");
    young.signal(Signal::TERM);
    young.end().await.exited(143, "");

    let _process = scene.command(&["--garbage-period=50ms", "--garbage-min-age=1ms"]);
    // The reference is to the ConfigMap of that name.
    until_gone(&secrets, "used").await;
    create(&scene.maps, json!({"metadata": collectable("witness")})).await;
    until_gone(&scene.maps, "witness").await;
    assert_eq!(scene.map_names().await, ["unlabelled", "used", "wanted"]);
    deployments.delete("d", &<_>::default()).await.unwrap();
    until_gone(&scene.maps, "used").await;
    assert_eq!(scene.maps.get("wanted").await.unwrap().uid(), wanted.uid());
}

#[tokio::test]
async fn only_the_leader_acts_and_a_successor_takes_over() {
    let scene = Scene::without(&Counterpart::ALL).await;
    let leases = Api::<Lease>::default_namespaced(scene.stage.seed.clone());
    let name = "gardener-resource-manager";
    let rival = json!({"holderIdentity": "gardeners-own", "leaseDurationSeconds": 3600});
    create(&leases, json!({"metadata": {"name": name}, "spec": rival})).await;
    scene.manage("r", json!({"1": map("a")}), json!({})).await;
    let tries = || {
        let requests = scene.stage.landscape.seed().audit("botanist").unwrap();
        requests.iter().filter(|request| request.name == name).count()
    };
    let before = tries();
    let mut first = scene.command(&["--lease-duration=3s"]);
    eventually("it has stood thrice", async || (tries() >= before + 3).then_some(())).await;
    assert_eq!(scene.map_names().await, [""; 0]);

    patch(&leases, name, json!({"spec": {"holderIdentity": null}})).await;
    first.says("became the leader").await;
    scene.reaches("r", APPLIED, "ApplySucceeded").await;
    let mut second = scene.command(&["--lease-duration=3s"]);
    second.says("standing as leader").await;
    first.signal(Signal::KILL);
    second.says("became the leader").await;
    scene.replace_data("r", json!({"1": map("b")})).await;
    until(&scene.maps, "b", |_| true).await;

    second.signal(Signal::TERM);
    second.end().await.exited(143, "");
    assert_eq!(json!(leases.get(name).await.unwrap())["spec"]["holderIdentity"], Value::Null);
}

#[tokio::test]
async fn the_nodes_delays_are_spread_evenly_over_the_shoots_maximum() {
    let scene = Scene::without(&[Counterpart::Machines]).await;
    let config = |name, annotations| {
        let labels = json!({labels::ROLE: "operating-system-config"});
        let metadata = json!({"name": name, "namespace": "kube-system", "labels": labels, "annotations": annotations});
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata}).to_string()
    };
    let serial = config("serial", json!({resources::SERIAL_ANNOTATION: "true"}));
    scene.manage("r", json!({"1": config("pool", json!({})), "2": serial}), json!({})).await;
    scene.reaches("r", APPLIED, "ApplySucceeded").await;
    let nodes = Api::<Node>::all(scene.stage.shoot.clone());
    let join = async |name: &str, secret: &str| {
        let labels = json!({labels::NODE_AGENT_SECRET: secret});
        create(&nodes, json!({"metadata": {"name": name, "labels": labels}})).await
    };
    let spread = async |expected: &[&str]| {
        eventually(&format!("the delays are {expected:?}"), async || {
            let all = nodes.list(&<_>::default()).await.unwrap();
            let delays =
                all.iter().map(|node| node.annotations().get(labels::RECONCILIATION_DELAY));
            delays
                .map(|delay| delay.map_or("", String::as_str))
                .eq(expected.iter().copied())
                .then_some(())
        })
        .await
    };
    create(&nodes, json!({"metadata": {"name": "0-downloader"}})).await;
    join("1-serial", "serial").await;
    for name in ["a", "b", "c"] {
        join(name, "pool").await;
    }
    spread(&["", "", "0s", "1m40s", "3m20s"]).await;

    let shoot = json!({"metadata": {"annotations": {labels::MAX_DELAY: "10"}}});
    let spec = json!({"shoot": shoot, "seed": {}, "cloudProfile": {}});
    let clusters = Api::<Cluster>::all(scene.stage.seed.clone());
    create(&clusters, json!({"metadata": {"name": "default"}, "spec": spec})).await;
    spread(&["", "", "0s", "3.333s", "6.666s"]).await;
    nodes.delete("a", &<_>::default()).await.unwrap();
    spread(&["", "", "0s", "5s"]).await;
}
