//! The Garden Linux extension keeps to Gardener's extension protocol.

use botanist_cli::landscape::Counterpart;
use gardener_api::extensions::{Cluster, Extension, OPERATION_ANNOTATION, OperatingSystemConfig};
use gardener_api::status::{OperationState, OperationType};
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, ResourceExt};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{Stage, create, patch, until, until_gone};

type Configs = Api<OperatingSystemConfig>;

fn config(name: &str, content: Value) -> Value {
    json!({
        "metadata": {"name": name, "annotations": {OPERATION_ANNOTATION: "reconcile"}},
        "spec": {
            "type": "gardenlinux", "purpose": "reconcile", "reloadConfigFilePath": "/var/lib/a b",
            "units": [{"name": "demo.service", "content": "[Service]\n"}],
            "files": [{"path": "/etc/demo", "content": content}],
        },
    })
}

fn literal(text: &str) -> Value {
    json!({"inline": {"encoding": "", "data": text}, "transmitUnencoded": true})
}

fn request(operation: &str) -> Value {
    json!({"metadata": {"annotations": {OPERATION_ANNOTATION: operation}}})
}

async fn reaches(
    api: &Configs,
    name: &str,
    type_: OperationType,
    state: OperationState,
) -> OperatingSystemConfig {
    until(api, name, |config| {
        let last = config.extension_status().and_then(|status| status.last_operation.as_ref());
        config.requested_operation().is_none()
            && last.is_some_and(|last| last.type_ == type_ && last.state == state)
    })
    .await
}

async fn succeeds(api: &Configs, name: &str, type_: OperationType) -> OperatingSystemConfig {
    reaches(api, name, type_, OperationState::Succeeded).await
}

async fn script(secrets: &Api<Secret>, name: &str) -> String {
    let secret = secrets.get(&format!("osc-result-{name}")).await.unwrap();
    String::from_utf8(secret.data.unwrap()["cloud_config"].0.clone()).unwrap()
}

fn apis(stage: &Stage) -> (Configs, Api<Secret>) {
    (Api::default_namespaced(stage.seed.clone()), Api::default_namespaced(stage.seed.clone()))
}

#[tokio::test]
async fn a_config_is_answered_on_request_and_its_result_goes_with_it() {
    let stage = Stage::new().await;
    let (configs, secrets) = apis(&stage);
    create(&configs, config("a", literal("first"))).await;
    let created = succeeds(&configs, "a", OperationType::Create).await;
    assert_eq!(created.finalizers(), ["extensions.gardener.cloud/operatingsystemconfigs"]);
    let status = created.status.unwrap();
    assert_eq!(status.command.unwrap(), "/usr/bin/env bash '/var/lib/a b'");
    assert_eq!(
        (status.units, status.files),
        (vec!["demo.service".into()], vec!["/etc/demo".into()])
    );
    assert_eq!((status.extension_units.len(), status.extension_files.len()), (2, 3));

    patch(&configs, "a", json!({"spec": config("a", literal("second"))["spec"]})).await;
    // Once a later object is answered, the controller has seen the change before it.
    create(&configs, config("later", literal(""))).await;
    succeeds(&configs, "later", OperationType::Create).await;
    assert!(script(&secrets, "a").await.contains("first"));

    patch(&configs, "a", request("reconcile")).await;
    let reconciled = succeeds(&configs, "a", OperationType::Reconcile).await;
    assert_eq!(reconciled.extension_status().unwrap().observed_generation, Some(2));
    assert!(script(&secrets, "a").await.contains("second"));

    configs.delete("a", &<_>::default()).await.unwrap();
    until_gone(&configs, "a").await;
    assert!(secrets.get_opt("osc-result-a").await.unwrap().is_none());
}

#[tokio::test]
async fn an_error_is_reported_and_cleared_by_the_next_success() {
    let stage = Stage::new().await;
    let (configs, secrets) = apis(&stage);
    create(&configs, config("a", json!({"secretRef": {"name": "late", "dataKey": "k"}}))).await;
    create(&configs, config("b", json!({}))).await;
    for (name, cause, codes) in [("a", "\"late\" not found", 0), ("b", "exactly one of", 1)] {
        let failed = reaches(&configs, name, OperationType::Create, OperationState::Error).await;
        let error = failed.status.unwrap().common.last_error.unwrap();
        assert!(error.description.contains(cause), "{error:?}");
        assert_eq!(error.codes.len(), codes);
    }
    create(&secrets, json!({"metadata": {"name": "late"}, "stringData": {"k": "v"}})).await;
    let recovered = succeeds(&configs, "a", OperationType::Create).await;
    assert_eq!(recovered.status.unwrap().common.last_error, None);
}

#[tokio::test]
async fn a_migrated_config_is_let_go_and_can_be_restored() {
    let stage = Stage::new().await;
    let (configs, _) = apis(&stage);
    create(&configs, config("a", literal(""))).await;
    succeeds(&configs, "a", OperationType::Create).await;
    patch(&configs, "a", request("migrate")).await;
    assert!(succeeds(&configs, "a", OperationType::Migrate).await.finalizers().is_empty());
    patch(&configs, "a", request("restore")).await;
    assert_eq!(succeeds(&configs, "a", OperationType::Restore).await.finalizers().len(), 1);
}

#[tokio::test]
async fn the_command_leaves_alone_what_is_not_its_to_answer() {
    let stage = Stage::without(&Counterpart::ALL).await;
    let (configs, _) = apis(&stage);
    let elsewhere = Configs::namespaced(stage.seed.clone(), "kube-public");
    create(&elsewhere, config("elsewhere", literal(""))).await;
    let (mut other_type, mut waiting) =
        (config("suse", literal("")), config("waiting", literal("")));
    other_type["spec"]["type"] = "suse-chost".into();
    waiting["metadata"]["annotations"][OPERATION_ANNOTATION] = "wait-for-state".into();
    for object in [other_type, waiting, config("wanted", literal(""))] {
        create(&configs, object).await;
    }

    let process =
        stage.start(&["os-gardenlinux", "--seed-kubeconfig=seed.kubeconfig", "-n=default"]);
    succeeds(&configs, "wanted", OperationType::Create).await;
    process.signal(Signal::TERM);
    process.end().await.exited(143, "");
    for (api, name) in [(&elsewhere, "elsewhere"), (&configs, "suse"), (&configs, "waiting")] {
        assert_eq!(api.get(name).await.unwrap().status, None, "{name}");
    }
}

#[tokio::test]
async fn the_configs_of_a_failed_shoot_rest_until_it_is_retried() {
    let stage = Stage::new().await;
    let (configs, _) = apis(&stage);
    let clusters = Api::<Cluster>::all(stage.seed.clone());
    let shoot = |state| json!({"status": {"lastOperation": {"state": state}}});
    let spec = json!({"shoot": shoot("Failed"), "cloudProfile": {}, "seed": {}});
    create(&clusters, json!({"metadata": {"name": "default"}, "spec": spec})).await;
    create(&configs, config("a", literal(""))).await;
    let elsewhere = Configs::namespaced(stage.seed.clone(), "kube-public");
    create(&elsewhere, config("later", literal(""))).await;
    succeeds(&elsewhere, "later", OperationType::Create).await;
    assert_eq!(configs.get("a").await.unwrap().status, None);

    patch(&clusters, "default", json!({"spec": {"shoot": shoot("Processing")}})).await;
    succeeds(&configs, "a", OperationType::Create).await;
}
