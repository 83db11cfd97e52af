//! `botanist delete`.

use std::fs;

use botanist_cli::landscape::Counterpart;
use gardener_api::Mode;
use gardener_api::extensions::{CONFIRM_DELETION_ANNOTATION, OperatingSystemConfig, Worker};
use gardener_api::labels::OWNED;
use gardener_api::resources::ManagedResource;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::api::Patch;
use kube::{Api, ResourceExt};
use serde_json::json;

use crate::harness::{Process, Snapshot, botanist, create, run_with_kills};
use crate::modes::{OWN_AGENT, flag};
use crate::scene::Scene;

/// Objects that look as much like ours as they can without the label.
async fn plant_strangers(scene: &Scene) {
    let marks = json!({"origin": "gardener", "managed-resource": "shoot-cloud-config-execution-2", OWNED.0: "helm"});
    let metadata = json!({"name": "theirs", "labels": marks});
    let config = json!({"metadata": metadata, "spec": {"type": "other", "purpose": "reconcile"}});
    create(&scene.api::<OperatingSystemConfig>(), config).await;
    let resource = json!({"metadata": metadata, "spec": {"class": "other", "secretRefs": []}});
    create(&scene.api::<ManagedResource>(), resource).await;
    create(&scene.api::<Secret>(), json!({"metadata": metadata})).await;
    create(&scene.api::<ConfigMap>(), json!({"metadata": metadata})).await;
    create(&scene.nodes(), json!({"metadata": metadata})).await;
    let token = json!({"metadata": {"name": "bootstrap-token-zzzzzz"}, "type": "bootstrap.kubernetes.io/token"});
    create(&scene.shoot_secrets(), token).await;
    // Ours, but another shoot's.
    let elsewhere = Api::<Secret>::namespaced(scene.stage.seed.clone(), "default");
    create(&elsewhere, json!({"metadata": {"name": "neighbour", "labels": {OWNED.0: OWNED.1}}}))
        .await;
}

/// A reconciled shoot of one node.
async fn small() -> Scene {
    let mut scene = Scene::new().await;
    scene.files.pools().drain(..2);
    scene.run(&[]).await.succeeded();
    scene
}

#[track_caller]
fn assert_unchanged(before: &Snapshot, after: &Snapshot) {
    assert_eq!(after.keys().collect::<Vec<_>>(), before.keys().collect::<Vec<_>>());
    assert_eq!(after, before);
}

#[tokio::test]
async fn after_reconcile_and_delete_both_clusters_are_as_before_in_every_mode() {
    for mode in Mode::ALL {
        let mut scene = Scene::on(crate::harness::Stage::in_mode(mode).await).await;
        plant_strangers(&scene).await;
        let before = scene.stage.snapshot().await;
        let credentials = if mode.runs_agent() { OWN_AGENT } else { "--bootstrap-token" };
        scene.files.pools().drain(..2);
        scene.run(&[&flag(mode), credentials]).await.succeeded();
        let earlier = scene.writes().len();

        let run =
            scene.command("delete", &["--yes", "--json", "--html=page.html"]).await.succeeded();
        assert_unchanged(&before, &scene.stage.snapshot().await);
        assert_eq!(run.report()["flow"], "delete");
        assert!(
            fs::read_to_string(scene.stage.path("page.html")).unwrap().contains("delete-worker")
        );
        let writes = scene.writes().split_off(earlier);
        assert_eq!(writes[..2], ["patch workers", "delete workers"], "{mode}");
        assert_eq!(writes.last().unwrap(), "delete clusters");

        scene.command("delete", &["--yes"]).await.exited(0, "nothing was deleted");
        assert_eq!(scene.writes().len(), earlier + writes.len());
    }
}

