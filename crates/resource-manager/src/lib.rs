//! Applies Gardener ManagedResources to a target cluster, and requests tokens there.
//!
//! It applies what a ManagedResource's secrets hold, deletes what they no longer hold, and reports
//! both in the ManagedResource's conditions. It deletes only objects that still name that
//! ManagedResource as their origin, and nothing at all while one of its manifests is unreadable.

#![cfg_attr(not(test), warn(unused_crate_dependencies))]

mod controller;
mod drift;
mod error;
mod garbage;
mod health;
mod manifest;
mod merge;
mod node_delay;
mod pass;
mod removal;
mod status;
mod target;
mod token;

use std::time::Duration;

use gardener_api::resources::{ALL_CLASSES, DEFAULT_CLASS};
use k8s_openapi::NamespaceResourceScope;
use kube::{Api, Client, Resource};

/// What the resource manager serves.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The only namespace of the source cluster to serve, or `None` for all.
    pub namespace: Option<String>,
    /// The class of ManagedResources to serve. The default also serves those that name none, and
    /// `*` serves all.
    pub class: String,
    /// How often everything is checked when nothing changes.
    pub sync_period: Duration,
    /// How often unused Secrets and ConfigMaps of the target are collected, or `None` for never.
    pub garbage_period: Option<Duration>,
    /// How old they must be, since one is made before whatever refers to it.
    pub garbage_min_age: Duration,
    /// Over how long node agents spread a change, or `None` for what their Shoot says.
    pub node_max_delay: Option<Duration>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            namespace: None,
            class: DEFAULT_CLASS.into(),
            sync_period: Duration::from_secs(60),
            garbage_period: None,
            garbage_min_age: Duration::from_secs(600),
            node_max_delay: None,
        }
    }
}

impl Options {
    fn serves(&self, class: &str) -> bool {
        self.class == class || self.class == ALL_CLASSES
    }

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
///
/// It elects no leader: with several replicas, call it only while holding a lease.
pub async fn run(source: Client, target: Client, options: Options) {
    tokio::join!(
        controller::run(source.clone(), target.clone(), options.clone()),
        garbage::run(source.clone(), target.clone(), options.clone()),
        node_delay::run(source.clone(), target.clone(), options.clone()),
        token::run(source, target, options),
    );
}
