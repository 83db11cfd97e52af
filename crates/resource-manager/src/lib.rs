//! Applies Gardener ManagedResources to a target cluster, and requests tokens there.
//!
//! It applies what a ManagedResource's secrets hold, deletes what they no longer hold, and reports
//! both in the ManagedResource's conditions. It deletes only objects that still name that
//! ManagedResource as their origin, and nothing at all while one of its manifests is unreadable.

mod controller;
mod error;
mod health;
mod manifest;
mod merge;
mod pass;
mod status;
mod target;
mod token;

use std::time::Duration;

use gardener_api::resources::DEFAULT_CLASS;
use k8s_openapi::NamespaceResourceScope;
use kube::{Api, Client, Resource};

/// What the resource manager serves.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The only namespace of the source cluster to serve, or `None` for all.
    pub namespace: Option<String>,
    /// The class of ManagedResources to serve. The default also serves those that name none.
    pub class: String,
    /// How often everything is checked when nothing changes in the source cluster.
    pub sync_period: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self { namespace: None, class: DEFAULT_CLASS.into(), sync_period: Duration::from_secs(60) }
    }
}

impl Options {
    fn watched<K>(&self, source: &Client) -> Api<K>
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
    {
        match &self.namespace {
            Some(namespace) => Api::namespaced(source.clone(), namespace),
            None => Api::all(source.clone()),
        }
    }
}

/// Serves the ManagedResources and access secrets of `source` until the future is dropped.
pub async fn run(source: Client, target: Client, options: Options) {
    tokio::join!(
        controller::run(source.clone(), target.clone(), options.clone()),
        token::run(source, target, options),
    );
}
