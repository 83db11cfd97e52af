//! Reads and writes single objects in the target cluster.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use gardener_api::checksum;
use gardener_api::resources::{
    AppliedObject, DELETE_ON_INVALID_UPDATE_ANNOTATION, DESCRIPTION_ANNOTATION, IGNORE_ANNOTATION,
    KEEP_OBJECT_ANNOTATION, ManagedResource, ORIGIN_ANNOTATION,
};
use kube::api::{DeleteParams, DynamicObject, PostParams, Preconditions};
use kube::core::GroupVersionKind;
use kube::discovery::{ApiResource, Scope};
use kube::{Api, Client, ResourceExt};
use serde_json::json;

use crate::error::Error;
use crate::manifest::record;
use crate::merge::merge;

const DESCRIPTION: &str =
    "Do not edit: the resource manager restores this object from its ManagedResource.";
const MAX_SETTLED: usize = 100_000;

pub(crate) struct Target {
    client: Client,
    kinds: Mutex<HashMap<GroupVersionKind, (ApiResource, Scope)>>,
    /// By UID, the version that our last write gave an object, and a checksum of what we wanted.
    /// The server adds defaults, so comparing alone would find a difference in every pass.
    settled: Mutex<HashMap<String, (Option<String>, String)>>,
}

impl Target {
    pub(crate) fn new(client: Client) -> Self {
        Self { client, kinds: Mutex::default(), settled: Mutex::default() }
    }

    /// The namespace that the object has, or will have, in the cluster.
    pub(crate) async fn namespace(&self, object: &AppliedObject) -> Result<Option<String>, Error> {
        let given = object.namespace.clone().filter(|namespace| !namespace.is_empty());
        Ok(match self.discover(object).await? {
            Some((_, Scope::Namespaced)) => given.or_else(|| Some("default".into())),
            Some((_, Scope::Cluster)) => None,
            None => given,
        })
    }

    /// Creates or updates an object, and returns its live state.
    pub(crate) async fn apply(
        &self,
        manifest: &DynamicObject,
        earlier: Option<&AppliedObject>,
        owner: &ManagedResource,
    ) -> Result<DynamicObject, Error> {
        let entry = record(manifest);
        let api = self.api(&entry).await?;
        let api = api.ok_or_else(|| Error::new("the target cluster does not serve this kind"))?;
        let mut manifest = manifest.clone();
        manifest.annotations_mut().extend([
            (ORIGIN_ANNOTATION.into(), origin(owner)),
            (DESCRIPTION_ANNOTATION.into(), DESCRIPTION.into()),
        ]);
        let wanted = checksum::sha256(json!([manifest, owner.spec]).to_string());
        let applied = match api.get_opt(&entry.name).await? {
            None => api.create(&PostParams::default(), &manifest).await?,
            Some(live) if is_marked(&manifest, IGNORE_ANNOTATION) => return Ok(live),
            Some(live) if self.is_settled(&live, &wanted) => return Ok(live),
            Some(live) => update(&api, merge(&manifest, &live, earlier, &owner.spec), live).await?,
        };
        let mut settled = lock(&self.settled);
        if settled.len() >= MAX_SETTLED {
            settled.clear();
        }
        settled.insert(applied.uid().unwrap_or_default(), (applied.resource_version(), wanted));
        Ok(applied)
    }

    /// Deletes an object if it is still `owner`'s, and says whether nothing is left to wait for.
    pub(crate) async fn delete(
        &self,
        object: &AppliedObject,
        owner: &ManagedResource,
    ) -> Result<bool, Error> {
        let Some((api, live)) = self.get_owned(object, owner).await? else { return Ok(true) };
        lock(&self.settled).remove(&live.uid().unwrap_or_default());
        if is_marked(&live, KEEP_OBJECT_ANNOTATION) {
            return Ok(true);
        }
        if live.metadata.deletion_timestamp.is_none() {
            let has_pods = matches!(group_version(object).0, "apps" | "batch" | "extensions");
            let how = if has_pods { DeleteParams::foreground() } else { DeleteParams::default() };
            api.delete_opt(&object.name, &how.preconditions(exactly(&live))).await?;
        }
        Ok(api.get_metadata_opt(&object.name).await?.is_none())
    }

