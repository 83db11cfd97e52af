//! The objects that a shoot should have. Everything here is a pure function of its arguments.

pub(crate) mod cluster;
mod components;
mod configs;
pub(crate) mod executor;
mod parts;
mod preview;
mod shell;
mod size;
#[cfg(test)]
mod tests;
pub(crate) mod tokens;
pub(crate) mod worker;

use std::collections::BTreeMap;

use gardener_api::garden::{CloudProfile, Field, Kubelet, Manifest, Pool, Shoot};
use gardener_api::{Version, labels, names};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

pub(crate) use self::configs::PoolConfigs;
pub use self::preview::{Preview, preview};
use crate::images::Query;
use crate::{ApiServerUrl, Diagnostics, ImageVector, Input, Options};

/// An admitted shoot, and all else that its nodes' configuration follows from.
pub(crate) struct Blueprint {
    pub(crate) shoot: Manifest<Shoot>,
    pub(crate) profile: Manifest<CloudProfile>,
    pub(crate) seed_namespace: String,
    pub(crate) images: ImageVector,
    pub(crate) surroundings: Surroundings,
}

/// What the rest of Gardener provides.
pub(crate) struct Surroundings {
    pub(crate) api_server_url: ApiServerUrl,
    /// The real name of the secret that holds `cluster_ca`.
    pub(crate) cluster_ca_secret: String,
    pub(crate) cluster_ca: String,
    pub(crate) kubelet_ca: String,
    /// Public keys, the current one first. None without SSH access.
    pub(crate) ssh_keys: Vec<String>,
    /// Where nodes send their logs, if they do.
    pub(crate) logging_host: Option<String>,
}

/// Why an object cannot be rendered. Trying again will not help.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct RenderError(String);

impl From<String> for RenderError {
    fn from(message: String) -> Self {
        Self(message)
    }
}

type Result<T> = std::result::Result<T, RenderError>;

/// One pool within its shoot.
#[derive(Clone, Copy)]
pub(crate) struct PoolView<'a> {
    pub(crate) blueprint: &'a Blueprint,
    pub(crate) spec: &'a Pool,
}

impl Blueprint {
    pub(crate) fn new(
        input: &Input,
        admitted: Manifest<Shoot>,
        options: &Options,
        surroundings: Surroundings,
    ) -> Self {
        Self {
            shoot: admitted,
            profile: input.profile.clone(),
            seed_namespace: input.seed_namespace().to_owned(),
            images: options.images.clone(),
            surroundings,
        }
    }

    /// Every pool's configs, or the place in the input of each pool that cannot have any.
    pub(crate) fn checked_configs(
        &self,
        input: &Input,
    ) -> std::result::Result<Vec<PoolConfigs>, Diagnostics> {
        let (mut all, mut errors) = (Vec::new(), Vec::new());
        for (index, pool) in self.pools().enumerate() {
            let fits = |configs: PoolConfigs| {
                size::check_config(&pool.spec.name, &configs.reconcile).map(|()| configs)
            };
            match pool.configs().and_then(fits) {
                Ok(configs) => all.push(configs),
                Err(error) => errors.push(input.at(&Field::pool(index), error)),
            }
        }
        Diagnostics::check(errors).map(|()| all)
    }

    pub(crate) fn pools(&self) -> impl Iterator<Item = PoolView<'_>> {
        self.shoot.pools().iter().map(|spec| PoolView { blueprint: self, spec })
    }
}

impl<'a> PoolView<'a> {
    pub(crate) fn key(&self) -> String {
        let cri = Some(self.spec.cri.name.as_str());
        names::pool_key(names::DOWNLOADER_KEY_PREFIX, &self.spec.name, self.version(), cri)
    }

    fn version_text(&self) -> &'a str {
        self.blueprint.shoot.pool_version(self.spec)
    }

    fn version(&self) -> Version {
        self.version_text().parse().unwrap_or_default()
    }

    fn kubelet(&self) -> &'a Kubelet {
        self.blueprint.shoot.pool_kubelet(self.spec)
    }

    fn surroundings(&self) -> &'a Surroundings {
        &self.blueprint.surroundings
    }

    /// The image `name`, for the shoot's Kubernetes version.
    fn image(&self, name: &str) -> Result<String> {
        self.image_for(name, &self.blueprint.shoot.spec.kubernetes.version)
    }

    fn image_for(&self, name: &str, target: &str) -> Result<String> {
        let (runtime, architecture) =
            (self.blueprint.shoot.version(), &self.spec.machine.architecture);
        Ok(self.blueprint.images.find(name, Query { runtime, target, architecture })?)
    }
}

/// The metadata of an object that botanist owns.
fn owned(namespace: Option<&str>, name: &str, more_labels: &[(&str, &str)]) -> ObjectMeta {
    ObjectMeta {
        name: Some(name.to_owned()),
        namespace: namespace.map(str::to_owned),
        labels: Some(text_map(more_labels.iter().chain([&labels::OWNED]))),
        ..ObjectMeta::default()
    }
}

fn text_map<'a>(
    pairs: impl IntoIterator<Item = &'a (&'a str, &'a str)>,
) -> BTreeMap<String, String> {
    pairs.into_iter().map(|(key, value)| ((*key).to_owned(), (*value).to_owned())).collect()
}

/// YAML with sorted keys, and with long lines left whole.
fn yaml(value: &impl serde::Serialize) -> Result<String> {
    let mut value = serde_json::to_value(value).map_err(|error| error.to_string())?;
    value.sort_all_objects();
    let options = serde_saphyr::ser_options! { folded_wrap_chars: usize::MAX / 2 };
    Ok(serde_saphyr::to_string_with_options(&value, options).map_err(|error| error.to_string())?)
}
