//! The console of a real controller.

use std::net::SocketAddr;

use flow::{TaskError, secs};
use flow_kube::{
    Controller, Endpoints, Lease,
    status::OperationState::{Error, Failed, Processing, Succeeded},
};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{ResourceExt, api::Patch};
use serde_json::{Value, json};

use crate::{
    endpoints::request,
    support::eventually,
    widget::{Fixture, Running, Widget, obey, single_task, start},
};

async fn with_console(controller: Controller<Widget>) -> (Running, SocketAddr) {
    let endpoints = Endpoints::loopback(0).await.unwrap().console();
    let address = endpoints.address();
    (start(controller.endpoints(endpoints)), address)
}

async fn get(address: SocketAddr, path: &str) -> Value {
    let response = request(address, &format!("GET /api/objects{path}"), "localhost").await;
    serde_json::from_str(response.split_once("\r\n\r\n").unwrap().1).unwrap()
}

/// Waits until the list is this, as `name:state` in its order.
async fn lists(address: SocketAddr, expected: &str) {
    eventually(expected, async || {
        let line = |it: &Value| format!("{}:{}", it["name"], it["state"]).replace('"', "");
        let listed = get(address, "").await;
        listed["objects"].as_array().unwrap().iter().map(line).eq(expected.split_whitespace())
    })
    .await;
}

#[tokio::test]
async fn an_object_that_only_another_finalizer_holds_is_waiting() {
    let fixture = Fixture::new().await;
    let (_running, address) = with_console(fixture.controller(single_task(obey))).await;
    fixture.wish("a", "severe").await;
    lists(address, "a:stalled").await;
    let api = fixture.test.api::<Widget>();
    let hold = Patch::Merge(json!({"metadata": {"finalizers": ["example.com/other"]}}));
    api.patch("a", &Default::default(), &hold).await.unwrap();
    api.delete("a", &Default::default()).await.unwrap();
    lists(address, "a:waiting").await;
}

