//! Adds and removes a finalizer without touching those of others.
//!
//! Add it before the first run creates anything. Remove it only after a teardown that succeeded.

use flow::Failure;
use kube::{Client, Resource, ResourceExt, api::DynamicObject};
use serde_json::{Value, json};

use crate::{
    Classify,
    classify::{found, is_conflict},
    handle::Handle,
};

const CONFLICT_RETRIES: usize = 5;

/// Adds `finalizer`. Returns `false` if that is too late, because the object is being deleted.
pub async fn add<K: Resource<DynamicType = ()>>(
    client: &Client,
    object: &K,
    finalizer: &str,
) -> Result<bool, Failure> {
    let handle = Handle::of(client.clone(), object);
    let Some(live) = handle.read().await.classify()? else { return Ok(false) };
    let live = edit(&handle, live, |live| adding(live, finalizer)).await.classify()?;
    Ok(live.is_some_and(|live| live.metadata.deletion_timestamp.is_none()))
}

/// Removes `finalizer`. An object that is gone counts as done.
pub async fn remove<K: Resource<DynamicType = ()>>(
    client: &Client,
    object: &K,
    finalizer: &str,
) -> Result<(), Failure> {
    remove_from(&Handle::of(client.clone(), object), finalizer).await
}

pub(crate) async fn remove_from(handle: &Handle, finalizer: &str) -> Result<(), Failure> {
    let Some(live) = handle.read().await.classify()? else { return Ok(()) };
    edit(handle, live, |live| removing(live, finalizer)).await.classify()?;
    Ok(())
}

pub(crate) fn has(object: &impl Resource, finalizer: &str) -> bool {
    object.finalizers().iter().any(|name| name == finalizer)
}

pub(crate) fn adding(object: &DynamicObject, finalizer: &str) -> Option<Value> {
    let is_due = !has(object, finalizer) && object.metadata.deletion_timestamp.is_none();
    is_due.then(|| json!({"finalizers": ([object.finalizers(), &[finalizer.to_owned()]].concat())}))
}

fn removing(object: &DynamicObject, finalizer: &str) -> Option<Value> {
    let others: Vec<_> = object.finalizers().iter().filter(|name| *name != finalizer).collect();
    has(object, finalizer).then(|| json!({"finalizers": others}))
}

/// Applies the metadata patch that `change` asks for, if any, and returns the object as it then is.
pub(crate) async fn edit(
    handle: &Handle,
    mut object: DynamicObject,
    change: impl Fn(&DynamicObject) -> Option<Value>,
) -> kube::Result<Option<DynamicObject>> {
    let mut retries = 0..CONFLICT_RETRIES;
    while let Some(patch) = change(&object) {
        match handle.patch_metadata(object.resource_version(), patch).await {
            Err(error) if is_conflict(&error) && retries.next().is_some() => {}
            result => return found(result),
        }
        let Some(newer) = handle.read().await? else { return Ok(None) };
        object = newer;
    }
    Ok(Some(object))
}
