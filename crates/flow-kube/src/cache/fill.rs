//! The watches that fill the stores, and tell the triggers.

use std::{
    sync::{Arc, PoisonError},
    time::Duration,
};

use flow::{Retry, TaskError, mins, secs};
use futures::{StreamExt, future::try_join_all, stream};
use kube::runtime::watcher::Event;
use tokio::{
    sync::{mpsc, oneshot},
    task::JoinSet,
    time::{Instant, sleep},
};
use tracing::{Instrument, instrument::WithSubscriber};

use super::{
    Cached, Raw, Stores,
    entry::Entry,
    store::{Entries, Phase, State, Store},
};
use crate::{
    classify::is_unserved,
    feed::{Events, map_event},
    outage::Interruption,
};

/// How often to ask for a kind that the cluster does not have.
const UNSERVED_PERIOD: Duration = secs(30);
/// The longest pause after a refusal. A role may allow the list, which is costly, but not the watch.
const MAX_REFUSED_PAUSE: Duration = mins(5);

type Tap = Box<dyn Fn(Event<&Raw>) + Send>;

/// The caches that a term is to have. Those of the same objects share one watch.
#[derive(Default)]
pub(crate) struct Setup(Vec<Wanted>);

struct Wanted {
    kind: Cached,
    is_required: bool,
    tells_missed_deletions: bool,
    taps: Vec<Tap>,
    is_current: Option<Box<dyn Fn(bool) + Send>>,
}

impl Setup {
    pub(crate) fn add(&mut self, kind: Cached) {
        self.wanted(kind);
    }

    /// The start waits for its first list, and fails if the API server keeps refusing that.
    pub(crate) fn require(&mut self, kind: Cached) {
        self.wanted(kind).is_required = true;
    }

    fn wanted(&mut self, kind: Cached) -> &mut Wanted {
        let index = self.0.iter().position(|it| it.kind.selects_like(&kind));
        match index {
            Some(index) => self.0[index].kind.widen(kind),
            None => self.0.push(Wanted {
                kind,
                is_required: false,
                tells_missed_deletions: false,
                taps: Vec::new(),
                is_current: None,
            }),
        }
        let index = index.unwrap_or(self.0.len() - 1);
        &mut self.0[index]
    }

    /// The events of that cache's watch, each once the cache has it. `read` sees whole objects.
    pub(crate) fn tap<T: Send + 'static>(
        &mut self,
        kind: Cached,
        read: impl Fn(&Raw) -> T + Send + 'static,
    ) -> Events<T> {
        let (sender, mut receiver) = mpsc::unbounded_channel();
        let tap = move |event: Event<&Raw>| drop(sender.send(map_event(event, &read)));
        self.wanted(kind).taps.push(Box::new(tap));
        stream::poll_fn(move |cx| receiver.poll_recv(cx)).boxed()
    }

    /// An object that a new list lacks then reaches the taps as deleted, in its last known state.
    /// That takes keeping the objects while the watch is broken.
    pub(crate) fn tell_missed_deletions(&mut self, kind: Cached) {
        self.wanted(kind).tells_missed_deletions = true;
    }

    /// `is_current` hears whenever that cache's watch breaks or catches up.
    pub(crate) fn observe(&mut self, kind: Cached, is_current: impl Fn(bool) + Send + 'static) {
        self.wanted(kind).is_current = Some(Box::new(is_current));
    }

    /// Returns once each cache has its first list, or has failed to get it and is not required.
    pub(crate) async fn start(self, stores: Stores) -> Result<Filled, TaskError> {
        let mut filled =
            Filled { stores: stores.clone(), own: Vec::new(), watches: JoinSet::new() };
        let mut starts = Vec::new();
        for Wanted { kind, is_required, tells_missed_deletions, taps, is_current } in self.0 {
            let store = Arc::new(Store::new(kind));
            let (started, start) = oneshot::channel();
            let filler = Filler {
                store: store.clone(),
                stores: stores.clone(),
                is_required,
                taps,
                is_current,
                started: Some(started),
                listed: Entries::new(),
                earlier: tells_missed_deletions.then(Entries::new),
                last_error: None,
                refusals: (0, Instant::now()),
            };
            filled.watches.spawn(filler.run().in_current_span().with_current_subscriber());
            filled.own.push(store);
            starts.push(async { start.await.unwrap_or_else(|_| Err("a watch has ended".into())) });
        }
        stores.all.write().unwrap_or_else(PoisonError::into_inner).extend(filled.own.clone());
        try_join_all(starts).await?;
        Ok(filled)
    }
}

/// Dropping it ends the watches and empties the caches.
pub(crate) struct Filled {
    stores: Stores,
    own: Vec<Arc<Store>>,
    watches: JoinSet<()>,
}

impl Drop for Filled {
    fn drop(&mut self) {
        let mut all = self.stores.all.write().unwrap_or_else(PoisonError::into_inner);
        all.retain(|store| !self.own.iter().any(|own| Arc::ptr_eq(own, store)));
        self.own.iter().for_each(|store| store.update(|state| state.interrupt(Phase::Broken)));
    }
}

