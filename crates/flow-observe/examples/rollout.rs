//! A simulated rollout to 120 nodes with progress, a summary, traces, metrics and a page.
//!
//! `cargo run -p espalier-flow-observe --example rollout -- rollout.html`

use flow::{BuildError, Flow, Graph, Limit, Retry, TaskError, millis};
use flow_observe::metrics::Metrics;
use flow_observe::pictures::Picture;
use flow_observe::terminal::{Style, Terminal};
use flow_observe::traces::Traces;
use tokio::time::sleep;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let terminal = Terminal::stderr(Style::Auto);
    let (traces, metrics) = (Traces::from_env("rollout")?, Metrics::new());
    let above_progress = terminal.clone();
    let logs = tracing_subscriber::fmt::layer()
        .with_writer(move || above_progress.writer())
        .with_filter(Targets::new().with_target("flow_observe", LevelFilter::WARN));
    tracing_subscriber::registry().with(logs).with(traces.layer()).init();

    let report = rollout()?.run(()).observe(terminal.progress()).observe(metrics.observer()).await;
    report.flushed().await;

    terminal.summary(&report);
    if let Some(id) = traces.trace_id() {
        terminal.say(format_args!("trace: {id}"));
    }
    if let Some(path) = std::env::args_os().nth(1) {
        Picture::new(&report).save_html(path)?;
    }
    metrics
        .encode()
        .lines()
        .filter(|line| line.contains("_total"))
        .for_each(|line| println!("{line}"));
    Ok(())
}

fn rollout() -> Result<Flow, BuildError> {
    let mut graph = Graph::<()>::new("rollout");
    let image = graph.task("build").label("Building the image").run(|_| work(800));
    let push = graph.task("push").label("Pushing the image").after(image);
    let push = push.retry(Retry::every(millis(600))).run(|cx| async move {
        work(300).await?;
        if cx.attempt() < 3 { Err(TaskError::minor("the registry answered 503")) } else { Ok(()) }
    });
    let backup = graph.task("backup").label("Backing up etcd").run(|_| work(5000));
    let nodes = graph
        .task("update")
        .label("Updating nodes")
        .after(push)
        .limit(&Limit::new("surge", 60))
        .retry(Retry::every(millis(900)).attempts(4))
        .for_each(|_| Ok((0..120).map(|node| (format!("node-{node}"), node)).collect()))
        .run(|cx, node| async move {
            work(200).await?;
            if *node == 17 {
                return Err(TaskError::minor("the disk is full").with_code("ERR_DISK"));
            }
            cx.waiting(format!("{} pods are still being evicted", 2 + *node % 5));
            work(1000 + *node * 37 % 900).await
        });
    let verify = graph.task("verify").label("Verifying the cluster").after(nodes).after(backup);
    let verify = verify.run(|_| work(300));
    graph.task("announce").after(verify).run(|_| work(100));
    graph.task("unlock").label("Releasing the lock").after(verify).always().run(|_| work(150));
    graph.build()
}

async fn work(time: u64) -> Result<(), TaskError> {
    sleep(millis(time)).await;
    Ok(())
}
