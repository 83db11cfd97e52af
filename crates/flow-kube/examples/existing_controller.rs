//! A flow inside a `reconcile` function of kube's own `Controller`.

use std::{convert::Infallible, error::Error, sync::Arc};

use flow::{Flow, Graph};
use flow_kube::{FlowStatus, Runs, StatusWriter, wait};
use futures::StreamExt;
use k8s_openapi::api::apps::v1::Deployment;
use kube::{
    Api, Client, CustomResource,
    runtime::{Controller, WatchStreamExt, controller::Action, reflector, watcher},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Ready once a Deployment has rolled out.
#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "example.com", version = "v1", kind = "Gate", namespaced, status = "FlowStatus")]
#[kube(doc = "Ready once a Deployment has rolled out.")]
pub struct GateSpec {
    deployment: String,
}

struct Context {
    client: Client,
    flow: Flow<Gate>,
    runs: Runs,
}

async fn reconcile(gate: Arc<Gate>, context: Arc<Context>) -> Result<Action, Infallible> {
    let turn = context.runs.begin(&*gate);
    let status = StatusWriter::new(context.client.clone(), &*gate);
    Ok(match status.track(context.flow.run(gate).cancel_on(turn.token())).await {
        Ok(report) => turn.finish(&report),
        Err(failure) => turn.fail(&failure),
    })
}

/// Reconciles the gates in the client's default namespace, without end.
pub async fn operate(client: Client) -> Result<(), flow::BuildError> {
    let deployments = Api::<Deployment>::default_namespaced(client.clone());
    let mut graph = Graph::<Gate>::new("gate");
    graph
        .task("rollout")
        .run(|gate| async move { Ok(wait::rollout(&deployments, &gate.spec.deployment).await?) });
    let context = Context { client: client.clone(), flow: graph.build()?, runs: Runs::new() };

    let (store, writer) = reflector::store();
    let events = watcher(Api::default_namespaced(client), Default::default())
        .default_backoff()
        .reflect(writer);
    Controller::for_stream(context.runs.triggers(events), store)
        .run(reconcile, |_, never, _| match *never {}, Arc::new(context))
        .for_each(async |_| {})
        .await;
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    Ok(operate(Client::try_default().await?).await?)
}
