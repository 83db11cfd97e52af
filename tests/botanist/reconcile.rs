//! A shoot is reconciled from end to end, and again, and after changes.

use std::collections::BTreeSet;

use botanist_cli::landscape::{BOTANIST, Counterpart};
use gardener_api::extensions::Cluster;
use gardener_api::labels;
use kube::Api;
use serde_json::{Value, json};

use crate::harness::{Fault, Files, Process, Proxy, Snapshot, Stage, patch, shared};
use crate::modes::{AGENT_V1, OWN_AGENT};

/// Every pool has its minimum of nodes, and each reports the checksum of its pool's secret.
#[track_caller]
pub(crate) fn assert_nodes_are_current(objects: &Snapshot, files: &Files) {
    for pool in files.shoot["spec"]["provider"]["workers"].as_array().unwrap() {
        let annotations = |kind: &str, key: &str| {
            let of_pool = objects.iter().filter(|(id, object)| {
                id.starts_with(kind) && object["metadata"]["labels"][labels::POOL] == pool["name"]
            });
            let value = |object: &Value| object["metadata"]["annotations"][key].clone();
            of_pool.map(|(_, object)| value(object)).collect::<Vec<_>>()
        };
        let wanted = annotations("shoot Secret", labels::SCRIPT_CHECKSUM);
        assert!(matches!(wanted[..], [Value::String(_)]), "{}: {wanted:?}", pool["name"]);
        let minimum = pool["minimum"].as_u64().unwrap().try_into().unwrap();
        let reported = annotations("shoot Node", labels::NODE_CHECKSUM);
        assert_eq!(reported, vec![wanted[0].clone(); minimum], "{}", pool["name"]);
    }
}

/// The objects that were created, written or deleted in between.
fn changed(before: &Snapshot, after: &Snapshot) -> BTreeSet<String> {
    let ids = before.keys().chain(after.keys());
    ids.filter(|id| before.get(*id) != after.get(*id)).cloned().collect()
}

fn belongs_to(pool: &str, id: &str) -> bool {
    id.contains(&format!("-{pool}-")) || id.starts_with(&format!("shoot Node {pool}-"))
}

/// The objects less their history: what two ways to the same state must agree on.
fn essence(objects: Snapshot) -> Snapshot {
    let reduce = |(id, mut object): (String, Value)| {
        let metadata = object["metadata"].take();
        let mut annotations = metadata["annotations"].as_object().cloned().unwrap_or_default();
        annotations.retain(|key, _| !key.ends_with("timestamp"));
        object["metadata"] = json!([metadata["labels"], annotations, metadata["finalizers"]]);
        object["status"] = object["status"]["lastOperation"]["state"].take();
        if let Some(token) = object.pointer_mut("/data/token") {
            *token = "random".into();
        }
        (id, object)
    };
    objects.into_iter().map(reduce).collect()
}

#[tokio::test]
async fn the_first_readme_command_configures_every_node_and_explains_the_run() {
    let _turn = Stage::without(&Counterpart::ALL).await;
    let ended = Process::run(&["reconcile", "--sandbox", "-f", "flows/shoot"]).await.succeeded();
    let output = format!("{}{}", ended.stdout, ended.stderr).to_lowercase();
    let waits =
        Files::example().pool_names().into_iter().map(|pool| format!("wait-for-nodes/{pool}"));
    for expected in waits.chain(["deploy-osc", "critical path", "simulated"].map(String::from)) {
        assert!(output.contains(&expected), "no {expected:?} in:\n{output}");
    }
}

#[tokio::test]
async fn a_second_reconcile_writes_nothing() {
    let stage = Stage::new().await;
    let files = stage.example().await;
    let earlier = stage.writes(BOTANIST).len();
    stage.reconcile(&files, &[]).await.succeeded();
    let (objects, writes) = (stage.snapshot().await, stage.writes(BOTANIST));
    assert_nodes_are_current(&objects, &files);
    assert!(writes.len() > earlier);

    stage.reconcile(&files, &[]).await.succeeded();
    assert_eq!(stage.writes(BOTANIST)[writes.len()..], []);
    assert_eq!(changed(&objects, &stage.snapshot().await), BTreeSet::new());
}

