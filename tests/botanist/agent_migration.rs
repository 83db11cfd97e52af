//! Running nodes move from the downloader to gardener-node-agent.

use botanist_cli::landscape::BOTANIST;
use gardener_api::names::NODE_AGENT;
use gardener_api::{Mode, labels};
use kube::ResourceExt;
use kube::api::ListParams;
use serde_json::json;

use crate::harness::{Snapshot, Stage, eventually, patch};
use crate::modes::{AGENT_V1, OWN_AGENT};
use crate::reconcile::kill_after_write;
use crate::scene::Scene;

const BINDING: &str = "shoot ClusterRoleBinding system:node-bootstrapper";

fn downloaders(objects: &Snapshot) -> Vec<&String> {
    objects.keys().filter(|id| id.contains("cloud-config")).collect()
}

fn uids(objects: &Snapshot, start: &str) -> Vec<String> {
    let found = objects.iter().filter(|(id, _)| id.starts_with(start));
    found.map(|(id, object)| format!("{id} {}", object["metadata"]["uid"])).collect()
}

impl Scene {
    async fn checksum_in(&self, mode: Mode, pool: &str) -> String {
        let selector = format!("{}={pool},{}={}", labels::POOL, labels::ROLE, mode.secret_role());
        let found =
            self.shoot_secrets().list(&ListParams::default().labels(&selector)).await.unwrap();
        found.items[0].annotations()[labels::SCRIPT_CHECKSUM].clone()
    }
}

#[tokio::test]
async fn the_downloader_goes_only_once_every_node_has_reported_and_stays_gone() {
    let scene = Scene::in_mode(Mode::Downloader).await;
    scene.run(&[]).await.succeeded();
    let note = "--node-agent-image is not used";
    assert_eq!(
        scene.run(&[OWN_AGENT]).await.exited(0, note).task("deploy-node-agent")["state"],
        "skipped"
    );
    let (before, old) = (scene.stage.snapshot().await, scene.checksum_of("edge").await);
    for name in ["slow", "leaving"] {
        scene.add_node(name, "edge", "1.27.8", Some(&old)).await;
    }
    let taint = json!({"key": labels::REPLACEMENT_TAINT, "effect": "PreferNoSchedule"});
    patch(&scene.nodes(), "leaving", json!({"spec": {"taints": [taint]}})).await;

    let run =
        scene.run(&[AGENT_V1, OWN_AGENT, "--node-timeout=2s"]).await.exited(1, "slow: outdated");
    assert_eq!(run.task("retire-downloader")["state"], "blocked");
    let during = scene.stage.snapshot().await;
    let is_replaced = |id: &str| id.contains("managedresource-");
    assert!(downloaders(&before).iter().all(|id| during.contains_key(*id) || is_replaced(id)));
    assert_ne!(scene.checksum_in(Mode::Downloader, "edge").await, old);

    // A migration that has begun goes on without being named.
    let wanted = scene.checksum_in(Mode::AgentV1, "edge").await;
    let report = json!({"metadata": {"annotations": {labels::NODE_CHECKSUM: wanted}}});
    patch(&scene.nodes(), "slow", report).await;
    scene.run(&[OWN_AGENT]).await.exited(0, "run the agent or go: leaving");
    assert!(scene.shoot_secrets().get_opt("cloud-config-downloader").await.unwrap().is_some());
    assert_eq!(scene.writes_of(&[OWN_AGENT]).await, [""; 0]);

    for name in ["slow", "leaving"] {
        scene.nodes().delete(name, &<_>::default()).await.unwrap();
    }
    scene.run(&[OWN_AGENT]).await.exited(0, "the downloader is gone");
    scene.assert_current().await;
    let after = scene.stage.snapshot().await;
    assert_eq!(downloaders(&after), [""; 0]);
    for kept in ["shoot Node", BINDING] {
        assert!(!uids(&before, kept).is_empty());
        assert_eq!(uids(&after, kept), uids(&before, kept));
    }
    assert_eq!(scene.writes_of(&[AGENT_V1, OWN_AGENT]).await, [""; 0]);
}

