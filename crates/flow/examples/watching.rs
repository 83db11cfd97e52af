//! Events as they happen, a live snapshot, and afterwards the critical path and each task's slack.

use flow::{Event, Graph, millis};
use tokio::time::sleep;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let mut graph = Graph::<()>::new("boot");
    let mut step = |id: &str, needs: &[&str], takes: u64| {
        graph.task(id).after_all(needs.iter().copied()).run(move |cx| async move {
            cx.waiting("a simulated machine");
            sleep(millis(takes)).await;
            Ok(())
        });
    };
    step("image", &[], 120);
    step("address", &[], 20);
    step("start", &["image", "address"], 30);

    let mut run = graph.build()?.run(()).observe(|event: &Event<'_>| println!("{event:?}"));
    let monitor = run.monitor();
    let run = tokio::spawn(run);
    sleep(millis(60)).await;
    let snapshot = monitor.snapshot();
    println!("at {}%: {snapshot:?}", snapshot.percent());

    let report = run.await?;
    report.flushed().await;
    println!(
        "critical path: {:?}",
        report.critical_path().iter().map(|task| task.id()).collect::<Vec<_>>()
    );
    for task in report.tasks() {
        println!("{} had {} ms of slack", task.id(), task.slack().unwrap_or_default().as_millis());
    }
    Ok(report.result()?)
}
