//! Server-side apply, and the pruning of what is no longer wanted.

use std::collections::{BTreeMap, HashSet};

use flow::{Failure, TaskError};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{
    Api, Resource, ResourceExt,
    api::{
        DeleteParams, DynamicObject, ListParams, ObjectList, ObjectMeta, Patch, PatchParams,
        Preconditions,
    },
    core::Request,
};
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    Classify, Object,
    classify::found,
    digest::short_digest,
    feed::{full_name_of, name_selector, plural},
    live_read::past_caches,
    own_writes::OwnWrites,
};

pub(crate) const OWNER_LABEL: &str = "espalier.dev/owner";
pub(crate) const MANAGER_LABEL: &str = "espalier.dev/manager";
const DIGEST_ANNOTATION: &str = "espalier.dev/applied";

/// Applies `object` on the server as the field manager `manager`, taking over contested fields.
///
/// ```no_run
/// # use k8s_openapi::api::core::v1::ConfigMap;
/// # async fn task(api: kube::Api<ConfigMap>, page: ConfigMap) -> Result<(), flow::TaskError> {
/// let live = flow_kube::apply(&api, "websites", &page).await?;
/// # Ok(()) }
/// ```
///
/// # Errors
/// Severe if the object has no name; otherwise as [`Classify`] decides.
pub async fn apply<K: Object + Serialize>(
    api: &Api<K>,
    manager: &str,
    object: &K,
) -> Result<K, Failure> {
    apply_noting(api, manager, object, &OwnWrites::current()).await
}

async fn apply_noting<K: Object + Serialize>(
    api: &Api<K>,
    manager: &str,
    object: &K,
    writes: &OwnWrites,
) -> Result<K, Failure> {
    let params = PatchParams::apply(manager).force();
    let _unanswered = writes.announce();
    let written = api.patch(name_of(object)?, &params, &Patch::Apply(object)).await.classify()?;
    writes.note_write(written.meta());
    Ok(written)
}

fn name_of(object: &impl Resource) -> Result<&str, TaskError> {
    let name = object.meta().name.as_deref();
    name.ok_or_else(|| TaskError::severe("cannot apply an object without metadata.name"))
}

/// The objects that a controller keeps for one owner, labelled with that owner and the manager.
///
/// ```no_run
/// # use {k8s_openapi::api::core::v1::{ConfigMap, Service}, kube::ResourceExt};
/// # async fn task(site: Service, api: kube::Api<ConfigMap>, pages: Vec<ConfigMap>)
/// # -> Result<(), flow::TaskError> {
/// let owned = flow_kube::Owned::by(&site, "websites")?;
/// for page in &pages {
///     owned.apply(&api, page.clone()).await?;
/// }
/// owned.prune(&api, pages.iter().map(|page| page.name_any())).await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Owned {
    manager: String,
    uid: String,
    namespace: Option<String>,
    reference: Option<OwnerReference>,
    writes: OwnWrites,
}

impl Owned {
    /// The objects of `owner`, which must have been read from a cluster.
    ///
    /// # Errors
    /// If the owner has no name or UID.
    pub fn by<K: Resource<DynamicType = ()>>(owner: &K, manager: &str) -> Result<Self, Failure> {
        let reference = owner.controller_owner_ref(&());
        let reference =
            reference.ok_or_else(|| TaskError::severe("the owner has no name or UID"))?;
        let uid = reference.uid.clone();
        let namespace = owner.namespace();
        let writes = OwnWrites::current();
        Ok(Self { manager: manager.to_owned(), uid, namespace, reference: Some(reference), writes })
    }

    /// Sets no owner references. Objects in another cluster need this, or its garbage collector
    /// deletes them.
    #[must_use]
    pub fn without_references(self) -> Self {
        Self { reference: None, ..self }
    }

    /// The label selector of these objects, as for [`wait::all_deleted`](crate::wait::all_deleted).
    pub fn selector(&self) -> String {
        format!("{OWNER_LABEL}={},{MANAGER_LABEL}={}", self.uid, self.manager_label())
    }

    /// A digest, because a manager may have a name that no label value can hold.
    pub(crate) fn manager_label(&self) -> String {
        short_digest(self.manager.as_bytes())
    }

