//! Tests a flow with a ten-minute wait, with no cluster and in no time.

use flow::testing::{Harness, ReportAssertions, paused};
use flow::{Graph, Retry, State, TaskError, mins, secs};

fn main() -> anyhow::Result<()> {
    let mut graph = Graph::<()>::new("deploy");
    graph.default_retry(Retry::every(secs(5)).within(mins(10)));
    let apply = graph.task("apply").run(|_| async { Ok(()) });
    let wait = graph
        .task("wait")
        .after(apply)
        .run(|_| async { Err::<(), _>(TaskError::waiting("there is no cluster")) });
    graph.task("announce").after(wait).run(|_| async { Ok(()) });
    let flow = graph.build()?;

    let stuck = paused(flow.run(()));
    stuck.assert_failed("wait", "timed out after 10m").assert_state("announce", State::Blocked);
    println!("{stuck:?}");

    for seed in 0..10 {
        let harness = Harness::new(&flow)
            .replace("wait", |_| async { Ok(()) })
            .fail_attempt("apply", 1, TaskError::minor("conflict"))
            .repeat_all()
            .shuffle(seed);
        paused(harness.run(()))
            .assert_succeeded()
            .assert_attempts("apply", 2)
            .assert_order("apply", "announce");
    }
    Ok(())
}
