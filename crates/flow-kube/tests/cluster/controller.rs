//! When the controller runs a flow, and when it stops one.

use std::{sync::Arc, time::Instant};

use flow::{TaskError, millis, mins};
use flow_kube::{
    Controller, Owned,
    status::{OperationState::*, OperationType},
};
use futures::{StreamExt, TryStreamExt};
use kube::{Api, ResourceExt, core::WatchEvent, runtime::reflector::ObjectRef};
use serde_json::json;

use crate::{
    support::{Fault, Faults, config_map, eventually, in_time, is_watch, put},
    widget::{Bench, Job, Widget, obey, single_task, start},
};

#[tokio::test]
async fn a_new_generation_cancels_the_run_which_ends_first_and_never_speaks_for_it() {
    let bench = Bench::new().await;
    let _running = start(bench.controller(single_task(obey)));
    bench.wish("a", "hang").await;
    bench.status("a", |it| it.conditions[0].message.contains("quota</b> is full")).await;

    let edited = bench.wish("a", "severe").await;
    let mut history = bench
        .widgets
        .watch(&Default::default(), &edited.resource_version().unwrap())
        .await
        .unwrap()
        .boxed();
    while let Some(WatchEvent::Modified(widget)) = in_time(history.try_next()).await.unwrap() {
        let status = widget.status.unwrap();
        assert!(!status.is("Ready") && status.observed_generation == Some(2), "{status:?}");
        if status.is("Stalled") {
            break;
        }
    }
    assert_eq!(bench.log.lines(), ["a hang", "a stopped", "a severe"]);
}

#[tokio::test]
async fn its_own_status_writes_start_nothing_but_an_edit_does() {
    let bench = Bench::new().await;
    let _running = start(bench.controller(single_task(obey)).backoff(mins(60), mins(60)));
    bench.wish("a", "minor").await;
    let status = bench.state("a", Error).await;
    assert_eq!(status.last_errors[0].description, "failure number 1");
    assert!(status.is("Reconciling") && !status.is("Stalled"));
    bench.catch_up().await;
    assert_eq!(bench.log.count("a minor"), 1);

    bench.wish("a", "fine").await;
    assert!(bench.state("a", Succeeded).await.last_errors.is_empty());
}

#[tokio::test]
async fn each_object_backs_off_by_itself_and_starts_over_after_a_success() {
    let bench = Bench::new().await;
    let flow = single_task(|job| async move {
        match (job.wish(), job.note("ran")) {
            ("x", 1..=4 | 6) | ("y", 1) => Err(TaskError::minor("flaky")),
            _ => Ok(()),
        }
    });
    let _running = start(bench.controller(flow).backoff(millis(100), millis(400)));
    let delays = async |name, count| -> Vec<u64> {
        let events = bench.events(name, count).await;
        let delay =
            |note: &String| note.split_once("next attempt in ")?.1.split_once("ms")?.0.parse().ok();
        // Rounding up takes out the jitter.
        events.iter().filter_map(delay).map(|delay: u64| delay.next_multiple_of(100)).collect()
    };
    let begun = Instant::now();
    bench.wish("x", "x").await;
    bench.log.reaches("x ran", 3).await;
    bench.wish("y", "y").await;
    bench.state("x", Succeeded).await;
    assert!(begun.elapsed() >= millis(990));
    bench.set_metadata("x", json!({"labels": {"same": "generation"}})).await;
    assert_eq!(delays("x", 6).await, [100, 200, 400, 400, 100]);
    assert_eq!(delays("y", 1).await, [100]);
}

#[tokio::test]
async fn a_severe_failure_waits_for_the_retry_annotation() {
    let bench = Bench::new().await;
    let _running = start(bench.controller(single_task(obey)).backoff(millis(1), millis(1)));
    bench.wish("a", "severe").await;
    let status = bench.state("a", Failed).await;
    assert!(status.is("Stalled"));
    assert_eq!(status.last_errors[0].task_id.as_deref(), Some("work"));
    assert_eq!(status.last_errors[0].codes, ["ERR_HOPE"]);
    assert!(bench.events("a", 1).await[0].starts_with("Failed: "));

    for runs in 1..=2 {
        bench.catch_up().await;
        assert_eq!(bench.log.count("a severe"), runs);
        bench.set_metadata("a", json!({"annotations": {"espalier.dev/retry": "true"}})).await;
        bench.log.reaches("a severe", runs + 1).await;
        assert!(bench.widgets.get("a").await.unwrap().annotations().is_empty());
    }
}

