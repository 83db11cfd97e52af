//! Typed inputs, retries, waiting, conditions, an always-run task, and the report.

use flow::{Cx, Graph, Retry, TaskError, millis, secs};

struct Release {
    version: &'static str,
    deployed: &'static str,
}

/// Simulates a rollout that needs three looks.
async fn wait_for_rollout(cx: Cx<Release>) -> Result<(), TaskError> {
    match cx.attempt() {
        ready @ ..3 => Err(TaskError::waiting(format!("{ready} of 3 replicas are ready"))),
        _ => Ok(()),
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let mut graph = Graph::<Release>::new("release");
    let image = graph.task("build").run(|cx| async move { Ok(format!("shop:{}", cx.version)) });
    let is_current = graph.task("compare").run(|cx| async move { Ok(cx.version == cx.deployed) });
    let deploy = graph
        .task("deploy")
        .input(image)
        .skip_if_output(is_current, "this version is deployed", |is_current| *is_current)
        .retry(Retry::exponential(millis(10)).jitter(0.2).attempts(4))
        .run(|cx, image| async move {
            if cx.attempt() == 1 { Err("a simulated conflict".into()) } else { Ok(image.len()) }
        });
    let rollout = graph
        .task("wait")
        .after(deploy)
        .retry(Retry::every(millis(20)).within(secs(5)))
        .run(wait_for_rollout);
    graph.task("tidy").after(rollout).always().run(|_| async { Ok(()) });
    let flow = graph.build()?;

    for deployed in ["1.0", "1.1"] {
        let report = flow.run(Release { version: "1.1", deployed }).timeout(secs(30)).await;
        println!("{report:?}\n");
        report.result()?;
    }
    Ok(())
}
