//! valitail, which ships a node's journal and its system pods' logs to the seed.

use serde_json::{Value, json};

use super::{daemon, oneshot};
use crate::images;
use crate::render::parts::{Activation, Parts, encoded, node_file};
use crate::render::{PoolView, Result, yaml};

const SHIPPER: &str = "valitail.service";
const FETCHER: &str = "valitail-fetch-token.service";
const CONFIG: &str = "/var/lib/valitail/config/config";
const CA: &str = "/var/lib/valitail/ca.crt";
const TOKEN: &str = "/var/lib/valitail/auth-token";
const FETCH_SCRIPT: &str = "/var/lib/valitail/scripts/fetch-token.sh";

pub(super) fn valitail(pool: PoolView<'_>) -> Result<Parts> {
    let surroundings = pool.surroundings();
    let Some(host) = &surroundings.logging_host else { return Ok(switched_off()) };
    let image = pool.image(images::VALITAIL)?;
    let service = format!(
        "CPUQuota=3%
MemoryHigh=400M
MemoryMax=800M
ExecStartPre=/usr/bin/env docker run --rm --volume /opt/bin:/opt/bin --entrypoint /bin/cp {image} /usr/bin/valitail /opt/bin/valitail
ExecStart=/opt/bin/valitail -config.file={CONFIG}
TimeoutStartSec=10min"
    );
    let shipper = daemon("Ships the node's logs", FETCHER, 5, &service);
    let config = configuration(host, &surroundings.api_server_url.to_string());
    let files =
        [encoded(CONFIG, 0o644, yaml(&config)?), encoded(CA, 0o644, &surroundings.cluster_ca)];
    let service = format!("ExecStart={FETCH_SCRIPT}");
    let fetcher = daemon("Renews the log shipper's token", "network.target", 300, &service);
    let script = encoded(FETCH_SCRIPT, 0o744, node_file!("valitail-fetch-token.sh"));
    Ok(Parts::default().unit(SHIPPER, Activation::EnableAndStart, shipper, files).unit(
        FETCHER,
        Activation::EnableAndStart,
        fetcher,
        [script],
    ))
}

/// The executor never removes a unit, so these take the place of any that ran before.
fn switched_off() -> Parts {
    [SHIPPER, FETCHER].into_iter().fold(Parts::default(), |parts, name| {
        let command = format!("/bin/systemctl disable {name}");
        let unit = oneshot("Node logging is off", "After=local-fs.target", &command);
        parts.unit(name, Activation::EnableAndStart, unit, [])
    })
}

fn configuration(host: &str, api_server: &str) -> Value {
    const WATCHED_UNITS: &str = r"kernel|(kubelet|docker|containerd|gardener-node-agent)\.service";
    let mut other_units =
        journal("combine-journal", "systemd-combine-journal", "drop", WATCHED_UNITS);
    // Packing the unit into the line keeps their number out of the log store's index.
    other_units["pipeline_stages"] =
        json!([{"pack": {"labels": ["unit"], "ingest_timestamp": true}}]);
    json!({
        "server": {"disable": true},
        "positions": {"filename": "/var/log/positions.yaml"},
        "clients": [{
            "url": format!("https://{host}/vali/api/v1/push"),
            "batchwait": "10s",
            "bearer_token_file": TOKEN,
            "tls_config": {"ca_file": CA},
        }],
        "scrape_configs": [
            journal("journal", "systemd-journal", "keep", WATCHED_UNITS),
            other_units,
            system_pods(api_server),
        ],
    })
}

fn copy_label(source: &str, target: &str) -> Value {
    json!({"source_labels": [source], "regex": "(.+)", "target_label": target})
}

fn journal(name: &str, job: &str, action: &str, units: &str) -> Value {
    json!({
        "job_name": name,
        "journal": {"max_age": "12h", "labels": {"job": job, "origin": "systemd-journal"}},
        "relabel_configs": [
            copy_label("__journal__hostname", "nodename"),
            copy_label("__journal_syslog_identifier", "unit"),
            copy_label("__journal__systemd_unit", "unit"),
            {"action": action, "source_labels": ["unit"], "regex": units},
        ],
    })
}

fn system_pods(api_server: &str) -> Value {
    let pod = |name: &str| format!("__meta_kubernetes_pod_{name}");
    let marks = ["gardener_cloud_role", "origin", "resources_gardener_cloud_managed_by"];
    json!({
        "job_name": "kubernetes-pods-name",
        "kubernetes_sd_configs": [{
            "role": "pod",
            "namespaces": {"names": ["kube-system"]},
            "api_server": api_server,
            "bearer_token_file": TOKEN,
            "tls_config": {"ca_file": CA},
        }],
        "pipeline_stages": [{"cri": {}}, {"labeldrop": ["filename", "stream"]}],
        "relabel_configs": [
            {
                "action": "keep",
                "source_labels": marks.map(|label| pod(&format!("label_{label}"))),
                "regex": ".+;.*;.*|.*;gardener;.*|.*;gardener",
            },
            {"target_label": "origin", "replacement": "shoot_system"},
            {"target_label": "gardener_cloud_role", "replacement": "default"},
            copy_label(&pod("label_gardener_cloud_role"), "gardener_cloud_role"),
            copy_label(&pod("node_name"), "__host__"),
            copy_label(&pod("node_name"), "nodename"),
            copy_label("__meta_kubernetes_namespace", "namespace_name"),
            copy_label(&pod("name"), "pod_name"),
            copy_label(&pod("container_name"), "container_name"),
            {
                "source_labels": [pod("uid"), pod("container_name")],
                "regex": "(.+);(.+)",
                "replacement": "/var/log/pods/*${1}/${2}/*.log",
                "target_label": "__path__",
            },
        ],
    })
}
