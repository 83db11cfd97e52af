use flow::{Graph, TaskError, mins};
use flow_kube::{
    finalizer,
    status::{OperationState::*, OperationType},
    wait,
};
use kube::ResourceExt;
use serde_json::json;

use crate::{
    support::{eventually, in_time},
    widget::{Bench, Job, obey, single_task, start},
};

const FINALIZER: &str = "test.example.com/teardown";

#[tokio::test]
async fn a_deletion_cancels_the_run_and_only_a_successful_teardown_lets_the_object_go() {
    let bench = Bench::new().await;
    let teardown = single_task(|job| async move {
        if job.note("teardown") == 1 { Err(TaskError::minor("still in use")) } else { Ok(()) }
    });
    let controller = bench.controller(single_task(obey)).backoff(mins(60), mins(60));
    let _running = start(controller.teardown(FINALIZER, teardown, bench.context()));
    bench.wish("a", "hang").await;
    bench.log.reaches("a hang", 1).await;
    assert!(
        finalizer::add(&bench.plot.admin, &bench.widgets.get("a").await.unwrap(), "other.io/x")
            .await
            .unwrap()
    );

    bench.widgets.delete("a", &Default::default()).await.unwrap();
    assert_eq!(bench.state("a", Error).await.last_operation.unwrap().type_, OperationType::Delete);
    assert_eq!(bench.log.lines(), ["a hang", "a stopped", "a teardown"]);
    let widget = bench.widgets.get("a").await.unwrap();
    assert_eq!(widget.finalizers(), [FINALIZER, "other.io/x"]);
    assert!(!finalizer::add(&bench.plot.admin, &widget, "late.io/x").await.unwrap());

    bench.set_metadata("a", json!({"annotations": {"espalier.dev/retry": "true"}})).await;
    let only_the_other =
        async || bench.widgets.get("a").await.unwrap().finalizers() == ["other.io/x"];
    eventually("our finalizer is gone", only_the_other).await;
    finalizer::remove(&bench.plot.admin, &widget, "other.io/x").await.unwrap();
    assert!(bench.widgets.get_opt("a").await.unwrap().is_none());
    assert_eq!(bench.log.count("a teardown"), 2);
}

#[tokio::test]
async fn a_deletion_during_downtime_runs_the_hooks_in_reverse() {
    let bench = Bench::new().await;
    let mut graph = Graph::<Job>::new("test");
    let undo = |what| {
        move |job: flow::Cx<Job>| async move {
            job.note(what);
            Ok(())
        }
    };
    let first = graph.task("first").teardown(undo("undid first")).run(|_| async { Ok(()) });
    graph.task("second").after(first).teardown(undo("undid second")).run(|_| async { Ok(()) });
    let flow = graph.build().unwrap();
    let controller = || bench.controller(flow.clone()).teardown_hooks(FINALIZER);

    let running = start(controller());
    bench.wish("a", "").await;
    bench.state("a", Succeeded).await;
    running.stop().await;
    bench.widgets.delete("a", &Default::default()).await.unwrap();
    let _running = start(controller());
    in_time(wait::deleted(&bench.widgets, "a")).await.unwrap();
    assert_eq!(bench.log.lines(), ["a undid second", "a undid first"]);
}