    /// Removes `owner`'s marks from an object, if they are still there.
    pub(crate) async fn release(
        &self,
        object: &AppliedObject,
        owner: &ManagedResource,
    ) -> Result<(), Error> {
        if let Some((api, mut live)) = self.get_owned(object, owner).await? {
            live.annotations_mut().remove(ORIGIN_ANNOTATION);
            live.annotations_mut().remove(DESCRIPTION_ANNOTATION);
            api.replace(&object.name, &PostParams::default(), &live).await?;
        }
        Ok(())
    }

    fn is_settled(&self, live: &DynamicObject, wanted: &str) -> bool {
        lock(&self.settled).get(&live.uid().unwrap_or_default()).is_some_and(
            |(version, applied)| *version == live.metadata.resource_version && applied == wanted,
        )
    }

    async fn get_owned(
        &self,
        object: &AppliedObject,
        owner: &ManagedResource,
    ) -> Result<Option<(Api<DynamicObject>, DynamicObject)>, Error> {
        let Some(api) = self.api(object).await? else { return Ok(None) };
        let live = api.get_opt(&object.name).await?.filter(|live| {
            // Gardener may put a cluster's identity and a colon in front.
            let found = live.annotations().get(ORIGIN_ANNOTATION);
            found.and_then(|found| found.rsplit(':').next()) == Some(&origin(owner))
        });
        Ok(live.map(|live| (api, live)))
    }

    async fn api(&self, object: &AppliedObject) -> Result<Option<Api<DynamicObject>>, Error> {
        let Some((resource, _)) = self.discover(object).await? else { return Ok(None) };
        Ok(Some(match self.namespace(object).await? {
            Some(namespace) => Api::namespaced_with(self.client.clone(), &namespace, &resource),
            None => Api::all_with(self.client.clone(), &resource),
        }))
    }

    /// `None` if the cluster does not serve the kind, or not yet.
    async fn discover(
        &self,
        object: &AppliedObject,
    ) -> Result<Option<(ApiResource, Scope)>, Error> {
        let (group, version) = group_version(object);
        let kind = GroupVersionKind::gvk(group, version, &object.kind);
        if let Some(known) = lock(&self.kinds).get(&kind) {
            return Ok(Some(known.clone()));
        }
        match kube::discovery::pinned_kind(&self.client, &kind).await {
            Ok((resource, capabilities)) => {
                let found = (resource, capabilities.scope);
                lock(&self.kinds).insert(kind, found.clone());
                Ok(Some(found))
            }
            Err(kube::Error::Discovery(_)) => Ok(None),
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
            Err(error) => Err(error.into()),
        }
    }
}

async fn update(
    api: &Api<DynamicObject>,
    merged: DynamicObject,
    live: DynamicObject,
) -> Result<DynamicObject, Error> {
    if merged == live {
        return Ok(live);
    }
    let name = live.name_any();
    let replaceable =
        is_marked(&merged, DELETE_ON_INVALID_UPDATE_ANNOTATION) || live.data["immutable"] == true;
    match api.replace(&name, &PostParams::default(), &merged).await {
        Err(kube::Error::Api(status)) if status.is_invalid() && replaceable => {
            api.delete_opt(&name, &DeleteParams::default().preconditions(exactly(&live))).await?;
            Err(Error::new(format!("deleted, to be made anew, because {}", status.message)))
        }
        result => Ok(result?),
    }
}

/// Keeps a deletion from hitting an object that has changed hands since it was read.
fn exactly(live: &DynamicObject) -> Preconditions {
    Preconditions { uid: live.uid(), resource_version: live.resource_version() }
}

fn origin(owner: &ManagedResource) -> String {
    format!("{}/{}", owner.namespace().unwrap_or_default(), owner.name_any())
}

pub(crate) fn group_version(object: &AppliedObject) -> (&str, &str) {
    object.api_version.split_once('/').unwrap_or(("", &object.api_version))
}

/// Whether the annotation is true, in any spelling that Go accepts.
pub(crate) fn is_marked(object: &impl ResourceExt, annotation: &str) -> bool {
    let value = object.annotations().get(annotation).map(String::as_str);
    matches!(value, Some("true" | "True" | "TRUE" | "t" | "T" | "1"))
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
