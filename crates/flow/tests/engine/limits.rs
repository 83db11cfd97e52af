use flow::testing::ReportAssertions;
use flow::{Flow, Graph, Limit, Outcome, Retry, State, secs};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn the_longest_remaining_path_goes_first() {
    let limit = Limit::new("api", 2);
    let build = |limit: Option<&Limit>| {
        let mut graph = Graph::<()>::new("ranked");
        let group =
            limit.into_iter().fold(graph.task("all"), |task, limit| task.limit(limit)).group();
        for id in ["x", "y", "z"] {
            graph.task(id).inside(group).run(|_| work(1));
        }
        ["a", "b", "c"].into_iter().fold(None, |last, id| {
            Some(graph.task(id).inside(group).after_all(last).run(|_| work(1)))
        });
        graph.build().unwrap()
    };
    for run in [build(None).run(()).concurrency(2), build(Some(&limit)).run(())] {
        let report = run.await;
        assert_eq!((times(&report, "all/a"), report.duration()), ((0, 1), secs(3)), "{report:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_task_that_waits_to_retry_holds_no_slot() {
    let limit = Limit::new("api", 1);
    let mut graph = Graph::<()>::new("pausing");
    let flaky = graph.task("flaky").limit(&limit).retry(Retry::every(secs(10)));
    flaky.run(|cx| async move { if cx.attempt() == 1 { Err("busy".into()) } else { Ok(()) } });
    graph.task("other").limit(&limit).run(|_| work(15));
    let report = graph.build().unwrap().run(()).concurrency(1).await;
    let spent = report.task("flaky").unwrap().time_spent();
    assert_eq!(
        (times(&report, "other"), spent.retrying, spent.queued),
        ((0, 15), secs(10), secs(5))
    );
}

fn limited(limits: [&Limit; 2]) -> Flow {
    let mut graph = Graph::new("limited");
    for id in ["a", "b"] {
        graph.task(id).limit(limits[0]).limit(limits[1]).run(|_| work(1));
    }
    graph.build().unwrap()
}

#[tokio::test(start_paused = true)]
async fn runs_share_limits_without_deadlock_and_take_turns() {
    let (left, right) = (Limit::new("left", 1), Limit::new("right", 1));
    let (first, second) =
        tokio::join!(limited([&left, &right]).run(()), limited([&right, &left]).run(()));
    assert_eq!(first.duration().max(second.duration()), secs(4));
    assert!(times(&second, "a").0 < 3 && (left.available(), right.available()) == (1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_subflow_holds_no_slot_of_its_own() {
    let limit = Limit::new("one", 1);
    let inner = limited([&limit, &limit]);
    let mut graph = Graph::<()>::new("outer");
    graph.task("each").limit(&limit).for_each(|_| Ok(vec![(1, ()), (2, ())])).subflow(&inner);
    assert_eq!(
        graph.build().unwrap().run(()).concurrency(1).await.assert_succeeded().duration(),
        secs(4)
    );
}

#[tokio::test(start_paused = true)]
async fn a_queued_task_names_its_limit_and_gives_up_its_place_when_cancelled() {
    let limit = Limit::new("cloud", 1);
    let mut holder = Graph::<()>::new("holder");
    holder.task("hold").limit(&limit).run(|_| work(10));
    let holder = tokio::spawn(holder.build().unwrap().run(()));
    after(1).await;
    let mut run = limited([&limit, &limit]).run(()).timeout(secs(3));
    let monitor = run.monitor();
    let run = tokio::spawn(run);
    after(1).await;
    let snapshot = monitor.snapshot();
    let task = snapshot.task("a").unwrap();
    assert_eq!(
        (task.state(), task.reason()),
        (State::Queued, Some("waiting for a slot of the limit \"cloud\""))
    );
    let report = run.await.unwrap();
    assert_eq!(
        report.assert_outcome(Outcome::TimedOut).task("a").unwrap().time_spent().queued,
        secs(3)
    );
    holder.await.unwrap().assert_succeeded();
    assert_eq!(limit.available(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_run_that_is_full_keeps_no_shared_slot_from_others() {
    let limit = Limit::new("shared", 1);
    let flow = limited([&limit, &limit]);
    let mut full = Graph::<()>::new("full");
    full.task("limited").limit(&limit).run(ok);
    full.task("long").run(|_| work(100));
    let full = full.build().unwrap().run(()).concurrency(1);
    let (_, _, last) = tokio::join!(biased; flow.run(()), full, flow.run(()));
    assert_eq!(last.duration(), secs(4));
}