#[tokio::test]
async fn a_resync_retries_the_stalled_and_writes_nothing_for_the_healthy() {
    let bench = Bench::new().await;
    let user = bench.plot.user("controller").await;
    let _running =
        start(bench.controller_with(user.client().unwrap(), single_task(obey)).resync(millis(50)));
    bench.wish("a", "fine").await;
    assert_eq!(
        bench.state("a", Succeeded).await.last_operation.unwrap().type_,
        OperationType::Create
    );
    assert!(bench.events("a", 1).await[0].starts_with("Succeeded: "));
    let (writes, runs) = (bench.plot.writes(&user).len(), bench.log.count("a fine"));
    bench.log.reaches("a fine", runs + 3).await;
    assert_eq!(bench.plot.writes(&user).len(), writes);

    bench.wish("a", "severe").await;
    bench.log.reaches("a severe", 2).await;
}

#[tokio::test]
async fn a_shutdown_cancels_the_run_and_waits_for_it() {
    let bench = Bench::new().await;
    let flow =
        single_task(|job| async move { obey(job).await.and(Err(TaskError::minor("cut short"))) });
    let running = start(bench.controller(flow));
    bench.wish("a", "hang").await;
    bench.log.reaches("a hang", 1).await;
    running.stop().await;
    assert_eq!(bench.log.lines(), ["a hang", "a stopped"]);
    let status = bench.widgets.get("a").await.unwrap().status.unwrap();
    assert_eq!(status.last_operation.unwrap().state, Aborted);
}

#[tokio::test]
async fn only_selected_objects_run_and_leaving_the_shard_cancels() {
    let bench = Bench::new().await;
    for (name, shard) in [("other", "b"), ("declined", "a"), ("ours", "a")] {
        bench.wish(name, "hang").await;
        bench.set_metadata(name, json!({"labels": {"shard": shard}})).await;
    }
    let controller = bench.controller(single_task(obey)).selector("shard=a");
    let running = start(controller.only_if(|widget| widget.name_any() != "declined"));
    bench.state("ours", Processing).await;
    bench.set_metadata("ours", json!({"labels": {"shard": "b"}})).await;
    bench.log.reaches("ours stopped", 1).await;
    running.stop().await;
    assert_eq!(bench.log.lines(), ["ours hang", "ours stopped"]);
    assert!(bench.widgets.get("declined").await.unwrap().status.is_none());
    assert!(!bench.widgets.get("ours").await.unwrap().status.unwrap().is("Ready"));
}

#[tokio::test]
async fn a_change_to_a_referenced_or_an_owned_object_starts_a_run() {
    let bench = Bench::new().await;
    let (maps, namespace) = (bench.plot.config_maps(), bench.plot.namespace.clone());
    let settings =
        move |widget: &Widget| Some(ObjectRef::new(&widget.spec.wish).within(&namespace));
    let _running = start(
        bench.controller(single_task(obey)).references(maps.clone(), settings).owns(maps.clone()),
    );
    let owned = Owned::by(&bench.wish("a", "settings").await, "test").unwrap();
    bench.state("a", Succeeded).await;
    owned.apply(&maps, config_map("child", "")).await.unwrap();
    put(&maps, "unrelated", "").await;
    bench.catch_up().await;
    assert_eq!(bench.log.count("a settings"), 1);

    put(&maps, "settings", "new").await;
    bench.log.reaches("a settings", 2).await;
    maps.delete("child", &Default::default()).await.unwrap();
    bench.log.reaches("a settings", 3).await;
}

#[tokio::test]
async fn a_context_that_fails_or_panics_fails_only_its_object() {
    let bench = Bench::new().await;
    let log = bench.log.clone();
    let context = move |widget: Arc<Widget>| {
        assert_ne!(widget.spec.wish, "panic", "a bug");
        let job = Job { widget, log: log.clone() };
        async move {
            if job.wish() == "refuse" { Err(TaskError::severe("no such profile")) } else { Ok(job) }
        }
    };
    let _running =
        start(Controller::new("widgets", bench.widgets.clone(), single_task(obey), context));
    for (wish, expected) in [("refuse", "no such profile"), ("panic", "a bug")] {
        bench.wish(wish, wish).await;
        assert!(bench.state(wish, Failed).await.last_errors[0].description.contains(expected));
    }
    bench.catch_up().await;
}

