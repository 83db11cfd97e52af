//! Tells the changes that matter from other writes and from repeated lists.

use std::collections::HashMap;

use futures::{StreamExt, stream, stream::BoxStream};
use kube::{
    api::ObjectMeta,
    runtime::{Predicate, watcher::Event},
};

use crate::feed::{Events, Object, full_name, map_event};

/// The identity of each object that is listed, appears, goes, or changes in what `matters` hashes.
pub fn changes<K: Object>(
    events: Events<K>,
    matters: impl Predicate<K> + Send + 'static,
) -> BoxStream<'static, ObjectMeta> {
    changed(summaries(events, matters))
}

pub(crate) fn changed(summaries: Events<ObjectMeta>) -> BoxStream<'static, ObjectMeta> {
    let mut changes = Changes::default();
    let changes = summaries.flat_map(move |it| stream::iter(changes.apply(map_event(it, named))));
    changes.map(|change| change.object).boxed()
}

/// Cuts each object down to its identity, with the hash of what matters in place of its version.
pub(crate) fn summaries<K: Object>(
    events: Events<K>,
    matters: impl Predicate<K> + Send + 'static,
) -> Events<ObjectMeta> {
    let summarize = move |object: K| summary(object.meta(), matters.hash_property(&object));
    events.map(move |event| map_event(event, &summarize)).boxed()
}

/// As in kube, every write counts if there is no hash.
fn summary(object: &ObjectMeta, hash: Option<u64>) -> ObjectMeta {
    let version = hash.map(|hash| hash.to_string()).or_else(|| object.resource_version.clone());
    ObjectMeta { resource_version: version, ..identity(object) }
}

fn identity(object: &ObjectMeta) -> ObjectMeta {
    ObjectMeta {
        name: object.name.clone(),
        namespace: object.namespace.clone(),
        uid: object.uid.clone(),
        ..ObjectMeta::default()
    }
}

/// An object that appeared, changed or went.
pub(crate) struct Change<T> {
    pub(crate) name: String,
    pub(crate) object: T,
    /// Absent for an object that is new, or that only a list has shown to be gone.
    pub(crate) before: Option<T>,
    pub(crate) is_gone: bool,
    /// A list has shown it, so it may stand for several writes.
    pub(crate) is_listed: bool,
}

/// Compares each object with the last that had its name. The caller strips what does not matter.
pub(crate) struct Changes<T> {
    known: HashMap<String, T>,
    /// The list that is under way, which counts only once it is whole.
    listed: HashMap<String, T>,
    skips_next_list: bool,
}

impl<T> Default for Changes<T> {
    fn default() -> Self {
        Self { known: HashMap::new(), listed: HashMap::new(), skips_next_list: false }
    }
}

impl<T: Clone + PartialEq> Changes<T> {
    /// Takes the first list as the state to compare with, and reports none of it.
    pub(crate) fn after_first_list() -> Self {
        Self { skips_next_list: true, ..Self::default() }
    }

    /// The events carry each object's full name.
    pub(crate) fn apply(&mut self, event: Event<(String, T)>) -> Vec<Change<T>> {
        match event {
            Event::Init => self.listed.clear(),
            Event::InitApply((name, object)) => drop(self.listed.insert(name, object)),
            Event::InitDone => return self.replace_all(),
            Event::Apply((name, object)) => {
                let before = self.known.insert(name.clone(), object.clone());
                return change(name, before, object, false).into_iter().collect();
            }
            Event::Delete((name, object)) => {
                let before = self.known.remove(&name);
                return vec![Change { before, ..gone((name, object)) }];
            }
        }
        Vec::new()
    }

    fn replace_all(&mut self) -> Vec<Change<T>> {
        let mut before = std::mem::replace(&mut self.known, std::mem::take(&mut self.listed));
        if std::mem::take(&mut self.skips_next_list) {
            return Vec::new();
        }
        let compare = |(name, now): (&String, &T)| {
            change(name.clone(), before.remove(name), now.clone(), true)
        };
        let mut changes: Vec<_> = self.known.iter().filter_map(compare).collect();
        changes.extend(before.into_iter().map(gone));
        changes
    }
}

fn change<T: PartialEq>(
    name: String,
    before: Option<T>,
    object: T,
    is_listed: bool,
) -> Option<Change<T>> {
    let differs = before.as_ref() != Some(&object);
    differs.then_some(Change { name, object, before, is_gone: false, is_listed })
}

fn gone<T>((name, object): (String, T)) -> Change<T> {
    Change { name, object, before: None, is_gone: true, is_listed: false }
}

fn named(object: ObjectMeta) -> (String, ObjectMeta) {
    (full_name(object.namespace.as_deref(), object.name.as_deref().unwrap_or_default()), object)
}
