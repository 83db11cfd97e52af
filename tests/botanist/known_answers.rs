//! Checks against Gardener's own known answers and example manifests.

use std::fs;

use gardener_api::garden::{Manifest, Shoot, dns_service_address};
use gardener_api::{Mode, checksum, names};
use serde_json::{Value, json};

use crate::harness::{Process, shared};

/// The key of the pool that a vector describes.
fn key(mode: Mode, input: &Value) -> String {
    let (shoot, _) = Manifest::<Shoot>::decode(json!({"spec": {
        "kubernetes": {"version": input["version"], "kubelet": input["kubelet"]},
        "systemComponents": {"nodeLocalDNS": {"enabled": input["nodeLocalDNS"]}},
        "provider": {"workers": [{
            "name": input["pool"],
            "machine": {"type": input["machineType"], "image": input["image"]},
            "volume": input["volume"],
            "cri": {"name": input["cri"]},
        }]},
    }}));
    mode.pool_key(&shoot, &shoot.pools()[0])
}

fn answer(formula: &str, input: &Value) -> Value {
    let text = |name: &str| input[name].as_str().unwrap();
    let old_mode = if input["mode"] == "agent" { Mode::AgentV1 } else { Mode::Downloader };
    let data = || {
        checksum::data(
            input["data"].as_object().unwrap().iter().map(|(k, v)| (k, v.as_str().unwrap())),
        )
    };
    match formula {
        "key_v1" => key(old_mode, input).into(),
        "key_v2" => key(Mode::Agent, input).into(),
        "osc_names_v1" => {
            let [provision, reconcile] =
                old_mode.config_names(&key(old_mode, input), text("image"));
            json!({"provision": provision, "reconcile": reconcile})
        }
        "data_checksum" => data().into(),
        "agent_secret_checksum" => Mode::Agent.checksum(text("osc_yaml").as_bytes()).into(),
        "unique_name" => names::unique(text("name"), &data()).into(),
        "reference_annotation" => names::reference_annotation(text("kind"), text("name")).into(),
        "data_key" => names::data_key(text("kind"), text("namespace"), text("name")).into(),
        "daily_token_id" => names::daily_token_id(text("date").parse().unwrap()).into(),
        "object_token_id" => names::object_token_id(text("namespace"), text("name")).into(),
        "cluster_dns" => json!(dns_service_address(text("services")).unwrap()),
        other => panic!("unknown formula {other}"),
    }
}

#[test]
#[ignore = "needs Gardener's known answers in ESPALIER_SHARED"]
fn all_known_answers_hold() {
    let file: Value =
        serde_json::from_slice(&fs::read(shared("gardener/vectors.json")).unwrap()).unwrap();
    let vectors = file["vectors"].as_array().unwrap();
    assert!(vectors.len() >= 17);
    for vector in vectors {
        let answer = answer(vector["formula"].as_str().unwrap(), &vector["input"]);
        assert_eq!(answer, vector["expected"], "{vector}");
    }
}

#[tokio::test]
#[ignore = "needs Gardener's examples in ESPALIER_SHARED"]
async fn gardeners_annotated_example_is_refused_only_for_its_placeholders() {
    let read = |name| fs::read_to_string(shared("gardener/examples").join(name)).unwrap();
    let example = format!("{}\n---\n{}", read("90-shoot.yaml"), read("30-cloudprofile.yaml"));
    let file = tempfile::NamedTempFile::new().unwrap();
    let run = async |text: &str, command: &[&str]| {
        fs::write(&file, text).unwrap();
        Process::run(&[command, &["-f", file.path().to_str().unwrap()]].concat()).await
    };

    let refusal = run(&example, &["reconcile", "--sandbox"]).await.exited(2, "5 mistakes").stderr;
    assert!(refusal.lines().skip(1).all(|line| line.contains("is a placeholder")), "{refusal}");

    let filled = example
        .replace("<some-provider-name>", "aws")
        .replace("<some-image-name>", "suse-chost")
        .replace("<some-image-version>", "15.4.20220818")
        .replace("<some-network-extension-name>", "calico");
    let rendered = run(&filled, &["render"]).await.exited(0, "stand-ins");
    assert_eq!(rendered.stderr.lines().count(), 1, "{}", rendered.stderr);
    assert!(rendered.stdout.contains("cloud-config-cpu-worker-8a8eb-suse-chost-original"));
}
