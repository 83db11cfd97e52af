//! Waits for one object. It travels as JSON text, so only its check is compiled for each kind.

use flow::{Failure, TaskError};
use futures::{StreamExt, TryStreamExt, stream};
use kube::{
    Api, Client,
    api::{DynamicObject, GetParams},
    core::Request,
    runtime::watcher::Event,
};
use serde::Serialize;
use serde_json::json;
use tokio::sync::watch;

use super::{Check, driver::drive, views::Single};
use crate::{
    Classify,
    classify::{bounded, found},
    feed::{Feed, Object, Watch, full_name, map_event, plural, untyped},
    live_read::past_caches,
    outage::Outage,
};

/// The object that a wait is for.
#[derive(Clone)]
pub(super) struct Target {
    client: Client,
    /// Of its collection.
    pub(super) url: String,
    pub(super) namespace: Option<String>,
    pub(super) name: String,
    plural: String,
    is_metadata_only: bool,
}

impl Target {
    pub(super) fn new<K: Object>(api: &Api<K>, name: &str) -> Self {
        Self {
            client: api.clone().into_client(),
            url: api.resource_url().to_owned(),
            namespace: api.namespace().map(str::to_owned),
            name: name.to_owned(),
            plural: plural(api).to_owned(),
            is_metadata_only: K::metadata_api(),
        }
    }

    fn subject(&self) -> String {
        format!("{} {}", self.plural, full_name(self.namespace.as_deref(), &self.name))
    }

    /// A watch of its own.
    pub(super) fn watch(&self) -> Feed<String> {
        let watch = Watch::named(&self.name);
        let client = self.client.clone();
        let namespace = self.namespace.as_deref();
        if self.is_metadata_only {
            as_text(watch.metadata_feed(untyped(client, namespace, &self.url)))
        } else {
            as_text(watch.feed::<DynamicObject>(untyped(client, namespace, &self.url)))
        }
    }

    /// Reads the object now, after each of `changes` and after each error, and tells it as a
    /// watch would.
    pub(super) fn reads(&self, mut changes: watch::Receiver<()>) -> Feed<String> {
        changes.mark_changed();
        let state = (self.clone(), changes, Outage::new());
        let reads = stream::unfold(state, |(target, mut changes, mut outage)| async move {
            outage.pause().await;
            changes.changed().await.ok()?;
            let events = match found(bounded(target.read()).await) {
                Ok(object) => {
                    let list =
                        [Some(Event::Init), object.map(Event::InitApply), Some(Event::InitDone)];
                    list.into_iter().flatten().map(Ok).collect()
                }
                Err(error) => {
                    changes.mark_changed();
                    vec![Err(outage.record(error))]
                }
            };
            Some((stream::iter(events), (target, changes, outage)))
        });
        reads.flatten().boxed()
    }

    async fn read(&self) -> kube::Result<String> {
        let collection = Request::new(&self.url);
        let request = if self.is_metadata_only {
            collection.get_metadata(&self.name, &GetParams::default())
        } else {
            collection.get(&self.name, &GetParams::default())
        };
        // A cache may not have the change yet that another watch has announced, and none may follow.
        self.client.request_text(past_caches(request)?).await
    }

    pub(super) async fn until<K: Object, T>(
        &self,
        events: Feed<String>,
        mut check: impl FnMut(Option<&K>) -> Check<T>,
    ) -> Result<T, Failure> {
        let check_text =
            |text: Option<&String>| match text.map(|text| serde_json::from_str(text)).transpose() {
                Ok(object) => check(object.as_ref()),
                Err(error) => Check::Failed(self.undecodable(error)),
            };
        drive(self.subject(), events, Single::new(check_text)).await
    }

    fn undecodable(&self, error: serde_json::Error) -> TaskError {
        kube::Error::SerdeError(error).classify().during(format!("cannot watch {}", self.subject()))
    }
}

fn as_text<K: Serialize + 'static>(feed: Feed<K>) -> Feed<String> {
    feed.map_ok(|event| map_event(event, |object| json!(object).to_string())).boxed()
}
