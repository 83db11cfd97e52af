//! CustomResourceDefinitions. Those of a seed are generated from this crate's types.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceColumnDefinition, CustomResourceDefinition, CustomResourceDefinitionNames,
    CustomResourceDefinitionSpec, CustomResourceDefinitionVersion, CustomResourceSubresourceStatus,
    CustomResourceSubresources, CustomResourceValidation, JSONSchemaProps,
};
use kube::CustomResourceExt;
use kube::core::ObjectMeta;

use crate::extensions::{Cluster, OperatingSystemConfig, Worker};
use crate::resources::ManagedResource;

/// The kinds that a seed must serve, in the shape of Gardener v1.85.
pub fn seed() -> Vec<CustomResourceDefinition> {
    vec![Cluster::crd(), OperatingSystemConfig::crd(), Worker::crd(), ManagedResource::crd()]
}

/// Shoot and CloudProfile, for a cluster that lacks Gardener's own API server.
///
/// They have no schema, so nothing is pruned and mistakes are reported in the Shoot's status.
pub fn garden() -> Vec<CustomResourceDefinition> {
    let shoot_columns = [
        ("Ready", "string", r#".status.conditions[?(@.type=="Ready")].status"#),
        ("State", "string", ".status.lastOperation.state"),
        ("Progress", "integer", ".status.lastOperation.progress"),
        ("Age", "date", ".metadata.creationTimestamp"),
    ];
    vec![
        schemaless("Shoot", "Namespaced", &shoot_columns),
        schemaless("CloudProfile", "Cluster", &[]),
    ]
}

fn schemaless(kind: &str, scope: &str, columns: &[(&str, &str, &str)]) -> CustomResourceDefinition {
    let (group, plural) = ("core.gardener.cloud", format!("{}s", kind.to_lowercase()));
    let column = |&(name, type_, path): &(&str, &str, &str)| CustomResourceColumnDefinition {
        name: name.into(),
        type_: type_.into(),
        json_path: path.into(),
        ..<_>::default()
    };
    let anything = JSONSchemaProps {
        type_: Some("object".into()),
        x_kubernetes_preserve_unknown_fields: Some(true),
        ..<_>::default()
    };
    let status = Some(CustomResourceSubresourceStatus(serde_json::json!({})));
    let version = CustomResourceDefinitionVersion {
        name: "v1beta1".into(),
        served: true,
        storage: true,
        schema: Some(CustomResourceValidation { open_api_v3_schema: Some(anything) }),
        subresources: Some(CustomResourceSubresources { status, scale: None }),
        additional_printer_columns: Some(columns.iter().map(column).collect()),
        ..<_>::default()
    };
    CustomResourceDefinition {
        metadata: ObjectMeta { name: Some(format!("{plural}.{group}")), ..<_>::default() },
        spec: CustomResourceDefinitionSpec {
            group: group.into(),
            names: CustomResourceDefinitionNames { kind: kind.into(), plural, ..<_>::default() },
            scope: scope.into(),
            versions: vec![version],
            ..<_>::default()
        },
        status: None,
    }
}
