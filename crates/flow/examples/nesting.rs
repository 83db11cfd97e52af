//! A group, a subflow that is used twice, a fan-out and defaults. Prints the run as DOT.

use flow::{BuildError, Flow, Graph, Retry, millis, secs};

struct Pool {
    name: String,
    size: u32,
}

/// Brings up one pool, and returns how many nodes it has.
fn pool_flow() -> Result<Flow<Pool, u32>, BuildError> {
    let mut graph = Graph::<Pool>::new("pool");
    graph.default_retry(Retry::every(millis(50)).within(secs(5)));
    let config =
        graph.task("config").run(|pool| async move { Ok(format!("config-{}", pool.name)) });
    let nodes = graph.task("nodes").after(config).run(|pool| async move { Ok(pool.size) });
    graph.build_with_output(nodes)
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let pool = pool_flow()?;
    let mut graph = Graph::<Vec<(&str, u32)>>::new("cluster");
    graph.default_timeout(secs(10));

    let network = graph.task("network").group();
    graph.task("dns").inside(network).run(|_| async { Ok(()) });
    graph.task("routes").inside(network).run(|_| async { Ok(()) });

    let system = graph
        .task("system")
        .after(network)
        .subflow(&pool, |_| Ok(Pool { name: "system".into(), size: 2 }));
    let workers = graph
        .task("workers")
        .after(network)
        .for_each(|pools| {
            Ok(pools.iter().map(|&(name, size)| (name, Pool { name: name.into(), size })).collect())
        })
        .subflow(&pool);
    let total = graph
        .task("count")
        .input(system)
        .input(workers)
        .run(|_, system, workers| async move { Ok(*system + workers.values().sum::<u32>()) });

    let report = graph.build()?.run(vec![("cpu", 3), ("gpu", 1)]).await;
    report.result()?;
    eprintln!("nodes: {:?}", report.output(total));
    print!("{}", report.dot());
    Ok(())
}