#[tokio::test]
async fn changing_one_pool_rewrites_no_other_pools_objects() {
    let stage = Stage::new().await;
    let mut files = stage.example().await;
    stage.reconcile(&files, &[]).await.succeeded();
    let (before, earlier) = (stage.snapshot().await, stage.writes(BOTANIST).len());

    files.pools()[0]["sysctls"] = json!({"net.core.somaxconn": "4242"});
    stage.reconcile(&files, &[]).await.succeeded();
    let after = stage.snapshot().await;
    assert_nodes_are_current(&after, &files);
    let (pools, changed) = (files.pool_names(), changed(&before, &after));
    for kind in ["seed OperatingSystemConfig", "shoot Secret", "shoot Node"] {
        assert!(
            changed.iter().any(|id| id.starts_with(kind) && belongs_to(&pools[0], id)),
            "{kind}"
        );
    }
    let written = stage.writes(BOTANIST).split_off(earlier).into_iter().map(|write| write.name);
    for id in changed.into_iter().chain(written) {
        assert!(!pools[1..].iter().any(|other| belongs_to(other, &id)), "{id} was written");
    }
}

#[tokio::test]
async fn removing_a_pool_removes_its_objects_and_no_others() {
    let stage = Stage::new().await;
    let mut files = stage.example().await;
    stage.reconcile(&files, &[]).await.succeeded();
    let before = stage.snapshot().await;

    let removed = files.pool_names().remove(0);
    files.pools().remove(0);
    stage.reconcile(&files, &[]).await.succeeded();
    let after = stage.snapshot().await;
    assert_nodes_are_current(&after, &files);
    assert!(before.keys().filter(|id| belongs_to(&removed, id)).count() >= 7);
    for (id, object) in &after {
        assert!(!belongs_to(&removed, id), "{id} is left");
        assert!(!object.to_string().contains(&format!("cloud-config-{removed}-")), "{id} names it");
    }
    for id in changed(&before, &after) {
        assert!(!files.pool_names().iter().any(|pool| belongs_to(pool, &id)), "{id} was written");
    }
}

/// Runs botanist until the seed has done its `number`th write, and kills it before it hears so.
/// Returns false if it ends with fewer writes.
pub(crate) async fn kill_after_write(
    stage: &Stage,
    files: &Files,
    args: &[&str],
    number: usize,
) -> bool {
    let seed = stage.landscape.seed();
    let proxy = Proxy::start(seed).await;
    let mut writes = 0;
    proxy.rule(move |call| {
        writes += usize::from(call.is_write);
        match writes.cmp(&number) {
            std::cmp::Ordering::Equal if call.is_write => Some(Fault::HangAnswer),
            std::cmp::Ordering::Less => None,
            _ => Some(Fault::Hang),
        }
    });
    let (botanist, kubeconfig) = (seed.user(BOTANIST).unwrap(), stage.path("seed.kubeconfig"));
    proxy.user(botanist).write_kubeconfig(&kubeconfig).unwrap();
    let killed = tokio::select! {
        () = proxy.answer_withheld() => true,
        ended = stage.reconcile(files, args) => ended.succeeded().code.is_none(),
    };
    botanist.write_kubeconfig(kubeconfig).unwrap();
    killed
}

#[track_caller]
fn assert_same_objects(found: Snapshot, expected: &Snapshot, after: &str) {
    let found = essence(found);
    if let Some(id) = changed(&found, expected).first() {
        panic!(
            "after {after}, {id} is\n{}\nnot\n{}",
            json!(found.get(id)),
            json!(expected.get(id))
        );
    }
}

fn with_pools(range: std::ops::Range<usize>) -> Files {
    let mut files = Files::example();
    *files.pools() = files.pools()[range].to_vec();
    files
}

/// Reconciles in emptied clusters, and returns what that leaves before emptying them again.
async fn undisturbed(stage: &mut Stage, files: &Files) -> Snapshot {
    stage.reconcile(&stage.prepare(files.clone()).await, &[]).await.succeeded();
    let objects = stage.snapshot().await;
    assert_nodes_are_current(&objects, files);
    start_over(stage, files).await;
    essence(objects)
}

async fn start_over(stage: &mut Stage, files: &Files) {
    stage.wipe().await;
    stage.serve_without(&[]).await;
    stage.prepare(files.clone()).await;
}

/// A kill leaves behind exactly the writes that came before it, so a kill after each write
/// covers every task, the waits included.
#[tokio::test]
async fn a_first_reconcile_that_is_killed_at_any_task_converges() {
    let (mut stage, files) = (Stage::new().await, with_pools(0..1));
    let expected = undisturbed(&mut stage, &files).await;
    let mut number = 1;
    while kill_after_write(&stage, &files, &[], number).await {
        stage.reconcile(&files, &[]).await.succeeded();
        assert_same_objects(stage.snapshot().await, &expected, &format!("write {number}"));
        start_over(&mut stage, &files).await;
        number += 1;
    }
    assert!(number > 8, "only {number} runs");
}

