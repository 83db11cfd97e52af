//! The reads that every run makes, without the cost of a request and its answer.
//!
//! Each gives `None` unless a store can tell at once, and the caller then asks its client.

use std::sync::Arc;

use kube::api::DynamicObject;

use super::{
    Stores,
    answer::covers,
    entry::Entry,
    request::{Path, Read, Selection, Verb},
    selector::Selector,
    store::{Phase, Store},
};

impl Stores {
    /// The object of this name in the collection at `url`, if it exists.
    pub(crate) fn object(&self, url: &str, name: &str) -> Option<DynamicObject> {
        let (store, entries) = self.select(url, Some(name), Selector::default())?;
        entries.first()?.object(&store.kind.resource)
    }

    /// Whether `holds` does for the UID of each object at `url` that matches `selector`.
    pub(crate) fn all_uids(
        &self,
        url: &str,
        selector: &str,
        holds: impl Fn(&str) -> bool,
    ) -> Option<bool> {
        let (_, entries) = self.select(url, None, Selector::parse(selector)?)?;
        Some(entries.iter().all(|entry| holds(&entry.uid)))
    }

    fn select(
        &self,
        url: &str,
        name: Option<&str>,
        labels: Selector,
    ) -> Option<(Arc<Store>, Vec<Arc<Entry>>)> {
        let path = Path::parse(url)?;
        let stores = self.matching(|store| store.kind.is_kind_of(&path));
        let read = Read {
            verb: if name.is_some() { Verb::Get } else { Verb::List },
            version: path.version,
            selection: Selection { namespace: path.namespace, name: name.map(Into::into), labels },
            is_metadata_only: name.is_none(),
        };
        let store = stores.into_iter().find(|store| covers(store, &read).is_some())?;
        let state = store.lock();
        let is_current = state.phase == Phase::Current && state.unshown(&read.selection).is_empty();
        let mut entries = is_current.then(|| state.select(&read.selection))?;
        drop(state);
        entries.retain(|entry| !read.selection.names_another(entry));
        Some((store, entries))
    }
}
