//! Gives each Node its own delay, so that node agents do not all restart their kubelets at once.
//!
//! Only the agents of today's Gardener read it, and only their Nodes name their secret in a label.

use std::collections::BTreeMap;
use std::future::ready;
use std::time::Duration;

use futures::{FutureExt, Stream, StreamExt, TryStreamExt, stream};
use gardener_api::extensions::Cluster;
use gardener_api::garden::{Manifest, Shoot};
use gardener_api::labels::{NODE_AGENT_SECRET, RECONCILIATION_DELAY, ROLE};
use gardener_api::names::KUBE_SYSTEM;
use gardener_api::resources::SERIAL_ANNOTATION;
use k8s_openapi::api::core::v1::{Node, Secret};
use kube::api::{ListParams, Patch, PatchParams};
use kube::core::PartialObjectMeta;
use kube::runtime::controller::Action;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use tokio::time::timeout;

use crate::Options;
use crate::error::{self, Error, RETRY_PERIOD};
use crate::target::{is_marked, origin_of};

/// Nodes join in bursts, and each one moves all others' delays.
const PAUSE: Duration = Duration::from_millis(500);
const PARALLEL_PATCHES: usize = 8;

pub(crate) async fn run(source: Client, target: Client, options: Options) {
    let spreader = Spreader { source, target, options };
    let mut nodes = spreader.node_changes().boxed();
    // A shoot without such nodes needs neither the other watches nor the right to them.
    nodes.next().await;
    let secrets = watcher::Config::default().labels(&configs());
    let mut changes =
        stream::select(nodes, any_change(spreader.secrets(), secrets).boxed()).boxed();
    if spreader.options.node_max_delay.is_none() {
        let field_selector =
            spreader.options.namespace.as_ref().map(|n| format!("metadata.name={n}"));
        let ours = watcher::Config { field_selector, ..<_>::default() };
        let clusters = Api::<PartialObjectMeta<Cluster>>::all(spreader.source.clone());
        changes = stream::select(changes, any_change(clusters, ours)).boxed();
    }
    loop {
        let round = spreader.spread().map(|done| done.map(|()| Action::await_change()));
        let result = error::within_timeout(round).await;
        if let Err(error) = &result {
            tracing::warn!(%error, "cannot spread the nodes' delays");
        }
        let patience = if result.is_ok() { Duration::MAX } else { RETRY_PERIOD };
        let _ = timeout(patience, changes.next()).await;
        let _ = timeout(PAUSE, async { while changes.next().await.is_some() {} }).await;
    }
}

fn configs() -> String {
    format!("{ROLE}={}", gardener_api::Mode::Agent.secret_role())
}

fn events<K>(api: Api<K>, config: watcher::Config) -> impl Stream<Item = watcher::Event<K>> + Send
where
    K: kube::Resource + Clone + std::fmt::Debug + serde::de::DeserializeOwned + Send + 'static,
{
    let events = watcher(api, config).backoff(error::watch_backoff());
    events.filter_map(|event| {
        ready(event.inspect_err(|error| tracing::debug!(%error, "cannot watch")).ok())
    })
}

fn any_change<K>(api: Api<K>, config: watcher::Config) -> impl Stream<Item = ()> + Send
where
    K: kube::Resource + Clone + std::fmt::Debug + serde::de::DeserializeOwned + Send + 'static,
{
    events(api, config).map(drop)
}

struct Spreader {
    source: Client,
    target: Client,
    options: Options,
}

impl Spreader {
    fn secrets(&self) -> Api<PartialObjectMeta<Secret>> {
        Api::namespaced(self.target.clone(), KUBE_SYSTEM)
    }

    /// Fires when a Node comes or goes, or its secret or delay changes, but not at each heartbeat.
    fn node_changes(&self) -> impl Stream<Item = ()> + Send + use<> {
        use watcher::Event::{Apply, Delete, Init, InitApply, InitDone};
        let nodes = Api::<PartialObjectMeta<Node>>::all(self.target.clone());
        let mut known = BTreeMap::new();
        let matters = move |event: watcher::Event<PartialObjectMeta<Node>>| match event {
            Init => !std::mem::take(&mut known).is_empty(),
            InitDone => false,
            Delete(node) => {
                known.remove(&node.name_any());
                true
            }
            InitApply(node) | Apply(node) => {
                let secret = node.labels().get(NODE_AGENT_SECRET).cloned();
                let marks = (secret, node.annotations().get(RECONCILIATION_DELAY).cloned());
                known.insert(node.name_any(), marks.clone()) != Some(marks)
            }
        };
        let events = events(nodes, watcher::Config::default().labels(NODE_AGENT_SECRET));
        events.map(matters).filter_map(|matters| ready(matters.then_some(())))
    }

    async fn spread(&self) -> Result<(), Error> {
        let api = Api::<Node>::all(self.target.clone());
        let mut nodes =
            api.list_metadata(&ListParams::default().labels(NODE_AGENT_SECRET)).await?.items;
        nodes.sort_by_key(ResourceExt::name_any);
        let secrets = self.secrets().list(&ListParams::default().labels(&configs())).await?;
        // By seed namespace, since in a sandbox several shoots share the target.
        let mut shoots = BTreeMap::<_, Vec<_>>::new();
        for node in nodes {
            let name = node.labels().get(NODE_AGENT_SECRET);
            let secret = secrets.iter().find(|secret| secret.metadata.name.as_ref() == name);
            if !secret.is_some_and(|secret| is_marked(secret, SERIAL_ANNOTATION)) {
                let origin = secret.and_then(origin_of).and_then(|origin| origin.namespace);
                shoots.entry(self.options.namespace.clone().or(origin)).or_default().push(node);
            }
        }
        let mut patches = Vec::new();
        for (namespace, nodes) in shoots {
            let Some(window) = self.window(namespace).await? else { continue };
            for (index, node) in nodes.iter().enumerate() {
                let delay = go_duration(window.as_millis() * index as u128 / nodes.len() as u128);
                if node.annotations().get(RECONCILIATION_DELAY) != Some(&delay) {
                    patches.push(annotate(&api, node.name_any(), delay));
                }
            }
        }
        stream::iter(patches).buffer_unordered(PARALLEL_PATCHES).try_collect().await
    }

    /// `None` while it is unknown which shoot the nodes belong to.
    async fn window(&self, seed_namespace: Option<String>) -> Result<Option<Duration>, Error> {
        let (None, Some(name)) = (self.options.node_max_delay, seed_namespace) else {
            return Ok(self.options.node_max_delay);
        };
        let cluster = Api::<Cluster>::all(self.source.clone()).get_opt(&name).await;
        let step = "reading the maximum delay, which was not given, from the Cluster";
        let cluster = cluster.map_err(|error| Error::from(error).context(step))?;
        let shoot = cluster.map(|cluster| cluster.spec.shoot).unwrap_or_default();
        Ok(Some(Manifest::<Shoot>::decode(shoot).0.max_delay()))
    }
}

async fn annotate(nodes: &Api<Node>, name: String, delay: String) -> Result<(), Error> {
    let patch = Patch::Merge(json!({"metadata": {"annotations": {RECONCILIATION_DELAY: delay}}}));
    match nodes.patch_metadata(&name, &PatchParams::default(), &patch).await {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
        other => Ok(other.map(drop)?),
    }
}

fn go_duration(millis: u128) -> String {
    let (minutes, seconds) = (millis / 60_000, (millis % 60_000) as f64 / 1000.0);
    if minutes == 0 { format!("{seconds}s") } else { format!("{minutes}m{seconds}s") }
}
