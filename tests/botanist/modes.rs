//! The two modes with gardener-node-agent, and how botanist picks a mode.

use std::slice::from_ref;

use gardener_api::extensions::{Cluster, Worker};
use gardener_api::names::NODE_AGENT;
use gardener_api::{Mode, labels};
use k8s_openapi::api::core::v1::{Namespace, Secret};
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use serde_json::json;

use crate::harness::fleet::{Fleet, member};
use crate::harness::{Process, Stage, create, eventually, patch, until_gone};
use crate::reconcile::{assert_nodes_are_current, kill_after_write};
use crate::rollout::many_pools;
use crate::scene::Scene;

/// Simulated nodes pull nothing.
pub(crate) const OWN_AGENT: &str = "--node-agent-image=registry.invalid/node-agent:v1";
pub(crate) const AGENT_V1: &str = "--mode=agent-v1";

pub(crate) fn flag(mode: Mode) -> String {
    format!("--mode={mode}")
}

impl Scene {
    pub(crate) async fn assert_current(&self) {
        assert_nodes_are_current(&self.stage.snapshot().await, &self.files);
    }

    /// The shoot's secrets, as the agent's own token sees them.
    async fn secrets_as_agent(&self) -> Api<Secret> {
        let token =
            self.shoot_secrets().get(NODE_AGENT).await.unwrap().data.unwrap()["token"].clone();
        let user =
            self.stage.landscape.shoot().with_token("agent", String::from_utf8(token.0).unwrap());
        Api::namespaced(user.client().unwrap(), "kube-system")
    }
}

fn is_forbidden<T>(result: kube::Result<T>) -> bool {
    matches!(result, Err(kube::Error::Api(status)) if status.code == 403)
}

#[tokio::test]
async fn each_agent_follows_a_change_and_a_second_reconcile_writes_nothing() {
    for (mode, agent) in [(Mode::AgentV1, &[][..]), (Mode::Agent, &[OWN_AGENT])] {
        let mut scene = Scene::in_mode(mode).await;
        let run = scene.run(&[&[&*flag(mode)], agent].concat()).await.succeeded();
        assert_eq!(run.task("deploy-executor")["reason"], "no node runs the downloader");
        scene.assert_current().await;
        let (secret, other) = (scene.script_of("general").await, scene.checksum_of("edge").await);
        assert_eq!(Mode::of_key(&secret.name_any()), Some(mode));
        assert_eq!(scene.secret_names("cloud-config").await, [""; 0]);
        // From here on, the mode is the one that the shoot runs.
        assert_eq!(scene.writes_of(agent).await, [""; 0], "{mode} {agent:?}");

        scene.files.pools()[0]["sysctls"] = json!({"vm.swappiness": "1"});
        scene.run(agent).await.succeeded();
        scene.assert_current().await;
        let changed = scene.checksum_of("general").await;
        assert_ne!(changed, secret.annotations()[labels::SCRIPT_CHECKSUM]);
        assert_eq!(scene.checksum_of("edge").await, other);
    }
}

#[tokio::test]
async fn a_new_shoot_on_todays_crds_gets_mode_agent_and_a_new_key_replaces_its_machines() {
    let mut scene = Scene::in_mode(Mode::Agent).await;
    for mode in ["--mode=downloader", AGENT_V1] {
        scene.refused(&[mode], "would drop fields").await;
    }
    scene.run(&[]).await.exited(0, "starts only for Kubernetes 1.32 to 1.36");
    let (old_key, pool) =
        (scene.script_of("edge").await.name_any(), &scene.worker().await.spec.pools[2]);
    assert_eq!((pool.node_agent_secret_name.as_ref(), &pool.user_data), (Some(&old_key), &None));
    let reference = pool.user_data_secret_ref.as_ref().unwrap();
    let result = scene.api::<Secret>().get(&reference.name).await.unwrap().data.unwrap();
    let script = String::from_utf8_lossy(&result[&reference.key].0);
    assert!(script.contains("<<BOOTSTRAP_TOKEN>>") && script.contains("<<MACHINE_NAME>>"));
    assert_eq!(scene.secret_names("shoot-access").await, [""; 0]);
    assert_eq!(scene.writes_of(&[]).await, [""; 0]);

    scene.files.pools()[2]["volume"] = json!({"size": "30Gi"});
    scene.run(&[]).await.succeeded();
    scene.assert_current().await;
    let key = scene.script_of("edge").await.name_any();
    assert_ne!(key, old_key);
    assert_eq!(scene.nodes_of("edge").await[0].labels()[labels::NODE_AGENT_SECRET], key);
    assert_eq!(
        scene.config_names("edge").await,
        [format!("{key}-init"), format!("{key}-original")]
    );
}

