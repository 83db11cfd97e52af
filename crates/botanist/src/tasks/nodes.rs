//! Waits until a pool's nodes report the checksum of the configuration that we deployed.

use flow::TaskError;
use flow_kube::Classify;
use flow_kube::wait::{self, Check};
use gardener_api::Mode;
use gardener_api::labels::{self, NODE_CHECKSUM, SCRIPT_CHECKSUM};
use gardener_api::names::KUBE_SYSTEM;
use k8s_openapi::api::core::v1::{Node, NodeCondition, Secret};
use kube::api::{ListParams, PartialObjectMeta};
use kube::{Api, Client, ResourceExt};
use tokio::time::timeout;

use super::Result;
use super::delivery::PoolEntry;
use crate::Operation;

pub(crate) enum Standing {
    Current,
    /// It will never get this configuration, and need not.
    BeingReplaced,
    Behind(String),
}

pub(crate) async fn wait_for_pool(
    op: &Operation,
    shoot: &Client,
    mode: Mode,
    pool: &PoolEntry,
) -> Result {
    let limit = op.node_timeout(mode);
    let (key, wanted) = (&pool.entry.key, &pool.checksum);
    let arrival = timeout(op.rollout_timeout(mode), secret_arrives(shoot, pool)).await;
    arrival.map_err(|_| {
        TaskError::severe(format!("the shoot has no secret {key} with checksum {wanted}"))
    })??;

    let (nodes, selector) =
        (Api::all(shoot.clone()), format!("{}={}", labels::POOL, pool.entry.pool()));
    let standing = |node: &Node| match mode == Mode::Agent && is_preserved(node) {
        true => Standing::BeingReplaced,
        false => standing(node, mode, key, wanted),
    };
    let check = |node: &Node| match standing(node) {
        Standing::Behind(reason) => Check::Waiting(reason),
        Standing::Current | Standing::BeingReplaced => Check::ready(),
    };
    let in_time = timeout(limit, wait::each(&nodes, &selector, check)).await.ok().transpose()?;
    let all = nodes.list(&ListParams::default().labels(&selector)).await.classify()?;
    let survey = Survey::of(&all.items, standing);
    if in_time.is_none() && !survey.behind.is_empty() {
        return Err(TaskError::severe(format!(
            "timed out after {limit:?}: {}",
            listed(survey.behind, "; ")
        )));
    }
    op.notes.add(survey.summary(pool));
    Ok(())
}

/// A healthy ManagedResource does not prove this: it may be ignored, or go to another cluster.
async fn secret_arrives(shoot: &Client, pool: &PoolEntry) -> Result {
    let secrets = Api::<PartialObjectMeta<Secret>>::namespaced(shoot.clone(), KUBE_SYSTEM);
    let check = |secret: &PartialObjectMeta<Secret>| match secret.annotations().get(SCRIPT_CHECKSUM)
        == Some(&pool.checksum)
    {
        true => Check::ready(),
        false => Check::waiting(format!("its checksum is not yet {}", pool.checksum)),
    };
    Ok(wait::until(&secrets, &pool.entry.key, check).await?)
}

pub(super) fn condition<'a>(node: &'a Node, type_: &str) -> Option<&'a NodeCondition> {
    node.status.as_ref()?.conditions.as_ref()?.iter().find(|found| found.type_ == type_)
}

/// Whether the node has failed, and is kept for someone to look at.
pub(super) fn is_preserved(node: &Node) -> bool {
    let is = |type_| condition(node, type_).is_some_and(|found| found.status == "True");
    is("Preserved") && !is("Ready")
}

/// What a node's conditions say is wrong with it.
pub(super) fn unhealthy(node: &Node) -> Option<String> {
    let Some(ready) = condition(node, "Ready") else {
        return Some("it has no condition Ready".to_owned());
    };
    let troubles = ["DiskPressure", "MemoryPressure", "NetworkUnavailable", "PIDPressure"];
    let mut troubles = troubles.into_iter().filter_map(|type_| condition(node, type_));
    let wrong = match ready.status.as_str() {
        "True" => troubles.find(|found| found.status != "False")?,
        _ => ready,
    };
    let details = [&wrong.reason, &wrong.message].into_iter().flatten();
    let details: String = details.map(|text| format!(": {text}")).collect();
    // A node writes its conditions itself.
    Some(format!("{} is {}{details}", wrong.type_, wrong.status).escape_debug().take(300).collect())
}

/// Whether the machine controller is about to replace the node.
pub(super) fn is_leaving(node: &Node) -> bool {
    let mut taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
    taints.any(|taint| taint.key == labels::REPLACEMENT_TAINT && taint.effect == "PreferNoSchedule")
}

/// Where a node stands towards its pool's secret `key`, whose checksum is `wanted`.
pub(crate) fn standing(node: &Node, mode: Mode, key: &str, wanted: &str) -> Standing {
    if is_leaving(node) {
        return Standing::BeingReplaced;
    }
    match (mode.key_of_node(node.labels()), node.annotations().get(NODE_CHECKSUM)) {
        (Err(reason), _) => Standing::Behind(reason),
        (Ok(Some(followed)), _) if followed != key => Standing::BeingReplaced,
        (_, None) => {
            Standing::Behind(format!("checksum not reported yet (current: none, wanted: {wanted})"))
        }
        (_, Some(current)) if current != wanted => {
            // A node writes this annotation itself.
            let current: String = current.escape_debug().take(64).collect();
            Standing::Behind(format!("outdated (current: {current}, wanted: {wanted})"))
        }
        _ => Standing::Current,
    }
}

#[derive(Default)]
struct Survey {
    current: usize,
    being_replaced: Vec<String>,
    behind: Vec<String>,
}

impl Survey {
    fn of(nodes: &[Node], standing: impl Fn(&Node) -> Standing) -> Self {
        let mut survey = Self::default();
        for node in nodes {
            match standing(node) {
                Standing::Current => survey.current += 1,
                Standing::BeingReplaced => survey.being_replaced.push(node.name_any()),
                Standing::Behind(why) => survey.behind.push(format!("{}: {why}", node.name_any())),
            }
        }
        survey
    }

    fn summary(self, pool: &PoolEntry) -> String {
        let (name, current) = (pool.entry.pool(), self.current);
        let noun = if current == 1 { "node" } else { "nodes" };
        let mut line = format!("pool {name}: {current} {noun} on checksum {:.12}", pool.checksum);
        if !self.being_replaced.is_empty() {
            line += &format!("; being replaced: {}", listed(self.being_replaced, ", "));
        }
        line
    }
}

pub(super) fn listed(mut names: Vec<String>, separator: &str) -> String {
    const NAMED: usize = 10;
    if names.len() > NAMED {
        let more = names.split_off(NAMED).len();
        names.push(format!("and {more} more"));
    }
    names.join(separator)
}
