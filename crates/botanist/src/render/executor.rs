//! The ManagedResource that carries each pool's executor script, and the RBAC to read it, into
//! the shoot.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use gardener_api::garden::Quantity;
use gardener_api::names::{self, DOWNLOADER, EXECUTOR_MANAGED_RESOURCE, KUBE_SYSTEM};
use gardener_api::resources::{GARBAGE_COLLECTABLE_LABEL, ManagedResource, ManagedResourceSpec};
use gardener_api::{checksum, labels};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::{LocalObjectReference, Secret};
use serde_json::{Value, json};

use super::parts::node_file;
use super::shell::{self, Argument};
use super::tokens::BootstrapToken;
use super::{PoolView, Result, owned, size, text_map, yaml};
use crate::images;

/// The label that ties a secret to its ManagedResource.
pub(crate) const MANAGED_RESOURCE_LABEL: &str = "managed-resource";
const RBAC: &str = "rbac.authorization.k8s.io";
const BOOTSTRAPPERS: &str = "system:bootstrappers";

/// What an extension made of a pool's reconcile config.
pub(crate) struct CloudConfig {
    pub(crate) content: Vec<u8>,
    /// The shell command that applies the content.
    pub(crate) command: String,
    pub(crate) units: Vec<String>,
    pub(crate) files: Vec<String>,
}

/// A pool's executor script, packed for the ManagedResource.
pub(crate) struct Script {
    /// What nodes report once they have applied it.
    pub(crate) checksum: String,
    pub(crate) secret: Secret,
}

/// One script among those of the ManagedResource.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ScriptRef {
    /// The script's secret in the shoot.
    pub(crate) key: String,
    /// The secret in the seed that holds that secret's manifest.
    pub(crate) secret_name: String,
}

impl ScriptRef {
    /// The script in one of the ManagedResource's secrets, whether we wrote it or gardenlet did.
    pub(crate) fn of(secret: &Secret) -> Option<Self> {
        let pattern = names::data_key("Secret", KUBE_SYSTEM, "*");
        let (prefix, suffix) = pattern.split_once('*')?;
        let mut keys = secret.data.iter().flat_map(BTreeMap::keys);
        let key = keys.find_map(|key| key.strip_prefix(prefix)?.strip_suffix(suffix))?;
        Some(Self { key: key.to_owned(), secret_name: secret.metadata.name.clone()? })
    }

    pub(crate) fn pool(&self) -> &str {
        names::pool_of_key(names::DOWNLOADER_KEY_PREFIX, &self.key).unwrap_or_default()
    }
}

impl PoolView<'_> {
    pub(crate) fn script(
        self,
        config: &CloudConfig,
        token: Option<&BootstrapToken>,
    ) -> Result<Script> {
        let (pool, script) = (&self.spec.name, self.script_text(config, token)?);
        let checksum = checksum::data([(names::SCRIPT_KEY, &script)]);
        let manifest = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {
                "name": self.key(),
                "namespace": KUBE_SYSTEM,
                "labels": {labels::ROLE: labels::ROLE_CLOUD_CONFIG, labels::POOL: pool},
                "annotations": {labels::SCRIPT_CHECKSUM: checksum},
            },
            "data": {names::SCRIPT_KEY: BASE64_STANDARD.encode(script)},
        });
        let base = format!("{EXECUTOR_MANAGED_RESOURCE}-{pool}");
        let secret = manifest_secret(&self.blueprint.seed_namespace, &base, &[manifest])?;
        let values = secret.data.iter().flat_map(BTreeMap::values);
        size::check_pool_secret(pool, values.map(|value| value.0.len()).sum())?;
        Ok(Script { checksum, secret })
    }

    pub(super) fn script_text(
        self,
        config: &CloudConfig,
        token: Option<&BootstrapToken>,
    ) -> Result<String> {
        let volume = self.spec.kubelet_volume().map(|volume| Quantity::from(&*volume.size).value());
        let volume_bytes = volume.transpose()?.map(|bytes| bytes.to_string()).unwrap_or_default();
        let hyperkube = self.image_for(images::HYPERKUBE, self.version_text())?;
        let delay = self.blueprint.shoot.max_delay().as_secs().to_string();
        let token = token.map(BootstrapToken::expose).unwrap_or_default();
        let copy_script = BASE64_STANDARD.encode(node_file!("copy-kubernetes-binary.sh"));
        let content = BASE64_STANDARD.encode(&config.content);
        let arguments = [
            ("KUBERNETES_VERSION", Argument::Text(self.version_text())),
            ("HYPERKUBE_IMAGE", Argument::Text(&hyperkube)),
            ("MAX_DELAY_SECONDS", Argument::Text(&delay)),
            ("DATA_VOLUME_BYTES", Argument::Text(&volume_bytes)),
            ("BOOTSTRAP_TOKEN", Argument::Text(&token)),
            ("APPLY_COMMAND", Argument::Text(&config.command)),
            ("UNITS", Argument::List(&config.units)),
            ("FILES", Argument::List(&config.files)),
            ("COPY_SCRIPT_BASE64", Argument::Text(&copy_script)),
            ("CLOUD_CONFIG_BASE64", Argument::Text(&content)),
        ];
        Ok(shell::fill(node_file!("execute-cloud-config.sh"), &arguments))
    }
}

