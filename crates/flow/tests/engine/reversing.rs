use flow::journal::MemoryJournal;
use flow::testing::{Harness, ReportAssertions};
use flow::{Graph, Outcome, Report, Retry, State, TaskError, secs};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_teardown_runs_every_hook_in_reverse() {
    let mut inner = Graph::<Log>::new("inner");
    let config = inner.task("config").teardown(note).run(fail);
    inner.task("nodes").after(config).teardown(note).run(fail);
    let inner = inner.build().unwrap();

    let mut graph = Graph::<Log>::new("cluster");
    let network = graph.task("network").skip_if("forward only", |_| true).teardown(note).run(fail);
    let wait = graph.task("wait").after(network).run(fail);
    let pools = graph
        .task("pools")
        .input(wait.optional())
        .for_each(|log, _| Ok(vec![("a", log.clone())]))
        .subflow(&inner);
    let disks = graph.task("disks").after(pools).retry(Retry::every(secs(1)).attempts(2));
    disks.for_each(|_| Ok(vec![("d", ())])).teardown(|cx, _| note(cx)).run(|cx, _| fail(cx));
    let (flow, log) = (graph.build().unwrap(), Log::default());

    let flaky = Harness::new(&flow).fail_attempt("disks/d", 1, TaskError::minor("in use"));
    flaky.teardown(log.clone()).await.assert_succeeded().assert_reason("wait", "nothing to undo");
    assert_eq!(log.take(), ["disks/d", "pools/a/nodes", "pools/a/config", "network"]);

    let stuck = Harness::new(&flow)
        .fail("pools/a/nodes", TaskError::severe("finalizer"))
        .teardown(log.clone())
        .await;
    stuck.assert_outcome(Outcome::Failed).assert_state("network", State::Blocked);
}

#[tokio::test]
async fn a_teardown_never_silently_misses_items_that_need_outputs() {
    let mut graph = Graph::<Log>::new("derived");
    let list = graph.task("list").run(ok);
    graph
        .task("each")
        .input(list)
        .for_each(|_, _| Ok(vec![("x", ())]))
        .teardown(|cx, _| note(cx))
        .run(|cx, _| ok(cx));
    graph
        .task("whole")
        .input(list)
        .teardown(note)
        .for_each(|_, _| Ok(vec![("x", ())]))
        .run(|cx, _| ok(cx));
    let log = Log::default();
    graph
        .build()
        .unwrap()
        .teardown(log.clone())
        .await
        .assert_failed("each", "make its inputs optional");
    assert_eq!(log.lines(), ["whole"]);
}

#[tokio::test]
async fn a_rollback_undoes_what_succeeded_given_its_output() {
    let mut graph = Graph::<Log>::new("trip");
    let hotel = graph.task("hotel").run_once(|_| async { Ok(41) });
    let seats = graph.task("seats").after(hotel).for_each(|_| Ok(vec![("a", 1), ("b", 2)]));
    let seats =
        seats.run(|_, seat| async move { if *seat == 1 { Ok(7) } else { Err("taken".into()) } });
    let car = graph.task("car").after(seats).run(|_| async { Ok(9) });
    let undo = |cx: flow::Cx<Log>, booking: std::sync::Arc<i32>| async move {
        cx.push(format!("{} {booking}", cx.task_id()));
        Ok(())
    };
    graph.rollback(hotel, undo).rollback_each(seats, undo).rollback(car, undo);
    let (flow, log, journal) = (graph.build().unwrap(), Log::default(), MemoryJournal::new());

    let report = flow.run(log.clone()).journal(journal.clone(), "key").await;
    report.rollback().await.assert_succeeded().assert_reason("car", "had not succeeded");
    assert_eq!(log.lines(), ["seats/a 7", "hotel 41"]);
    flow.run(log).journal(journal, "key").await.assert_attempts("hotel", 1);

    let stored: Report = serde_json::from_str(&serde_json::to_string(&report).unwrap()).unwrap();
    stored.rollback().await.assert_outcome(Outcome::Failed);
}
