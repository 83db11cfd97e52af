//! valitail, which ships a node's journal and its system pods' logs to the seed.

use gardener_api::names::KUBE_SYSTEM;
use gardener_api::resources::MANAGED_BY_LABEL;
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

/// The label names, and the values of `job` and `origin`, are those that the seed's queries use.
fn configuration(host: &str, api_server: &str) -> Value {
    json!({
        "server": {"disable": true},
        "positions": {"filename": "/var/lib/valitail/positions.yaml"},
        "clients": [authenticated("url", &format!("https://{host}/vali/api/v1/push"))],
        "scrape_configs": [journal(), gardeners_pods(api_server)],
    })
}

fn authenticated(key: &str, url: &str) -> Value {
    json!({key: url, "bearer_token_file": TOKEN, "tls_config": {"ca_file": CA}})
}

/// Sets `target` from `source`, where that matches `pattern`.
fn label(target: &str, source: &str, pattern: &str) -> Value {
    json!({"target_label": target, "source_labels": [source], "regex": format!("({pattern})")})
}

fn journal() -> Value {
    json!({
        "job_name": "journal",
        "journal": {"labels": {"job": "systemd-journal", "origin": "systemd-journal"}},
        "relabel_configs": [
            label("nodename", "__journal__hostname", ".+"),
            // Scopes, mounts and instances come and go, and each name would be a new stream.
            label("unit", "__journal__transport", "kernel"),
            label("unit", "__journal__systemd_unit", r"[^@]+\.service"),
        ],
    })
}

/// The logs of users' pods stay on the node.
fn gardeners_pods(api_server: &str) -> Value {
    let pod = |name: &str| format!("__meta_kubernetes_pod_{name}");
    let mut discovery = authenticated("api_server", api_server);
    discovery["role"] = "pod".into();
    discovery["namespaces"] = json!({"names": [KUBE_SYSTEM]});
    discovery["selectors"] =
        json!([{"role": "pod", "label": format!("{MANAGED_BY_LABEL}=gardener")}]);
    let copied = [
        ("__host__", "node_name"),
        ("nodename", "node_name"),
        ("pod_name", "name"),
        ("container_name", "container_name"),
    ];
    let constant = [("origin", "shoot_system"), ("namespace_name", KUBE_SYSTEM)];
    let path = json!({
        "target_label": "__path__",
        "source_labels": [pod("name"), pod("uid"), pod("container_name")],
        "regex": "(.+);(.+);(.+)",
        "replacement": "/var/log/pods/kube-system_${1}_${2}/${3}/*.log",
    });
    let rules = copied.map(|(target, source)| label(target, &pod(source), ".+")).into_iter();
    let constant =
        constant.map(|(target, value)| json!({"target_label": target, "replacement": value}));
    json!({
        "job_name": "pods",
        "kubernetes_sd_configs": [discovery],
        "relabel_configs": rules.chain(constant).chain([path]).collect::<Vec<_>>(),
        "pipeline_stages": [{"cri": {}}, {"labeldrop": ["filename"]}],
    })
}
