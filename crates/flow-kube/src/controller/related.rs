//! Other objects whose changes start a run.

use std::{sync::Arc, time::Duration};

use flow::TaskError;
use futures::{
    FutureExt, StreamExt,
    future::{BoxFuture, ready},
    stream,
    stream::BoxStream,
};
use kube::{
    Api, Resource,
    api::{DynamicObject, ObjectMeta},
};

use super::{
    reason::Reason,
    referrers::Referrers,
    tracked::{Objects, Target, Tracked, target_of},
};
use crate::{
    Cached, Object,
    cache::{Raw, Setup, Stores},
    changes::{Change, Changes},
    feed::{Events, Watch, full_name_of, map_event, metadata_of},
    owned::OWNER_LABEL,
};

/// How long a cluster that may be another can keep the controller from starting.
const START_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) type Referents<K> = Box<dyn Fn(&K) -> Vec<String> + Send + Sync>;
/// An object's full name, and the rest that is kept of it.
type Sightings = Events<(String, Sighting)>;

/// Which of our objects a change concerns.
#[derive(Clone)]
pub(super) enum Aim {
    Owners,
    Referrers(Arc<Referrers>),
    Mapped,
    /// Like `Mapped`, for objects that the runs make themselves.
    Made,
    /// The owner that declares it.
    Declared,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Readiness {
    Ready,
    Pending,
    Failed,
}

/// What is kept of a watched object.
#[derive(Clone)]
pub(super) struct Sighting {
    uid: String,
    version: Option<String>,
    /// What must differ for a write to count as a change.
    pub(super) revision: String,
    /// The kind and the name of each owner, with the object's own namespace.
    owners: Box<[(String, Target)]>,
    pub(super) owner_uid: Option<String>,
    /// By each check that its kind is declared with.
    pub(super) readiness: Vec<Readiness>,
    pub(super) targets: Vec<Target>,
}

impl Sighting {
    /// Its revision is the generation or, for a kind without one, the version.
    pub(super) fn of(object: &ObjectMeta) -> Self {
        let version = object.resource_version.clone();
        let references = object.owner_references.iter().flatten();
        Self {
            uid: object.uid.clone().unwrap_or_default(),
            revision: object
                .generation
                .map(|it| it.to_string())
                .or(version.clone())
                .unwrap_or_default(),
            version,
            owners: references
                .map(|it| (it.kind.clone(), (object.namespace.clone(), it.name.clone())))
                .collect(),
            owner_uid: object.labels.as_ref().and_then(|it| it.get(OWNER_LABEL)).cloned(),
            readiness: Vec::new(),
            targets: Vec::new(),
        }
    }

    fn has_content_of(&self, other: &Self) -> bool {
        (&self.uid, &self.revision, &self.owners, &self.targets)
            == (&other.uid, &other.revision, &other.owners, &other.targets)
    }

    /// Whether the last run may have ended on a verdict that no longer holds. While an object is
    /// pending, a run is waiting for it or is due anyway.
    fn overturns(&self, before: &Self) -> bool {
        let mut verdicts = before.readiness.iter().zip(&self.readiness);
        verdicts.any(|(before, now)| before != now && *before != Readiness::Pending)
    }
}

impl PartialEq for Sighting {
    fn eq(&self, other: &Self) -> bool {
        self.has_content_of(other) && self.readiness == other.readiness
    }
}

type Start = BoxFuture<'static, Result<Sightings, TaskError>>;
type Sight = Arc<dyn Fn(&Raw) -> Sighting + Send + Sync>;

/// Where the changes of a kind come from.
enum Source {
    OwnWatch(Box<dyn Fn() -> Start + Send + Sync>),
    Cache(Box<Cached>, Sight),
}

/// A watched kind.
pub(super) struct Related<K> {
    source: Source,
    aim: Aim,
    referents: Option<Referents<K>>,
    may_start_late: bool,
    /// Of its collection.
    pub(super) url: String,
}

impl<K: Resource<DynamicType = ()> + 'static> Related<K> {
    pub(super) fn new<R: Object>(
        api: Api<R>,
        selector: String,
        aim: Aim,
        sight: impl Fn(&R) -> Sighting + Send + Sync + 'static,
    ) -> Self {
        let sight = Arc::new(sight);
        let url = api.resource_url().to_owned();
        let start = move || {
            let sight = sight.clone();
            let keep = move |object: R| (full_name_of(&object), sight(&object));
            let events = Watch::labelled(&selector).synced(api.clone());
            async move { Ok(events.await?.map(move |it| map_event(it, &keep)).boxed()) }.boxed()
        };
        let may_start_late = matches!(aim, Aim::Mapped | Aim::Made);
        let source = Source::OwnWatch(Box::new(start));
        Self { source, aim, referents: None, may_start_late, url }
    }

