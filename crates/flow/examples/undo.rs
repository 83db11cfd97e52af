//! The same graph in reverse: rolling back a failed run, and tearing everything down.

use std::sync::Arc;

use flow::{Cx, Graph, TaskError};

async fn release(cx: Cx<()>, id: Arc<String>) -> Result<(), TaskError> {
    println!("rollback: releasing the {} {id}", cx.task_id());
    Ok(())
}

async fn delete(cx: Cx<()>) -> Result<(), TaskError> {
    println!("teardown: deleting any {}", cx.task_id());
    Ok(())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let mut graph = Graph::<()>::new("machine");
    let network = graph.task("network").teardown(delete).run(|_| async { Ok("net-17".to_owned()) });
    let disk = graph
        .task("disk")
        .after(network)
        .teardown(delete)
        .run(|_| async { Ok("disk-4".to_owned()) });
    let server = graph
        .task("server")
        .after(disk)
        .teardown(delete)
        .run(|_| async { Err(TaskError::severe("a simulated quota")) });
    graph.rollback(network, release).rollback(disk, release).rollback(server, release);
    let flow = graph.build()?;

    let report = flow.run(()).await;
    if let Err(error) = report.result() {
        println!("{error}");
        report.rollback().await.result()?;
    }
    Ok(flow.teardown(()).await.result()?)
}