/// Each run gets one write further than the last, through the cleanup tasks too.
#[tokio::test]
async fn replacing_a_pool_converges_when_every_run_is_killed() {
    let (mut stage, goal) = (Stage::new().await, with_pools(1..2));
    let expected = undisturbed(&mut stage, &goal).await;
    stage.reconcile(&with_pools(0..1), &[]).await.succeeded();
    let (mut kills, mut writes, mut state) = (0, 1, Snapshot::new());
    while kill_after_write(&stage, &goal, &[], writes).await {
        let earlier = std::mem::replace(&mut state, essence(stage.snapshot().await));
        // Some writes, such as the confirmation of a deletion, are repeated by every run.
        writes = if state == earlier { writes + 1 } else { 1 };
        kills += 1;
        assert!(kills < 60, "the runs make no progress");
    }
    assert!(kills > 12, "only {kills} kills");
    assert_same_objects(stage.snapshot().await, &expected, "all kills");
}

fn provider_local() -> Files {
    let path = |kind| shared(&format!("gardener/examples/provider-local-{kind}.yaml"));
    Files::read(["shoot", "cloudprofile"].map(path))
}

#[tokio::test]
#[ignore = "needs upstream's examples in ESPALIER_SHARED"]
async fn the_provider_local_example_reconciles_as_it_is() {
    let stage = Stage::new().await;
    let files = stage.prepare(provider_local()).await;
    let flag =
        |kind| format!("-f={}/provider-local-{kind}.yaml", shared("gardener/examples").display());
    let clusters = ["--seed-kubeconfig=seed.kubeconfig", "--shoot-kubeconfig=shoot.kubeconfig"];
    let args = ["reconcile", &flag("shoot"), &flag("cloudprofile"), clusters[0], clusters[1]];
    stage.start(&args).end().await.succeeded();
    assert_nodes_are_current(&stage.snapshot().await, &files);
}

#[tokio::test]
#[ignore = "needs upstream's CRDs in ESPALIER_SHARED"]
async fn upstreams_crds_accept_everything_and_prune_no_field() {
    let old = [&["--mode=auto"][..], &[AGENT_V1]];
    assert_nothing_is_pruned("gardener/crds/v1.85", &old).await;
    assert_nothing_is_pruned(
        "gardener/crds/v1.149",
        &[&["--mode=auto"], &["--mode=agent", OWN_AGENT]],
    )
    .await;
}

/// Reconciles the examples with each of `runs` in turn.
async fn assert_nothing_is_pruned(crds: &str, runs: &[&[&str]]) {
    let mut stage = Stage::private(Some(&shared(crds))).await;
    // The API server warns of each field that it prunes, and the proxy collects the warnings.
    let proxy = Proxy::start(stage.landscape.seed()).await;
    let watched = proxy.user(stage.landscape.seed().user(BOTANIST).unwrap());
    watched.write_kubeconfig(stage.path("seed.kubeconfig")).unwrap();
    let seed = "--seed-kubeconfig=seed.kubeconfig";
    let mut example = Files::example();
    example.pools()[0]["priority"] = 1.into();
    example.pools()[0]["clusterAutoscaler"] = json!({"scaleDownUtilizationThreshold": 0.5});
    example.shoot["spec"]["kubernetes"]["kubelet"]["systemReserved"] = json!({"cpu": "10m"});
    for files in [example, provider_local()] {
        stage.wipe().await;
        stage.serve_without(&[Counterpart::OsGardenlinux, Counterpart::ResourceManager]).await;
        let _counterparts = [
            stage.start(&["os-gardenlinux", "-A", seed, "--extra-type=local"]),
            stage.start(&["resource-manager", "-A", seed, "--shoot-kubeconfig=shoot.kubeconfig"]),
        ];
        let files = stage.prepare(files).await;
        for args in runs {
            stage.reconcile(&files, args).await.succeeded();
            assert_nodes_are_current(&stage.snapshot().await, &files);
        }
    }
    assert_eq!(proxy.warnings(), [""; 0]);

    let clusters = Api::<Cluster>::all(watched.client().unwrap());
    patch(&clusters, &provider_local().seed_namespace(), json!({"spec": {"surplus": 1}})).await;
    assert!(proxy.warnings()[0].contains("spec.surplus"), "the proxy would have missed pruning");
}
