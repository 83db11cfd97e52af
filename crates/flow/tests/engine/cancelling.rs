use flow::testing::ReportAssertions;
use flow::{CancelToken, Cx, Graph, Outcome, Retry, State, millis, secs};

use crate::support::*;

async fn hold(cx: Cx<Log>) -> Done {
    let _held = OnDrop(Log::clone(&cx), "dropped");
    hang(cx).await
}

#[tokio::test(start_paused = true)]
async fn retries_end_at_the_runs_deadline_and_cleanup_has_its_own_budget() {
    let mut graph = Graph::<()>::new("deadline");
    let slow = graph.task("slow").retry(Retry::every(secs(1)).attempts(3)).run(|_| work(10));
    graph.task("cleanup").after(slow).always().run(|_| work(20));
    graph.task("stuck").after(slow).always().run(hang);
    graph.task("patient").after(slow).always().timeout(secs(90)).run(|_| work(60));
    graph.task("early").always().run(hang);
    let report = graph.build().unwrap().run(()).timeout(secs(5)).await;
    report
        .assert_outcome(Outcome::TimedOut)
        .assert_attempts("slow", 1)
        .assert_reason("slow", "the run timed out after 5s");
    report
        .assert_state("cleanup", State::Succeeded)
        .assert_state("patient", State::Succeeded)
        .assert_failed("stuck", "after 30s");
    assert_eq!(
        ["slow", "cleanup", "stuck", "early"].map(|id| times(&report, id)),
        [(0, 5), (5, 25), (5, 35), (0, 35)]
    );
    assert!(report.result().unwrap_err().is_timeout());
}

#[tokio::test(start_paused = true)]
async fn a_task_that_ignores_its_token_is_dropped_after_its_grace() {
    let mut graph = Graph::new("grace");
    let inline = graph.task("inline").grace(secs(3)).run(hold);
    let spawned = graph.task("spawned").spawn().run(hold);
    let next = graph.task("next").after(inline).after(spawned).run(note);
    graph.task("tidy").after(next).always().run(note);
    let log = Log::default();
    let report = graph.build().unwrap().run(log.clone()).cancel_on(after(2)).await;
    report.assert_outcome(Outcome::Cancelled).assert_state("next", State::Cancelled);
    assert_eq!((times(&report, "inline"), times(&report, "spawned")), ((0, 5), (0, 2)));
    assert_eq!(log.lines(), ["dropped", "dropped", "tidy"]);
}

#[tokio::test(start_paused = true)]
async fn a_task_past_its_own_deadline_fails_even_if_it_then_returns() {
    let mut graph = Graph::<()>::new("overrun");
    graph.task("late").timeout(secs(1)).grace(secs(10)).run(|_| work(3));
    graph
        .build()
        .unwrap()
        .run(())
        .await
        .assert_outcome(Outcome::Failed)
        .assert_failed("late", "timed out after 1s");
}

#[tokio::test]
async fn deadlines_hold_even_if_no_task_ever_suspends() {
    let stall = |_| async {
        std::thread::sleep(millis(20));
        Ok(())
    };
    let mut graph = Graph::<()>::new("busy");
    graph.task("own").timeout(millis(5)).run(stall);
    graph.build().unwrap().run(()).await.assert_failed("own", "timed out");

    let mut graph = Graph::<()>::new("busy");
    let first = graph.task("first").run(stall);
    graph.task("second").after(first).run(stall);
    graph
        .build()
        .unwrap()
        .run(())
        .timeout(millis(5))
        .await
        .assert_outcome(Outcome::TimedOut)
        .assert_attempts("second", 0);
}

#[tokio::test]
async fn a_run_counts_as_cancelled_exactly_when_something_was_cut_short() {
    let mut graph = Graph::<(CancelToken, bool)>::new("last");
    graph.task("last").run(|cx| async move {
        cx.0.cancel();
        if cx.1 { Ok(()) } else { Err("the token fired".into()) }
    });
    let flow = graph.build().unwrap();
    for (succeeds, outcome) in [(true, Outcome::Succeeded), (false, Outcome::Cancelled)] {
        let token = CancelToken::new();
        flow.run((token.clone(), succeeds)).cancel_on(token).await.assert_outcome(outcome);
    }
    let early = flow.run((CancelToken::new(), true)).cancel_on(async {}).await;
    early.assert_outcome(Outcome::Cancelled).assert_attempts("last", 0);
}