#[tokio::test]
async fn each_state_is_listed_with_its_cause_and_its_runs() {
    let fixture = Fixture::new().await;
    let controller = fixture
        .controller(single_task(obey))
        .paused_if(|it| it.spec.wish == "pause")
        .only_if(|it| it.spec.wish != "not ours");
    let (_running, address) = with_console(controller).await;
    fixture.wish("a", "pause").await;
    fixture.wish("z", "not ours").await;
    for (name, wish, state) in [
        ("b", "fine", Succeeded),
        ("c", "hang", Processing),
        ("d", "minor", Error),
        ("e", "fine", Succeeded),
        ("e", "severe", Failed),
    ] {
        fixture.wish(name, wish).await;
        fixture.state(name, state).await;
    }
    lists(address, "e:stalled d:failing c:waiting a:paused b:ready").await;

    let namespace = &fixture.test.namespace;
    assert_eq!(get(address, "").await["objects"][0]["reason"], "hopeless");
    let failed = get(address, &format!("/{namespace}/e/runs/last-failed")).await;
    let about = ["outcome", "subject", "generation", "trigger"].map(|key| &failed[key]);
    assert_eq!(json!(about), json!(["failed", format!("Widget {namespace}/e"), 2, "edit"]));
    assert_eq!(get(address, &format!("/{namespace}/e/runs/last-succeeded")).await["generation"], 1);
    let current = get(address, &format!("/{namespace}/c/runs/current")).await;
    assert_eq!(current["tasks"][0]["waiting"], "<b>quota</b> is full");
    let metrics = request(address, "GET /metrics", "localhost").await;
    assert!(
        metrics.contains(r#"flow_objects{controller="widgets",state="stalled"} 1"#),
        "{metrics}"
    );

    fixture.widgets.delete("d", &Default::default()).await.unwrap();
    for name in ["a", "c", "e"] {
        fixture.wish(name, "fine").await;
    }
    lists(address, "a:ready b:ready c:ready e:ready").await;
}

#[tokio::test]
async fn a_run_whose_context_cannot_be_made_is_the_last_failed_one() {
    let fixture = Fixture::new().await;
    let refuse = async |_| Err(TaskError::severe("no such profile"));
    let controller = Controller::new("widgets", fixture.widgets.clone(), single_task(obey), refuse);
    let (_running, address) = with_console(controller).await;
    fixture.wish("a", "fine").await;
    lists(address, "a:stalled").await;
    let failed = get(address, &format!("/{}/a/runs/last-failed", fixture.test.namespace)).await;
    assert_eq!(failed["tasks"][0]["error"]["message"], "no such profile", "{failed}");
    assert!(failed["started_at"].is_string() && failed["generation"] == 1, "{failed}");
}

#[tokio::test]
async fn an_object_without_a_worker_is_queued() {
    let fixture = Fixture::new().await;
    let (_running, address) =
        with_console(fixture.controller(single_task(obey)).concurrency(1)).await;
    fixture.wish("a", "hang").await;
    fixture.state("a", Processing).await;
    fixture.wish("b", "fine").await;
    lists(address, "a:waiting b:queued").await;
}

#[tokio::test]
async fn the_last_failed_run_outlives_a_restart_and_a_repeat_writes_nothing() {
    let fixture = Fixture::new().await;
    let controller = || fixture.controller(single_task(obey)).keep_failed_runs();
    let versions = async || {
        let maps = fixture.test.api::<ConfigMap>().list(&Default::default()).await.unwrap();
        let ours = maps.into_iter().filter(|it| it.name_any().starts_with("failed-run-"));
        ours.map(|it| it.resource_version()).collect::<Vec<_>>()
    };
    fixture.wish("a", "severe").await;
    let mut written = Vec::new();
    for runs in 1..=2 {
        let (running, _) = with_console(controller()).await;
        fixture.events("a", runs).await;
        running.stop().await;
        written.push(versions().await);
    }
    assert!(written[0].len() == 1 && written[0] == written[1], "{written:?}");

    fixture.wish("a", "fine").await;
    let (_running, address) = with_console(controller()).await;
    lists(address, "a:ready").await;
    let failed = get(address, &format!("/{}/a/runs/last-failed", fixture.test.namespace)).await;
    assert_eq!(failed["tasks"][0]["error"]["message"], "hopeless");
    assert_eq!(versions().await, written[0]);
}

#[tokio::test]
async fn keeping_a_failed_run_starts_no_run_of_an_owner_of_config_maps() {
    let fixture = Fixture::new().await;
    let maps = fixture.test.config_maps();
    let controller = fixture.controller(single_task(obey)).keep_failed_runs().owns(maps.clone());
    let _running = with_console(controller).await;
    for (wish, state) in [("severe", Failed), ("fine", Succeeded), ("severe", Failed)] {
        fixture.wish("a", wish).await;
        fixture.state("a", state).await;
    }
    tokio::time::sleep(secs(2)).await;
    assert_eq!(fixture.log.count("a severe"), 2);
    let kept = maps.list(&Default::default()).await.unwrap().items;
    assert!(kept.iter().any(|it| it.name_any().starts_with("failed-run-")));
}

#[tokio::test]
async fn a_replica_says_who_has_the_rest() {
    for shards in [None, Some(2)] {
        let fixture = Fixture::new().await;
        for number in 0..8 {
            fixture.wish(&format!("w{number}"), "fine").await;
        }
        let replica = |name| {
            let lease = Lease::new(fixture.test.admin.clone(), &fixture.test.namespace, "widgets");
            let controller = fixture.controller(single_task(obey));
            let controller = controller.lease(lease.replica(name).duration(secs(6)));
            with_console(shards.into_iter().fold(controller, Controller::shards))
        };
        let (_first, first) = replica("first").await;
        fixture.state("w0", Succeeded).await;
        let (_second, second) = replica("second").await;
        eventually("each object is listed once", async || {
            let (of_first, of_second) = (get(first, "").await, get(second, "").await);
            let totals = [&of_first, &of_second].map(|it| it["total"].as_u64().unwrap());
            let others = [&of_first, &of_second].map(|it| &it["elsewhere"][0]["replica"]);
            json!(others) == json!([shards.map(|_| "second"), "first"])
                && totals[0] + totals[1] == 8
        })
        .await;
    }
}