#[tokio::test]
async fn a_provider_is_told_of_new_user_data_although_the_worker_only_refers_to_it() {
    let scene = Scene::in_mode(Mode::Agent).await;
    scene.run(&[OWN_AGENT]).await.succeeded();
    let before = scene.worker().await.spec;
    let writes = scene.writes_of(&[&OWN_AGENT.replace(":v1", ":v2")]).await;
    assert!(writes.contains(&"update workers".to_owned()), "{writes:?}");
    assert_eq!(scene.worker().await.spec, before);
    scene.refused(&[], "pass --node-agent-image").await;
}

#[tokio::test]
async fn nodes_read_only_the_secrets_that_their_agent_needs() {
    let scene = Scene::in_mode(Mode::Downloader).await;
    scene.run(&[AGENT_V1]).await.succeeded();
    create(&scene.shoot_secrets(), json!({"metadata": {"name": "theirs"}})).await;
    let key = scene.script_of("edge").await.name_any();
    let machine = scene.working_bootstrap_token().await;
    let as_machine = Api::<Secret>::namespaced(machine.client().unwrap(), "kube-system");
    assert!(
        is_forbidden(as_machine.get("theirs").await) && is_forbidden(as_machine.get(&key).await)
    );

    // Gardener's agent lists all secrets, and must be able to until it has replaced itself.
    let as_agent = scene.secrets_as_agent().await;
    scene.add_node("slow", "edge", "1.27.8", None).await;
    scene.run(&[OWN_AGENT, "--node-timeout=1s"]).await.exited(1, "slow: checksum not reported");
    as_agent.list(&ListParams::default()).await.unwrap();

    scene.nodes().delete("slow", &<_>::default()).await.unwrap();
    scene.run(&[OWN_AGENT]).await.succeeded();
    let is_narrowed = async || is_forbidden(as_agent.get("theirs").await).then_some(());
    eventually("the agent reads no other secrets", is_narrowed).await;
    let own = ListParams::default().fields(&format!("metadata.name={key}"));
    assert_eq!(as_agent.list(&own).await.unwrap().items.len(), 1);
}

#[tokio::test]
async fn combinations_that_cannot_work_are_refused() {
    let mut scene = Scene::in_mode(Mode::Downloader).await;
    scene.refused(&["--mode=agent"], "would drop fields that mode agent needs").await;
    scene.refused(&["--mode=downloader", OWN_AGENT], "needs mode agent-v1 or agent").await;
    scene.refused(&[AGENT_V1, "--bootstrap-token"], "only through the downloader").await;
    scene.refused(&[AGENT_V1, "--node-agent-image=agent"], "expected a registry").await;

    scene.files.profile["spec"]["kubernetes"]["versions"][0]["version"] = "1.29.0".into();
    scene.files.shoot["spec"]["kubernetes"]["version"] = "1.29.0".into();
    scene.files.pools().truncate(1);
    scene.refused(&[AGENT_V1], "v1.85.0 starts only for Kubernetes 1.24 to 1.28").await;
    scene.run(&[AGENT_V1, OWN_AGENT]).await.succeeded();
    scene.refused(&["--mode=downloader"], "no way back").await;
}

#[tokio::test]
async fn real_nodes_that_are_too_old_for_gardeners_agent_are_refused() {
    let scene = Scene::in_mode(Mode::Agent).await;
    let notes = json!({"metadata": {"annotations": {labels::sandbox::API_SERVER_URL: null}}});
    let namespaces = Api::<Namespace>::all(scene.stage.seed.clone());
    patch(&namespaces, &scene.files.seed_namespace(), notes).await;
    let url = "--api-server-url=https://api.example.invalid";
    scene.refused(&[url], "v1.149.3 starts only for Kubernetes 1.32 to 1.36").await;
}

#[tokio::test]
async fn a_hundred_pools_of_fifty_kilobytes_fit_in_mode_agent() {
    let mut scene = Scene::in_mode(Mode::Agent).await;
    *scene.files.pools() = many_pools(1, 300_000);
    let refusal = scene.refused(&[], "above the limit of 1048576").await;
    assert!(refusal.contains("pool pool-0 would take"), "{refusal}");

    // A config holds its pool's CA bundle three times.
    *scene.files.pools() = many_pools(100, 11_000);
    scene.run(&[]).await.succeeded();
    assert_eq!(scene.worker().await.spec.pools.len(), 100);
    assert!(scene.script_of("pool-99").await.data.unwrap()["osc.yaml"].0.len() > 50_000);
}

