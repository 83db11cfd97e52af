use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use flow::testing::{Harness, ReportAssertions, paused};
use flow::{Flow, Graph, Outcome, Retry, TaskError, mins, secs};

use crate::support::*;

type Store = Mutex<BTreeMap<String, u32>>;

fn writes_then_waits() -> Flow<Store> {
    let mut graph = Graph::<Store>::new("deploy");
    let writes = graph.task("write").for_each(|_| Ok(vec![("a", 1), ("b", 2), ("c", 3)])).run(
        |cx, size| async move { Ok(cx.lock().unwrap().insert(cx.task_id().to_owned(), *size)) },
    );
    let wait = graph.task("wait").after(writes).retry(Retry::every(secs(5)).within(mins(10)));
    wait.run(|_| async { Err::<(), _>(TaskError::waiting("no cluster")) });
    graph.build().unwrap()
}

#[test]
fn parallel_writes_and_a_long_timeout_are_tested_in_any_order_without_waiting() {
    for seed in 0..20 {
        let store = Arc::new(Store::default());
        let report = paused(
            Harness::new(&writes_then_waits()).shuffle(seed).repeat_all().run(store.clone()),
        );
        assert_eq!(report.assert_failed("wait", "no cluster").duration(), mins(10));
        assert_eq!(store.lock().unwrap().values().collect::<Vec<_>>(), [&1, &2, &3]);
    }
}

#[test]
fn a_seed_decides_the_order_of_ready_tasks() {
    let mut graph = Graph::new("unordered");
    for id in 0..6 {
        graph.task(id.to_string()).run(note);
    }
    let (flow, log) = (graph.build().unwrap(), Log::default());
    let order = |seed| {
        paused(Harness::new(&flow).shuffle(seed).run(log.clone()))
            .result()
            .map(|()| log.take())
            .unwrap()
    };
    assert_eq!(order(1), order(1));
    assert_ne!(order(1), order(2));
}

#[test]
fn repeating_exposes_a_task_that_is_not_idempotent() {
    let mut graph = Graph::<Store>::new("create");
    graph.task("create").run(|cx| async move {
        cx.lock().unwrap().insert("x".into(), 1).map_or(Ok(()), |_| Err("already exists".into()))
    });
    let report =
        paused(Harness::new(&graph.build().unwrap()).repeat("create").run(Store::default()));
    report.assert_failed("create", "not idempotent: it failed when repeated: already exists");
}

#[test]
fn a_replacement_must_have_the_tasks_output_type() {
    let flow = writes_then_waits();
    paused(Harness::new(&flow).replace("wait", ok).run(Store::default())).assert_succeeded();
    paused(Harness::new(&flow).replace("write/a", ok).run(Store::default()))
        .assert_failed("write/a", "its replacement ()");
}

#[test]
#[should_panic(expected = "the harness names \"write/z\"")]
fn a_rule_for_no_task_fails_the_test() {
    paused(Harness::new(&writes_then_waits()).repeat("write/z").run(Store::default()))
        .assert_outcome(Outcome::Failed);
}

#[test]
fn assertions_fail_when_they_do_not_hold() {
    let report = paused(writes_then_waits().run(Store::default()));
    let wrong: [fn(&flow::Report) -> &flow::Report; 6] = [
        |report| report.assert_succeeded(),
        |report| report.assert_state("wait", flow::State::Skipped),
        |report| report.assert_attempts("wait", 1),
        |report| report.assert_failed("wait", "other text"),
        |report| report.assert_reason("write", ""),
        |report| report.assert_order("write/b", "write/a"),
    ];
    for assertion in wrong {
        assert!(
            std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| assertion(&report))).is_err()
        );
    }
}
