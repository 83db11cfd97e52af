//! A shoot's operations as graphs of tasks.

use std::sync::Arc;
use std::time::Duration;

use flow::{BuildError, Flow, Graph, Handle, Items, Retry, millis, mins, secs};
use kube::Client;

use crate::Operation;
use crate::tasks::configs::PoolResults;
use crate::tasks::executor::Executor;
use crate::tasks::inspect::{Desired, NO_POOLS};
use crate::tasks::{cleanup, cluster, configs, connect, executor, inspect, nodes, tokens, worker};

const HIBERNATED: &str = "the shoot is hibernated";
/// A backstop. The waits for a rollout keep a shorter time of their own, which the Shoot sets.
const LONGEST_ROLLOUT: Duration = mins(35);

/// Brings a shoot's machines to the configuration that its manifests describe.
///
/// Nothing is written before `inspect-seed` and `connect-shoot` have succeeded. If either finds
/// that writing would be wrong, its error has the code [`REFUSED`](crate::REFUSED).
pub fn reconcile_flow() -> Result<Flow<Operation>, BuildError> {
    let mut graph = Graph::new("reconcile");
    graph.default_retry(backoff().within(secs(30)));
    let checked = check(&mut graph);
    let pools = configure_pools(&mut graph, checked);
    let rollout = roll_out(&mut graph, checked, pools);
    clean_up(&mut graph, checked, rollout);
    graph.build()
}

fn backoff() -> Retry {
    Retry::exponential(millis(100)).max_delay(secs(5))
}

/// For a task that waits: its timeout bounds the wait, and errors get as long as elsewhere.
fn patient() -> Retry {
    backoff().severe_after(secs(30))
}

fn is_workerless(op: &Operation) -> bool {
    op.input.is_workerless()
}

fn is_hibernated(op: &Operation) -> bool {
    op.input.shoot.is_hibernated()
}

#[derive(Clone, Copy)]
struct Checked {
    desired: Handle<Desired>,
    shoot: Handle<Client>,
}

fn check(graph: &mut Graph<Operation>) -> Checked {
    // A wrong address should be reported in seconds.
    let briefly = || backoff().attempts(6).within(secs(40));
    let desired = graph
        .task("inspect-seed")
        .label("Reading the seed and rendering the configs")
        .retry(briefly())
        .run(inspect::inspect);
    let shoot = graph
        .task("connect-shoot")
        .label("Connecting to the shoot")
        .skip_if(NO_POOLS, is_workerless)
        .skip_if(HIBERNATED, is_hibernated)
        .retry(briefly())
        .input(desired)
        .run(connect::connect);
    Checked { desired, shoot }
}

fn configure_pools(graph: &mut Graph<Operation>, checked: Checked) -> Handle<Items<PoolResults>> {
    let cluster = graph
        .task("deploy-cluster")
        .label("Deploying the Cluster")
        .after(checked.shoot)
        .input(checked.desired)
        .run(cluster::deploy);
    let access = graph
        .task("deploy-access-secret")
        .label("Requesting the downloader's token")
        .after(checked.shoot)
        .skip_if(NO_POOLS, is_workerless)
        .run(tokens::deploy_access_secret);
    graph
        .task("deploy-osc")
        .label("Deploying operating system configs")
        .after(cluster)
        .after(access)
        .skip_if(NO_POOLS, is_workerless)
        .retry(patient())
        .timeout(mins(3))
        .input(checked.desired)
        .for_each(|op, desired| {
            let pools = op.input.shoot.pools().iter().enumerate();
            Ok(pools.map(|(index, pool)| (pool.name.clone(), (desired.clone(), index))).collect())
        })
        .run(|op, pool| async move { configs::deploy(&op, &pool.0, pool.1).await })
}

#[derive(Clone, Copy)]
struct Rollout {
    executor: Handle<Executor>,
    nodes: Handle<Items<()>>,
}

fn roll_out(
    graph: &mut Graph<Operation>,
    checked: Checked,
    pools: Handle<Items<PoolResults>>,
) -> Rollout {
    let executor = deploy_executor(graph, checked, pools);
    let delivered = graph
        .task("wait-for-executor")
        .label("Waiting until the shoot has the scripts")
        .skip_if(NO_POOLS, is_workerless)
        .skip_if(HIBERNATED, is_hibernated)
        .retry(Retry::never())
        .timeout(LONGEST_ROLLOUT)
        .input(executor)
        .run(executor::wait_until_healthy);
    let machines = deploy_machines(graph, checked, pools, executor);
    let nodes = graph
        .task("wait-for-nodes")
        .label("Waiting until the nodes report their checksum")
        .after(delivered)
        .after(machines)
        .skip_if(NO_POOLS, is_workerless)
        .skip_if(HIBERNATED, is_hibernated)
        .retry(backoff().attempts(3))
        .input(checked.shoot)
        .input(executor)
        .for_each(|_, shoot, executor: Arc<Executor>| {
            let pools = executor.current.iter();
            Ok(pools
                .map(|pool| (pool.script.pool().to_owned(), (shoot.clone(), pool.clone())))
                .collect())
        })
        .run(|op, pool| async move { nodes::wait_for_pool(&op, &pool.0, &pool.1).await });
    Rollout { executor, nodes }
}

fn deploy_executor(
    graph: &mut Graph<Operation>,
    checked: Checked,
    pools: Handle<Items<PoolResults>>,
) -> Handle<Executor> {
    let token = graph
        .task("deploy-bootstrap-token")
        .label("Deploying today's bootstrap token")
        .skip_if("no shared bootstrap token was asked for", |op| !op.options.bootstrap_token)
        .input(checked.shoot)
        .run(tokens::deploy_bootstrap_token);
    graph
        .task("deploy-executor")
        .label("Deploying the executor scripts")
        .skip_if(NO_POOLS, is_workerless)
        .skip_if(HIBERNATED, is_hibernated)
        .retry(patient())
        .timeout(mins(3))
        .input(checked.desired)
        .input(pools)
        .input(token.optional())
        .run(executor::deploy)
}

fn deploy_machines(
    graph: &mut Graph<Operation>,
    checked: Checked,
    pools: Handle<Items<PoolResults>>,
    executor: Handle<Executor>,
) -> Handle<()> {
    let request = graph
        .task("deploy-worker")
        .label("Deploying the Worker")
        .after(executor)
        .skip_if(NO_POOLS, is_workerless)
        .input(checked.desired)
        .input(pools)
        .run(worker::deploy);
    graph
        .task("wait-for-worker")
        .label("Waiting for the machines")
        .skip_if(NO_POOLS, is_workerless)
        .retry(Retry::never())
        .timeout(mins(10))
        .input(request)
        .run(worker::wait_until_ready)
}

fn clean_up(graph: &mut Graph<Operation>, checked: Checked, rollout: Rollout) {
    let remaining = graph
        .task("release-old-scripts")
        .label("Releasing scripts that no machine needs")
        .after(rollout.nodes)
        .skip_if(NO_POOLS, is_workerless)
        .skip_if(HIBERNATED, is_hibernated)
        .retry(patient())
        .timeout(mins(3))
        .input(checked.shoot)
        .input(rollout.executor)
        .run(cleanup::release_scripts);
    graph
        .task("delete-stale-osc")
        .label("Deleting stale configs")
        .retry(patient())
        .timeout(mins(3))
        .input(checked.desired)
        .input(remaining)
        .run(cleanup::delete_configs);
    graph
        .task("delete-stale-secrets")
        .label("Deleting stale secrets")
        .input(remaining)
        .run(cleanup::delete_secrets);
}
