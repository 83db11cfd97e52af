//! The objects that one watch has shown, the writes that it has yet to show, and who follows it.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    ops::Bound::{Included, Unbounded},
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use tokio::{
    sync::{Notify, mpsc},
    time::Instant,
};

use super::{
    Cached, Share,
    entry::Entry,
    followers::{Change, Followers},
    request::{POSITION_PREFIX, Selection},
    selector::{Labels, Selector},
};
use crate::{owned::OWNER_LABEL, queueing::lock};

/// How many changes may come between a list and its watch.
const HISTORY: usize = 512;
/// By then a watch has shown a write, or has been found dead and has listed again.
const WRITE_MEMORY: Duration = Duration::from_mins(10);

pub(super) type Entries = BTreeMap<Arc<str>, Arc<Entry>>;

pub(super) struct Store {
    pub(super) kind: Cached,
    /// `None` if only the API server understands it. Such a store answers nothing.
    pub(super) selector: Option<Selector>,
    state: Mutex<State>,
    /// Fires after each change of the state that a reader may be waiting for.
    pub(super) changed: Notify,
    pub(super) list_wanted: Notify,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Phase {
    /// For the first time, or on request. Followers stay, and then get the difference.
    #[default]
    Listing,
    Current,
    Broken,
    /// The cluster does not have the kind.
    Unserved,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) phase: Phase,
    /// The list that is under way began too early to count.
    wants_list: bool,
    entries: Entries,
    /// Each run lists its owner's objects, which must not take a pass over everybody's.
    by_owner: BTreeSet<(Box<str>, Arc<str>)>,
    /// The highest that the watch has shown. It has shown every write up to that.
    version: u64,
    writes: BTreeMap<String, Written>,
    notes: u64,
    /// Counts the changes, from a start of its own, so that no other store's position fits.
    position: u64,
    history: VecDeque<Change>,
    followers: Followers,
}

/// What we know of an object that the watch may not have shown yet.
#[derive(Clone)]
pub(super) struct Written {
    version: u64,
    /// Those of that version, if the watch selects it.
    labels: Option<Labels>,
    deleted_uid: Option<Box<str>>,
    /// The object may be in any state. Only the server can tell.
    pub(super) is_in_doubt: bool,
    /// The number of the latest note, so that the server's answer does not settle a later doubt.
    pub(super) note: u64,
    noted_at: Instant,
}

/// What a request has told us about an object.
pub(super) enum Fact {
    Version(u64, Option<Labels>),
    Deleted(Box<str>),
    Doubt,
}

impl Store {
    pub(super) fn new(kind: Cached) -> Self {
        let state = State { position: fastrand::u64(..u64::MAX / 2), ..State::default() };
        Self {
            selector: Selector::parse(&kind.selector),
            kind,
            state: Mutex::new(state),
            changed: Notify::new(),
            list_wanted: Notify::new(),
        }
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    pub(super) fn update(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.lock());
        self.changed.notify_waiters();
    }

    /// Ends as soon as `holds` does.
    pub(super) async fn until(&self, holds: impl Fn(&State) -> bool) {
        loop {
            let changed = self.changed.notified();
            if holds(&self.lock()) {
                return;
            }
            changed.await;
        }
    }

    pub(super) fn ask_for_list(&self) {
        self.update(|state| {
            state.wants_list = true;
            state.phase = match state.phase {
                Phase::Current | Phase::Listing => Phase::Listing,
                Phase::Broken | Phase::Unserved => Phase::Broken,
            };
        });
        self.list_wanted.notify_one();
    }

    pub(super) async fn listed(&self) {
        self.until(|state| state.phase != Phase::Listing).await;
    }

    pub(super) fn keep_only(&self, share: &Share) {
        for entry in self.lock().entries.values_mut() {
            if entry.metadata().is_some_and(|it| self.kind.is_for_others(&it, share)) {
                *entry = Arc::new(entry.to_stub());
            }
        }
    }

    /// Whether the watch would show an object with this full name and these labels.
    pub(super) fn selects(&self, key: &str, labels: &Labels) -> bool {
        self.spans(key) && self.selector.as_ref().is_some_and(|it| it.matches(labels))
    }

    pub(super) fn spans(&self, key: &str) -> bool {
        let Cached { namespace, name, .. } = &self.kind;
        Selection { namespace: namespace.clone(), name: name.clone(), labels: Selector::default() }
            .spans(key)
    }
}

