use flow::testing::ReportAssertions;
use flow::{Graph, Outcome, State, TaskError, secs};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_task_starts_the_moment_its_own_dependencies_end() {
    let mut graph = Graph::<()>::new("no-layers");
    let quick = graph.task("quick").run(|_| work(1));
    let slow = graph.task("slow").run(|_| work(10));
    let next = graph.task("next").after(quick).run(|_| work(2));
    graph.task("last").after(next).after(slow).run(|_| work(1));
    let report = graph.build().unwrap().run(()).await;
    assert_eq!((times(&report, "next"), times(&report, "last")), ((1, 3), (10, 11)));
}

#[tokio::test(start_paused = true)]
async fn one_flow_runs_many_times_at_once_with_typed_outputs() {
    let mut graph = Graph::<u64>::new("sum");
    let number = graph.task("number").run(|cx| async move { work(*cx).await.map(|()| *cx) });
    let unit = graph.task("unit").run(|_| async { Ok("s") });
    let text = graph
        .task("text")
        .input(number)
        .input(unit)
        .run(|_, number, unit| async move { Ok(format!("{number}{unit}")) });
    let flow = graph.build().unwrap();
    let (first, second) = tokio::join!(flow.run(5), flow.run(2));
    assert_eq!((first.output(text).unwrap().as_str(), first.duration()), ("5s", secs(5)));
    assert_eq!((second.output(text).unwrap().as_str(), second.duration()), ("2s", secs(2)));
    assert!(
        first
            .output(Graph::<u64>::new("other").task("number").run(|_| async { Ok(1_u64) }))
            .is_none()
    );
}

#[tokio::test]
async fn a_skipped_task_keeps_its_place_and_is_not_called_a_success() {
    let mut graph = Graph::new("chain");
    let a = graph.task("a").run(note);
    let b = graph.task("b").after(a).skip_if("switched off", |_| true).run(note);
    graph.task("c").after(b).run(note);
    let log = Log::default();
    let report = graph.build().unwrap().run(log.clone()).await;
    report.assert_succeeded().assert_state("b", State::Skipped).assert_reason("b", "switched off");
    assert_eq!(log.lines(), ["a", "c"]);
}

#[tokio::test]
async fn a_skip_spreads_only_along_required_inputs() {
    let mut graph = Graph::<()>::new("inputs");
    let source =
        graph.task("source").run(|_| async { Err::<u8, _>(TaskError::skip("nothing to read")) });
    let required = graph.task("required").input(source).run(|_, value| async move { Ok(*value) });
    graph.task("further").input(required).run(|_, _| async { Ok(()) });
    let optional = graph
        .task("optional")
        .input(source.optional())
        .run(|_, value| async move { Ok(value.is_none()) });
    let report = graph.build().unwrap().run(()).await;
    report
        .assert_succeeded()
        .assert_reason("source", "nothing to read")
        .assert_reason("further", "input \"required\" was skipped");
    assert_eq!(report.output(optional).as_deref(), Some(&true));
}

#[tokio::test]
async fn a_condition_reads_what_an_earlier_task_found() {
    let mut graph = Graph::<u8>::new("conditional");
    let changes = graph.task("diff").run(|cx| async move { Ok(*cx) });
    graph.task("apply").skip_if_output(changes, "nothing changed", |changes| *changes == 0).run(ok);
    graph
        .task("odd")
        .skip_with(|&changes| if changes == 0 { Ok(None) } else { Err("cannot tell".into()) })
        .run(ok);
    let flow = graph.build().unwrap();
    flow.run(0).await.assert_succeeded().assert_reason("apply", "nothing changed");
    flow.run(3).await.assert_state("apply", State::Succeeded).assert_failed("odd", "cannot tell");
}

#[tokio::test(start_paused = true)]
async fn a_doomed_flow_waits_for_its_siblings_only_without_fail_fast() {
    let mut graph = Graph::<()>::new("doomed");
    let a = graph.task("a").run(|cx| async { work(1).await.and(fail(cx).await) });
    graph.task("b").grace(secs(5)).run(|cx| async move {
        tokio::select! {
            done = work(3600) => done,
            () = cx.cancelled() => work(2).await.and(Err("stopped".into())),
        }
    });
    graph.task("c").after(a).run(ok);
    let flow = graph.build().unwrap();

    let patient = flow.run(()).await;
    patient
        .assert_outcome(Outcome::Failed)
        .assert_state("b", State::Succeeded)
        .assert_state("c", State::Blocked);

    let fast = flow.run(()).fail_fast().await;
    fast.assert_outcome(Outcome::Failed)
        .assert_state("b", State::Cancelled)
        .assert_state("c", State::Blocked);
    assert_eq!((fast.task("b").unwrap().cause().unwrap().id(), fast.duration()), ("a", secs(3)));
}

