//! Deploys the executor ManagedResource, and waits until the shoot has its content.

use std::sync::Arc;

use flow::{Cx, Items, ResultExt, TaskError};
use flow_kube::Classify;
use flow_kube::wait::Check;
use gardener_api::extensions::OPERATION_ANNOTATION;
use gardener_api::names::EXECUTOR_MANAGED_RESOURCE;
use gardener_api::resources::{APPLIED, HEALTHY, ManagedResource};
use gardener_api::status::ConditionStatus;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;

use super::configs::PoolResults;
use super::inspect::Desired;
use super::{Result, in_parallel, objects};
use crate::Operation;
use crate::render::executor::{self, ScriptRef};
use crate::render::tokens::BootstrapToken;

/// The ManagedResource as we have deployed it.
#[derive(Clone)]
pub(crate) struct Executor {
    /// The script of each of the Shoot's pools, in order.
    pub(crate) current: Vec<PoolScript>,
    /// Scripts of removed pools and of earlier keys, which old machines may still need.
    pub(super) retired: Vec<ScriptRef>,
    /// All secrets that it refers to, sorted.
    pub(super) secrets: Vec<String>,
}

#[derive(Clone)]
pub(crate) struct PoolScript {
    pub(crate) script: ScriptRef,
    pub(super) checksum: String,
}

pub(crate) async fn deploy(
    op: Cx<Operation>,
    desired: Arc<Desired>,
    results: Arc<Items<PoolResults>>,
    token: Option<Arc<BootstrapToken>>,
) -> Result<Executor> {
    let (mut current, mut secrets) = (Vec::new(), Vec::new());
    for (pool, results) in desired.nodes()?.blueprint.pools().zip(results.values()) {
        let rendered = pool.script(&results.cloud_config, token.as_deref()).severe()?;
        let script = ScriptRef { key: pool.key(), secret_name: rendered.secret.name_any() };
        current.push(PoolScript { script, checksum: rendered.checksum });
        secrets.push(rendered.secret);
    }
    let retired = retired_scripts(&op, &current).await?;
    in_parallel(secrets.into_iter().map(|secret| ensure_secret(&op, secret)).collect()).await?;
    publish(&op, current, retired, op.options.force).await
}

/// The scripts in the live ManagedResource whose key no pool has any more.
async fn retired_scripts(op: &Operation, current: &[PoolScript]) -> Result<Vec<ScriptRef>> {
    let live = op.api::<ManagedResource>().get_opt(EXECUTOR_MANAGED_RESOURCE).await.classify()?;
    let mut names = live.as_ref().map(secret_names).unwrap_or_default();
    names.retain(|name| current.iter().all(|pool| pool.script.secret_name != *name));
    let api = op.api::<Secret>();
    let read = async |name: &String| {
        Ok(api.get_opt(name).await.classify()?.as_ref().and_then(ScriptRef::of))
    };
    let found = in_parallel(names.iter().map(read).collect()).await?.into_iter().flatten();
    Ok(found.filter(|old| current.iter().all(|pool| pool.script.key != old.key)).collect())
}

async fn ensure_secret(op: &Operation, secret: Secret) -> Result {
    objects::ensure(&op.api(), secret, op.options.adopt).await
}

/// Points the ManagedResource at these scripts, whose secrets exist, and at the RBAC for them.
pub(super) async fn publish(
    op: &Operation,
    current: Vec<PoolScript>,
    retired: Vec<ScriptRef>,
    force: bool,
) -> Result<Executor> {
    let (api, namespace) = (op.api(), op.input.seed_namespace());
    let scripts: Vec<_> =
        current.iter().map(|pool| &pool.script).chain(&retired).cloned().collect();
    let rbac = executor::rbac_secret(namespace, &scripts).severe()?;
    let names = scripts.into_iter().map(|script| script.secret_name).chain([rbac.name_any()]);
    let mut resource = executor::managed_resource(namespace, names.collect());
    let secrets = secret_names(&resource);
    ensure_secret(op, rbac).await?;

    objects::stamp(&mut resource, ())?;
    let live = objects::claim(&api, EXECUTOR_MANAGED_RESOURCE, op.options.adopt).await?;
    let is_intact = |live| objects::was_sent(&resource, live) && secret_names(live) == secrets;
    if force || !live.as_ref().is_some_and(is_intact) {
        if force {
            resource.annotations_mut().insert(OPERATION_ANNOTATION.into(), "reconcile".into());
        }
        objects::write(&api, resource, live.as_ref()).await?;
    }
    Ok(Executor { current, retired, secrets })
}

fn secret_names(resource: &ManagedResource) -> Vec<String> {
    resource.spec.secret_refs.iter().map(|reference| reference.name.clone()).collect()
}

pub(crate) async fn wait_until_healthy(op: Cx<Operation>, executor: Arc<Executor>) -> Result {
    executor.healthy(&op).await
}

impl Executor {
    pub(super) async fn healthy(&self, op: &Operation) -> Result {
        let check = |live: &ManagedResource| match self.check(live) {
            Check::Waiting(reason) => {
                Check::failing(TaskError::minor(reason), op.rollout_timeout())
            }
            other => other,
        };
        op.watches.until(&op.api(), EXECUTOR_MANAGED_RESOURCE, check).await
    }

    fn check(&self, live: &ManagedResource) -> Check {
        let refers_to_ours = |name: &String| live.spec.secret_refs.iter().any(|r| r.name == *name);
        if !self.secrets.iter().all(refers_to_ours) {
            return Check::Failed(TaskError::severe(
                "something else has changed its secrets since",
            ));
        }
        let observed = live.status.as_ref().and_then(|status| status.observed_generation);
        let is_current = observed == live.metadata.generation;
        // A resource manager that fails to apply says why, but observes no generation.
        for type_ in [APPLIED, HEALTHY] {
            match live.condition(type_) {
                Some(condition) if condition.status != ConditionStatus::True => {
                    let (status, message) = (&condition.status, &condition.message);
                    return Check::waiting(format!("{type_} is {status}: {message}"));
                }
                None if is_current => return Check::waiting(format!("{type_} is not known yet")),
                _ => {}
            }
        }
        match is_current {
            true => Check::ready(),
            false => Check::waiting("the resource manager has not applied its new content"),
        }
    }
}