/// Each run gets one write further than the last.
#[tokio::test]
async fn a_migration_converges_when_every_run_is_killed() {
    let mut scene = Scene::in_mode(Mode::Downloader).await;
    scene.files.pools().drain(..2);
    scene.run(&[]).await.succeeded();
    let (before, earlier) = (scene.stage.snapshot().await, scene.stage.writes(BOTANIST).len());
    let (mut kills, mut writes, mut seen) = (0, 1, Vec::new());
    while kill_after_write(&scene.stage, &scene.files, &[AGENT_V1], writes).await {
        // Some writes, such as the confirmation of a deletion, are repeated by every run.
        let last = scene.stage.writes(BOTANIST).pop().map(|write| (write.verb, write.name));
        writes = if seen.contains(&last) { writes + 1 } else { 1 };
        seen.push(last);
        kills += 1;
        assert!(kills < 80, "the runs make no progress");
    }
    assert!(kills > 12, "only {kills} kills");
    scene.assert_current().await;
    let after = scene.stage.snapshot().await;
    assert_eq!(downloaders(&after), [""; 0]);
    assert_eq!(uids(&after, BINDING), uids(&before, BINDING));
    let is_recreated = |write: &&sandbox::AuditEvent| {
        write.verb == "create"
            && write.name.contains("cloud-config")
            && !write.name.starts_with("managedresource-")
    };
    assert_eq!(scene.stage.writes(BOTANIST)[earlier..].iter().find(is_recreated), None);
}

#[tokio::test]
async fn a_canary_migrates_before_the_other_pools() {
    let scene = Scene::in_mode(Mode::Downloader).await;
    scene.run(&[]).await.succeeded();
    let old = scene.checksum_of("general").await;
    scene.add_node("slow", "edge", "1.27.8", None).await;
    let staged = [AGENT_V1, "--rollout-order=edge", "--rollout-soak=0s"];
    scene
        .run(&[&staged[..], &["--node-timeout=1s"]].concat())
        .await
        .exited(1, "slow: checksum not");
    assert_eq!(scene.checksum_of("general").await, old);
    assert!(
        scene.config_names("general").await.iter().all(|name| name.starts_with("cloud-config"))
    );

    scene.nodes().delete("slow", &<_>::default()).await.unwrap();
    scene.run(&staged).await.exited(0, "the downloader is gone");
    scene.assert_current().await;
}

/// A shoot in mode `agent-v1`, with one node that will outlast the move, on a seed that has since
/// got today's CRDs. Gives its pool's key too.
async fn before_the_move_to_mode_agent() -> (Scene, String) {
    let mut scene = Scene::on(Stage::private(None).await).await;
    scene.files.pools().drain(..2);
    scene.run(&[AGENT_V1]).await.succeeded();
    let old_key = scene.script_of("edge").await.name_any();
    scene.add_node("straggler", "edge", "1.27.8", None).await;
    let taint = json!({"key": labels::REPLACEMENT_TAINT, "effect": "PreferNoSchedule"});
    patch(&scene.nodes(), "straggler", json!({"spec": {"taints": [taint]}})).await;

    let seed = scene.stage.landscape.seed();
    seed.install_crds(gardener_api::crds::seed(Mode::Agent)).await.unwrap();
    let is_pruned = async || scene.worker().await.spec.pools[0].user_data.is_none().then_some(());
    eventually("the new CRDs are in force", is_pruned).await;
    (scene, old_key)
}

#[tokio::test]
async fn our_agent_is_not_swapped_for_gardeners_during_the_move_to_mode_agent() {
    let (scene, old_key) = before_the_move_to_mode_agent().await;
    scene.run(&["--mode=agent", OWN_AGENT]).await.exited(0, &format!("{old_key} stays"));
    scene.refused(&[], "pass --node-agent-image").await;
}

#[tokio::test]
async fn a_shoot_moves_on_to_mode_agent_by_replacing_its_machines() {
    let (scene, old_key) = before_the_move_to_mode_agent().await;
    scene.refused(&[], "they serve agent, which replaces every machine").await;
    scene.run(&["--mode=agent"]).await.exited(0, &format!("{old_key} stays for straggler"));
    assert!(scene.shoot_secrets().get_opt(NODE_AGENT).await.unwrap().is_some());

    scene.nodes().delete("straggler", &<_>::default()).await.unwrap();
    scene.run(&[]).await.succeeded();
    scene.assert_current().await;
    let objects = scene.stage.snapshot().await;
    let is_left = |id: &&String| {
        id.contains(&old_key) || (id.ends_with(NODE_AGENT) && !id.contains("ManagedResource"))
    };
    assert_eq!(objects.keys().find(is_left), None);
    assert_eq!(scene.writes_of(&[]).await, [""; 0]);
}
