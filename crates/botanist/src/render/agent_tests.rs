//! What the two agent modes render.

use gardener_api::checksum::sha256;
use gardener_api::extensions::{OperatingSystemConfigStatus, SecretContent};
use gardener_api::node_agent::{self, NodeAgentConfiguration};
use gardener_api::resources::compression;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use serde_json::{Value, json};

use super::tests::{example_with, file, kubelet, original, outline, unit, worker_with};
use super::*;

const OWN_IMAGE: &str = "registry.example.com/node-agent:v0.1.0";
const AGENT_MODES: [Mode; 2] = [Mode::AgentV1, Mode::Agent];

fn options(mode: Mode, image: Option<&str>) -> Options {
    let node_agent_image = image.map(|image| image.parse().unwrap());
    Options { mode: Some(mode), node_agent_image, ..Options::default() }
}

fn example(mode: Mode, image: Option<&str>) -> Blueprint {
    example_with(&options(mode, image), |_| {}).1
}

fn image_of(blueprint: &Blueprint, pool: usize, path: &str) -> String {
    let file = original(blueprint, pool).spec.files.into_iter().find(|file| file.path == path);
    file.unwrap().content.image_ref.unwrap().image
}

fn manifests(secret: &Secret) -> Vec<Value> {
    let texts = secret.data.iter().flatten().map(|(k, v)| compression::unpack(k, &v.0).unwrap());
    texts.flat_map(|text| serde_saphyr::from_slice_multiple::<Value>(&text).unwrap()).collect()
}

#[test]
fn the_agents_configs_have_their_units_and_files_in_order() {
    insta::assert_snapshot!(AGENT_MODES.map(|mode| outline(&example(mode, None))).join("\n"));
}

#[test]
fn the_agent_is_told_what_its_version_understands() {
    let mut all = String::new();
    for (mode, image) in
        [(Mode::AgentV1, None), (Mode::Agent, None), (Mode::Agent, Some(OWN_IMAGE))]
    {
        let blueprint = example(mode, image);
        let configs = blueprint.pools().nth(1).unwrap().configs().unwrap();
        let command = unit(&configs.reconcile, node_agent::UNIT).unwrap();
        let command = command.lines().find(|line| line.starts_with("ExecStart")).unwrap();
        let image = image_of(&blueprint, 1, node_agent::BINARY_PATH);
        assert!(file(&configs.provision, "init.sh").unwrap().contains(&format!("IMAGE='{image}'")));
        all += &format!("# {image}\n# {command}\n{}\n", file(&configs.provision, ".yaml").unwrap());
    }
    insta::assert_snapshot!(all);
}

#[test]
fn each_pool_takes_the_kubelet_of_its_own_version() {
    for mode in AGENT_MODES {
        let images = [0, 2].map(|pool| image_of(&example(mode, None), pool, "/opt/bin/kubelet"));
        assert!(images[0].ends_with("/hyperkube:v1.28.4"), "{images:?}");
        assert!(images[1].ends_with("/hyperkube:v1.27.8"), "{images:?}");
    }
}

#[test]
fn with_node_logging_the_agent_fetches_the_shippers_token() {
    let logging = Options { node_logging: true, ..options(Mode::AgentV1, None) };
    let config = original(&example_with(&logging, |_| {}).1, 0);
    let agent: NodeAgentConfiguration =
        serde_saphyr::from_str(&file(&config, node_agent::CONFIG_V1_PATH).unwrap()).unwrap();
    let tokens = agent.controllers.token.sync_configs.into_iter().map(|token| token.secret_name);
    assert_eq!(tokens.collect::<Vec<_>>(), ["gardener-node-agent", "gardener-valitail"]);
    assert_eq!(unit(&config, "valitail-fetch-token.service"), None);
}

#[test]
fn todays_kubelet_uses_systemd_and_registers_with_its_taints_and_key() {
    let blueprint = example(Mode::Agent, None);
    let (settings, config) = (kubelet(&blueprint, 1), original(&blueprint, 1));
    assert_eq!(settings["cgroupDriver"], "systemd");
    assert_eq!(settings["registerWithTaints"][0]["key"], "example.com/workload");
    assert_eq!(settings["clusterDNS"], json!(["100.64.0.10"]));
    let label =
        format!("{}={}", labels::NODE_AGENT_SECRET, blueprint.pools().nth(1).unwrap().key());
    assert!(unit(&config, "kubelet.service").unwrap().contains(&label));
    assert!(!file(&config, "ROOTcerts.crt").unwrap().starts_with('\n'));
    let cri = json!({
        "name": "containerd", "cgroupDriver": "systemd",
        "containerd": {"sandboxImage": "registry.k8s.io/pause:3.10"},
    });
    assert_eq!(json!(config.spec.cri_config), cri);
}

