use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::wire::opaque;

/// Copies of a shoot's garden objects, for extension controllers to read.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[serde(rename_all = "camelCase")]
#[kube(group = "extensions.gardener.cloud", version = "v1alpha1", kind = "Cluster")]
#[kube(doc = "What extensions know about a shoot. It is named like the shoot's seed namespace.")]
#[kube(derive = "Default", derive = "PartialEq")]
pub struct ClusterSpec {
    /// The whole Shoot.
    #[schemars(schema_with = "opaque")]
    pub shoot: Value,
    /// The whole CloudProfile.
    #[schemars(schema_with = "opaque")]
    pub cloud_profile: Value,
    /// The whole Seed. Gardener v1.85 requires it; later versions do not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "opaque")]
    pub seed: Option<Value>,
}

impl Cluster {
    /// Whether the shoot is to have no machines for now.
    pub fn shoot_is_hibernated(&self) -> bool {
        self.spec.shoot.pointer("/spec/hibernation/enabled").is_some_and(|on| on == true)
    }

    /// Whether the shoot has failed for good, in which case its extensions must rest.
    pub fn shoot_has_failed(&self) -> bool {
        self.spec.shoot.pointer("/status/lastOperation/state").is_some_and(|s| s == "Failed")
    }
}