#[tokio::test(start_paused = true)]
async fn a_panic_fails_its_task_and_nothing_else() {
    struct Grenade;
    impl Drop for Grenade {
        fn drop(&mut self) {
            panic!("in a destructor");
        }
    }
    let mut graph = Graph::<()>::new("panics");
    let inline = graph
        .task("inline")
        .run(|_| async { work(1).await.map(|()| -> u8 { panic!("index {}", 7) }) });
    graph
        .task("spawned")
        .spawn()
        .run(|_| async { work(1).await.map(|()| -> u8 { panic!("far away") }) });
    graph.task("blocking").run_blocking(|_| -> Done { panic!("on a thread") });
    graph.task("condition").skip_if("never", |_| panic!("undecided")).run(ok);
    graph.task("dropped").timeout(secs(1)).run(|cx| async {
        let _held = Grenade;
        hang(cx).await
    });
    graph.task("dependent").after(inline).run(ok);
    graph.task("sibling").run(|_| work(5));
    let mut other = Graph::<()>::new("other");
    other.task("calm").run(|_| work(5));

    let (report, other) =
        tokio::join!(graph.build().unwrap().run(()), other.build().unwrap().run(()));
    report.assert_failed("inline", "panicked: index 7").assert_failed("spawned", "far away");
    report
        .assert_failed("blocking", "on a thread")
        .assert_failed("condition", "undecided")
        .assert_failed("dropped", "timed out");
    report.assert_state("dependent", State::Blocked).assert_state("sibling", State::Succeeded);
    assert!(report.result().unwrap_err().is_severe());
    other.assert_succeeded();
}

#[tokio::test]
async fn blocking_passes_through_skips_and_always_run_tasks() {
    let mut graph = Graph::<()>::new("blocked");
    let root = graph.task("root").run(fail);
    let off = graph.task("off").after(root).skip_if("off", |_| true).run(ok);
    let tidy = graph
        .task("tidy")
        .input(off.optional())
        .always()
        .run(|_, off| async move { Ok(off.is_none()) });
    graph.task("last").after(tidy).run(ok);
    let report = graph.build().unwrap().run(()).await;
    report
        .assert_state("off", State::Blocked)
        .assert_state("last", State::Blocked)
        .assert_reason("last", "\"root\" failed");
    assert_eq!(report.output(tidy).as_deref(), Some(&true));
}

#[tokio::test]
async fn only_runs_a_task_and_its_ancestors() {
    let mut graph = Graph::new("partial");
    let base = graph.task("base").run(note);
    let group = graph.task("group").after(base).group();
    let wanted = graph.task("wanted").inside(group).run(note);
    graph.task("other").inside(group).run(note);
    graph.task("later").after(wanted).run(note);
    let (flow, log) = (graph.build().unwrap(), Log::default());

    flow.only(["group/wanted"])
        .unwrap()
        .run(log.clone())
        .await
        .assert_succeeded()
        .assert_reason("later", "not selected");
    assert_eq!(log.take(), ["base", "group/wanted"]);
    flow.only(["group"]).unwrap().run(log.clone()).await.assert_succeeded();
    assert_eq!(log.take(), ["base", "group/wanted", "group/other"]);
    assert!(
        flow.only(["wanted"]).unwrap_err().to_string().ends_with("did you mean \"group/wanted\"?")
    );
}

#[tokio::test]
async fn a_dry_run_evaluates_what_it_can_and_runs_nothing() {
    let mut graph = Graph::new("rehearsal");
    let first = graph.task("first").run(note);
    graph.task("off").skip_if("switched off", |_| true).run(note);
    graph
        .task("unknown")
        .skip_if_output(first.optional(), "no output", |first| first.is_none())
        .run(note);
    graph.task("known").for_each(|_| Ok(vec![("x", ())])).run(|cx, _| note(cx));
    graph.task("derived").input(first).for_each(|_, _| Ok(vec![("x", ())])).run(|cx, _| note(cx));
    let log = Log::default();
    let report = graph.build().unwrap().run(log.clone()).dry_run().await;
    report.assert_succeeded().assert_reason("off", "switched off");
    for id in ["first", "unknown", "known", "known/x", "derived"] {
        report.assert_reason(id, "dry run");
    }
    assert_eq!((log.lines().len(), report.len()), (0, 6));
}

#[tokio::test]
async fn a_long_chain_needs_no_stack_and_lets_other_tasks_run() {
    let mut graph = Graph::<Log>::new("deep");
    let first = graph.task("first").run(note);
    let last = (0..50_000).fold(first, |last, id| graph.task(id.to_string()).after(last).run(ok));
    graph.task("last").after(last).run(note);
    let log = Log::default();
    let run = graph.build().unwrap().run(log.clone());
    let neighbour = log.clone();
    tokio::spawn(async move { neighbour.push("neighbour") });
    assert_eq!(run.await.critical_path().len(), 50_002);
    assert_eq!(log.lines().last().unwrap(), "last");
    assert_eq!(log.lines().len(), 3);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn spawned_tasks_run_in_parallel() {
    let mut graph = Graph::<std::sync::Barrier>::new("parallel");
    for id in ["left", "right"] {
        graph.task(id).spawn().run(|cx| async move { Ok(cx.wait().is_leader()) });
    }
    graph.build().unwrap().run(std::sync::Barrier::new(2)).await.assert_succeeded();
}

#[tokio::test]
async fn an_empty_flow_succeeds() {
    let report = Graph::<()>::new("empty").build().unwrap().run(()).await;
    assert_eq!((report.outcome(), report.percent()), (Outcome::Succeeded, 100));
}