/// What the watch tells.
impl State {
    pub(super) fn entries(&self) -> &Entries {
        &self.entries
    }

    /// The list is consistent, so it will show all that was written until now.
    pub(super) fn begin_list(&mut self) {
        self.wants_list = false;
        self.writes.clear();
    }

    pub(super) fn end_list(&mut self, listed: Entries) {
        let is_ordered = listed.values().all(|entry| entry.version.is_some());
        let gone: Vec<_> =
            self.entries.keys().filter(|it| !listed.contains_key(*it)).cloned().collect();
        gone.into_iter().for_each(|key| self.put(&key, None));
        self.version = listed.values().filter_map(|entry| entry.version).max().unwrap_or_default();
        listed.into_iter().for_each(|(key, entry)| self.put(&key, Some(entry)));
        if !is_ordered {
            self.interrupt(Phase::Broken);
        } else if !self.wants_list {
            self.phase = Phase::Current;
        }
    }

    pub(super) fn apply(&mut self, entry: Entry, is_deleted: bool) {
        let Some(version) = entry.version else { return self.interrupt(Phase::Broken) };
        self.version = self.version.max(version);
        let (key, uid) = (entry.key.clone(), entry.uid.clone());
        self.put(&key, (!is_deleted).then(|| Arc::new(entry)));
        if let Some(written) = self.writes.get_mut(&*key) {
            written.deleted_uid.take_if(|deleted| is_deleted && *deleted == uid);
        }
        self.forget_if_shown(&key);
    }

    /// Followers are dropped, and so list again and learn of the trouble from the server.
    pub(super) fn interrupt(&mut self, phase: Phase) {
        *self = Self {
            phase,
            position: self.position + 1,
            wants_list: self.wants_list,
            notes: self.notes,
            ..Self::default()
        };
    }

    fn put(&mut self, key: &Arc<str>, after: Option<Arc<Entry>>) {
        let before = self.entries.remove(key);
        let owned = |it: &Entry| Some((it.labels.get(OWNER_LABEL)?.into(), it.key.clone()));
        if let Some(owned) = before.as_deref().and_then(owned) {
            self.by_owner.remove(&owned);
        }
        self.by_owner.extend(after.as_deref().and_then(owned));
        self.entries.extend(after.clone().map(|entry| (key.clone(), entry)));
        if before.as_ref().map(|it| it.version) == after.as_ref().map(|it| it.version) {
            return;
        }
        let change = Change { before, after };
        self.followers.tell(key, &change);
        self.position += 1;
        self.history.push_back(change);
        if self.history.len() > HISTORY {
            self.history.pop_front();
        }
    }
}

/// What requests tell.
impl State {
    pub(super) fn note(&mut self, key: &str, fact: Fact) {
        let written = self.writes.entry(key.to_owned()).or_insert_with(|| Written {
            version: 0,
            labels: None,
            deleted_uid: None,
            is_in_doubt: false,
            note: 0,
            noted_at: Instant::now(),
        });
        self.notes += 1;
        written.note = self.notes;
        written.noted_at = Instant::now();
        match fact {
            // A list that is under way may end on a later state, and never show this one.
            _ if self.phase != Phase::Current => written.is_in_doubt = true,
            Fact::Doubt => written.is_in_doubt = true,
            Fact::Version(version, _) if version < written.version => {}
            Fact::Version(version, labels) => (written.version, written.labels) = (version, labels),
            Fact::Deleted(uid) => {
                let is_that = |it: &Change| it.before.as_ref().is_some_and(|it| it.uid == uid);
                let was_shown = self.history.iter().any(|it| it.after.is_none() && is_that(it));
                written.deleted_uid = (!was_shown).then_some(uid);
                written.labels = None;
            }
        }
        self.forget_if_shown(key);
    }

    /// Takes what the server has said of an object that was in doubt at this `note`.
    pub(super) fn settle(&mut self, key: &str, note: u64, fact: Option<Fact>) {
        let Some(written) = self.writes.get_mut(key).filter(|it| it.note == note) else { return };
        written.is_in_doubt = false;
        match fact.or_else(|| Some(Fact::Deleted(self.entries.get(key)?.uid.clone()))) {
            Some(fact) => self.note(key, fact),
            None => self.forget_if_shown(key),
        }
    }

