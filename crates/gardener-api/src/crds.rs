//! CustomResourceDefinitions, generated from this crate's types.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;

use crate::extensions::{Cluster, OperatingSystemConfig, Worker};
use crate::resources::ManagedResource;

/// The kinds that a seed must serve, in the shape of Gardener v1.85.
pub fn seed() -> Vec<CustomResourceDefinition> {
    vec![Cluster::crd(), OperatingSystemConfig::crd(), Worker::crd(), ManagedResource::crd()]
}