    /// A kind in the controller's cluster, whose watch also fills a cache.
    pub(super) fn cached(
        kind: Cached,
        aim: Aim,
        sight: impl Fn(&Raw) -> Sighting + Send + Sync + 'static,
    ) -> Self {
        let url = DynamicObject::url_path(kind.resource(), None);
        let source = Source::Cache(Box::new(kind), Arc::new(sight));
        Self { source, aim, referents: None, may_start_late: false, url }
    }

    pub(super) fn may_start_late(self, may_start_late: bool) -> Self {
        Self { may_start_late, ..self }
    }

    /// By metadata alone: a kind that our objects own or, with `referents`, refer to.
    pub(super) fn plain<R: Object>(api: &Api<R>, referents: Option<Referents<K>>) -> Self {
        let aim = if referents.is_some() { Aim::Referrers(Arc::default()) } else { Aim::Owners };
        let api = metadata_of(api);
        Self { referents, ..Self::new(api, String::new(), aim, |it| Sighting::of(&it.metadata)) }
    }

    pub(super) fn remember(&self, object: &K) {
        if let (Some(referents), Aim::Referrers(index)) = (&self.referents, &self.aim) {
            index.set(target_of(object), referents(object));
        }
    }

    pub(super) fn forget(&self, target: &Target) {
        if let Aim::Referrers(index) = &self.aim {
            index.remove(target);
        }
    }

    pub(super) fn retain(&self, exists: impl Fn(&Target) -> bool) {
        if let Aim::Referrers(index) = &self.aim {
            index.retain(exists);
        }
    }

    /// Ends once a watch of its own is in place, so that no change after a run's reads is missed.
    /// One that it shares with a cache is in place when `setup` has started.
    pub(super) fn triggers(
        &self,
        objects: Arc<Objects>,
        setup: &mut Setup,
        stores: Stores,
    ) -> BoxFuture<'static, Result<BoxStream<'static, Target>, TaskError>> {
        let (aim, kind) = (self.aim.clone(), K::kind(&()).into_owned());
        let (url, has_own_watch) = (self.url.clone(), matches!(self.source, Source::OwnWatch(_)));
        // A cache of the same kind that has another watch may be behind this one.
        let tell_caches = move |change: &Change<Sighting>| {
            let version = change.object.version.as_deref().filter(|_| !change.is_gone);
            stores.expect(&url, &change.name, version, has_own_watch);
        };
        let mut start = match &self.source {
            Source::OwnWatch(start) => start(),
            Source::Cache(cached, sight) => {
                let sight = sight.clone();
                // Without this watch, repairs only come later, and each run says what is wrong.
                if !matches!(aim, Aim::Made) {
                    setup.require(*cached.clone());
                }
                // A mapping may name other targets by the time that an object goes.
                if matches!(aim, Aim::Mapped | Aim::Made) {
                    setup.tell_missed_deletions(*cached.clone());
                }
                let events = setup.tap(*cached.clone(), move |it| (full_name_of(it), sight(it)));
                let changes = Changes::after_first_list();
                let triggers = triggers(events, changes, aim, kind, objects, tell_caches);
                return ready(Ok(triggers)).boxed();
            }
        };
        let may_start_late = self.may_start_late;
        Box::pin(async move {
            let (events, changes) = match tokio::time::timeout(START_TIMEOUT, &mut start).await {
                Ok(events) => (events?, Changes::after_first_list()),
                Err(_) if may_start_late => (late(start), Changes::default()),
                Err(_) => (start.await?, Changes::after_first_list()),
            };
            Ok(triggers(events, changes, aim, kind, objects, tell_caches))
        })
    }
}