    /// Applies `object` with the labels and, where its namespace allows one, an owner reference.
    ///
    /// Writes nothing if the same was applied last time and nobody has changed those fields.
    /// Where the server stores a field in another form, a dry run decides that.
    ///
    /// # Errors
    /// An object of that name is this owner's if it has the labels, or names the owner as its
    /// controller. Any other is left alone. That is severe, unless
    /// another owner has it, which may be about to go. Requests fail as [`Classify`] decides.
    pub async fn apply<K: Object + Serialize>(
        &self,
        api: &Api<K>,
        mut object: K,
    ) -> Result<K, Failure> {
        self.mark(api, &mut object);
        add_digest(&mut object);
        let live = found(api.get(name_of(&object)?).await).classify()?;
        live.iter().try_for_each(|live| self.claim(api, live))?;
        let live = self.write(api, live, &object).await?;
        self.writes.note_applied(live.meta());
        Ok(live)
    }

    pub(crate) fn uid(&self) -> &str {
        &self.uid
    }

    /// That of the owner.
    pub(crate) fn namespace(&self) -> Option<&str> {
        self.namespace.as_deref()
    }

    /// Whether the object has our labels.
    pub(crate) fn has(&self, object: &impl Resource) -> bool {
        object.labels().get(OWNER_LABEL) == Some(&self.uid)
            && object.labels().get(MANAGER_LABEL) == Some(&self.manager_label())
    }

    pub(crate) fn mark<K: Object>(&self, api: &Api<K>, object: &mut K) {
        object.labels_mut().insert(OWNER_LABEL.into(), self.uid.clone());
        object.labels_mut().insert(MANAGER_LABEL.into(), self.manager_label());
        if self.namespace.is_none() || self.namespace.as_deref() == api.namespace() {
            object.owner_references_mut().extend(self.reference.clone());
        }
    }

    /// Applies `wanted`, unless that would leave `live` as it is.
    pub(crate) async fn write<K: Object + Serialize>(
        &self,
        api: &Api<K>,
        live: Option<K>,
        wanted: &K,
    ) -> Result<K, Failure> {
        match live {
            Some(live) if self.is_applied(api, &live, wanted).await? => Ok(live),
            _ => apply_noting(api, &self.manager, wanted, &self.writes).await,
        }
    }

    /// The object as applying `wanted` would leave it.
    pub(crate) async fn dry_run<K: Object + Serialize>(
        &self,
        api: &Api<K>,
        wanted: &K,
    ) -> kube::Result<K> {
        let params = PatchParams::apply(&self.manager).force().dry_run();
        api.patch(&wanted.name_any(), &params, &Patch::Apply(wanted)).await
    }

    /// Whether applying `wanted` would leave `live` as it is.
    async fn is_applied<K: Object + Serialize>(
        &self,
        api: &Api<K>,
        live: &K,
        wanted: &K,
    ) -> Result<bool, TaskError> {
        if contains(&json!(live), &json!(wanted)) {
            return Ok(true);
        }
        if live.annotations().get(DIGEST_ANNOTATION) != wanted.annotations().get(DIGEST_ANNOTATION)
        {
            return Ok(false);
        }
        Ok(content(&self.dry_run(api, wanted).await.classify()?) == content(live))
    }

    pub(crate) fn claim<K: Object>(&self, api: &Api<K>, live: &K) -> Result<(), TaskError> {
        let subject = format!("{} {}", plural(api), full_name_of(live));
        let mut references = live.owner_references().iter();
        let is_controlled = references.any(|it| it.uid == self.uid && it.controller == Some(true));
        match live.labels().get(OWNER_LABEL) {
            None if !is_controlled => Err(TaskError::severe(format!(
                "{subject} exists and is not ours; delete it, or label it {} to hand it over",
                self.selector().replace(',', " ")
            ))),
            // Minor, because that owner may be a predecessor whose objects are about to go.
            Some(uid) if *uid != self.uid => {
                Err(TaskError::minor(format!("{subject} belongs to the object with the UID {uid}")))
            }
            Some(_) if live.labels().get(MANAGER_LABEL) != Some(&self.manager_label()) => {
                Err(TaskError::severe(format!("{subject} is kept by another manager")))
            }
            _ if live.meta().deletion_timestamp.is_some() => {
                Err(TaskError::waiting(format!("the previous {subject} is still being deleted")))
            }
            _ => Ok(()),
        }
    }

    /// Deletes the object if it is this owner's, and says whether it did. One that is absent or
    /// somebody else's is no error, so a teardown may call this for what was never applied.
    ///
    /// # Errors
    /// As for [`prune`](Self::prune).
    pub async fn delete<K: Object>(&self, api: &Api<K>, name: &str) -> Result<bool, Failure> {
        let only = ListParams::default().fields(&name_selector(name));
        Ok(!self.delete_listed(api, only, |listed| listed == name).await?.is_empty())
    }

