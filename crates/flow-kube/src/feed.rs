//! kube's watcher, made to outlast any failure.

use std::fmt::Debug;

use futures::{StreamExt, stream::BoxStream};
use kube::{
    Api, Client, Resource,
    api::{ApiResource, DynamicObject, PartialObjectMeta},
    core::GroupVersionKind,
    runtime::watcher::{self, Event, watcher},
};
use serde::de::DeserializeOwned;

use crate::{
    classify::bounded,
    outage::{Interruption, Outage},
};

/// Any kind that can be watched: a typed one, `DynamicObject` or `PartialObjectMeta<K>`.
pub trait Object: Resource + Clone + DeserializeOwned + Debug + Send + Sync + 'static {}

impl<K: Resource + Clone + DeserializeOwned + Debug + Send + Sync + 'static> Object for K {}

/// Bounds the memory that a list of large objects takes.
const PAGE_SIZE: u32 = 250;
/// A watch is resumed this often, which also bounds how long a dead connection goes unnoticed.
const WATCH_SECONDS: u32 = 30;

pub(crate) type Feed<K> = BoxStream<'static, Result<Event<K>, Interruption>>;

pub(crate) fn labelled(selector: &str) -> watcher::Config {
    let label_selector = (!selector.is_empty()).then(|| selector.to_owned());
    watcher::Config { label_selector, ..Default::default() }
}

pub(crate) fn named(name: &str) -> watcher::Config {
    let name = name.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
    watcher::Config::default().fields(&format!("metadata.name={name}"))
}

/// An endless stream that begins with a consistent list, and lists again after every error.
///
/// Resuming would be cheaper, but would replay states that have passed as if they were current.
pub(crate) fn feed<K: Object>(api: Api<K>, config: watcher::Config, outage: Outage) -> Feed<K> {
    let config = config.page_size(PAGE_SIZE).timeout(WATCH_SECONDS);
    let start = move || watcher(api.clone(), config.clone()).boxed();
    let state = (start(), start, outage, true);
    futures::stream::unfold(state, |(mut events, start, mut outage, listing)| async move {
        outage.pause().await;
        let next = async { events.next().await.transpose().map_err(cause) };
        let item = match if listing { bounded(next).await } else { next.await } {
            Ok(event) => Ok(event?),
            Err(error) => {
                events = start();
                Err(outage.record(error))
            }
        };
        let listing = matches!(item, Err(_) | Ok(Event::Init | Event::InitApply(_)));
        Some((item, (events, start, outage, listing)))
    })
    .boxed()
}

fn cause(error: watcher::Error) -> kube::Error {
    use watcher::Error::{InitialListFailed, WatchError, WatchFailed, WatchStartFailed};
    match error {
        InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => error,
        WatchError(status) => kube::Error::Api(status),
        other => kube::Error::Service(other.into()),
    }
}

/// `namespace/name`, or the name alone for a kind without namespaces.
pub(crate) fn full_name(namespace: Option<&str>, name: &str) -> String {
    namespace.map_or_else(|| name.to_owned(), |namespace| format!("{namespace}/{name}"))
}

pub(crate) fn full_name_of(object: &impl Resource) -> String {
    let meta = object.meta();
    full_name(meta.namespace.as_deref(), meta.name.as_deref().unwrap_or_default())
}

pub(crate) fn plural<K: Resource>(api: &Api<K>) -> &str {
    api.resource_url().rsplit('/').next().unwrap_or_default()
}

/// The metadata of an object of any kind.
pub(crate) type Meta = PartialObjectMeta<DynamicObject>;

/// The metadata of `api`'s kind. An `Api` shows its kind only through its URL, which is enough.
pub(crate) fn metadata_in<K: Resource>(
    client: Client,
    namespace: Option<&str>,
    api: &Api<K>,
) -> Api<Meta> {
    let (group, version) = match api.resource_url().split('/').collect::<Vec<_>>()[..] {
        [_, "apis", group, version, ..] => (group, version),
        _ => ("", "v1"),
    };
    let kind = GroupVersionKind::gvk(group, version, "");
    let kind = ApiResource::from_gvk_with_plural(&kind, plural(api));
    match namespace {
        Some(namespace) => Api::namespaced_with(client, namespace, &kind),
        None => Api::all_with(client, &kind),
    }
}
