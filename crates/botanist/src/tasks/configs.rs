//! Has the operating system's extension answer one pool's configs.

use flow::{ResultExt, TaskError};
use flow_kube::Classify;
use gardener_api::extensions::{CLOUD_CONFIG_KEY, OperatingSystemConfig};
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;

use super::inspect::Desired;
use super::{Result, extension, objects};
use crate::Operation;
use crate::render::executor::CloudConfig;
use crate::render::node_config::{Secrets, referenced_secrets};
use crate::render::worker::UserData;

/// What the extension made of a pool's two configs.
pub(crate) struct PoolResults {
    pub(super) user_data: UserData,
    /// For nodes that run the downloader.
    pub(super) cloud_config: Option<CloudConfig>,
    /// For nodes that run the agent.
    pub(super) node_config: Option<String>,
}

/// Deploys both configs of the Shoot's pool number `index`, and waits for their results.
pub(crate) async fn deploy(op: &Operation, desired: &Desired, index: usize) -> Result<PoolResults> {
    let (wanted, missing) = (desired.nodes()?, || TaskError::severe("no such pool"));
    let pool = wanted.blueprint.pools().nth(index).ok_or_else(missing)?;
    let (configs, course) = (wanted.configs.get(index).ok_or_else(missing)?, &wanted.course);
    let needs_script = course.executor.is_some();
    let ((provision, content), (original, script)) = futures::try_join!(
        deploy_one(op, &configs.provision, true),
        deploy_one(op, &configs.reconcile, needs_script)
    )?;
    let secret_name = result_name(&provision).unwrap_or_default().to_owned();
    let cloud_config = needs_script.then(|| cloud_config(&original, script)).transpose()?;
    let node_config = match course.agent {
        Some(_) => Some(pool.node_config(&original, &read_secrets(op, &original).await?).severe()?),
        None => None,
    };
    Ok(PoolResults { user_data: UserData { secret_name, content }, cloud_config, node_config })
}

pub(super) fn cloud_config(
    answered: &OperatingSystemConfig,
    content: Vec<u8>,
) -> Result<CloudConfig> {
    let status = answered.status.clone().unwrap_or_default();
    let command = status.command.ok_or_else(|| unusable(answered, "no status.command"))?;
    Ok(CloudConfig { content, command, units: status.units, files: status.files })
}

/// Those of the secrets that `config` refers to that exist.
pub(super) async fn read_secrets(
    op: &Operation,
    config: &OperatingSystemConfig,
) -> Result<Secrets> {
    let (api, mut secrets) = (op.api::<Secret>(), Secrets::new());
    for name in referenced_secrets(config) {
        if !secrets.contains_key(name)
            && let Some(secret) = api.get_opt(name).await.classify()?
        {
            secrets.insert(name.to_owned(), secret.data.unwrap_or_default());
        }
    }
    Ok(secrets)
}

/// The answered config and, if it `needs_result`, the content of its secret.
async fn deploy_one(
    op: &Operation,
    config: &OperatingSystemConfig,
    needs_result: bool,
) -> Result<(OperatingSystemConfig, Vec<u8>)> {
    let (api, mut config) = (op.api(), config.clone());
    objects::stamp(&mut config, ())?;
    let live = objects::claim(&api, &config.name_any(), op.options.adopt).await?;
    let request = extension::deploy(&api, config.clone(), live.as_ref(), op.options.force).await?;
    let mut ready: OperatingSystemConfig = request.answer(op).await?;
    if !needs_result {
        return Ok((ready, Vec::new()));
    }
    let mut content = result(op, &ready).await?;
    if content.is_none() && live.is_some() {
        // The result was deleted after the extension had finished.
        ready = extension::deploy(&api, config, Some(&ready), true).await?.answer(op).await?;
        content = result(op, &ready).await?;
    }
    let content = content.ok_or_else(|| unusable(&ready, "no secret with a cloud_config"))?;
    Ok((ready, content))
}

pub(super) fn result_name(config: &OperatingSystemConfig) -> Option<&str> {
    config.status.as_ref()?.cloud_config.as_ref()?.secret_ref.name.as_deref()
}

pub(super) async fn result(
    op: &Operation,
    config: &OperatingSystemConfig,
) -> Result<Option<Vec<u8>>> {
    let Some(name) = result_name(config) else { return Ok(None) };
    let secret = op.api::<Secret>().get_opt(name).await.classify()?;
    let content = secret.and_then(|secret| secret.data?.remove(CLOUD_CONFIG_KEY));
    Ok(content.map(|bytes| bytes.0).filter(|bytes| !bytes.is_empty()))
}

fn unusable(config: &OperatingSystemConfig, lack: &str) -> TaskError {
    let (object, extension) = (objects::describe(config), &config.spec.type_);
    TaskError::severe(format!(
        "{object} has succeeded, but with {lack}; check that the {extension} extension runs in \
         the same mode as botanist"
    ))
}
