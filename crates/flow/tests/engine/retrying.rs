use std::io;

use anyhow::Context as _;
use flow::testing::ReportAssertions;
use flow::{Cx, Graph, Report, ResultExt, Retry, Severity, State, TaskError, millis, mins, secs};

use crate::support::*;

async fn refuse(cx: Cx<()>) -> Done {
    Err(TaskError::minor(format!("refused {}", cx.attempt())).with_code("ERR_BUSY"))
}

async fn run_one<F, Fut>(retry: Retry, body: F) -> Report
where
    F: FnOnce(Cx<()>) -> Fut + Clone + Send + Sync + 'static,
    Fut: Future<Output = Done> + Send + 'static,
{
    let mut graph = Graph::new("one");
    graph.task("task").retry(retry).run(body);
    graph.build().unwrap().run(()).await
}

#[tokio::test(start_paused = true)]
async fn exhausted_retries_keep_the_last_error_and_its_severity() {
    let report = run_one(Retry::exponential(secs(1)).max_delay(secs(3)).attempts(5), refuse).await;
    assert_eq!(attempt_starts(&report, "task"), [0, 1, 3, 6, 9].map(secs));
    let error = report.task("task").unwrap().error().unwrap();
    assert_eq!(
        (error.message().as_str(), error.severity(), error.codes()),
        ("refused 5", Severity::Minor, &["ERR_BUSY".to_owned()][..])
    );
}