#[test]
fn todays_kubelet_settings_reach_the_kubelet() {
    let given = json!({
        "imageMaximumGCAge": "24h0m0s", "imageMinimumGCAge": "5m0s", "maxParallelImagePulls": 3,
        "imagePullCredentialsVerificationPolicy": "NeverVerifyAllowlistedImages",
        "preloadedImagesVerificationAllowlist": ["example.com/*"], "singleProcessOOMKill": true,
    });
    let (input, blueprint) = example_with(&options(Mode::Agent, None), |spec| {
        spec["kubernetes"]["kubelet"] = given.clone()
    });
    let settings = kubelet(&blueprint, 0);
    assert!(input.warnings().is_empty() && settings["serializeImagePulls"] == false);
    for (key, value) in given.as_object().unwrap() {
        assert_eq!(settings[key], *value, "{key}");
    }
}

#[test]
fn todays_worker_refers_to_its_user_data() {
    let (_, blueprint) = example_with(&options(Mode::Agent, None), |spec| {
        let pool = &mut spec["provider"]["workers"][1];
        pool["priority"] = 7.into();
        pool["clusterAutoscaler"] = json!({"scaleDownUtilizationThreshold": 0.5});
        pool["kubernetes"]["kubelet"]["systemReserved"] = json!({"cpu": "1"});
    });
    insta::assert_snapshot!(yaml(&worker_with(&blueprint, "x", None).spec.pools[1]).unwrap());
}

#[test]
fn what_nodes_read_is_whole_and_ignores_what_changes_with_every_reconcile() {
    for mode in AGENT_MODES {
        let blueprint = example(mode, None);
        let (pool, mut config) = (blueprint.pools().next().unwrap(), original(&blueprint, 0));
        let secret_ref = Some(SecretContent { name: "added".into(), data_key: "key".into() });
        config.spec.files[0].content.inline = None;
        config.spec.files[0].content.secret_ref = secret_ref;
        let missing = pool.node_config(&config, &Default::default()).unwrap_err().to_string();
        assert!(missing.contains(r#"the secret "added", which is missing"#), "{missing}");

        let secrets = [("added".into(), [("key".into(), ByteString(b"hi".into()))].into())].into();
        let text = pool.node_config(&config, &secrets).unwrap();
        assert!(text.contains("data: aGk=") && !text.contains("secretRef"));
        let mut status = OperatingSystemConfigStatus::default();
        status.common.observed_generation = Some(7);
        config.status = Some(status);
        config.metadata.annotations = Some(text_map(&[("gardener.cloud/timestamp", "now")]));
        assert_eq!(pool.node_config(&config, &secrets).unwrap(), text);

        let packed = pool.pack(mode, &text).unwrap();
        let is_compressed = packed.secret.data.as_ref().unwrap().contains_key(compression::KEY);
        assert_eq!(is_compressed, mode == Mode::Agent);
        assert_eq!(delivery::Entry::of(&packed.secret), Some(packed.entry));
        let in_shoot: Secret = serde_json::from_value(manifests(&packed.secret).remove(0)).unwrap();
        assert_eq!(sha256(&in_shoot.data.unwrap()["osc.yaml"].0), packed.checksum);
    }
}

#[test]
fn a_pool_on_which_the_agent_cannot_work_is_refused() {
    let check = |mode, image, real_nodes, edit: fn(&mut Value)| {
        let (input, blueprint) = example_with(&options(mode, image), edit);
        let checked = blueprint.check_agents(&input, real_nodes);
        checked.map(|warnings| warnings.len()).map_err(|errors| errors.to_string())
    };
    assert_eq!(check(Mode::AgentV1, None, true, |_| {}), Ok(0));
    assert_eq!(check(Mode::Agent, Some(OWN_IMAGE), true, |_| {}), Ok(0));
    assert_eq!(check(Mode::Agent, None, false, |_| {}), Ok(1));
    let too_old = check(Mode::Agent, None, true, |_| {}).unwrap_err();
    assert!(too_old.contains("v1.149.3 starts only for Kubernetes 1.32 to 1.36"), "{too_old}");
    let in_place = check(Mode::Agent, Some(OWN_IMAGE), true, |spec| {
        spec["provider"]["workers"][0]["updateStrategy"] = "AutoInPlaceUpdate".into();
    });
    assert!(in_place.unwrap_err().contains("workers[0].updateStrategy"));
}

#[test]
fn a_revision_follows_the_configuration_but_not_the_number_of_machines() {
    let revision = |edit: fn(&mut Value)| {
        let (input, blueprint) = example_with(&options(Mode::Agent, None), edit);
        blueprint.revision(&blueprint.checked_configs(&input).unwrap()).unwrap()
    };
    let first = revision(|_| {});
    assert_eq!(revision(|spec| spec["provider"]["workers"][0]["maximum"] = 9.into()), first);
    assert_ne!(revision(|spec| spec["kubernetes"]["kubelet"]["maxPods"] = 9.into()), first);
    assert_ne!(
        revision(|spec| spec["provider"]["workers"][0]["zones"] = json!(["north-a"])),
        first
    );
}
