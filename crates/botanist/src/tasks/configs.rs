//! Has the operating system's extension turn one pool's configs into scripts.

use flow::TaskError;
use flow_kube::Classify;
use gardener_api::extensions::{CLOUD_CONFIG_KEY, OperatingSystemConfig};
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;

use super::inspect::Desired;
use super::{Result, extension, objects};
use crate::Operation;
use crate::render::executor::CloudConfig;

/// What the extension made of a pool's two configs.
pub(crate) struct PoolResults {
    pub(super) user_data: Vec<u8>,
    pub(super) cloud_config: CloudConfig,
}

/// Deploys both configs of the Shoot's pool number `index`, and waits for their results.
pub(crate) async fn deploy(op: &Operation, desired: &Desired, index: usize) -> Result<PoolResults> {
    let configs =
        desired.nodes()?.configs.get(index).ok_or_else(|| TaskError::severe("no such pool"))?;
    let ((_, user_data), (original, content)) =
        futures::try_join!(deploy_one(op, &configs.provision), deploy_one(op, &configs.reconcile))?;
    let status = original.status.clone().unwrap_or_default();
    let command = status.command.ok_or_else(|| unusable(&original, "no status.command"))?;
    let cloud_config = CloudConfig { content, command, units: status.units, files: status.files };
    Ok(PoolResults { user_data, cloud_config })
}

async fn deploy_one(
    op: &Operation,
    config: &OperatingSystemConfig,
) -> Result<(OperatingSystemConfig, Vec<u8>)> {
    let (api, mut config) = (op.api(), config.clone());
    objects::stamp(&mut config, ())?;
    let live = objects::claim(&api, &config.name_any(), op.options.adopt).await?;
    let request = extension::deploy(&api, config.clone(), live.as_ref(), op.options.force).await?;
    let mut ready: OperatingSystemConfig = request.answer(op).await?;
    let mut content = result(op, &ready).await?;
    if content.is_none() && live.is_some() {
        // The result was deleted after the extension had finished.
        ready = extension::deploy(&api, config, Some(&ready), true).await?.answer(op).await?;
        content = result(op, &ready).await?;
    }
    let content = content.ok_or_else(|| unusable(&ready, "no secret with a cloud_config"))?;
    Ok((ready, content))
}

async fn result(op: &Operation, config: &OperatingSystemConfig) -> Result<Option<Vec<u8>>> {
    let reference = config.status.as_ref().and_then(|status| status.cloud_config.as_ref());
    let Some(name) = reference.and_then(|result| result.secret_ref.name.as_ref()) else {
        return Ok(None);
    };
    let secret = op.api::<Secret>().get_opt(name).await.classify()?;
    let content = secret.and_then(|secret| secret.data?.remove(CLOUD_CONFIG_KEY));
    Ok(content.map(|bytes| bytes.0).filter(|bytes| !bytes.is_empty()))
}

fn unusable(config: &OperatingSystemConfig, lack: &str) -> TaskError {
    let (object, extension) = (objects::describe(config), &config.spec.type_);
    TaskError::severe(format!(
        "{object} has succeeded, but with {lack}; check that the {extension} extension runs in \
         its downloader mode"
    ))
}
