use std::io;

use flow::{Cx, Graph, Retry, TaskError, secs};
use tracing::Instrument;

use crate::support::*;

impl io::Write for Log {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.push(String::from_utf8_lossy(line).trim());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

async fn speak(cx: Cx<&'static str>) -> Done {
    after(1).await;
    tracing::info!("hello from {} {}", *cx, cx.task_id());
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn every_line_sits_under_its_own_object_flow_and_task() {
    let log = Log::default();
    let writer = log.clone();
    let subscriber = tracing_subscriber::fmt()
        .with_writer(move || writer.clone())
        .with_ansi(false)
        .with_target(false)
        .without_time();
    let _guard = tracing::subscriber::set_default(subscriber.finish());
    // With one subscriber, tracing would let other tests' threads decide that our call sites are off.
    let _second = tracing::Dispatch::new(tracing_subscriber::registry());

    let mut graph = Graph::new("demo");
    graph.task("inline").run(speak);
    graph.task("each").spawn().for_each(|_| Ok(vec![("x", ())])).run(|cx, _| speak(cx));
    graph.task("off").skip_if("switched off", |_| true).run(speak);
    let patient = graph.task("patient").retry(Retry::every(secs(1)));
    patient.run(|cx| async move {
        if cx.attempt() < 3 { Err(TaskError::waiting("soon")) } else { Ok(()) }
    });
    let flow = graph.build().unwrap();
    let reconcile = |name| flow.run(name).instrument(tracing::info_span!("object", name));
    let _reports = tokio::join!(reconcile("a"), reconcile("b"));

    let lines = log.lines();
    for name in ["a", "b"] {
        let run = format!("INFO object{{name=\"{name}\"}}:run{{flow=\"demo\"}}");
        for expected in [
            format!("{run}:task{{task=\"inline\"}}: hello from {name} inline"),
            format!(
                "{run}:task{{task=\"each\"}}:task{{task=\"each/x\"}}: hello from {name} each/x"
            ),
            format!("{run}:task{{task=\"off\"}}: task skipped reason=\"switched off\""),
        ] {
            assert!(lines.contains(&expected), "no {expected} in {lines:#?}");
        }
    }
    assert!(
        !lines.iter().any(|line| line.contains("soon")),
        "waiting was logged as an error: {lines:#?}"
    );
}
