//! Works out what an object should look like, given its manifest and its live state.

use std::collections::BTreeMap;

use gardener_api::resources::{AppliedObject, ManagedResourceSpec};
use kube::ResourceExt;
use kube::api::DynamicObject;
use serde_json::Value;

type Marks = BTreeMap<String, String>;

/// Fields that the cluster fills in, by kind, and that stay unless the manifest sets them.
const KEPT_IF_UNSET: [(&str, &str, &str); 10] = [
    ("Deployment", "/spec", "replicas"),
    ("StatefulSet", "/spec", "replicas"),
    ("Job", "/spec", "selector"),
    ("Namespace", "", "spec"),
    ("PersistentVolumeClaim", "/spec", "volumeName"),
    ("PersistentVolumeClaim", "/spec", "storageClassName"),
    ("Secret", "", "type"),
    ("Service", "/spec", "clusterIP"),
    ("ServiceAccount", "", "secrets"),
    ("ServiceAccount", "", "imagePullSecrets"),
];

/// Fields that cannot be updated, by kind, and so always stay.
const ALWAYS_KEPT: [(&str, &str); 2] =
    [("StatefulSet", "/spec/volumeClaimTemplates"), ("Job", "/spec/template/metadata/labels")];

/// The manifest's body under the live object's metadata and status.
pub(crate) fn merge(
    manifest: &DynamicObject,
    live: &DynamicObject,
    earlier: Option<&AppliedObject>,
    spec: &ManagedResourceSpec,
) -> DynamicObject {
    let mut merged = DynamicObject { metadata: live.metadata.clone(), ..manifest.clone() };
    merge_marks(
        merged.labels_mut(),
        manifest.labels(),
        earlier.map(|earlier| &earlier.labels),
        spec.force_overwrite_labels,
    );
    merge_marks(
        merged.annotations_mut(),
        manifest.annotations(),
        earlier.map(|earlier| &earlier.annotations),
        spec.force_overwrite_annotations,
    );
    if let Some(body) = merged.data.as_object_mut() {
        body.remove("status");
        body.extend(live.data.get("status").map(|status| ("status".into(), status.clone())));
    }
    let kind = manifest.types.as_ref().map_or("", |types| &types.kind);
    keep_live_fields(kind, &mut merged.data, &live.data);
    merged
}

/// Others' entries stay. Ours from the last pass go, unless someone has edited them since.
fn merge_marks(live: &mut Marks, wanted: &Marks, earlier: Option<&Marks>, force: Option<bool>) {
    let is_foreign = |key: &String, value: &String| earlier.and_then(|e| e.get(key)) != Some(value);
    live.retain(|key, value| force != Some(true) && is_foreign(key, value));
    live.extend(wanted.clone());
}

fn keep_live_fields(kind: &str, merged: &mut Value, live: &Value) {
    for (_, parent, field) in KEPT_IF_UNSET.iter().filter(|rule| rule.0 == kind) {
        if let Some(value) = live.pointer(parent).and_then(|parent| parent.get(field))
            && let Some(parent) = merged.pointer_mut(parent).and_then(Value::as_object_mut)
            && parent.get(*field).is_none_or(Value::is_null)
        {
            parent.insert((*field).into(), value.clone());
        }
    }
    for (_, pointer) in ALWAYS_KEPT.iter().filter(|rule| rule.0 == kind) {
        if let (Some(field), Some(value)) = (merged.pointer_mut(pointer), live.pointer(pointer)) {
            value.clone_into(field);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn deployment(labels: Value, spec: Value) -> DynamicObject {
        let object = json!({
            "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"labels": labels}, "spec": spec,
        });
        serde_json::from_value(object).unwrap()
    }

    #[test]
    fn only_our_own_unedited_labels_are_removed() {
        let earlier =
            crate::manifest::record(&deployment(json!({"old": "1", "edited": "1"}), json!({})));
        let live = deployment(json!({"old": "1", "edited": "2", "foreign": "1"}), json!({}));
        let manifest = deployment(json!({"new": "1"}), json!({}));
        let keys = |spec| {
            let merged = merge(&manifest, &live, Some(&earlier), &spec);
            merged.labels().keys().cloned().collect::<Vec<_>>()
        };
        assert_eq!(keys(ManagedResourceSpec::default()), ["edited", "foreign", "new"]);
        let force = ManagedResourceSpec { force_overwrite_labels: Some(true), ..<_>::default() };
        assert_eq!(keys(force), ["new"]);
    }

    #[test]
    fn the_body_is_replaced_but_unset_replicas_stay() {
        let live = deployment(json!({}), json!({"replicas": 7, "paused": true}));
        let spec_after = |spec| {
            merge(&deployment(json!({}), spec), &live, None, &<_>::default()).data["spec"].take()
        };
        assert_eq!(spec_after(json!({})), json!({"replicas": 7}));
        assert_eq!(spec_after(json!({"replicas": 1})), json!({"replicas": 1}));
    }
}
