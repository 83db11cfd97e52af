//! The status vocabulary that all of Gardener's kinds share.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::wire::open_enum;

open_enum! {
    /// What an operation set out to do.
    OperationType {
        /// The first reconciliation.
        Create = "Create",
        /// Any later reconciliation.
        Reconcile = "Reconcile",
        /// Deletion.
        Delete = "Delete",
        /// Leaving a seed.
        Migrate = "Migrate",
        /// Arriving in a seed.
        Restore = "Restore",
    }
}

open_enum! {
    /// How far an operation has come.
    OperationState {
        /// Under way.
        Processing = "Processing",
        /// Done.
        Succeeded = "Succeeded",
        /// Failed, and will be retried.
        Error = "Error",
        /// Failed for good.
        Failed = "Failed",
        /// Not started.
        Pending = "Pending",
        /// Given up.
        Aborted = "Aborted",
    }
}

open_enum! {
    /// Whether a [`Condition`] holds.
    ConditionStatus {
        /// It holds.
        True = "True",
        /// It does not hold.
        False = "False",
        /// It has not been checked.
        Unknown = "Unknown",
        /// Work is under way to make it hold.
        Progressing = "Progressing",
    }
}

/// The latest operation of an object's controller.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LastOperation {
    /// What the operation set out to do.
    #[serde(rename = "type")]
    pub type_: OperationType,
    /// How far it has come.
    pub state: OperationState,
    /// Percent done.
    pub progress: i32,
    /// The state in words.
    pub description: String,
    /// When this was written, by the controller's clock.
    pub last_update_time: Time,
}

/// The latest error of an object's controller. It outlives the operation that caused it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LastError {
    /// The error in words.
    pub description: String,
    /// Gardener's `ERR_…` codes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub codes: Vec<String>,
    /// The task that failed.
    #[serde(rename = "taskID", default, skip_serializing_if = "Option::is_none")]
    pub task_id: Option<String>,
    /// When this was written, by the controller's clock.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_update_time: Option<Time>,
}

/// One aspect of an object's state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// The aspect, such as `ResourcesApplied`.
    #[serde(rename = "type")]
    pub type_: String,
    /// Whether it holds.
    pub status: ConditionStatus,
    /// Why, as one word.
    pub reason: String,
    /// Why, as a sentence.
    pub message: String,
    /// Gardener's `ERR_…` codes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub codes: Vec<String>,
    /// When `status` last changed.
    pub last_transition_time: Time,
    /// When anything in this condition last changed.
    pub last_update_time: Time,
}