#[tokio::test(start_paused = true)]
async fn jitter_varies_the_pauses_within_its_bounds() {
    let starts = attempt_starts(
        &run_one(Retry::every(secs(10)).jitter(0.5).attempts(50), refuse).await,
        "task",
    );
    let pauses: std::collections::BTreeSet<_> =
        starts.windows(2).map(|pair| pair[1] - pair[0]).collect();
    assert!(
        pauses.len() > 10 && pauses.iter().all(|pause| (secs(5)..=millis(15_001)).contains(pause)),
        "{pauses:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_hint_lengthens_the_pause() {
    let report = run_one(Retry::every(secs(1)).attempts(2), |_| async {
        Err(TaskError::minor("slow down").retry_after(secs(7)))
    })
    .await;
    assert_eq!(attempt_starts(&report, "task"), [0, 7].map(secs));
    assert_eq!(report.result().unwrap_err().retry_after(), Some(secs(7)));
}

#[tokio::test(start_paused = true)]
async fn a_severe_error_ends_every_retry_loop_around_it() {
    let report = run_one(Retry::every(secs(1)).within(mins(1)), |_| async {
        let denied =
            || async { Err::<(), _>(io::Error::from(io::ErrorKind::PermissionDenied)).severe() };
        let inner = Retry::every(secs(1)).within(mins(1)).run(denied).await;
        Ok(inner.map_err(io::Error::other).context("reading the key")?)
    })
    .await;
    report.assert_attempts("task", 1);
    let error = report.result().unwrap_err();
    assert_eq!(
        error.message(),
        "flow \"one\" failed: task \"task\": reading the key: permission denied"
    );
    assert!(
        error.is_severe()
            && report.duration().is_zero()
            && error.downcast_ref::<io::Error>().is_some()
    );
}

#[test]
fn severity_and_codes_survive_a_bare_anyhow_and_can_be_overruled() {
    let failure = || flow::Failure::from(TaskError::severe("bad spec").with_code("ERR_SPEC"));
    let wrapped = flow::Failure::from(TaskError::from(anyhow::Error::new(failure())));
    assert_eq!(
        (wrapped.severity(), wrapped.codes().len(), wrapped.message().as_str()),
        (Severity::Severe, 1, "bad spec")
    );
    assert!(!Err::<(), _>(failure()).minor().unwrap_err().is_severe());
    assert!(!TaskError::from(io::Error::other("plain")).is_severe());
}

#[tokio::test(start_paused = true)]
async fn minor_errors_turn_severe_past_the_threshold() {
    let by_time = run_one(Retry::every(secs(5)).severe_after(secs(30)), refuse).await;
    assert_eq!(message(&by_time, "task"), "still failing after 30s: refused 7");
    let by_count = run_one(Retry::every(secs(5)).severe_after_errors(2), refuse).await;
    assert_eq!(message(&by_count, "task"), "failed 3 times: refused 3");
    assert!(
        by_time.result().unwrap_err().is_severe() && by_count.result().unwrap_err().is_severe()
    );
}

#[tokio::test(start_paused = true)]
async fn waiting_is_no_error_and_erases_none() {
    let policy = Retry::every(secs(5)).within(secs(30)).severe_after_errors(1);
    let report = run_one(policy, |cx| async move {
        if cx.attempt() == 1 { refuse(cx).await } else { Err(TaskError::waiting("2 of 3 nodes")) }
    })
    .await;
    assert_eq!(
        message(&report, "task"),
        "timed out after 30s; still waiting: 2 of 3 nodes; last error: refused 1"
    );
    let task = report.task("task").unwrap();
    assert_eq!(
        (task.attempts(), task.time_spent().retrying, task.time_spent().waiting),
        (6, secs(5), secs(25))
    );
    assert_eq!(task.history().filter(|attempt| attempt.error.is_some()).count(), 1);
    assert!(task.error().is_some_and(|error| error.is_timeout()
        && !error.is_severe()
        && error.codes() == ["ERR_BUSY"]));
}

#[tokio::test(start_paused = true)]
async fn a_retrying_task_shows_its_attempts_and_latest_error() {
    let mut graph = Graph::new("stuck");
    graph.task("task").retry(Retry::every(secs(5)).within(mins(10))).run(refuse);
    let mut run = graph.build().unwrap().run(());
    let monitor = run.monitor();
    let run = tokio::spawn(run);
    after(12).await;
    let snapshot = monitor.snapshot();
    let task = snapshot.task("task").unwrap();
    assert_eq!(
        (task.state(), task.attempts(), task.next_attempt()),
        (State::Retrying, 3, Some(secs(15)))
    );
    assert_eq!(
        (task.error().unwrap().message().as_str(), task.duration()),
        ("refused 3", secs(12))
    );
    assert_eq!(
        message(&run.await.unwrap(), "task"),
        "timed out after 10m; last error: refused 120"
    );
}

#[tokio::test(start_paused = true)]
async fn an_attempts_timeout_is_retried_and_keeps_the_last_real_error() {
    let mut graph = Graph::new("deadlines");
    let body = |cx: Cx<()>| async move {
        if cx.attempt() == 1 { refuse(cx).await } else { hang(cx).await }
    };
    graph
        .task("task")
        .retry(Retry::every(secs(1)))
        .attempt_timeout(secs(2))
        .timeout(secs(8))
        .run(body);
    let report = graph.build().unwrap().run(()).await;
    assert_eq!(attempt_starts(&report, "task"), [0, 1, 4, 7].map(secs));
    assert_eq!(message(&report, "task"), "timed out after 8s; last error: refused 1");
}

#[tokio::test(start_paused = true)]
async fn defaults_yield_to_a_tasks_own_settings() {
    let mut graph = Graph::new("defaults");
    graph.task("plain").run(refuse);
    graph.task("single").retry(Retry::never()).run(refuse);
    graph.task("long").timeout(mins(5)).run(hang);
    graph.task("own").retry(Retry::every(secs(5)).within(mins(2))).run(refuse);
    graph.task("endless").retry(Retry::every(secs(5))).run(refuse);
    graph.task("items").for_each(|_| Ok(vec![("x", ())])).run(|cx, _| refuse(cx));
    graph.default_retry(Retry::every(secs(5)).within(secs(30))).default_timeout(mins(1));
    let report = graph.build().unwrap().run(()).await;
    let ends =
        ["plain", "single", "long", "own", "endless", "items/x"].map(|id| times(&report, id).1);
    assert_eq!(ends, [30, 0, 300, 120, 60, 30]);
}

#[tokio::test(start_paused = true)]
async fn a_retry_loop_inside_a_task_says_why_it_is_stuck() {
    let mut graph = Graph::<()>::new("nested");
    graph.task("task").timeout(secs(9)).run(|_| async {
        Ok(Retry::every(secs(2)).run(|| async { Err::<(), _>("no route".into()) }).await?)
    });
    assert_eq!(
        message(&graph.build().unwrap().run(()).await, "task"),
        "timed out after 9s; still waiting: no route"
    );
}

#[tokio::test(start_paused = true)]
async fn retries_without_a_pause_still_reach_their_deadline() {
    run_one(Retry::every(secs(0)).within(millis(50)), refuse)
        .await
        .assert_failed("task", "timed out")
        .assert_attempts("task", 50);
}

#[tokio::test(start_paused = true)]
async fn backoff_policies_and_errors_are_accepted() {
    let policy = backoff::ExponentialBackoffBuilder::new()
        .with_initial_interval(secs(1))
        .with_multiplier(3.0)
        .with_randomization_factor(0.0)
        .with_max_elapsed_time(Some(secs(20)))
        .build();
    assert_eq!(
        attempt_starts(&run_one(policy.into(), refuse).await, "task"),
        [0, 1, 4, 13].map(secs)
    );

    let report = run_one(
        Retry::from_backoff(|| backoff::backoff::Constant::new(secs(2))),
        |cx| async move {
            Err(TaskError::from_backoff(match cx.attempt() {
                1 => backoff::Error::transient("busy"),
                2 => backoff::Error::retry_after("later", secs(5)),
                _ => backoff::Error::permanent("gone"),
            }))
        },
    )
    .await;
    assert_eq!(attempt_starts(&report, "task"), [0, 2, 7].map(secs));
    assert!(report.result().unwrap_err().is_severe());
}

#[tokio::test(start_paused = true)]
async fn listed_pauses_are_capped_and_end_the_retries() {
    let report =
        run_one(Retry::with_delays(|| [secs(1), secs(9)]).max_delay(secs(4)), refuse).await;
    assert_eq!(attempt_starts(&report, "task"), [0, 1, 5].map(secs));
}
