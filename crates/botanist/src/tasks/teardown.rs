//! The flow that removes what botanist has made for a shoot. Only objects with our label go.

use std::sync::Arc;

use flow::{BuildError, Cx, Flow, Graph, Retry, TaskError, millis, mins, secs};
use flow_kube::{Classify, Watches};
use gardener_api::extensions::{Cluster, Extension, OperatingSystemConfig, Worker};
use gardener_api::names::{DOWNLOADER, KUBE_SYSTEM};
use gardener_api::resources::{APPLIED, ManagedResource};
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::{Secret, ServiceAccount};
use kube::api::DeleteParams;
use kube::{Api, Client, ResourceExt};

use super::objects::{self, Object};
use super::{Result, connect, extension, in_parallel};
use crate::render::tokens::BOOTSTRAP_TOKEN_TYPE;

/// A shoot to tear down. It needs no valid Shoot or CloudProfile, since either may be long gone.
#[non_exhaustive]
pub struct Teardown {
    /// The Shoot's namespace in the garden, and its name.
    shoot: (String, String),
    seed: Client,
    seed_namespace: String,
    /// The watches to wait through, which many runs can share.
    pub watches: Watches,
    /// Whether to reach the shoot with the kubeconfig that works only inside the seed.
    pub internal: bool,
}

impl Teardown {
    /// Prepares a run for the Shoot `namespace/name`, whose objects are in `seed_namespace`.
    pub fn new(namespace: &str, name: &str, seed: Client, seed_namespace: &str) -> Self {
        let shoot = (namespace.to_owned(), name.to_owned());
        let watches = Watches::per_namespace(seed.clone());
        Self { shoot, watches, seed, seed_namespace: seed_namespace.to_owned(), internal: false }
    }

    fn api<K: Object<Scope = NamespaceResourceScope>>(&self) -> Api<K> {
        Api::namespaced(self.seed.clone(), &self.seed_namespace)
    }
}

/// Machines go first, since they may need their configuration until the end, and the Cluster
/// goes last, since extensions need it to delete anything.
pub fn teardown_flow() -> Result<Flow<Teardown>, BuildError> {
    let mut graph = Graph::<Teardown>::new("teardown");
    graph.default_retry(Retry::exponential(millis(100)).max_delay(secs(5)).attempts(10));
    graph.default_timeout(mins(10));
    let cluster = graph.task("inspect-seed").label("Inspecting the seed").run(inspect);
    let worker = graph
        .task("delete-worker")
        .label("Deleting the Worker and its machines")
        .input(cluster)
        .run(|op, _| delete_extensions::<Worker>(op));
    let configs = graph
        .task("delete-osc")
        .label("Deleting operating system configs")
        .input(worker)
        .run(|op, _| delete_extensions::<OperatingSystemConfig>(op));
    let executor = graph
        .task("delete-executor")
        .label("Deleting the executor from the shoot")
        .input(worker)
        .run(|op, _| delete_managed_resources(op));
    let secrets = graph
        .task("delete-secrets")
        .label("Deleting secrets in the seed")
        .input(executor)
        .run(|op, _| async move { delete_all(&op.api::<Secret>(), "").await });
    let tokens = graph
        .task("revoke-tokens")
        .label("Revoking the nodes' tokens")
        .input(cluster)
        .after(secrets)
        .run(revoke_tokens);
    graph
        .task("delete-cluster")
        .label("Deleting the Cluster")
        .input(cluster)
        .after(configs)
        .after(tokens)
        .run(delete_cluster);
    graph.build()
}

/// The Cluster, if there is one. Skipping this skips everything.
async fn inspect(op: Cx<Teardown>) -> Result<Option<Cluster>> {
    let clusters = Api::<Cluster>::all(op.seed.clone());
    let Some(cluster) = clusters.get_opt(&op.seed_namespace).await.classify()? else {
        return Ok(None);
    };
    let text = |key| cluster.spec.shoot["metadata"][key].as_str().unwrap_or_default().to_owned();
    let (namespace, name) = (text("namespace"), text("name"));
    if (&namespace, &name) != (&op.shoot.0, &op.shoot.1) {
        let reason = format!("{} belongs to the Shoot {namespace}/{name}", op.seed_namespace);
        return Err(TaskError::skip(reason));
    }
    Ok(Some(cluster))
}

async fn delete_extensions<K: Extension + Object>(op: Cx<Teardown>) -> Result {
    let api = op.api::<K>();
    let ours = api.list_metadata(&objects::ours("")).await.classify()?;
    in_parallel(ours.iter().map(|object| extension::destroy(&api, &op.watches, object)).collect())
        .await
        .map(drop)
}

async fn delete_managed_resources(op: Cx<Teardown>) -> Result {
    let api = op.api::<ManagedResource>();
    let why = |live: &ManagedResource| {
        let cause = live.condition(APPLIED).map_or("", |applied| &applied.message);
        format!("held by {}: {cause}", live.finalizers().join(", "))
    };
    for resource in api.list_metadata(&objects::ours("")).await.classify()? {
        if resource.metadata.deletion_timestamp.is_none() {
            objects::delete(&api, &resource).await?;
        }
        op.watches.deleted_with(&api, &resource.name_any(), why).await?;
    }
    Ok(())
}

async fn delete_all<K: Object>(api: &Api<K>, fields: &str) -> Result {
    let ours = api.list_metadata(&objects::ours("").fields(fields)).await.classify()?;
    in_parallel(ours.iter().map(|object| objects::delete(api, object)).collect()).await.map(drop)
}

/// The resource manager made the downloader's account and token at our request, and leaves them.
async fn revoke_tokens(op: Cx<Teardown>, cluster: Arc<Option<Cluster>>) -> Result {
    let Some(cluster) = &*cluster else {
        return Err(TaskError::skip("the shoot was never reconciled"));
    };
    let Some(shoot) = connect::stored_client(&op.api(), op.internal).await? else {
        return Err(TaskError::skip("the shoot's kubeconfig is gone"));
    };
    let secrets = Api::<Secret>::namespaced(shoot.clone(), KUBE_SYSTEM);
    // In an adopted shoot they were gardenlet's first, and they carry no label to say otherwise.
    if objects::is_ours(cluster) {
        let accounts = Api::<ServiceAccount>::namespaced(shoot, KUBE_SYSTEM);
        accounts.delete_opt(DOWNLOADER, &DeleteParams::default()).await.classify()?;
        secrets.delete_opt(DOWNLOADER, &DeleteParams::default()).await.classify()?;
    }
    delete_all(&secrets, &format!("type={BOOTSTRAP_TOKEN_TYPE}")).await
}

async fn delete_cluster(op: Cx<Teardown>, cluster: Arc<Option<Cluster>>) -> Result {
    match Option::as_ref(&cluster).filter(|cluster| objects::is_ours(*cluster)) {
        Some(cluster) => objects::delete(&Api::<Cluster>::all(op.seed.clone()), cluster).await,
        None => Err(TaskError::skip("the shoot has no Cluster of ours")),
    }
}