#[tokio::test]
async fn a_delete_that_is_killed_at_every_step_ends_the_same() {
    let mut scene = Scene::new().await;
    scene.files.pools().drain(..2);
    let before = scene.stage.snapshot().await;
    scene.run(&["--bootstrap-token"]).await.succeeded();
    let seed = scene.stage.landscape.seed();
    let delete = async || scene.command("delete", &["--yes"]).await;
    let kills =
        run_with_kills(seed, &scene.stage.path("seed.kubeconfig"), delete, async || ()).await;
    assert!(kills > 12, "{kills}");
    assert_unchanged(&before, &scene.stage.snapshot().await);
}

#[tokio::test]
async fn it_deletes_only_after_a_yes_and_only_in_the_right_shoot() {
    let scene = small().await;
    let earlier = scene.writes().len();
    let answering = async |answer: &str, shoot: &str| {
        fs::write(scene.stage.path("answer"), answer).unwrap();
        let clusters = ["--seed-kubeconfig=seed.kubeconfig", "--shoot-kubeconfig", shoot];
        let mut command = botanist(&[&["delete", "-f", "manifests.yaml"], &clusters[..]].concat());
        command
            .current_dir(scene.stage.path(""))
            .stdin(fs::File::open(scene.stage.path("answer")).unwrap());
        Process::start(&mut command).end().await
    };
    for answer in ["", "\n", "no\n", "yesterday\n"] {
        answering(answer, "shoot.kubeconfig")
            .await
            .exited(2, "garden-demo/orchard")
            .exited(2, "--yes");
    }
    answering("yes\n", "seed.kubeconfig").await.exited(2, "is not this shoot's API server");
    assert_eq!(scene.writes().len(), earlier);
    answering("Yes\r\n", "shoot.kubeconfig").await.succeeded();
    assert!(scene.nodes().list(&<_>::default()).await.unwrap().items.is_empty());
}

#[tokio::test]
async fn a_stuck_finalizer_is_named_with_its_object_and_its_last_error() {
    let mut scene = small().await;
    scene.stop(Counterpart::Machines).await;
    let error = json!({"description": "the cloud says no", "codes": ["ERR_INFRA_UNAUTHORIZED"]});
    let status = Patch::Merge(json!({"status": {"lastError": error}}));
    scene.api::<Worker>().patch_status("orchard", &<_>::default(), &status).await.unwrap();

    let mut run = scene.start("delete", &["--yes", "--json"]);
    run.says("the cloud says no").await;
    run.signal(rustix::process::Signal::INT);
    let said = run.end().await.exited(130, "").task("delete-worker").to_string();
    for part in [
        "workers shoot--demo--orchard/orchard",
        "sandbox.espalier.dev/machines",
        "says no [ERR_INFRA_UNAUTHORIZED]",
    ] {
        assert!(said.contains(part), "{said}");
    }
    assert_eq!(scene.worker().await.annotations()[CONFIRM_DELETION_ANNOTATION], "true");
    assert_eq!(scene.config_names("edge").await.len(), 2, "machines need their configs to the end");

    scene.stage.serve_without(&[]).await;
    scene.command("delete", &["--yes"]).await.succeeded();
}

#[tokio::test]
async fn a_hibernated_shoot_is_deleted_without_its_api_server_or_resource_manager() {
    let mut scene = small().await;
    scene.files.shoot["spec"]["hibernation"] = json!({"enabled": true});
    scene.run(&[]).await.succeeded();
    scene.stop(Counterpart::ResourceManager).await;
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let asleep = scene
        .stage
        .landscape
        .shoot()
        .admin()
        .via(format!("https://{}", closed.local_addr().unwrap()));
    asleep.write_kubeconfig(scene.stage.path("shoot.kubeconfig")).unwrap();
    drop(closed);

    let health = scene.command("check", &[]).await.succeeded();
    assert!(health.stdout.contains("ConditionNotChecked"), "{}", health.stdout);
    scene.command("delete", &["--yes"]).await.exited(0, "the objects in it stay");
    let objects = scene.stage.snapshot().await;
    assert!(objects.values().all(|object| object["metadata"]["labels"][OWNED.0].is_null()));
}
