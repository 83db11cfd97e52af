//! Removes what no pool and no remaining machine needs. Only objects with our label are deleted.

use std::sync::Arc;

use flow::Cx;
use flow_kube::Classify;
use gardener_api::extensions::OperatingSystemConfig;
use gardener_api::labels;
use gardener_api::names::EXECUTOR_MANAGED_RESOURCE;
use k8s_openapi::api::core::v1::{Node, Secret};
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};

use super::executor::{self, Executor};
use super::inspect::Desired;
use super::{Result, extension, in_parallel, nodes, objects};
use crate::Operation;
use crate::render::PoolConfigs;
use crate::render::executor::{MANAGED_RESOURCE_LABEL, ScriptRef};

/// Takes out of the shoot the retired scripts that no node follows any more.
///
/// This runs once the Worker is ready, so no further machine will be made for them either.
pub(crate) async fn release_scripts(
    op: Cx<Operation>,
    shoot: Arc<Client>,
    deployed: Arc<Executor>,
) -> Result<Executor> {
    let mut kept = Vec::new();
    for script in &deployed.retired {
        let users = users_of(script, &shoot).await?;
        if !users.is_empty() {
            op.notes.add(format!("{} stays for {}", script.key, nodes::listed(users, ", ")));
            kept.push(script.clone());
        }
    }
    if kept == deployed.retired {
        return Ok(Executor::clone(&deployed));
    }
    let executor = executor::publish(&op, deployed.current.clone(), kept, false).await?;
    executor.healthy(&op).await?;
    Ok(executor)
}

async fn users_of(script: &ScriptRef, shoot: &Client) -> Result<Vec<String>> {
    let of_pool = ListParams::default().labels(&format!("{}={}", labels::POOL, script.pool()));
    let all = Api::<Node>::all(shoot.clone()).list_metadata(&of_pool).await.classify()?;
    let users =
        all.iter().filter(|node| nodes::key_of(*node).ok().is_none_or(|key| key == script.key));
    Ok(users.map(ResourceExt::name_any).collect())
}

pub(crate) async fn delete_configs(
    op: Cx<Operation>,
    desired: Arc<Desired>,
    executor: Arc<Executor>,
) -> Result {
    let wanted = desired.nodes()?.configs.iter().flat_map(PoolConfigs::both);
    let wanted: Vec<_> = wanted.map(ResourceExt::name_any).collect();
    let api = op.api::<OperatingSystemConfig>();
    let mut stale = api.list_metadata(&objects::ours("")).await.classify()?.items;
    stale.retain(|config| {
        let (name, pool) = (config.name_any(), config.labels().get(labels::POOL));
        let serves =
            |old: &ScriptRef| pool.is_some_and(|p| p == old.pool()) && name.starts_with(&old.key);
        !wanted.contains(&name) && !executor.retired.iter().any(serves)
    });
    in_parallel(stale.iter().map(|config| extension::destroy(&api, &op.watches, config)).collect())
        .await
        .map(drop)
}

pub(crate) async fn delete_secrets(op: Cx<Operation>, executor: Arc<Executor>) -> Result {
    let api = op.api::<Secret>();
    let ours = objects::ours(&format!("{MANAGED_RESOURCE_LABEL}={EXECUTOR_MANAGED_RESOURCE}"));
    let mut stale = api.list_metadata(&ours).await.classify()?.items;
    stale.retain(|secret| !executor.secrets.contains(&secret.name_any()));
    in_parallel(stale.iter().map(|secret| objects::delete(&api, secret)).collect()).await.map(drop)
}
