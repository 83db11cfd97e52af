//! The two OperatingSystemConfigs of a pool.

use gardener_api::extensions::{
    CriConfig, OperatingSystemConfig, OperatingSystemConfigSpec, Purpose,
};
use gardener_api::labels;

use super::parts::Parts;
use super::{PoolView, Result, components, owned};

const RELOAD_PATH: &str = "/var/lib/cloud-config-downloader/downloads/cloud_config";

pub(crate) struct PoolConfigs {
    /// Becomes the machines' user data: just enough to fetch the other.
    pub(crate) provision: OperatingSystemConfig,
    /// Everything, kept current on running nodes.
    pub(crate) reconcile: OperatingSystemConfig,
}

impl PoolConfigs {
    pub(crate) fn both(&self) -> [&OperatingSystemConfig; 2] {
        [&self.provision, &self.reconcile]
    }
}

impl PoolView<'_> {
    pub(crate) fn configs(self) -> Result<PoolConfigs> {
        let (key, image) = (self.key(), &self.spec.machine.image.name);
        let [name, original] = gardener_api::Mode::Downloader.config_names(&key, image);
        let provision = self.config(&name, Purpose::Provision, components::provision(self));
        let name = original;
        let mut reconcile = self.config(&name, Purpose::Reconcile, components::original(self)?);
        reconcile.spec.reload_config_file_path = Some(RELOAD_PATH.to_owned());
        Ok(PoolConfigs { provision, reconcile })
    }

    fn config(self, name: &str, purpose: Purpose, parts: Parts) -> OperatingSystemConfig {
        let (namespace, image) = (&self.blueprint.seed_namespace, &self.spec.machine.image);
        OperatingSystemConfig {
            metadata: owned(Some(namespace), name, &[(labels::POOL, &self.spec.name)]),
            spec: OperatingSystemConfigSpec {
                type_: image.name.clone(),
                purpose,
                provider_config: image.provider_config.clone(),
                cri_config: Some(CriConfig {
                    name: self.spec.cri.name.clone(),
                    ..CriConfig::default()
                }),
                reload_config_file_path: None,
                units: parts.units,
                files: parts.files,
            },
            status: None,
        }
    }
}
