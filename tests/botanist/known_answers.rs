//! Checks against Gardener's own known answers and example manifests.

use std::collections::BTreeSet;
use std::fs;

use gardener_api::garden::dns_service_address;
use gardener_api::{checksum, names};
use serde_json::{Value, json};

use crate::harness::{Process, shared};

/// Our answer to a vector, unless it belongs to the node agent or to bootstrapping.
fn answer(formula: &str, input: &Value) -> Option<Value> {
    let text = |name: &str| input[name].as_str().unwrap();
    let key = || {
        let (version, cri) = (text("version").parse().unwrap(), input["cri"].as_str());
        names::pool_key(names::DOWNLOADER_KEY_PREFIX, text("pool"), version, cri)
    };
    let data = || {
        checksum::data(
            input["data"].as_object().unwrap().iter().map(|(k, v)| (k, v.as_str().unwrap())),
        )
    };
    Some(match formula {
        "key_v2" | "agent_secret_checksum" | "object_token_id" => return None,
        _ if input["mode"] == "agent" => return None,
        "key_v1" => key().into(),
        "osc_names_v1" => {
            let [provision, reconcile] =
                gardener_api::Mode::Downloader.config_names(&key(), text("image"));
            json!({"provision": provision, "reconcile": reconcile})
        }
        "data_checksum" => data().into(),
        "unique_name" => names::unique(text("name"), &data()).into(),
        "reference_annotation" => names::reference_annotation(text("kind"), text("name")).into(),
        "data_key" => names::data_key(text("kind"), text("namespace"), text("name")).into(),
        "daily_token_id" => names::daily_token_id(text("date").parse().unwrap()).into(),
        "cluster_dns" => json!(dns_service_address(text("services")).unwrap()),
        other => panic!("unknown formula {other}"),
    })
}

#[test]
#[ignore = "needs Gardener's known answers in ESPALIER_SHARED"]
fn the_known_answers_for_the_downloader_hold() {
    let file: Value =
        serde_json::from_slice(&fs::read(shared("gardener/vectors.json")).unwrap()).unwrap();
    let mut checked = BTreeSet::new();
    for vector in file["vectors"].as_array().unwrap() {
        let formula = vector["formula"].as_str().unwrap();
        if let Some(answer) = answer(formula, &vector["input"]) {
            assert_eq!(answer, vector["expected"], "{vector}");
            checked.insert(formula);
        }
    }
    assert_eq!(checked.len(), 8, "{checked:?}");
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