    /// Deletes this owner's objects in `api`, except those named in `keep`. Returns their names.
    ///
    /// # Errors
    /// Severe if `api` spans namespaces; otherwise as [`Classify`] decides.
    pub async fn prune<K: Object>(
        &self,
        api: &Api<K>,
        keep: impl IntoIterator<Item = String>,
    ) -> Result<Vec<String>, Failure> {
        let keep: HashSet<_> = keep.into_iter().collect();
        self.delete_listed(api, ListParams::default(), |name| !keep.contains(name)).await
    }

    async fn delete_listed<K: Object>(
        &self,
        api: &Api<K>,
        selection: ListParams,
        must_go: impl Fn(&str) -> bool,
    ) -> Result<Vec<String>, Failure> {
        let selection = selection.labels(&self.selector());
        let mut ours = api.list_metadata(&selection).await.classify()?.items;
        // A cache may tell that there is nothing to delete, but not that an object is still ours.
        if ours.iter().any(|object| must_go(&object.name_any())) {
            let request = Request::new(api.resource_url()).list_metadata(&selection);
            let request = past_caches(request).classify()?;
            let client = api.clone().into_client();
            ours = client.request::<ObjectList<_>>(request).await.classify()?.items;
        }
        let mut pruned = Vec::new();
        for object in ours {
            let name = object.name_any();
            if !must_go(&name) || object.metadata.deletion_timestamp.is_some() {
                continue;
            }
            if object.namespace().as_deref() != api.namespace() {
                return Err(TaskError::severe("deleting needs an `Api` for one namespace").into());
            }
            self.delete_exactly(api, &object.metadata, None).await.classify()?;
            pruned.push(name);
        }
        Ok(pruned)
    }

    /// Deletes this object, and not a later one of its name. With a version, any later write conflicts.
    pub(crate) async fn delete_exactly<K: Object>(
        &self,
        api: &Api<K>,
        object: &ObjectMeta,
        resource_version: Option<String>,
    ) -> kube::Result<()> {
        let same_object = Preconditions { uid: object.uid.clone(), resource_version };
        let params = DeleteParams::background().preconditions(same_object);
        let name = object.name.as_deref().unwrap_or_default();
        let _unanswered = self.writes.announce();
        if found(api.delete(name, &params).await)?.is_some() {
            self.writes.note_deletion(object);
        }
        Ok(())
    }
}

/// The label selector of all that a manager keeps, for any owner.
pub(crate) fn manager_selector(manager: &str) -> String {
    format!("{MANAGER_LABEL}={}", short_digest(manager.as_bytes()))
}

/// Lets a later apply see that a field has been dropped since.
pub(crate) fn add_digest<K: Object + Serialize>(object: &mut K) {
    let digest = short_digest(json!(object).to_string().as_bytes());
    object.annotations_mut().insert(DIGEST_ANNOTATION.into(), digest);
}

/// An object without its status and without what the server keeps about its writes.
fn content(object: &impl Serialize) -> Value {
    let mut object = json!(object);
    object["status"] = Value::Null;
    for field in ["managedFields", "resourceVersion", "generation"] {
        object["metadata"][field] = Value::Null;
    }
    object
}

/// A quick test for the usual case of [`contains`], without a copy of either object. Its "no" decides
/// nothing.
pub(crate) fn has_all_of(live: &DynamicObject, wanted: &DynamicObject) -> bool {
    let has = |live: &BTreeMap<_, _>, wanted: &BTreeMap<String, String>| {
        wanted.iter().all(|(key, value)| live.get(key) == Some(value))
    };
    let rest = ObjectMeta {
        name: None,
        namespace: None,
        labels: None,
        annotations: None,
        owner_references: None,
        ..wanted.metadata.clone()
    };
    rest == ObjectMeta::default()
        && has(live.labels(), wanted.labels())
        && has(live.annotations(), wanted.annotations())
        && live.owner_references() == wanted.owner_references()
        && contains(&live.data, &wanted.data)
}

/// Whether `live` has everything in `wanted`. Servers add defaults, and drop what is empty.
fn contains(live: &Value, wanted: &Value) -> bool {
    match wanted {
        Value::Null => true,
        Value::Object(fields) => fields.iter().all(|(key, value)| contains(&live[key], value)),
        Value::Array(items) => {
            let live = live.as_array().map(Vec::as_slice).unwrap_or_default();
            live.len() == items.len() && live.iter().zip(items).all(|(a, b)| contains(a, b))
        }
        scalar => live == scalar,
    }
}
