//! The Worker, from which a provider extension makes machines.

use gardener_api::extensions::{MachineImage, NodeTemplate, Worker, WorkerPool, WorkerSpec};
use gardener_api::garden;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::{SecretReference, Taint};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use serde_json::{Value, json};

use super::{Blueprint, PoolView, Result, owned, size};

impl Blueprint {
    /// The Worker, given each pool's user data in the Shoot's order.
    pub(crate) fn worker<'a>(
        &self,
        user_data: impl IntoIterator<Item = &'a [u8]>,
        infrastructure: Option<Value>,
    ) -> Worker {
        let (shoot, namespace) = (&self.shoot, &self.seed_namespace);
        let spec = WorkerSpec {
            type_: shoot.spec.provider.type_.clone(),
            region: shoot.spec.region.clone(),
            secret_ref: SecretReference {
                name: Some("cloudprovider".to_owned()),
                namespace: Some(namespace.clone()),
            },
            provider_config: None,
            infrastructure_provider_status: infrastructure,
            ssh_public_key: self
                .surroundings
                .ssh_keys
                .first()
                .map(|key| ByteString(key.clone().into())),
            pools: self.pools().zip(user_data).map(|(pool, data)| pool.worker_pool(data)).collect(),
        };
        Worker { metadata: owned(Some(namespace), &shoot.metadata.name, &[]), spec, status: None }
    }

    /// What a provider reads from the Cluster. A change calls for a reconcile of the Worker
    /// although its spec stays the same.
    pub(crate) fn worker_context(&self) -> Value {
        let shoot = &self.shoot;
        json!([shoot.is_hibernated(), shoot.status.credentials, self.profile.spec.provider_config])
    }
}

/// Carries over what others have learned about the machines and put into the live Worker.
pub(crate) fn keep_from_live(worker: &mut Worker, live: &Worker) {
    let infrastructure = &mut worker.spec.infrastructure_provider_status;
    if infrastructure.is_none() {
        infrastructure.clone_from(&live.spec.infrastructure_provider_status);
    }
    for pool in &mut worker.spec.pools {
        let same =
            |old: &&WorkerPool| old.name == pool.name && old.machine_type == pool.machine_type;
        let template = live.spec.pools.iter().find(same).and_then(|old| old.node_template.clone());
        pool.node_template = template.or(pool.node_template.take());
    }
}

pub(crate) fn check_size(worker: &Worker) -> Result<()> {
    let what = format!("the Worker, with the user data of {} pools,", worker.spec.pools.len());
    size::check_object(&what, worker, "use fewer pools")
}

impl PoolView<'_> {
    fn worker_pool(self, user_data: &[u8]) -> WorkerPool {
        let (pool, machine) = (self.spec.clone(), self.spec.machine.clone());
        let amount = |value: Value| serde_json::from_value(value).unwrap_or_default();
        WorkerPool {
            name: pool.name,
            minimum: pool.minimum,
            maximum: pool.maximum,
            max_surge: amount(pool.max_surge),
            max_unavailable: amount(pool.max_unavailable),
            machine_type: machine.type_,
            architecture: Some(machine.architecture),
            machine_image: Some(MachineImage {
                name: machine.image.name,
                version: machine.image.version,
            }),
            kubernetes_version: Some(self.version_text().to_owned()),
            user_data: Some(ByteString(user_data.to_vec())),
            labels: self.blueprint.shoot.node_labels(self.spec),
            annotations: pool.annotations,
            taints: pool.taints.into_iter().map(taint).collect(),
            zones: pool.zones,
            volume: pool.volume,
            data_volumes: pool.data_volumes,
            kubelet_data_volume_name: pool.kubelet_data_volume_name,
            machine_controller_manager: pool.machine_controller_manager,
            node_template: self.node_template(),
            provider_config: pool.provider_config,
            ..WorkerPool::default()
        }
    }

    fn node_template(self) -> Option<NodeTemplate> {
        let machine = self.blueprint.profile.machine_type(&self.spec.machine.type_)?;
        let amounts =
            machine.capacity().map(|(name, amount)| (name.into(), Quantity(amount.to_string())));
        Some(NodeTemplate { capacity: amounts.collect() })
    }
}

fn taint(given: garden::Taint) -> Taint {
    Taint { key: given.key, value: given.value, effect: given.effect, time_added: None }
}
