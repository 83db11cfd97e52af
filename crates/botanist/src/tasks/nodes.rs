//! Waits until a pool's nodes report the checksum of the script that we deployed.

use flow::TaskError;
use flow_kube::Classify;
use flow_kube::wait::{self, Check};
use gardener_api::labels::{self, NODE_CHECKSUM, SCRIPT_CHECKSUM};
use gardener_api::names::{self, KUBE_SYSTEM};
use k8s_openapi::api::core::v1::{Node, Secret};
use kube::api::{ListParams, PartialObjectMeta};
use kube::{Api, Client, Resource, ResourceExt};
use tokio::time::timeout;

use super::Result;
use super::executor::PoolScript;
use crate::Operation;

enum Standing {
    Current,
    /// It will never get this configuration, and need not.
    BeingReplaced,
    Behind(String),
}

pub(crate) async fn wait_for_pool(op: &Operation, shoot: &Client, pool: &PoolScript) -> Result {
    let limit = op.node_timeout();
    let (key, wanted) = (&pool.script.key, &pool.checksum);
    let arrival = timeout(op.rollout_timeout(), script_arrives(shoot, pool)).await;
    arrival.map_err(|_| {
        TaskError::severe(format!("the shoot has no secret {key} with checksum {wanted}"))
    })??;

    let (nodes, selector) =
        (Api::all(shoot.clone()), format!("{}={}", labels::POOL, pool.script.pool()));
    let check = |node: &Node| match standing(node, pool) {
        Standing::Behind(reason) => Check::Waiting(reason),
        Standing::Current | Standing::BeingReplaced => Check::ready(),
    };
    let in_time = timeout(limit, wait::each(&nodes, &selector, check)).await.ok().transpose()?;
    let all = nodes.list(&ListParams::default().labels(&selector)).await.classify()?;
    let survey = Survey::of(&all.items, pool);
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
async fn script_arrives(shoot: &Client, pool: &PoolScript) -> Result {
    let secrets = Api::<PartialObjectMeta<Secret>>::namespaced(shoot.clone(), KUBE_SYSTEM);
    let check = |secret: &PartialObjectMeta<Secret>| match secret.annotations().get(SCRIPT_CHECKSUM)
        == Some(&pool.checksum)
    {
        true => Check::ready(),
        false => Check::waiting(format!("its checksum is not yet {}", pool.checksum)),
    };
    wait::until(&secrets, &pool.script.key, check).await
}

/// The key of the configuration that a node follows, by its labels.
pub(super) fn key_of(node: &impl Resource) -> Result<String, String> {
    let label = |key| node.labels().get(key).map(String::as_str);
    let version = label(labels::KUBERNETES_VERSION).and_then(|version| version.parse().ok());
    let version =
        version.ok_or(format!("its label {} holds no version", labels::KUBERNETES_VERSION))?;
    let pool = label(labels::POOL).unwrap_or_default();
    Ok(names::pool_key(names::DOWNLOADER_KEY_PREFIX, pool, version, label(labels::CRI_NAME)))
}

fn standing(node: &Node, pool: &PoolScript) -> Standing {
    let mut taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
    if taints
        .any(|taint| taint.key == labels::REPLACEMENT_TAINT && taint.effect == "PreferNoSchedule")
    {
        return Standing::BeingReplaced;
    }
    let wanted = &pool.checksum;
    match (key_of(node), node.annotations().get(NODE_CHECKSUM)) {
        (Err(reason), _) => Standing::Behind(reason),
        (Ok(key), _) if key != pool.script.key => Standing::BeingReplaced,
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
    fn of(nodes: &[Node], pool: &PoolScript) -> Self {
        let mut survey = Self::default();
        for node in nodes {
            match standing(node, pool) {
                Standing::Current => survey.current += 1,
                Standing::BeingReplaced => survey.being_replaced.push(node.name_any()),
                Standing::Behind(why) => survey.behind.push(format!("{}: {why}", node.name_any())),
            }
        }
        survey
    }

    fn summary(self, pool: &PoolScript) -> String {
        let (name, current) = (pool.script.pool(), self.current);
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