#[tokio::test(start_paused = true)]
async fn an_abort_stops_grace_periods_and_always_run_tasks() {
    let mut graph = Graph::<()>::new("abort");
    let slow = graph.task("slow").grace(secs(60)).run(hang);
    graph.task("running").always().run(hang);
    graph.task("pending").after(slow).always().run(ok);
    let report = graph.build().unwrap().run(()).timeout(secs(1)).abort_on(after(2)).await;
    report
        .assert_outcome(Outcome::TimedOut)
        .assert_reason("running", "aborted")
        .assert_attempts("pending", 0);
    assert_eq!(report.duration(), secs(2));
}

#[tokio::test(start_paused = true)]
async fn dropping_a_run_stops_its_tasks_and_tells_its_monitor() {
    let mut graph = Graph::new("dropped");
    let inline = graph.task("inline").grace(secs(60)).run(hold);
    graph.task("spawned").spawn().run(hold);
    graph.task("tidy").after(inline).always().run(note);
    let log = Log::default();
    let mut run = graph.build().unwrap().run(log.clone());
    let monitor = run.monitor();
    assert!(tokio::time::timeout(secs(1), run).await.is_err());
    after(1).await;
    assert_eq!(log.lines(), ["dropped", "dropped"]);
    let snapshot = monitor.snapshot();
    assert_eq!(snapshot.outcome(), Some(Outcome::Cancelled));
    assert!(snapshot.tasks().all(|task| task.state() == State::Cancelled), "{snapshot:?}");
}

#[tokio::test]
async fn a_blocking_task_sees_its_token_and_is_never_run_twice_at_once() {
    let (release, released) = std::sync::mpsc::channel::<()>();
    let mut graph = Graph::<std::sync::Mutex<std::sync::mpsc::Receiver<()>>>::new("threads");
    graph.task("polite").timeout(millis(10)).grace(secs(60)).run_blocking(|cx| {
        while !cx.is_cancelled() {
            std::thread::yield_now();
        }
        Ok(())
    });
    let stubborn = graph
        .task("stubborn")
        .attempt_timeout(millis(10))
        .retry(Retry::every(millis(1)).attempts(5));
    stubborn.run_blocking(|cx| Ok(cx.lock().unwrap().recv().is_ok()));
    let report = graph.build().unwrap().run(std::sync::Mutex::new(released)).await;
    drop(release);
    report
        .assert_failed("polite", "timed out")
        .assert_failed("stubborn", "timed out")
        .assert_attempts("stubborn", 1);
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_task_says_what_it_was_waiting_for() {
    let mut graph = Graph::<()>::new("nodes");
    graph.task("wait").spawn().run(|cx| async {
        flow::waiting("node-3 is outdated");
        hang(cx).await
    });
    let report = graph.build().unwrap().run(()).timeout(secs(60)).await;
    report.assert_reason("wait", "the run timed out after 1m; still waiting: node-3 is outdated");
    let error = report.result().unwrap_err();
    assert_eq!(
        error.to_string(),
        "flow \"nodes\" timed out after 1m: task \"wait\" was waiting: node-3 is outdated"
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_spawned_task_that_never_yields_cannot_hold_the_run() {
    let mut graph = Graph::<(CancelToken, std::sync::Barrier)>::new("hog");
    graph.task("hog").spawn().run(|cx| async move {
        cx.0.cancel();
        Ok(cx.1.wait().is_leader())
    });
    let context = std::sync::Arc::new((CancelToken::new(), std::sync::Barrier::new(2)));
    let run = graph.build().unwrap().run(context.clone()).abort_on(context.0.clone());
    // Keeps the other worker awake: an idle one would leave the timers to the one that is stuck.
    let awake = tokio::spawn(async {
        loop {
            tokio::task::yield_now().await;
        }
    });
    let report = run.await;
    context.1.wait();
    awake.abort();
    report.assert_reason("hog", "aborted");
}

#[tokio::test(start_paused = true)]
async fn a_severe_error_during_the_grace_period_is_kept() {
    let mut graph = Graph::<()>::new("late");
    let body = |cx| async { work(2).await.and(fail(cx).await) };
    graph
        .task("attempt")
        .attempt_timeout(secs(1))
        .grace(secs(5))
        .retry(Retry::every(secs(1)).attempts(3))
        .run(body);
    graph.task("task").timeout(secs(1)).grace(secs(5)).run(body);
    let report = graph.build().unwrap().run(()).await;
    report
        .assert_attempts("attempt", 1)
        .assert_failed("task", "timed out after 1s; last error: broken");
}
