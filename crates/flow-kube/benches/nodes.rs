//! How soon a wait for every node ends after the last one reports, and in how much memory.
//!
//! `cargo bench -p espalier-flow-kube --bench nodes -- [COUNT…]`, on Linux. The API server is real
//! and the nodes are simulated. The wait runs in a process of its own, so the memory is its alone.

use std::{
    error::Error,
    io::{BufRead, BufReader},
    path::Path,
    process::{Command, Stdio},
    time::Instant,
};

use flow_kube::wait::{self, Check};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api, Client, Config, ResourceExt,
    api::{PartialObjectMeta, Patch, PatchParams, PostParams},
    config::Kubeconfig,
};
use sandbox::Sandbox;
use serde_json::{Value, json};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const CHECKSUM: &str = "checksum/cloud-config-data";
const WRITERS: usize = 8;

#[tokio::main]
async fn main() -> Result {
    let arguments: Vec<_> = std::env::args().skip(1).filter(|it| it != "--bench").collect();
    if let [role, kubeconfig, shape, count] = &arguments[..]
        && role == "wait"
    {
        return waiter(kubeconfig, shape, count.parse()?).await;
    }
    let counts: Vec<usize> =
        arguments.iter().map(|it| it.parse()).collect::<std::result::Result<_, _>>()?;
    println!("a node is {} bytes of JSON, before managed fields", node(0).to_string().len());
    println!("nodes  objects   first list  after the last report  peak memory");
    // `cargo test --benches` passes no `--bench`, and gets a quick trial.
    let defaults =
        if std::env::args().any(|it| it == "--bench") { vec![500, 5000] } else { vec![20] };
    for count in if counts.is_empty() { defaults } else { counts } {
        let sandbox = Sandbox::start().await?;
        let kubeconfig = sandbox.dir().join("kubeconfig");
        sandbox.first().admin().write_kubeconfig(&kubeconfig)?;
        let nodes = Api::<Node>::all(sandbox.first().client()?);
        let create = async |index| -> Result {
            nodes.create(&PostParams::default(), &serde_json::from_value(node(index))?).await?;
            Ok(())
        };
        stream::iter(0..count).map(Ok).try_for_each_concurrent(WRITERS, &create).await?;
        for shape in ["whole", "metadata"] {
            measure(&nodes, &kubeconfig, shape, count).await?;
        }
    }
    Ok(())
}

/// The nodes report as fast as the server allows. The clock starts *before* the last report is sent.
async fn measure(nodes: &Api<Node>, kubeconfig: &Path, shape: &str, count: usize) -> Result {
    let mut command = Command::new(std::env::current_exe()?);
    command.arg("wait").arg(kubeconfig).args([shape, &count.to_string()]).stdout(Stdio::piped());
    let started = Instant::now();
    let mut waiter = command.spawn()?;
    let mut lines = BufReader::new(waiter.stdout.take().ok_or("no pipe")?).lines();
    lines.next().ok_or("the waiter ended before it had listed the nodes")??;
    let listing = started.elapsed();

    let patch = Patch::Merge(json!({"metadata": {"annotations": {CHECKSUM: shape}}}));
    let report = async |index| {
        nodes.patch_metadata(&name(index), &PatchParams::default(), &patch).await.map(drop)
    };
    stream::iter(1..count).map(Ok).try_for_each_concurrent(WRITERS, &report).await?;
    if waiter.try_wait()?.is_some() {
        return Err("the wait ended before the last node had reported".into());
    }
    let last_report = Instant::now();
    report(0).await?;
    let memory = lines.next().ok_or("the wait failed")??;
    let latency = last_report.elapsed();
    waiter.wait()?;
    println!("{count:5}  {shape:8}  {listing:10.2?}  {latency:21.1?}  {memory:>7} MiB");
    Ok(())
}

async fn waiter(kubeconfig: &str, shape: &str, count: usize) -> Result {
    let mut config =
        Config::from_custom_kubeconfig(Kubeconfig::read_from(kubeconfig)?, &Default::default())
            .await?;
    config.proxy_url = None;
    let client = Client::try_from(config)?;
    match shape {
        "whole" => wait_for::<Node>(Api::all(client), shape, count).await?,
        _ => wait_for::<PartialObjectMeta<Node>>(Api::all(client), shape, count).await?,
    }
    let status = std::fs::read_to_string("/proc/self/status")?;
    let peak =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")).ok_or("no peak memory")?;
    println!("{:.1}", peak.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0);
    Ok(())
}

async fn wait_for<K: flow_kube::Object>(nodes: Api<K>, wanted: &str, count: usize) -> Result {
    let mut checks = 0;
    let check = |node: &K| {
        checks += 1;
        if checks == count {
            println!("listed");
        }
        match node.annotations().get(CHECKSUM) {
            Some(current) if current == wanted => Check::ready(),
            current => Check::waiting(format!("it has {current:?}, not {wanted}")),
        }
    };
    Ok(wait::each(&nodes, "", check).await?)
}

fn name(index: usize) -> String {
    format!("worker-{index:05}")
}

/// A node as a kubelet reports it, with the 50 images that it lists at most.
fn node(index: usize) -> Value {
    let labels: serde_json::Map<_, _> = (0..25)
        .map(|n| (format!("topology.example.com/label-{n}"), json!(format!("value-{n}"))))
        .collect();
    let image = |n| {
        let repository = format!("images.example.com/platform/team-{n}/component-{n}");
        let names = [
            format!("{repository}@sha256:{:064x}", index * 50 + n),
            format!("{repository}:v1.{n}.0"),
        ];
        json!({"names": names, "sizeBytes": 50_000_000 + n})
    };
    let condition = |n| {
        let time = "2026-01-01T00:00:00Z";
        json!({"type": format!("Problem{n}"), "status": "False", "reason": "KubeletHasNoProblem",
               "message": "kubelet has no such problem", "lastHeartbeatTime": time, "lastTransitionTime": time})
    };
    let resources = json!({"cpu": "16", "memory": "65838904Ki", "ephemeral-storage": "50620216Ki", "pods": "110"});
    json!({
        "metadata": {"name": name(index), "labels": labels, "annotations": {CHECKSUM: "old"}},
        "spec": {"providerID": format!("example:///zone-a/i-{index:017x}")},
        "status": {
            "capacity": resources,
            "allocatable": resources,
            "addresses": [{"type": "Hostname", "address": name(index)}],
            "conditions": (0..12).map(condition).collect::<Vec<_>>(),
            "images": (0..50).map(image).collect::<Vec<_>>(),
        },
    })
}
