//! A limit on each run, and a named one that all runs share.

use flow::{Graph, Limit, TaskError, millis};

async fn call() -> Result<(), TaskError> {
    tokio::time::sleep(millis(20)).await;
    Ok(())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let cloud = Limit::new("cloud API", 3);
    let mut graph = Graph::<()>::new("provision");
    graph
        .task("disks")
        .limit(&cloud)
        .for_each(|_| Ok((1..=3).map(|disk| (disk, ())).collect()))
        .run(|_, _| call());
    // Declared last and started first: two more tasks depend on it.
    let network = graph.task("network").limit(&cloud).run(|_| call());
    let machine = graph.task("machine").after(network).limit(&cloud).run(|_| call());
    graph.task("register").after(machine).run(|_| call());
    let flow = graph.build()?;

    let (first, second) = tokio::join!(flow.run(()).concurrency(2), flow.run(()).concurrency(2));
    for report in [first, second] {
        for task in report.tasks() {
            println!("{:10} queued for {:3} ms", task.id(), task.time_spent().queued.as_millis());
        }
        println!();
        report.result()?;
    }
    Ok(())
}
