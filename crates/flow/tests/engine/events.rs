use std::sync::mpsc;

use flow::testing::ReportAssertions;
use flow::{Event, EventKind, Graph, Outcome, Retry, millis, secs};
use serde_json::json;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn events_are_numbered_and_serializable() {
    let mut graph = Graph::<()>::new("tour");
    graph.task("each").retry(Retry::every(secs(1))).for_each(|_| Ok(vec![("x", ())])).run(
        |cx, _| async move {
            if cx.attempt() == 1 {
                return Err("busy".into());
            }
            cx.waiting("a node");
            after(2).await;
            cx.working();
            work(1).await
        },
    );
    let (sender, events) = mpsc::channel();
    let observer =
        move |event: &Event<'_>| sender.send(serde_json::to_value(event).unwrap()).unwrap();
    graph.build().unwrap().run(()).observe(observer).await.flushed().await;

    let events: Vec<_> = events.iter().collect();
    assert!(events.iter().zip(0..).all(|(event, number)| event["number"] == number));
    let kinds: Vec<_> = events.iter().map(|event| event["event"].as_str().unwrap()).collect();
    assert_eq!(
        kinds.join(" "),
        "run_started task_started tasks_added task_started task_retrying attempt_started task_waiting task_working task_ended task_ended run_ended"
    );
    let error = json!({"severity": "minor", "message": "busy", "codes": []});
    assert_eq!(
        events[2]["tasks"],
        json!([{"id": "each/x", "label": "x", "kind": "task", "needs": []}])
    );
    assert_eq!(
        events[6],
        json!({"number": 6, "at_ms": 1000.0, "event": "task_waiting", "task": "each/x", "state": "waiting", "attempts": 2, "error": error, "waiting": "a node"})
    );
    assert_eq!(
        events[10],
        json!({"number": 10, "at_ms": 4000.0, "event": "run_ended", "outcome": "succeeded"})
    );
}

#[tokio::test]
async fn a_stalled_or_broken_observer_neither_delays_the_run_nor_loses_an_end() {
    let mut graph = Graph::<()>::new("chatty");
    let flaky = graph.task("flaky").retry(Retry::every(millis(1)));
    flaky.run(|cx| async move { if cx.attempt() < 30 { Err("busy".into()) } else { Ok(()) } });
    graph.task("talker").run(|cx| async move {
        for update in 0..20_000 {
            cx.waiting(update.to_string());
            tokio::task::yield_now().await;
        }
        Ok(())
    });
    let ((release, gate), (sender, seen)) = (mpsc::channel::<()>(), mpsc::channel());
    let stalled = move |event: &Event<'_>| {
        let _ = gate.recv();
        sender
            .send((event.kind(), event.snapshot().task("flaky").unwrap().history().count()))
            .unwrap();
    };
    let report = graph
        .build()
        .unwrap()
        .run(())
        .observe(stalled)
        .observe(|_: &Event<'_>| panic!("broken"))
        .await;
    assert_eq!(report.assert_succeeded().task("flaky").unwrap().history().count(), 30);

    drop(release);
    report.flushed().await;
    let seen: Vec<_> = seen.try_iter().collect();
    let count = |kind| seen.iter().filter(|(seen, _)| *seen == kind).count();
    assert!(seen.len() < 10_000, "{} events were kept", seen.len());
    assert_eq!(
        (count(EventKind::TaskStarted), count(EventKind::TaskEnded), seen.last()),
        (2, 2, Some(&(EventKind::RunEnded, 30)))
    );
}

#[tokio::test(start_paused = true)]
async fn a_monitor_follows_the_run_to_its_end() {
    let mut graph = Graph::<()>::new("steps");
    (0..4).fold(None, |last, id| Some(graph.task(id.to_string()).after_all(last).run(|_| work(1))));
    let mut run = graph.build().unwrap().run(());
    let mut monitor = run.monitor();
    assert!(!monitor.snapshot().has_started());
    let follow = async {
        let mut percents = Vec::new();
        while monitor.changed().await {
            percents.push(monitor.snapshot().percent());
        }
        percents
    };
    let (_, percents) = tokio::join!(run, follow);
    assert_eq!(
        (percents, monitor.snapshot().outcome()),
        (vec![0, 25, 50, 75, 100], Some(Outcome::Succeeded))
    );
}
