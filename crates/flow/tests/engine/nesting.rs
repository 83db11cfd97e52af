use flow::testing::ReportAssertions;
use flow::{Flow, Graph, Outcome, Retry, State, TaskError, secs};

use crate::support::*;

fn doubler() -> Flow<u64, u64> {
    let mut graph = Graph::<u64>::new("doubler");
    let read = graph.task("read").run(|cx| async move { work(1).await.map(|()| *cx) });
    let double = graph
        .task("double")
        .input(read)
        .run(|_, number| async move { number.checked_mul(2).ok_or("overflow".into()) });
    graph.build_with_output(double).unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_group_acts_as_one_dependency() {
    let mut graph = Graph::<bool>::new("grouped");
    let before = graph.task("before").run(|_| work(1));
    let group = graph.task("group").after(before).skip_if("not wanted", |wanted| !wanted).group();
    let quick = graph.task("quick").inside(group).run(|_| work(1));
    graph.task("slow").inside(group).run(|_| work(5));
    graph.task("after-member").after(quick).run(ok);
    graph.task("after-group").after(group).run(ok);
    let flow = graph.build().unwrap();

    let report = flow.run(true).await;
    assert_eq!(
        ["group", "after-member", "after-group"].map(|id| times(&report, id)),
        [(1, 6), (2, 2), (6, 6)]
    );
    flow.run(false)
        .await
        .assert_reason("group/slow", "not wanted")
        .assert_order("before", "after-group");
}

#[tokio::test(start_paused = true)]
async fn a_subflow_has_a_typed_input_and_output_and_can_be_used_twice() {
    let doubler = doubler();
    let mut graph = Graph::<u64>::new("outer");
    let twice = graph.task("twice").subflow(&doubler, |&number| Ok(number));
    let fourfold = graph.task("fourfold").input(twice).subflow(&doubler, |_, twice| Ok(*twice));
    let flow = graph.build().unwrap();

    let report = flow.run(3).await;
    assert_eq!(
        (report.output(fourfold).as_deref(), times(&report, "fourfold/read")),
        (Some(&12), (1, 2))
    );

    let report = flow.run(u64::MAX).await;
    report
        .assert_failed("twice", "task \"twice/double\": overflow")
        .assert_state("fourfold/read", State::Blocked);
    assert_eq!(
        report.failures().iter().map(|task| task.id()).collect::<Vec<_>>(),
        ["twice/double"]
    );
}

#[tokio::test(start_paused = true)]
async fn subflows_and_fan_outs_nest_deeply() {
    let (mut wrapped, mut fanned) = (doubler(), doubler());
    for _ in 0..400 {
        let mut graph = Graph::<u64>::new("wrap");
        let inner = graph.task("s").subflow(&wrapped, |&number| Ok(number + 1));
        wrapped = graph.build_with_output(inner).unwrap();
    }
    for _ in 0..3000 {
        let mut graph = Graph::<u64>::new("fan");
        let items = graph.task("f").for_each(|&number| Ok(vec![("i", number)])).subflow(&fanned);
        let only = graph
            .task("o")
            .input(items)
            .run(|_, items| async move { Ok(items.values().sum::<u64>()) });
        fanned = graph.build_with_output(only).unwrap();
    }
    for (flow, expected) in [(wrapped, 802), (fanned, 2)] {
        let mut graph = Graph::<()>::new("top");
        let result = graph.task("top").subflow(&flow, |_| Ok(1));
        let report = graph.build().unwrap().run(()).await;
        assert_eq!(report.output(result).as_deref(), Some(&expected));
        assert_eq!(report.tasks().count(), report.len());
    }
}

#[tokio::test(start_paused = true)]
async fn each_item_is_a_task_with_its_own_retries() {
    let mut graph = Graph::<()>::new("pools");
    let names = graph.task("list").run(|_| async { Ok(vec!["cpu", "a/b%", "off"]) });
    let pools = graph
        .task("pool")
        .label("Deploying")
        .input(names)
        .retry(Retry::every(secs(1)).attempts(2))
        .for_each(|_, names| Ok(names.iter().map(|&name| (name, name)).collect()))
        .run(|cx, name| async move {
            match (*name, cx.attempt()) {
                ("cpu", 1) => Err("busy".into()),
                ("off", _) => Err(TaskError::skip("off")),
                _ => Ok(name.len()),
            }
        });
    graph.task("done").after(pools).run(ok);
    let report = graph.build().unwrap().run(()).await;
    report.assert_succeeded().assert_attempts("pool/cpu", 2).assert_order("pool/cpu", "done");
    let ids: Vec<_> = report.tasks().map(|task| task.id()).collect();
    assert_eq!(ids, ["list", "pool", "pool/cpu", "pool/a%2Fb%25", "pool/off", "done"]);
    assert_eq!(report.task("pool/a%2Fb%25").unwrap().label(), "Deploying: a/b%");
    assert_eq!(
        report.output(pools).unwrap().iter().collect::<Vec<_>>(),
        [("cpu", &3), ("a/b%", &4)]
    );
}

#[tokio::test]
async fn a_fan_out_may_be_empty_and_needs_distinct_keys() {
    let mut graph = Graph::<Vec<&str>>::new("keys");
    graph
        .task("each")
        .for_each(|keys| Ok(keys.iter().map(|&key| (key, ())).collect()))
        .run(|cx, _| ok(cx));
    let flow = graph.build().unwrap();
    flow.run(vec![]).await.assert_state("each", State::Succeeded);
    flow.run(vec!["a", "b", "a"]).await.assert_failed("each", "two items have the key \"a\"");
    flow.run(vec![""]).await.assert_failed("each", "empty key");
}

#[tokio::test(start_paused = true)]
async fn a_group_past_its_deadline_fails_and_names_what_was_stuck() {
    let mut graph = Graph::<()>::new("overdue");
    let group = graph.task("group").timeout(secs(5)).group();
    let stuck = graph.task("stuck").inside(group).run(|cx| async {
        cx.waiting("no answer");
        hang(cx).await
    });
    graph.task("tidy").inside(group).after(stuck).always().run(|_| work(1));
    graph.task("outside").after(stuck).run(ok);
    graph.task("unrelated").run(|_| work(10));
    let report = graph.build().unwrap().run(()).await;
    report
        .assert_outcome(Outcome::Failed)
        .assert_failed("group", "timed out after 5s; \"group/stuck\" waiting: no answer");
    report
        .assert_state("group/stuck", State::Cancelled)
        .assert_state("group/tidy", State::Succeeded);
    report.assert_state("outside", State::Blocked).assert_state("unrelated", State::Succeeded);
}

#[tokio::test(start_paused = true)]
async fn an_always_run_subflow_runs_whole_after_a_cancel() {
    let mut graph = Graph::<()>::new("finally");
    let main = graph.task("main").run(hang);
    let tidy = graph.task("tidy").after(main).always().subflow(&doubler(), |_| Ok(2));
    let report = graph.build().unwrap().run(()).cancel_on(after(1)).await;
    assert_eq!((report.outcome(), report.output(tidy).as_deref()), (Outcome::Cancelled, Some(&4)));
}

#[tokio::test]
async fn blocking_passes_through_the_members_of_an_always_run_group() {
    let mut graph = Graph::<()>::new("through");
    let broken = graph.task("broken").run(fail);
    let group = graph.task("group").after(broken).always().group();
    let first = graph.task("first").inside(group).run(ok);
    graph.task("second").inside(group).after(first).run(ok);
    graph.task("outside").after(first).run(ok);
    let report = graph.build().unwrap().run(()).await;
    report.assert_state("group/second", State::Succeeded).assert_state("outside", State::Blocked);
}
