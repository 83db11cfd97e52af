//! Asks an extension to reconcile an object, and waits for the answer to that very request.

use std::time::Duration;

use flow::TaskError;
use flow_kube::Classify;
use flow_kube::wait::Check;
use gardener_api::extensions::{
    CONFIRM_DELETION_ANNOTATION, Extension, ExtensionStatus, OPERATION_ANNOTATION,
    TIMESTAMP_ANNOTATION,
};
use gardener_api::status::{LastError, OperationState};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{PartialObjectMeta, Patch, PatchParams};
use kube::{Api, Resource, ResourceExt};
use serde_json::json;

use super::Result;
use super::objects::{self, Object};
use crate::Operation;

/// How long an extension may keep failing before the wait gives up on it.
const PATIENCE: Duration = Duration::from_secs(30);

/// A reconcile that has been asked for, now or by an earlier run.
#[derive(Default)]
pub(crate) struct Request {
    name: String,
    content: Option<String>,
    /// The generation and the time of the last operation before it. A status that still has
    /// both is no answer. This compares no two clocks.
    earlier_operation: Option<(Option<i64>, Time)>,
    earlier_error: Option<LastError>,
}

/// Sends the stamped `desired`, unless the extension has it and is done with it or at work on it.
pub(super) async fn deploy<K: Extension + Object>(
    api: &Api<K>,
    mut desired: K,
    live: Option<&K>,
    force: bool,
) -> Result<Request> {
    let status = live.and_then(Extension::extension_status);
    let mut request = Request {
        name: desired.name_any(),
        content: objects::last_sent(&desired).cloned(),
        earlier_operation: None,
        earlier_error: status.and_then(|status| status.last_error.clone()),
    };
    if !force && live.is_some_and(|live| objects::was_sent(&desired, live) && !needs_push(live)) {
        return Ok(request);
    }
    if let Some((live, operation)) = live.zip(status.and_then(|s| s.last_operation.as_ref())) {
        request.earlier_operation =
            Some((live.meta().generation, operation.last_update_time.clone()));
        if objects::was_sent(&desired, live) || json!(desired)["spec"] == json!(live)["spec"] {
            // With no new generation, only the answer's time is new, and it has whole seconds.
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
    let annotations = desired.annotations_mut();
    annotations.insert(OPERATION_ANNOTATION.to_owned(), "reconcile".to_owned());
    annotations.insert(TIMESTAMP_ANNOTATION.to_owned(), Timestamp::now().to_string());
    objects::write(api, desired, live).await?;
    Ok(request)
}

/// Whether the object will stay unready unless we ask again: it has failed, or was edited.
fn needs_push(live: &impl Extension) -> bool {
    let Some(status) = live.extension_status().filter(|_| live.requested_operation().is_none())
    else {
        return false;
    };
    match status.last_operation.as_ref().map(|operation| &operation.state) {
        None | Some(OperationState::Processing | OperationState::Pending) => false,
        Some(OperationState::Succeeded) => status.observed_generation != live.meta().generation,
        Some(_) => true,
    }
}

impl Request {
    pub(super) async fn answer<K: Extension + Object>(&self, op: &Operation) -> Result<K> {
        let check = |live: &K| self.check(live).and_then(|()| Check::Ready(live.clone()));
        op.watches.until(&op.api(), &self.name, check).await
    }

    fn check(&self, live: &impl Extension) -> Check {
        if objects::last_sent(live) != self.content.as_ref() {
            return Check::Failed(TaskError::severe("another run has changed it since"));
        }
        let extension = live.extension_type();
        if live.requested_operation().is_some() {
            return Check::waiting(format!("no extension of type {extension} has picked it up"));
        }
        let nothing = ExtensionStatus::default();
        let status = live.extension_status().unwrap_or(&nothing);
        let generation = live.meta().generation;
        let operation = status.last_operation.as_ref().filter(|operation| {
            self.earlier_operation != Some((generation, operation.last_update_time.clone()))
        });
        let observed = status.observed_generation == generation;
        let has_failed =
            observed && operation.is_some_and(|o| o.state != OperationState::Processing);
        match (&status.last_error, operation) {
            (Some(error), _) if has_failed || status.last_error != self.earlier_error => {
                let failure = TaskError::minor(error.description.clone());
                Check::failing(error.codes.iter().fold(failure, TaskError::with_code), PATIENCE)
            }
            (_, Some(operation)) if operation.state != OperationState::Succeeded => {
                Check::waiting(format!("{}: {}", operation.state, operation.description))
            }
            (_, Some(_)) if observed => Check::ready(),
            _ => Check::waiting(format!("the {extension} extension has not answered yet")),
        }
    }
}

/// Confirms the deletion of an object of ours, deletes it, and waits until it is gone.
pub(super) async fn destroy<K: Extension + Object>(
    api: &Api<K>,
    watches: &flow_kube::Watches,
    listed: &PartialObjectMeta<K>,
) -> Result {
    let name = listed.name_any();
    if listed.meta().deletion_timestamp.is_none() {
        let annotations =
            json!({CONFIRM_DELETION_ANNOTATION: "true", TIMESTAMP_ANNOTATION: Timestamp::now()});
        let patch =
            Patch::Merge(json!({"metadata": {"uid": listed.uid(), "annotations": annotations}}));
        api.patch_metadata(&name, &PatchParams::default(), &patch).await.classify()?;
        objects::delete(api, listed).await?;
    }
    let why = |live: &K| {
        let error = live.extension_status().and_then(|status| status.last_error.as_ref());
        let cause = error.map(|error| format!(": {}", error.description)).unwrap_or_default();
        format!("held by {}{cause}", live.finalizers().join(", "))
    };
    watches.deleted_with(api, &name, why).await
}

#[cfg(test)]
mod tests {
    use gardener_api::extensions::Worker;
    use serde_json::Value;

    use super::*;

    /// A Worker whose last operation ended at `second` of some minute long ago.
    fn worker(generations: (i64, i64), state: &str, second: u8, error: Option<&str>) -> Worker {
        let time = format!("2001-01-01T00:00:{second:02}Z");
        serde_json::from_value(json!({
            "metadata": {"generation": generations.0},
            "spec": {"type": "local", "region": "r", "secretRef": {}, "pools": []},
            "status": {
                "observedGeneration": generations.1,
                "lastOperation": {
                    "type": "Reconcile", "state": state, "progress": 1, "description": "d",
                    "lastUpdateTime": time,
                },
                "lastError": error.map_or(Value::Null, |text| json!({"description": text})),
            },
        }))
        .unwrap()
    }

    fn verdict(before: &Worker, now: &Worker) -> &'static str {
        let status = before.extension_status().unwrap().clone();
        let time = status.last_operation.unwrap().last_update_time;
        let request = Request {
            earlier_operation: Some((before.metadata.generation, time)),
            earlier_error: status.last_error,
            ..Request::default()
        };
        match request.check(now) {
            Check::Ready(()) => "ready",
            Check::Waiting(_) => "waiting",
            _ => "failing",
        }
    }

    #[test]
    fn an_earlier_success_is_no_answer_whatever_the_extensions_clock_says() {
        let before = worker((1, 1), "Succeeded", 0, None);
        assert_eq!(verdict(&before, &before), "waiting");
        assert_eq!(verdict(&before, &worker((2, 1), "Succeeded", 0, None)), "waiting");
        assert_eq!(verdict(&before, &worker((2, 2), "Succeeded", 0, None)), "ready");
        assert_eq!(verdict(&before, &worker((1, 1), "Succeeded", 1, None)), "ready");
    }

    #[test]
    fn an_earlier_error_does_not_fail_a_slow_retry() {
        let before = worker((1, 1), "Error", 0, Some("old"));
        assert_eq!(verdict(&before, &before), "waiting");
        assert_eq!(verdict(&before, &worker((1, 1), "Processing", 1, Some("old"))), "waiting");
        assert_eq!(verdict(&before, &worker((1, 1), "Error", 2, Some("old"))), "failing");
        assert_eq!(verdict(&before, &worker((1, 1), "Processing", 3, Some("new"))), "failing");
    }

    #[test]
    fn only_a_failed_or_edited_object_is_sent_again() {
        assert!(!needs_push(&worker((1, 1), "Succeeded", 0, None)));
        assert!(!needs_push(&worker((2, 1), "Processing", 0, None)));
        assert!(needs_push(&worker((2, 1), "Succeeded", 0, None)));
        assert!(needs_push(&worker((1, 1), "Error", 0, Some("e"))));
    }
}
