//! Other objects whose changes start a run.

use std::{collections::HashMap, sync::Arc};

use dashmap::DashMap;
use flow::TaskError;
use futures::{StreamExt, stream, stream::BoxStream};
use kube::{
    Api, Resource, ResourceExt,
    api::{ApiResource, ObjectMeta},
    runtime::{reflector::ObjectRef, watcher::Event},
};

use super::watch::synced;
use crate::feed::{Meta, full_name, full_name_of};

pub(super) type Target = ObjectRef<Meta>;
pub(super) type Referents<K> = dyn Fn(&K) -> Vec<String> + Send + Sync;

/// A kind that our objects own or, if there are `referents`, refer to.
pub(super) struct Related<K> {
    api: Api<Meta>,
    referents: Option<Box<Referents<K>>>,
    /// The full names that each of our objects referred to when it last ran.
    index: Arc<DashMap<Target, Vec<String>>>,
}

impl<K: Resource<DynamicType = ()> + 'static> Related<K> {
    pub(super) fn new(api: Api<Meta>, referents: Option<Box<Referents<K>>>) -> Self {
        Self { api, referents, index: Arc::default() }
    }

    pub(super) fn remember(&self, target: &Target, object: &K) {
        if let Some(referents) = &self.referents {
            self.index.insert(target.clone(), referents(object));
        }
    }

    pub(super) fn retain(&self, exists: impl Fn(&Target) -> bool) {
        self.index.retain(|target, _| exists(target));
    }

    /// Returns once the watch is in place, so that no change after a run's reads is missed.
    pub(super) async fn triggers(&self) -> Result<BoxStream<'static, Target>, TaskError> {
        let (mut changes, index) = (Changes::default(), self.index.clone());
        let is_owned = self.referents.is_none();
        let targets = move |(changed, is_new): (ObjectMeta, bool)| match (is_owned, is_new) {
            (true, true) => Vec::new(),
            (true, false) => owners::<K>(&changed),
            (false, _) => referrers(&changed, &index),
        };
        let events = synced(self.api.clone(), "", |_| {}).await?;
        let changed = events.flat_map(move |event| stream::iter(changes.apply(event)));
        Ok(changed.flat_map(move |change| stream::iter(targets(change))).boxed())
    }
}

fn referrers(referent: &ObjectMeta, index: &DashMap<Target, Vec<String>>) -> Vec<Target> {
    let name = full_name(referent.namespace.as_deref(), referent.name.as_deref().unwrap_or(""));
    let referring = index.iter().filter(|entry| entry.value().contains(&name));
    referring.map(|entry| entry.key().clone()).collect()
}

/// Names each owner with and without the child's namespace. Only one of the two exists.
fn owners<K: Resource<DynamicType = ()>>(child: &ObjectMeta) -> Vec<Target> {
    let ours = child.owner_references.iter().flatten().filter(|owner| owner.kind == K::kind(&()));
    ours.flat_map(|owner| [child.namespace.as_deref(), None].map(|it| target::<K>(it, &owner.name)))
        .collect()
}

pub(super) fn target<K: Resource<DynamicType = ()>>(namespace: Option<&str>, name: &str) -> Target {
    let mut target = Target::new_with(name, ApiResource::erase::<K>(&()));
    target.namespace = namespace.map(Into::into);
    target
}

/// Tells real changes from status updates and repeated lists.
#[derive(Default)]
struct Changes {
    known: HashMap<String, ObjectMeta>,
    listed: HashMap<String, ObjectMeta>,
    has_baseline: bool,
}

impl Changes {
    /// The objects that changed, each with whether it is new.
    fn apply<R: Resource>(&mut self, event: Event<R>) -> Vec<(ObjectMeta, bool)> {
        match event {
            Event::Init => self.listed.clear(),
            Event::InitApply(object) => {
                drop(self.listed.insert(full_name_of(&object), essence(&object)))
            }
            Event::InitDone => return self.replace_all(),
            Event::Apply(object) => {
                let before = self.known.insert(full_name_of(&object), essence(&object));
                return change(before, essence(&object)).into_iter().collect();
            }
            Event::Delete(object) => {
                self.known.remove(&full_name_of(&object));
                return vec![(essence(&object), false)];
            }
        }
        Vec::new()
    }

    fn replace_all(&mut self) -> Vec<(ObjectMeta, bool)> {
        let mut before = std::mem::replace(&mut self.known, std::mem::take(&mut self.listed));
        if !std::mem::replace(&mut self.has_baseline, true) {
            return Vec::new();
        }
        let mut changed: Vec<_> = self
            .known
            .iter()
            .filter_map(|(name, now)| change(before.remove(name), now.clone()))
            .collect();
        changed.extend(before.into_values().map(|gone| (gone, false)));
        changed
    }
}

fn change(before: Option<ObjectMeta>, now: ObjectMeta) -> Option<(ObjectMeta, bool)> {
    (before.as_ref() != Some(&now)).then_some((now, before.is_none()))
}

/// Identity, owners, and the generation or, for a kind without one, the version.
fn essence(object: &impl Resource) -> ObjectMeta {
    let generation = object.meta().generation;
    ObjectMeta {
        name: object.meta().name.clone(),
        namespace: object.namespace(),
        uid: object.uid(),
        owner_references: object.meta().owner_references.clone(),
        generation,
        resource_version: object.resource_version().filter(|_| generation.is_none()),
        ..ObjectMeta::default()
    }
}
