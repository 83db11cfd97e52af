use flow::{Graph, MistakeKind};

use crate::support::*;

#[test]
fn all_mistakes_are_reported_together() {
    let foreign = Graph::<()>::new("other").task("x").join();
    let mut graph = Graph::<()>::new("broken");
    graph.task("deploy").join();
    graph.task("deploy").join();
    graph.task("wait").after("deplyo").join();
    graph.task("a").after("c").join();
    graph.task("b").after("a").join();
    graph.task("c").after("b").join();
    graph.task("stranger").after(foreign).join();
    graph.task("x/y").join();
    drop(graph.task("idle"));
    assert_eq!(
        graph.build().unwrap_err().to_string(),
        r#"flow "broken" has 6 mistakes:
  - task "stranger" uses a handle of another graph
  - "x/y" cannot be a task's id, which is any non-empty text without "/"
  - two tasks have the id "deploy"
  - task "wait" needs "deplyo", which does not exist; did you mean "deploy"?
  - task "idle" has no action: end it with `run` or `join`
  - tasks wait for each other in a cycle: "a" -> "c" -> "b" -> "a""#
    );
}

fn cycle(graph: Graph) -> Vec<String> {
    match graph.build().unwrap_err().mistakes() {
        [mistake] => match mistake.kind() {
            MistakeKind::Cycle { path, .. } => path.clone(),
            other => panic!("{other:?}"),
        },
        others => panic!("{others:?}"),
    }
}

#[test]
fn a_task_cannot_need_itself_or_its_own_group() {
    let mut graph = Graph::new("loop");
    graph.task("a").after("a").join();
    assert_eq!(cycle(graph), ["a", "a"]);

    let mut graph = Graph::new("loop");
    let group = graph.task("group").group();
    let outside = graph.task("outside").after(group).join();
    graph.task("member").inside(group).after(outside).join();
    assert_eq!(cycle(graph), ["group", "group/member", "outside", "group"]);
}

#[test]
fn a_huge_cycle_gives_a_short_message() {
    let mut graph = Graph::<()>::new("ring");
    for task in 0..20_000 {
        graph.task(task.to_string()).after(((task + 1) % 20_000).to_string()).join();
    }
    let error = graph.build().unwrap_err().to_string();
    assert!(error.len() < 400 && error.ends_with("19981 more"), "{error}");
}

#[test]
fn settings_that_cannot_apply_are_refused() {
    let inner = Graph::<()>::new("inner").build().unwrap();
    let mut graph = Graph::<()>::new("outer");
    let first = graph.task("first").run(ok);
    graph.task("tidy").input(first).always().run(|_, _| async { Ok(()) });
    let sub = graph.task("sub").spawn().subflow(&inner, |_| Ok(()));
    graph.rollback(sub, |_, _| async { Ok(()) });
    graph.task("group").teardown(ok).group();
    let error = graph.build().unwrap_err();
    let tasks: Vec<_> = error.mistakes().iter().map(|mistake| mistake.task().unwrap()).collect();
    assert_eq!(tasks, ["sub", "sub", "group", "tidy"], "{error}");
}

#[tokio::test]
async fn edges_by_id_may_point_forward_and_repeat() {
    let mut graph = Graph::new("data");
    graph.task("second").after("first").after("first").run(note);
    graph.task("first").run(note);
    let log = Log::default();
    let report = graph.build().unwrap().run(log.clone()).await;
    assert_eq!(log.lines(), ["first", "second"]);
    assert_eq!(report.task("second").unwrap().needs().count(), 1);
}

#[test]
fn wrong_inputs_do_not_compile() {
    trybuild::TestCases::new().compile_fail("tests/compile_fail/*.rs");
}

#[test]
fn flows_runs_and_reports_cross_threads() {
    fn sendable<T: Send + 'static>(_: &T) {}
    fn shareable<T: Send + Sync + Clone + 'static>() {}
    sendable(&Graph::<()>::new("empty").build().unwrap().run(()));
    shareable::<(flow::Flow, flow::Report, flow::Failure, flow::Monitor, flow::Retry, flow::Cx<()>)>(
    );
}

#[test]
fn a_fan_outs_output_can_cross_a_caught_panic() {
    fn unwind_safe<T: std::panic::UnwindSafe + std::panic::RefUnwindSafe>() {}
    unwind_safe::<flow::Items<u32>>();
}