    /// Another watch, perhaps in another cluster, has shown this version of the object, or its end.
    pub(super) fn expect(&mut self, key: &str, version: Option<u64>) {
        if version.is_none() || self.entries.get(key).and_then(|it| it.version) != version {
            self.note(key, Fact::Doubt);
        }
    }

    fn forget_if_shown(&mut self, key: &str) {
        let is_shown = |it: &Written| {
            !it.is_in_doubt && it.deleted_uid.is_none() && it.version <= self.version
        };
        if self.writes.get(key).is_some_and(is_shown) {
            self.writes.remove(key);
        }
    }

    /// Forgets followers that have gone, and old writes that the watch will never show, as of objects
    /// that it does not select.
    pub(super) fn sweep(&mut self) {
        self.followers.forget_closed();
        let mut writes = std::mem::take(&mut self.writes);
        writes.retain(|key, it| it.noted_at.elapsed() < WRITE_MEMORY || self.lags(key, it));
        self.writes = writes;
    }

    fn lags(&self, key: &str, written: &Written) -> bool {
        let entry = self.entries.get(key);
        entry.is_some_and(|entry| Some(&entry.uid) == written.deleted_uid.as_ref())
            || (written.version > self.version && (entry.is_some() || written.labels.is_some()))
    }

    /// Whether the watch has shown the object at least as new as `written` has it.
    pub(super) fn has_shown(&self, key: &str, written: &Written) -> bool {
        !self.lags(key, written)
    }

    /// The writes that could change the answer to a read of `selection`.
    pub(super) fn unshown(&self, selection: &Selection) -> Vec<(String, Written)> {
        let concerns = |key: &str, written: &Written| {
            let is_selected = |labels: &Labels| selection.labels.matches(labels);
            self.entries.get(key).is_some_and(|entry| is_selected(&entry.labels))
                || written.labels.as_ref().is_some_and(is_selected)
        };
        spanned(&self.writes, selection)
            .filter(|(key, it)| it.is_in_doubt || (self.lags(key, it) && concerns(key, it)))
            .map(|(key, written)| (key.clone(), written.clone()))
            .collect()
    }
}

/// What readers ask.
impl State {
    pub(super) fn select(&self, selection: &Selection) -> Vec<Arc<Entry>> {
        let matching = |entry: &&Arc<Entry>| selection.matches(entry);
        match selection.labels.value_of(OWNER_LABEL) {
            Some(owner) => {
                let from = self.by_owner.range((Box::from(owner), Arc::from(""))..);
                let keys = from.take_while(|(other, _)| **other == *owner).map(|(_, key)| key);
                keys.filter_map(|key| self.entries.get(key)).filter(matching).cloned().collect()
            }
            None => {
                spanned(&self.entries, selection).map(|it| it.1).filter(matching).cloned().collect()
            }
        }
    }

    pub(super) fn position(&self) -> String {
        format!("{POSITION_PREFIX}{}", self.position)
    }

    /// The changes after `position`, unless some are forgotten. They end if the store is interrupted.
    pub(super) fn follow(
        &mut self,
        position: &str,
        selection: Selection,
    ) -> Option<mpsc::UnboundedReceiver<Change>> {
        let position: u64 = position.strip_prefix(POSITION_PREFIX)?.parse().ok()?;
        let missed = usize::try_from(self.position.checked_sub(position)?).ok()?;
        let known = self.history.len().checked_sub(missed)?;
        Some(self.followers.add(selection, self.history.range(known..)))
    }
}

/// The items whose full name fits the namespace and the name of `selection`.
fn spanned<'a, K: std::borrow::Borrow<str> + Ord, V>(
    all: &'a BTreeMap<K, V>,
    selection: &'a Selection,
) -> impl Iterator<Item = (&'a K, &'a V)> {
    let prefix = match &selection.namespace {
        Some(namespace) => selection.key().unwrap_or_else(|| format!("{namespace}/")),
        // Without a namespace, a name may be that of objects in any.
        None if all.keys().next().is_some_and(|key| key.borrow().contains('/')) => String::new(),
        None => selection.name.clone().unwrap_or_default(),
    };
    all.range::<str, _>((Included(prefix.as_str()), Unbounded))
        .take_while(move |(key, _)| (*key).borrow().starts_with(&prefix))
        .filter(|(key, _)| selection.spans((*key).borrow()))
}
