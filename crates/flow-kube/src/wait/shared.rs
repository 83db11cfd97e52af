//! One watch for many waits.

use std::{
    fmt,
    sync::{Arc, Weak},
};

use dashmap::DashMap;
use flow::Failure;
use futures::{Stream, StreamExt, stream};
use kube::{Api, Client, runtime::watcher::Event};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::{Check, driver::drive, existing, gone, subject, views::Single, why_it_remains};
use crate::{
    Object,
    classify::{bounded, found},
    feed::{Feed, feed, full_name, full_name_of, labelled, metadata_in},
    outage::{Interruption, Outage},
};

/// Lets concurrent waits in one cluster share one watch per kind. Clones share them too.
///
/// The watch carries metadata only and merely tells a wait when to read its object again, so no
/// wait judges a cached copy, and the guarantees of [this module](super) hold. It runs only while a
/// wait needs it. Waits need `get`; if the watch is denied, they poll every few seconds.
#[derive(Clone)]
pub struct Watches {
    client: Client,
    cluster_wide: bool,
    by_url: Arc<DashMap<String, Weak<Watch>>>,
}

struct Watch {
    bells: Arc<Bells>,
    _task: AbortOnDropHandle<()>,
}

/// By the full name of the object that is waited for.
type Bells = DashMap<String, watch::Sender<()>>;

impl Watches {
    /// One watch per kind, over all namespaces.
    pub fn cluster_wide(client: Client) -> Self {
        Self { client, cluster_wide: true, by_url: Arc::default() }
    }

    /// One watch per kind and namespace, for a client without cluster-wide rights.
    pub fn per_namespace(client: Client) -> Self {
        Self { cluster_wide: false, ..Self::cluster_wide(client) }
    }

    /// Like [`until`](super::until). `api` must be of the same cluster.
    pub async fn until<K: Object, T>(
        &self,
        api: &Api<K>,
        name: &str,
        check: impl FnMut(&K) -> Check<T>,
    ) -> Result<T, Failure> {
        self.until_opt(api, name, existing(check)).await
    }

    /// Like [`until_opt`](super::until_opt).
    pub async fn until_opt<K: Object, T>(
        &self,
        api: &Api<K>,
        name: &str,
        check: impl FnMut(Option<&K>) -> Check<T>,
    ) -> Result<T, Failure> {
        let watch = self.watch_for(api);
        watch.bells.retain(|_, bell| !bell.is_closed());
        let bell = watch.bells.entry(full_name(api.namespace(), name)).or_default().subscribe();
        let events = reads(api.clone(), name.to_owned(), bell).boxed();
        drive(&subject(api, name), events, Single::new(check)).await
    }

    /// Like [`deleted`](super::deleted).
    pub async fn deleted<K: Object>(&self, api: &Api<K>, name: &str) -> Result<(), Failure> {
        self.deleted_with(api, name, why_it_remains).await
    }

    /// Like [`deleted_with`](super::deleted_with).
    pub async fn deleted_with<K: Object>(
        &self,
        api: &Api<K>,
        name: &str,
        reason: impl FnMut(&K) -> String,
    ) -> Result<(), Failure> {
        self.until_opt(api, name, gone(reason)).await
    }

    fn watch_for<K: Object>(&self, api: &Api<K>) -> Arc<Watch> {
        let namespace = api.namespace().filter(|_| !self.cluster_wide);
        let scope = metadata_in(self.client.clone(), namespace, api);
        self.by_url.retain(|_, watch| watch.strong_count() > 0);
        let mut slot = self.by_url.entry(scope.resource_url().to_owned()).or_default();
        slot.upgrade().unwrap_or_else(|| {
            let bells = Arc::<Bells>::default();
            let task = tokio::spawn(ring(feed(scope, labelled(""), Outage::new()), bells.clone()));
            let watch = Arc::new(Watch { bells, _task: AbortOnDropHandle::new(task) });
            *slot = Arc::downgrade(&watch);
            watch
        })
    }
}

impl fmt::Debug for Watches {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watches").field("cluster_wide", &self.cluster_wide).finish_non_exhaustive()
    }
}

async fn ring<K: Object>(mut events: Feed<K>, bells: Arc<Bells>) {
    let ring_all = || bells.iter().for_each(|bell| bell.send_replace(()));
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Apply(object) | Event::Delete(object)) => {
                bells.get(&full_name_of(&object)).inspect(|bell| bell.send_replace(()));
            }
            Ok(Event::Init | Event::InitApply(_)) => {}
            Ok(Event::InitDone) => ring_all(),
            Err(interruption) => {
                tracing::debug!("a shared watch was interrupted: {interruption}");
                ring_all();
            }
        }
    }
}

/// Reads the object now, after each ring and after each error, and tells it as a watcher would.
fn reads<K: Object>(
    api: Api<K>,
    name: String,
    mut bell: watch::Receiver<()>,
) -> impl Stream<Item = Result<Event<K>, Interruption>> {
    bell.mark_changed();
    let state = (api, name, bell, Outage::new());
    let read = stream::unfold(state, |(api, name, mut bell, mut outage)| async move {
        outage.pause().await;
        bell.changed().await.ok()?;
        let events = match found(bounded(api.get(&name)).await) {
            Ok(object) => {
                let listed = object.map(Event::InitApply);
                [Some(Event::Init), listed, Some(Event::InitDone)]
                    .into_iter()
                    .flatten()
                    .map(Ok)
                    .collect()
            }
            Err(error) => {
                bell.mark_changed();
                vec![Err(outage.record(error))]
            }
        };
        Some((stream::iter(events), (api, name, bell, outage)))
    });
    read.flatten()
}