#[tokio::test]
async fn a_run_whose_result_could_not_be_written_is_repeated() {
    let bench = Bench::new().await;
    let (faults, client) = Faults::before(bench.plot.admin.clone());
    faults.set(|request| match request.uri().path().ends_with("/status") {
        true => Fault::Answer(500, json!({"code": 500})),
        false => Fault::None,
    });
    let _running =
        start(bench.controller_with(client, single_task(obey)).backoff(millis(10), millis(10)));
    bench.wish("a", "fine").await;
    eventually("a second run", async || bench.log.count("a fine") > 1).await;
    faults.set(|_| Fault::None);
    bench.state("a", Succeeded).await;
}

#[tokio::test]
async fn a_controller_that_cannot_watch_ends_with_the_cause() {
    let bench = Bench::new().await;
    let api = Api::namespaced(bench.plot.admin.clone(), &bench.plot.namespace);
    let controller = Controller::new("widgets", api, single_task(obey), bench.context())
        .selector("not a selector");
    let error = in_time(controller.run(std::future::pending::<()>())).await.unwrap_err();
    assert!(error.to_string().contains("unable to parse requirement"), "{error}");
}

#[tokio::test]
async fn an_object_that_does_not_parse_fails_alone() {
    #[derive(Clone, Debug, kube::Resource, serde::Deserialize)]
    #[resource(inherit = Widget)]
    struct Picky {
        metadata: kube::api::ObjectMeta,
        spec: std::collections::HashMap<String, std::net::IpAddr>,
    }
    let bench = Bench::new().await;
    bench.wish("bad", "no address").await;
    bench.wish("good", "127.0.0.1").await;
    let api = Api::<Picky>::namespaced(bench.plot.admin.clone(), &bench.plot.namespace);
    let flow = flow::Graph::<usize>::new("empty").build().unwrap();
    let controller = Controller::new("picky", api, flow, async |picky| Ok(picky.spec.len()));
    tokio::spawn(controller.run(std::future::pending::<()>()));
    bench.state("good", Succeeded).await;
    let error = bench.state("bad", Failed).await.last_errors.remove(0).description;
    assert_eq!(error, "cannot parse the object: invalid IP address syntax");
}

#[tokio::test]
async fn a_declined_object_is_judged_again_when_its_status_changes() {
    let bench = Bench::new().await;
    let log = bench.log.clone();
    let has_status = move |widget: &Widget| log.note("judged") > 0 && widget.status.is_some();
    let _running = start(bench.controller(single_task(obey)).only_if(has_status));
    bench.wish("a", "fine").await;
    bench.log.reaches("judged", 1).await;
    let patch = kube::api::Patch::Merge(json!({"status": {"observedGeneration": 0}}));
    bench.widgets.patch_status("a", &Default::default(), &patch).await.unwrap();
    bench.state("a", Succeeded).await;
}

#[tokio::test]
async fn a_refused_status_does_not_hide_a_minor_failure_or_stop_its_retries() {
    let bench = Bench::new().await;
    let (faults, client) = Faults::before(bench.plot.admin.clone());
    faults.set(|request| match request.uri().path().ends_with("/status") {
        true => Fault::Answer(422, json!({"code": 422})),
        false => Fault::None,
    });
    let _running =
        start(bench.controller_with(client, single_task(obey)).backoff(millis(50), millis(50)));
    bench.wish("a", "minor").await;
    assert!(bench.events("a", 2).await[1].ends_with("failure number 2"));
}

#[tokio::test]
async fn an_object_that_left_the_shard_unseen_is_not_run_again() {
    let bench = Bench::new().await;
    bench.wish("a", "minor").await;
    bench.set_metadata("a", json!({"labels": {"shard": "a"}})).await;
    let ((faults, client), log) = (Faults::before(bench.plot.admin.clone()), bench.log.clone());
    faults.set(move |request| {
        if request.method().is_safe() && request.uri().path().ends_with("/widgets/a") {
            log.note("read");
        }
        if is_watch(request) { Fault::Hang } else { Fault::None }
    });
    let controller = bench.controller_with(client, single_task(obey)).selector("shard=a");
    let _running = start(controller.backoff(millis(50), millis(50)));
    bench.log.reaches("a minor", 1).await;
    bench.set_metadata("a", json!({"labels": {"shard": "b"}})).await;
    let (reads, runs) = (bench.log.count("read"), bench.log.count("a minor"));
    bench.log.reaches("read", reads + 4).await;
    assert!(bench.log.count("a minor") <= runs + 1, "only a run that had begun may still end");
}
