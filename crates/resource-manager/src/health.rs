//! Judges live objects. Kinds without a rule here only need to exist.

use gardener_api::resources::SKIP_HEALTH_CHECK_ANNOTATION;
use kube::api::DynamicObject;

use crate::target::is_marked;

/// Why the object is not healthy, if it is not.
pub(crate) fn sickness(object: &DynamicObject) -> Option<String> {
    let count = |field| number(object, &format!("/status/{field}")).unwrap_or(0);
    let lacks = |type_| (!holds(object, type_, "True")).then(|| format!("it is not {type_}"));
    let has = |type_, status| holds(object, type_, status).then(|| format!("{type_} is {status}"));
    match judged_kind(object)? {
        "Deployment" => outdated(object)
            .or_else(|| lacks("Available"))
            .or_else(|| has("Progressing", "False"))
            .or_else(|| has("ReplicaFailure", "True")),
        "StatefulSet" | "ReplicaSet" | "ReplicationController" => outdated(object)
            .or_else(|| too_few("replicas are ready", count("readyReplicas"), replicas(object))),
        "DaemonSet" => outdated(object).or_else(|| {
            too_few("pods are available", count("numberAvailable"), count("desiredNumberScheduled"))
        }),
        "Job" => has("Failed", "True"),
        "Pod" => {
            let phase = object.data["status"]["phase"].as_str().unwrap_or("Pending");
            (!matches!(phase, "Running" | "Succeeded")).then(|| format!("it is {phase}"))
        }
        "Service" if object.data["spec"]["type"] == "LoadBalancer" => {
            let ingress = object.data.pointer("/status/loadBalancer/ingress/0");
            ingress.is_none().then(|| "its load balancer has no address".to_owned())
        }
        "CustomResourceDefinition" => lacks("NamesAccepted").or_else(|| lacks("Established")),
        _ => None,
    }
}

/// What the object's rollout still lacks, if anything.
pub(crate) fn rollout(object: &DynamicObject) -> Option<String> {
    let count = |field| number(object, &format!("/status/{field}")).unwrap_or(0);
    let (updated, wanted) = match judged_kind(object)? {
        "Deployment" | "StatefulSet" => {
            (count("updatedReplicas"), replicas(object).max(count("replicas")))
        }
        "DaemonSet" => (count("updatedNumberScheduled"), count("desiredNumberScheduled")),
        _ => return None,
    };
    outdated(object).or_else(|| too_few("pods are up to date", updated, wanted))
}

/// The kind, unless it is a custom one that only shares its name with a built-in.
fn judged_kind(object: &DynamicObject) -> Option<&str> {
    let types = object.types.as_ref()?;
    let built_in = ["v1", "apps/v1", "batch/v1", "apiextensions.k8s.io/v1"];
    (built_in.contains(&types.api_version.as_str())
        && !is_marked(object, SKIP_HEALTH_CHECK_ANNOTATION))
    .then_some(&types.kind)
}

fn number(object: &DynamicObject, pointer: &str) -> Option<i64> {
    object.data.pointer(pointer)?.as_i64()
}

fn replicas(object: &DynamicObject) -> i64 {
    number(object, "/spec/replicas").unwrap_or(1)
}

fn holds(object: &DynamicObject, type_: &str, status: &str) -> bool {
    let mut conditions = object.data["status"]["conditions"].as_array().into_iter().flatten();
    conditions.any(|condition| condition["type"] == type_ && condition["status"] == status)
}

fn outdated(object: &DynamicObject) -> Option<String> {
    let observed = number(object, "/status/observedGeneration").unwrap_or(0);
    let generation = object.metadata.generation?;
    (observed < generation).then(|| format!("its controller has not seen generation {generation}"))
}

fn too_few(what: &str, have: i64, want: i64) -> Option<String> {
    (have < want).then(|| format!("{have} of {want} {what}"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_kind_is_judged_by_its_own_status() {
        let available = json!([{"type": "Available", "status": "True"}]);
        let cases = [
            ("apps/v1", "Deployment", json!({"conditions": available}), Some("generation 2")),
            ("apps/v1", "Deployment", json!({"observedGeneration": 2}), Some("not Available")),
            (
                "apps/v1",
                "Deployment",
                json!({"observedGeneration": 2, "conditions": available}),
                None,
            ),
            ("apps/v1", "StatefulSet", json!({"observedGeneration": 2}), Some("0 of 1")),
            (
                "batch/v1",
                "Job",
                json!({"conditions": [{"type": "Failed", "status": "True"}]}),
                Some("Failed"),
            ),
            ("v1", "Pod", json!({"phase": "Running"}), None),
            ("example.com/v1", "Pod", json!({}), None),
        ];
        for (api_version, kind, status, expected) in cases {
            let object = json!({
                "apiVersion": api_version, "kind": kind, "metadata": {"generation": 2}, "status": status,
            });
            match (sickness(&serde_json::from_value(object).unwrap()), expected) {
                (Some(found), Some(expected)) => assert!(found.contains(expected), "{found}"),
                (found, expected) => assert_eq!(found.as_deref(), expected),
            }
        }
    }
}