/// The secret that lets nodes read `scripts` and their tokens, and get kubelet certificates.
pub(crate) fn rbac_secret(seed_namespace: &str, scripts: &[ScriptRef]) -> Result<Secret> {
    let keys = scripts.iter().map(|script| script.key.as_str());
    let readable: Vec<_> = keys.chain([DOWNLOADER, names::VALITAIL, names::NODE_AGENT]).collect();
    let group = |name| json!({"apiGroup": RBAC, "kind": "Group", "name": name});
    let account = json!({"kind": "ServiceAccount", "name": DOWNLOADER, "namespace": KUBE_SYSTEM});
    let metadata = json!({"name": DOWNLOADER, "namespace": KUBE_SYSTEM});
    let role = json!({
        "apiVersion": format!("{RBAC}/v1"),
        "kind": "Role",
        "metadata": metadata,
        "rules": [
            {"apiGroups": [""], "resources": ["secrets"], "resourceNames": readable, "verbs": ["get"]},
        ],
    });
    let certificates = "system:certificates.k8s.io:certificatesigningrequests";
    let cluster_wide =
        |role: &str, name| binding("ClusterRole", json!({"name": role}), &[group(name)]);
    let manifests = [
        role,
        binding("Role", metadata, &[group(BOOTSTRAPPERS), account]),
        cluster_wide("system:node-bootstrapper", BOOTSTRAPPERS),
        cluster_wide(&format!("{certificates}:nodeclient"), BOOTSTRAPPERS),
        cluster_wide(&format!("{certificates}:selfnodeclient"), "system:nodes"),
    ];
    manifest_secret(seed_namespace, "shoot-cloud-config-rbac", &manifests)
}

/// A binding that is named like its role.
fn binding(role_kind: &str, metadata: Value, subjects: &[Value]) -> Value {
    json!({
        "apiVersion": format!("{RBAC}/v1"),
        "kind": format!("{role_kind}Binding"),
        "roleRef": {"apiGroup": RBAC, "kind": role_kind, "name": metadata["name"]},
        "metadata": metadata,
        "subjects": subjects,
    })
}

/// An immutable secret that is named after its content, so that a change of content is a new
/// generation of the ManagedResource, and its old health says nothing about the new.
fn manifest_secret(namespace: &str, base: &str, manifests: &[Value]) -> Result<Secret> {
    let mut data = BTreeMap::new();
    for manifest in manifests {
        let text = |pointer| manifest.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
        let key =
            names::data_key(text("/kind"), text("/metadata/namespace"), text("/metadata/name"));
        data.insert(key, ByteString(yaml(manifest)?.into_bytes()));
    }
    let checksum = checksum::data(data.iter().map(|(key, value)| (key, &value.0)));
    let labels =
        [(GARBAGE_COLLECTABLE_LABEL, "true"), (MANAGED_RESOURCE_LABEL, EXECUTOR_MANAGED_RESOURCE)];
    let name = names::unique(&format!("managedresource-{base}"), &checksum);
    Ok(Secret {
        metadata: owned(Some(namespace), &name, &labels),
        type_: Some("Opaque".to_owned()),
        immutable: Some(true),
        data: Some(data),
        ..Secret::default()
    })
}

pub(crate) fn managed_resource(seed_namespace: &str, mut secrets: Vec<String>) -> ManagedResource {
    secrets.sort();
    let mut metadata =
        owned(Some(seed_namespace), EXECUTOR_MANAGED_RESOURCE, &[("origin", "gardener")]);
    let references =
        secrets.iter().map(|name| (names::reference_annotation("secret", name), name.clone()));
    metadata.annotations = Some(references.collect());
    let spec = ManagedResourceSpec {
        secret_refs: secrets.into_iter().map(|name| LocalObjectReference { name }).collect(),
        inject_labels: text_map(&[("shoot.gardener.cloud/no-cleanup", "true")]),
        keep_objects: Some(false),
        ..ManagedResourceSpec::default()
    };
    ManagedResource { metadata, spec, status: None }
}