struct Filler {
    store: Arc<Store>,
    stores: Stores,
    is_required: bool,
    taps: Vec<Tap>,
    is_current: Option<Box<dyn Fn(bool) + Send>>,
    started: Option<oneshot::Sender<Result<(), TaskError>>>,
    /// The list that is under way.
    listed: Entries,
    /// What the store had before that list, if the taps are to hear of missed deletions.
    earlier: Option<Entries>,
    last_error: Option<String>,
    /// How many have come in a row, and when the last did.
    refusals: (u32, Instant),
}

impl Filler {
    async fn run(mut self) {
        let store = self.store.clone();
        let mut sweeps = tokio::time::interval(mins(1));
        sweeps.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let mut feed = store.kind.feed(self.stores.server.clone());
        let mut pause = std::pin::pin!(sleep(Duration::ZERO));
        let mut is_paused = false;
        loop {
            tokio::select! {
                biased;
                () = store.list_wanted.notified() => {
                    (feed, is_paused) = (store.kind.feed(self.stores.server.clone()), false);
                }
                _ = sweeps.tick() => store.update(State::sweep),
                () = &mut pause, if is_paused => is_paused = false,
                Some(event) = feed.next(), if !is_paused => match event {
                    Ok(event) => self.take(event),
                    Err(interruption) => {
                        pause.set(sleep(self.interrupted(interruption)));
                        is_paused = true;
                    }
                },
            }
            // A page of objects comes without a suspension, and takes a while to pack.
            tokio::task::consume_budget().await;
        }
    }

    fn take(&mut self, mut event: Event<Raw>) {
        let seen = match &mut event {
            Event::Init => {
                self.listed.clear();
                self.store.update(State::begin_list);
                Event::Init
            }
            Event::InitApply(object) => {
                let entry = self.entry_of(object);
                self.listed.insert(entry.key.clone(), Arc::new(entry));
                Event::InitApply(&*object)
            }
            Event::InitDone => {
                let missed = self.missed_deletions();
                self.store.update(|state| state.end_list(std::mem::take(&mut self.listed)));
                for object in missed.filter_map(|entry| entry.raw()) {
                    self.taps.iter().for_each(|tap| tap(Event::Delete(&object)));
                }
                self.is_current.iter().for_each(|tell| tell(true));
                Event::InitDone
            }
            Event::Apply(object) => {
                let entry = self.entry_of(object);
                self.store.update(|state| state.apply(entry, false));
                self.last_error = None;
                Event::Apply(&*object)
            }
            Event::Delete(object) => {
                self.store.update(|state| state.apply(Entry::stub(object), true));
                Event::Delete(&*object)
            }
        };
        self.taps.iter().for_each(|tap| tap(seen.clone()));
        if let Some(started) = self.started.take_if(|_| matches!(seen, Event::InitDone)) {
            drop(started.send(Ok(())));
        }
    }

    fn note_earlier(&mut self) {
        if let Some(earlier) = &mut self.earlier {
            earlier.extend(self.store.lock().entries().clone());
        }
    }

    fn missed_deletions(&mut self) -> impl Iterator<Item = Arc<Entry>> + use<> {
        self.note_earlier();
        let mut missed = self.earlier.as_mut().map(std::mem::take).unwrap_or_default();
        missed.retain(|key, _| !self.listed.contains_key(key));
        missed.into_values()
    }

    fn entry_of(&self, object: &mut Raw) -> Entry {
        let kind = &self.store.kind;
        match self.stores.share() {
            Some(share) if kind.is_for_others(&object.metadata, &share) => Entry::stub(object),
            _ => Entry::new(object, kind),
        }
    }

    /// Returns how much longer than the feed itself to pause.
    fn interrupted(&mut self, interruption: Interruption) -> Duration {
        let is_optional = !self.is_required;
        let is_unserved = is_optional && is_unserved(interruption.error.kube_error());
        let phase = if is_unserved { Phase::Unserved } else { Phase::Broken };
        self.note_earlier();
        self.store.update(|state| state.interrupt(phase));
        self.is_current.iter().for_each(|tell| tell(false));

        let plural = &self.store.kind.resource.plural;
        let (error, is_final) = (interruption.to_string(), interruption.is_final);
        if !is_unserved && self.last_error.replace(error.clone()).as_ref() != Some(&error) {
            tracing::warn!("cannot watch {plural}, and so reads them from the server: {error}");
        }
        if let Some(started) = self.started.take_if(|_| is_optional || is_final) {
            let error =
                interruption.error.into_task_error().during(format!("cannot list {plural}"));
            drop(started.send(if is_optional { Ok(()) } else { Err(error) }));
        }
        if is_unserved {
            return UNSERVED_PERIOD;
        }
        if !is_final {
            return Duration::ZERO;
        }
        let (count, last) = self.refusals;
        let count =
            if last.elapsed() > MAX_REFUSED_PAUSE * 2 { 1 } else { count.saturating_add(1) };
        self.refusals = (count, Instant::now());
        Retry::exponential(secs(1)).max_delay(MAX_REFUSED_PAUSE).pause_after(count)
    }
}
