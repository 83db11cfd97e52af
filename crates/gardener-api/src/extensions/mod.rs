//! The kinds of `extensions.gardener.cloud/v1alpha1`.
//!
//! They have the fields of Gardener v1.85 and of v1.149. Reading ignores any others.

mod cluster;
mod containerd;
mod operating_system_config;
mod worker;

use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::autoscaling::v1::CrossVersionObjectReference;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::cluster::*;
pub use self::containerd::*;
pub use self::operating_system_config::*;
pub use self::worker::*;
use crate::status::{Condition, LastError, LastOperation};
use crate::wire::{opaque, open_enum};

/// The annotation that asks a controller for an [`Operation`]. A spec change alone does not.
pub const OPERATION_ANNOTATION: &str = "gardener.cloud/operation";
/// The annotation that holds the time of the latest request, in RFC 3339.
pub const TIMESTAMP_ANNOTATION: &str = "gardener.cloud/timestamp";
/// The annotation that must be `true` before Gardener lets an extension object be deleted.
pub const CONFIRM_DELETION_ANNOTATION: &str = "confirmation.gardener.cloud/deletion";

open_enum! {
    /// A value of [`OPERATION_ANNOTATION`].
    Operation {
        /// Act on the spec. The controller removes the annotation before it starts.
        Reconcile = "reconcile",
        /// Do nothing, because the state is still being restored.
        WaitForState = "wait-for-state",
        /// Act on the spec and the restored state. The annotation goes after success.
        Restore = "restore",
        /// Let go of the object without deleting anything. The annotation goes after success.
        Migrate = "migrate",
    }
}

/// A namespaced kind that an extension controller answers.
pub trait Extension: kube::Resource<DynamicType = (), Scope = NamespaceResourceScope> {
    /// The `spec.type`, which selects the controller.
    fn extension_type(&self) -> &str;

    /// The part of the status that all extension kinds share.
    fn extension_status(&self) -> Option<&ExtensionStatus>;

    /// The operation that has been asked for, and that the controller has yet to acknowledge.
    fn requested_operation(&self) -> Option<Operation> {
        self.meta().annotations.as_ref()?.get(OPERATION_ANNOTATION).cloned().map(Operation::from)
    }
}

/// The part of the status that all extension kinds share.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ExtensionStatus {
    /// The generation that the latest finished operation saw.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// The latest operation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_operation: Option<LastOperation>,
    /// The latest error, until an operation succeeds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_error: Option<LastError>,
    /// The controller's health checks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// Results that only the provider understands.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "opaque")]
    pub provider_status: Option<Value>,
    /// What the controller needs to go on in another seed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "opaque")]
    pub state: Option<Value>,
    /// The objects that `state` refers to.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub resources: Vec<NamedResourceReference>,
}

/// An object that an extension's state refers to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NamedResourceReference {
    /// The name by which the state refers to it.
    pub name: String,
    /// The object, in the same namespace.
    pub resource_ref: CrossVersionObjectReference,
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::status::OperationState;

    #[test]
    fn a_worker_from_a_newer_gardener_is_readable() {
        let worker: Worker = serde_json::from_value(json!({
            "metadata": {"name": "demo", "annotations": {OPERATION_ANNOTATION: "rotate"}},
            "spec": {"type": "local", "region": "r", "secretRef": {}, "class": "shoot", "pools": [{
                "name": "a", "minimum": 1, "maximum": 2, "maxSurge": "10%", "maxUnavailable": 0,
                "machineType": "m", "userDataSecretRef": {"name": "s", "key": "cloud_config"},
                "nodeTemplate": {"capacity": {"cpu": 2}},
            }]},
            "status": {"inPlaceUpdates": {}, "observedGeneration": 3, "lastOperation": {
                "type": "Reconcile", "state": "Paused", "progress": 1, "description": "",
                "lastUpdateTime": "2024-01-02T03:04:05Z",
            }},
        }))
        .unwrap();
        assert_eq!(worker.requested_operation(), Some(Operation::Other("rotate".into())));
        assert_eq!(worker.spec.pools[0].user_data, None);
        let status = worker.extension_status().unwrap();
        assert_eq!(status.observed_generation, Some(3));
        let state = &status.last_operation.as_ref().unwrap().state;
        assert_eq!(*state, OperationState::Other("Paused".into()));
    }

    #[test]
    fn plain_content_states_its_empty_encoding_as_the_crd_requires() {
        let content = serde_json::to_value(FileContent::plain("hi")).unwrap();
        assert_eq!(content, json!({"inline": {"encoding": "", "data": "hi"}}));
    }

    #[test]
    fn inline_content_decodes_or_says_why_not() {
        let decode = |encoding: &str, data: &str| {
            InlineContent { encoding: encoding.into(), data: data.into() }.decode()
        };
        assert_eq!(decode("b64", "aGVs\nbG8=\n").unwrap(), b"hello");
        assert!(matches!(decode("b64", "!"), Err(DecodeError::Base64)));
        assert!(matches!(decode("gzip", ""), Err(DecodeError::UnknownEncoding(_))));
    }
}
