//! An operator that serves the pages of each `Website` object.
//!
//! `website crd` prints the definition of the kind. Without arguments it runs against the current
//! kubeconfig context, or the cluster that it runs in.

use std::{collections::BTreeMap, error::Error, sync::Arc};

use flow::{BuildError, Cx, Flow, Graph, Retry, TaskError, mins, secs};
use flow_kube::{ClientLimits, Controller, Endpoints, FlowStatus, Lease, Owned, wait};
use k8s_openapi::{
    NamespaceResourceScope,
    api::{
        apps::v1::Deployment,
        core::v1::{ConfigMap, Service},
    },
};
use kube::{Api, Client, CustomResource, CustomResourceExt, Resource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{from_value, json};

/// Static pages, and how many servers hold them.
#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "example.com", version = "v1", kind = "Website", namespaced, status = "FlowStatus")]
#[kube(doc = "A static website.")]
pub struct WebsiteSpec {
    replicas: u16,
    pages: BTreeMap<String, String>,
}

/// What the tasks of one run share.
struct Site {
    object: Arc<Website>,
    owned: Owned,
    client: Client,
}

fn publish() -> Result<Flow<Site>, BuildError> {
    let mut graph = Graph::<Site>::new("publish");
    let retry = Retry::every(secs(2)).within(secs(20));
    let pages =
        graph.task("pages").label("Storing the pages").retry(retry.clone()).run(store_pages);
    let servers = graph.task("servers").input(pages).retry(retry.clone()).run(deploy_servers);
    graph.task("service").retry(retry).run(expose);
    let rollout = graph.task("rollout").after(servers).timeout(mins(10)).run(|site| async move {
        wait::rollout(&site.api::<Deployment>(), &site.object.name_any()).await?;
        Ok(())
    });
    graph.task("prune").input(pages).after(rollout).run(|site, current| async move {
        Ok(site.owned.prune(&site.api::<ConfigMap>(), [current.to_string()]).await?)
    });
    graph.build()
}

fn take_down() -> Result<Flow<Site>, BuildError> {
    let mut graph = Graph::<Site>::new("take-down");
    let service = graph.task("service").run(remove::<Service>);
    let servers = graph.task("servers").after(service).run(remove::<Deployment>);
    graph.task("pages").after(servers).run(remove::<ConfigMap>);
    graph.build()
}

/// Runs the operator for the client's default namespace until `shutdown` ends.
pub async fn operate(
    client: Client,
    port: u16,
    shutdown: impl IntoFuture,
) -> Result<(), Box<dyn Error>> {
    let for_tasks = client.clone();
    let site = move |object: Arc<Website>| {
        let client = for_tasks.clone();
        async move { Ok(Site { owned: Owned::by(&*object, "websites")?, object, client }) }
    };
    Controller::new("websites", Api::default_namespaced(client.clone()), publish()?, site.clone())
        .teardown("example.com/take-down", take_down()?, site)
        .owns(Api::<Service>::default_namespaced(client.clone()))
        .lease(Lease::new(client.clone(), client.default_namespace(), "websites"))
        .endpoints(Endpoints::loopback(port).await?)
        .run(shutdown)
        .await?;
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    if std::env::args().nth(1).as_deref() == Some("crd") {
        println!("{:#}", json!(Website::crd()));
        return Ok(());
    }
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let client = ClientLimits::new().client(kube::Config::infer().await?)?;
    operate(client, 8080, flow_kube::termination()?).await
}

/// Each generation has its own ConfigMap, so old servers keep theirs until the rollout is over.
async fn store_pages(site: Cx<Site>) -> Result<String, TaskError> {
    if !site.object.spec.pages.contains_key("index.html") {
        return Err(TaskError::severe("spec.pages has no index.html").with_code("NO_INDEX"));
    }
    let name =
        format!("{}-{}", site.object.name_any(), site.object.metadata.generation.unwrap_or(0));
    let pages = json!({"metadata": {"name": name}, "data": site.object.spec.pages});
    site.owned.apply(&site.api::<ConfigMap>(), from_value(pages)?).await?;
    Ok(name)
}

async fn deploy_servers(site: Cx<Site>, pages: Arc<String>) -> Result<(), TaskError> {
    let name = site.object.name_any();
    let mount = json!({"name": "pages", "mountPath": "/usr/share/nginx/html"});
    let pod = json!({
        "containers": [{"name": "nginx", "image": "nginx:stable", "volumeMounts": [mount]}],
        "volumes": [{"name": "pages", "configMap": {"name": pages}}],
    });
    let spec = json!({
        "replicas": site.object.spec.replicas,
        "selector": {"matchLabels": {"website": name}},
        "template": {"metadata": {"labels": {"website": name}}, "spec": pod},
    });
    let servers = json!({"metadata": {"name": name}, "spec": spec});
    site.owned.apply(&site.api::<Deployment>(), from_value(servers)?).await?;
    Ok(())
}

async fn expose(site: Cx<Site>) -> Result<(), TaskError> {
    let name = site.object.name_any();
    let spec = json!({"selector": {"website": name}, "ports": [{"port": 80}]});
    let service = json!({"metadata": {"name": name}, "spec": spec});
    site.owned.apply(&site.api::<Service>(), from_value(service)?).await?;
    Ok(())
}

async fn remove<K>(site: Cx<Site>) -> Result<(), TaskError>
where
    K: flow_kube::Object + Resource<DynamicType = (), Scope = NamespaceResourceScope>,
{
    site.owned.prune(&site.api::<K>(), []).await?;
    Ok(wait::all_deleted(&site.api::<K>(), &site.owned.selector()).await?)
}

impl Site {
    fn api<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.object.namespace().unwrap_or_default())
    }
}