#[tokio::test]
async fn the_controller_runs_both_agent_modes_with_the_printed_rights() {
    for mode in [Mode::AgentV1, Mode::Agent] {
        let stage = Stage::in_mode(mode).await;
        let (fleet, files) = (Fleet::install(&stage).await, member("agents", 2));
        fleet.prepare(from_ref(&files)).await;
        let before = stage.snapshot().await;
        if mode == Mode::AgentV1 {
            stage.reconcile(&files, &[]).await.succeeded();
        }
        let _replica = fleet.start("botanist", None, &[&flag(mode), OWN_AGENT]).await;
        fleet.apply(&files).await;
        fleet.ready(&files).await;
        let objects = stage.snapshot().await;
        assert_nodes_are_current(&objects, &files);
        assert_eq!(objects.keys().find(|id| id.contains("cloud-config")), None);

        fleet.shoots.delete(files.name(), &<_>::default()).await.unwrap();
        until_gone(&fleet.shoots, files.name()).await;
        let mut after = stage.snapshot().await;
        after.retain(|id, _| !id.starts_with("seed Lease"));
        assert_eq!(after.keys().collect::<Vec<_>>(), before.keys().collect::<Vec<_>>());
    }
}

#[tokio::test]
async fn the_commands_without_a_cluster_know_the_modes() {
    let render =
        async |mode: &str| Process::run(&["render", "-f", "flows/shoot", mode]).await.succeeded();
    assert_eq!(render("--mode=auto").await.stdout, render("--mode=downloader").await.stdout);
    assert!(render(AGENT_V1).await.stdout.contains("-gardenlinux-init\n"));
    let todays = render("--mode=agent").await.stdout;
    assert!(todays.contains("sandboxImage") && !todays.contains("reloadConfigFilePath"));

    let manifests = ["manifests", "--image=i", "-l=a=b", "--with-crds", "--", "--mode=agent"];
    let printed = Process::run(&manifests).await.succeeded().stdout;
    assert!(printed.contains("userDataSecretRef") && !printed.contains("reloadConfigFilePath"));
}

#[tokio::test]
async fn hibernation_takes_the_machines_away_and_waking_up_converges_in_every_mode() {
    for mode in Mode::ALL {
        let (mut scene, mode_flag) = (Scene::in_mode(mode).await, flag(mode));
        scene.run(&[&mode_flag]).await.succeeded();
        scene.files.shoot["spec"]["hibernation"] = json!({"enabled": true});
        assert_eq!(scene.writes_of(&[]).await, ["update clusters", "update workers"]);
        assert_eq!(scene.nodes().list(&<_>::default()).await.unwrap().items, []);

        // A sleeping shoot has no API server, and its Shoot may still change.
        let kubeconfig = scene.stage.path("shoot.kubeconfig");
        let awake = std::fs::read_to_string(&kubeconfig).unwrap();
        std::fs::write(&kubeconfig, awake.replace("https://", "http://")).unwrap();
        scene.files.pools().remove(1);
        scene.files.pools()[1]["kubernetes"]["version"] = "1.28".into();
        let run = scene.run(&["--rollout-order=edge"]).await.succeeded();
        let skipped = [
            "connect-shoot",
            "roll-out-stage",
            "deploy-node-agent",
            "deploy-executor",
            "wait-for-node-agent",
            "wait-for-executor",
            "wait-for-nodes",
            "release-old-scripts",
            "retire-downloader",
            "delete-stale-secrets",
        ];
        for task in skipped {
            assert_eq!(run.task(task)["reason"], "the shoot is hibernated", "{task}");
        }
        for task in ["deploy-osc", "deploy-worker", "wait-for-worker", "delete-stale-osc"] {
            assert_eq!(run.task(task)["state"], "succeeded", "{task}");
        }
        assert_eq!(scene.config_names("storage").await, [""; 0]);
        assert_eq!(scene.writes_of(&[]).await, [""; 0]);

        std::fs::write(&kubeconfig, awake).unwrap();
        scene.files.shoot["spec"]["hibernation"] = json!({"enabled": false});
        // Its first write is the Cluster.
        assert!(kill_after_write(&scene.stage, &scene.files, &["--rollout-order=edge"], 1).await);
        let run = scene.run(&["--rollout-order=edge"]).await.succeeded();
        assert_eq!(run.task("roll-out-stage")["state"], "skipped");
        scene.assert_current().await;
        let objects = scene.stage.snapshot().await;
        assert_eq!(objects.keys().find(|id| id.contains("-storage-")), None);
        assert_eq!(scene.writes_of(&["--rollout-order=edge"]).await, [""; 0]);
    }
}

#[tokio::test]
async fn a_shoot_that_starts_out_hibernated_keeps_its_mode() {
    let mut scene = Scene::in_mode(Mode::Downloader).await;
    scene.files.shoot["spec"]["hibernation"] = json!({"enabled": true});
    scene.run(&[AGENT_V1]).await.succeeded();
    let clusters = Api::<Cluster>::all(scene.stage.seed.clone());
    assert!(clusters.get(&scene.files.seed_namespace()).await.unwrap().shoot_is_hibernated());
    assert!(scene.api::<Worker>().get_opt(scene.files.name()).await.unwrap().is_some());

    scene.files.shoot["spec"]["hibernation"] = json!(null);
    scene.run(&[]).await.succeeded();
    scene.assert_current().await;
    assert_eq!(Mode::of_key(&scene.script_of("edge").await.name_any()), Some(Mode::AgentV1));
}
