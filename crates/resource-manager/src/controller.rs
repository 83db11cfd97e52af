//! Decides when a ManagedResource gets a pass.

use std::sync::Arc;

use futures::StreamExt;
use gardener_api::resources::ManagedResource;
use k8s_openapi::api::core::v1::Secret;
use kube::core::PartialObjectMeta;
use kube::runtime::controller::{Config, Controller};
use kube::runtime::reflector::{ObjectRef, Store};
use kube::runtime::{Predicate, WatchStreamExt, predicates, reflector, watcher};
use kube::{Client, ResourceExt};

use crate::pass::Manager;
use crate::target::Target;
use crate::{Options, drift, error};

pub(crate) async fn run(source: Client, target: Client, options: Options) {
    let (store, writer) = reflector::store();
    let not_status =
        predicates::generation.combine(predicates::annotations).combine(predicates::finalizers);
    let changes = watcher(options.watched::<ManagedResource>(&source), watcher::Config::default())
        .reflect(writer)
        .applied_objects()
        .predicate_filter(not_status, <_>::default());
    let secrets = options.watched::<PartialObjectMeta<Secret>>(&source);
    let (kinds, drifted) = drift::watch(target.clone(), store.clone());
    let target = Target::new(target, kinds, options.garbage_period.is_some());
    let manager = Arc::new(Manager { source, target, options });
    Controller::for_stream(changes, store.clone())
        .reconcile_on(drifted)
        .watches(secrets, watcher::Config::default(), move |secret| readers(&store, &secret))
        .trigger_backoff(error::watch_backoff())
        .with_config(Config::default().concurrency(16))
        .run(
            async |resource, manager| error::within_timeout(manager.pass(&resource)).await,
            |resource, error, _| error::retry(&*resource, error),
            manager,
        )
        .for_each(error::log_watch_error)
        .await;
}

fn readers(
    store: &Store<ManagedResource>,
    secret: &PartialObjectMeta<Secret>,
) -> Vec<ObjectRef<ManagedResource>> {
    let name = secret.name_any();
    let reads = |resource: &Arc<ManagedResource>| {
        resource.metadata.namespace == secret.metadata.namespace
            && resource.spec.secret_refs.iter().any(|reference| reference.name == name)
    };
    store
        .state()
        .into_iter()
        .filter(reads)
        .map(|resource| ObjectRef::from_obj(&*resource))
        .collect()
}