fn late(start: Start) -> Sightings {
    let or_nothing = |error: TaskError| {
        tracing::error!("a watch has failed for good, and starts no runs: {error:#}");
        stream::empty().boxed()
    };
    start.map(move |events| events.unwrap_or_else(or_nothing)).flatten_stream().boxed()
}

fn triggers(
    events: Sightings,
    mut changes: Changes<Sighting>,
    aim: Aim,
    kind: String,
    objects: Arc<Objects>,
    before_run: impl Fn(&Change<Sighting>) + Send + 'static,
) -> BoxStream<'static, Target> {
    let judge = move |change: Change<Sighting>| {
        let Change { before, object, .. } = &change;
        let is_same = before.as_ref().is_some_and(|before| object.has_content_of(before));
        // A list may have skipped a verdict in between.
        let counts = !is_same
            || change.is_listed
            || before.as_ref().is_some_and(|before| object.overturns(before));
        let is_made = matches!(aim, Aim::Made);
        // A mapping may name other targets by now, as when it learns them from runs.
        let is_intact = |it: &Sighting| {
            it.uid == object.uid
                && (it.version == object.version || (is_made && it.revision == object.revision))
        };
        let counts = change.is_gone || (counts && !before.as_ref().is_some_and(is_intact));
        let is_drift = change.is_gone || (matches!(aim, Aim::Declared) && !is_same);
        let concerned = if counts { concerned(&change, &aim, &kind, &objects) } else { Vec::new() };
        if !concerned.is_empty() {
            before_run(&change);
        }
        let reason = if concerned.len() > 1 { Reason::Shared } else { Reason::Related };
        let change = Arc::new(change);
        stream::iter(concerned)
            .map(move |tracked| unless_own(tracked, change.clone(), reason, is_drift, is_made))
    };
    events
        .flat_map(move |event| stream::iter(changes.apply(event)))
        .flat_map(judge)
        .buffer_unordered(usize::MAX)
        .filter_map(ready)
        .boxed()
}

fn concerned(
    change: &Change<Sighting>,
    aim: &Aim,
    kind: &str,
    objects: &Objects,
) -> Vec<Arc<Tracked>> {
    let mut targets = Vec::new();
    for sighting in change.before.iter().chain([&change.object]) {
        match aim {
            // A new child is the work of the owner's own run.
            Aim::Owners | Aim::Declared | Aim::Made
                if change.before.is_none() && !change.is_gone => {}
            Aim::Mapped | Aim::Made => targets.extend(sighting.targets.iter().cloned()),
            Aim::Referrers(index) => {
                targets.extend(index.of(&change.name));
                break;
            }
            Aim::Declared => targets.extend(labelled_owner(sighting, objects)),
            Aim::Owners => {
                // The owner is in the child's namespace or in none. Only one of the two exists.
                let owners = sighting.owners.iter().filter(|(owner, _)| owner == kind);
                targets.extend(owners.flat_map(|(_, it)| [it.clone(), (None, it.1.clone())]));
                targets.extend(labelled_owner(sighting, objects));
            }
        }
    }
    targets.sort_unstable();
    targets.dedup();
    targets.iter().filter_map(|target| objects.get(target)).collect()
}

fn labelled_owner(child: &Sighting, objects: &Objects) -> Option<Target> {
    Some(objects.with_uid(child.owner_uid.as_deref()?)?.target.clone())
}

/// `is_drift` says that the change may undo what a run has applied, and `is_made` that it does.
async fn unless_own(
    tracked: Arc<Tracked>,
    change: Arc<Change<Sighting>>,
    reason: Reason,
    is_drift: bool,
    is_made: bool,
) -> Option<Target> {
    let Sighting { uid, version, .. } = &change.object;
    // A list shows only the last write, and another's may have come before it.
    let version = version.as_deref().filter(|_| !change.is_listed && !change.is_gone);
    if tracked.writes.includes(uid, version).await {
        return None;
    }
    tracked.trigger(reason, is_made || is_drift && tracked.writes.has_applied(uid));
    Some(tracked.target.clone())
}
