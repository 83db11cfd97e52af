//! What a controller reads from memory, and that this is never older than its own writes.

use std::sync::{Arc, Mutex};

use flow::{Graph, TaskError};
use flow_kube::{
    Cached, Context, Controller, Owned, Parsed, Watched, Watches,
    prelude::*,
    status::OperationState::Succeeded,
    wait::{self, Check},
};
use k8s_openapi::api::core::v1::{ConfigMap, Pod, Secret};
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams},
    runtime::reflector::ObjectRef,
};
use sandbox::User;
use serde_json::{from_value, json};
use tokio::sync::mpsc;

use crate::{
    support::{Fault, Faults, Waiter, config_map, eventually, in_time, is_watch, put},
    widget::{Fixture, Running, Widget, WidgetContext, start},
};

/// A controller whose one run has handed out its context, so that the test can act as a task.
struct Inside {
    cx: WidgetContext,
    runs: mpsc::UnboundedReceiver<WidgetContext>,
    _running: Running,
}

async fn inside(
    fixture: &Fixture,
    client: Client,
    set_up: impl FnOnce(Controller<Widget>) -> Controller<Widget>,
) -> Inside {
    let (sender, mut runs) = mpsc::unbounded_channel();
    let mut graph = Graph::<WidgetContext>::new("test");
    graph.task("tell").run(move |cx| async move { Ok(sender.send(Context::clone(&cx)).is_ok()) });
    fixture.wish("a", "fine").await;
    let _running = start(set_up(fixture.context_controller_with(client, graph)));
    let cx = in_time(runs.recv()).await.unwrap();
    fixture.state("a", Succeeded).await;
    Inside { cx, runs, _running }
}

fn maps_in(fixture: &Fixture) -> Cached {
    Cached::objects::<ConfigMap>().in_namespace(&fixture.test.namespace)
}

/// The verbs of the user's gets and lists of a kind.
fn reads(fixture: &Fixture, user: &User, plural: &str) -> Vec<String> {
    let requests = fixture.test.requests(user).into_iter().filter(|it| it.resource == plural);
    requests.map(|it| it.verb).filter(|verb| verb == "get" || verb == "list").collect()
}

fn state(map: &ConfigMap) -> &str {
    &map.data.as_ref().unwrap()["state"]
}

async fn states(api: &Api<ConfigMap>, selector: &str) -> Vec<String> {
    let describe = |map: ConfigMap| Some(format!("{}={}", map.name_any(), state(&map)));
    flow_kube::list(api, selector, describe).await.unwrap()
}

/// A client whose watches of ConfigMaps never show anything.
fn with_dead_watches(real: Client) -> (Faults, Client) {
    let (faults, client) = Faults::before(real);
    faults.set(|request| {
        match is_watch(request) && request.uri().path().ends_with("/configmaps") {
            true => Fault::Hang,
            false => Fault::None,
        }
    });
    (faults, client)
}

#[tokio::test]
async fn a_restart_with_nothing_to_do_reads_one_list_per_kind_and_no_more() {
    let fixture = Fixture::new().await;
    let graph = || {
        let mut graph = Graph::<WidgetContext>::new("test");
        let map = |cx: &WidgetContext| Ok::<_, TaskError>(config_map(cx.name(), &cx.spec.wish));
        let map = graph.task("map").object(map).apply();
        graph.task("wait").after(map).run(|cx| async move {
            wait::until(&cx.api::<ConfigMap>(), cx.name(), |_| Check::ready()).await?;
            cx.data.note("ran");
            Ok(())
        });
        graph
    };
    let first = start(fixture.context_controller(graph()));
    for name in ["a", "b", "c"] {
        fixture.wish(name, "fine").await;
        fixture.state(name, Succeeded).await;
    }
    first.stop().await;
    let user = fixture.test.user("second").await;
    let before = fixture.log.count("ran");
    let second = start(fixture.context_controller_with(fixture.test.client_of(&user), graph()));
    fixture.log.reaches("ran", before + 3).await;
    second.stop().await;
    let requests = fixture.test.requests(&user).into_iter().filter(|it| it.verb != "watch");
    let mut requests: Vec<_> = requests.map(|it| format!("{} {}", it.verb, it.resource)).collect();
    requests.sort();
    assert_eq!(requests, ["list configmaps", "list widgets"]);
}

#[tokio::test]
async fn a_cache_answers_as_the_server_does_and_passes_on_what_it_cannot_know() {
    let fixture = Fixture::new().await;
    let (live, user) = (fixture.test.config_maps(), fixture.test.user("reader").await);
    put(&live, "in", "one").await;
    let mut other = config_map("out", "two");
    other.labels_mut().insert("set".into(), "b".into());
    flow_kube::apply(&live, "test", &other).await.unwrap();
    let cached = maps_in(&fixture).labelled("set in (a,c)");
    let inside = inside(&fixture, fixture.test.client_of(&user), |it| it.caches(cached)).await;
    let maps = inside.cx.api::<ConfigMap>();

    let mut expected = live.get("in").await.unwrap();
    expected.metadata.managed_fields = None;
    assert_eq!(maps.get("in").await.unwrap(), expected);
    assert_eq!(maps.get_metadata("in").await.unwrap().metadata, expected.metadata);
    assert_eq!(states(&maps, "set=a").await, ["in=one"]);
    assert_eq!(states(&maps, "set=c").await, [""; 0]);
    assert_eq!(reads(&fixture, &user, "configmaps"), ["list"]);

    assert_eq!(state(&maps.get("out").await.unwrap()), "two");
    assert_eq!(states(&maps, "set").await, ["in=one", "out=two"]);
    assert!(maps.list(&ListParams::default().labels("set=a,=")).await.is_err());
    let uncached = Api::<ConfigMap>::namespaced(inside.cx.live_client(), &fixture.test.namespace);
    assert!(uncached.get("in").await.unwrap().metadata.managed_fields.is_some());
    assert_eq!(reads(&fixture, &user, "configmaps"), ["list", "get", "list", "list", "get"]);
}

#[tokio::test]
async fn each_kind_of_write_is_read_back_though_the_watch_shows_nothing() {
    let fixture = Fixture::new().await;
    let live = fixture.test.config_maps();
    for name in ["changed", "deleted", "theirs", "unlabelled"] {
        put(&live, name, "old").await;
    }
    let (_, client) = with_dead_watches(fixture.test.admin.clone());
    let cached = maps_in(&fixture).labelled("set");
    let inside = inside(&fixture, client, |it| it.caches(cached)).await;
    let maps = inside.cx.api::<ConfigMap>();
    let read = async |name| maps.get_opt(name).await.unwrap().map(|it| state(&it).to_owned());

    // The cache does lag, so it is not by luck that the rest is right.
    put(&live, "theirs", "new").await;
    let stale = maps.get("theirs").await.unwrap();
    assert_eq!(state(&stale), "old");
    assert!(maps.replace("theirs", &<_>::default(), &stale).await.is_err());
    put(&maps, "changed", "new").await;
    maps.delete("deleted", &<_>::default()).await.unwrap();
    maps.create(&<_>::default(), &config_map("made", "new")).await.unwrap();
    let unlabel = Patch::Merge(json!({"metadata": {"labels": null}}));
    maps.patch("unlabelled", &PatchParams::default(), &unlabel).await.unwrap();

    let new = || Some("new".to_owned());
    let (found, listed) = tokio::join!(
        futures::future::join_all(["theirs", "changed", "deleted"].map(read)),
        states(&maps, "set"),
    );
    assert_eq!(found, [new(), new(), None]);
    assert_eq!(listed, ["changed=new", "made=new", "theirs=new"]);
}

#[tokio::test]
async fn a_write_whose_answer_is_lost_is_read_back_too() {
    let fixture = Fixture::new().await;
    let live = fixture.test.config_maps();
    put(&live, "a", "old").await;
    let (faults, client) = with_dead_watches(fixture.test.admin.clone());
    let inside = inside(&fixture, client, |it| it.caches(maps_in(&fixture))).await;
    let maps = inside.cx.api::<ConfigMap>();
    faults.set(|request| match request.method().is_safe() {
        true if is_watch(request) => Fault::Hang,
        true => Fault::None,
        false => Fault::Answer(504, json!({"code": 504})),
    });
    put(&live, "a", "new").await;
    put(&live, "b", "new").await;
    assert!(flow_kube::apply(&maps, "test", &config_map("a", "new")).await.is_err());
    assert!(maps.create(&<_>::default(), &config_map("b", "new")).await.is_err());
    let (a, b) = tokio::try_join!(maps.get("a"), maps.get("b")).unwrap();
    assert_eq!([state(&a), state(&b)], ["new", "new"]);
}

#[tokio::test]
async fn a_run_sees_the_change_that_has_started_it_though_the_cache_lags() {
    let fixture = Fixture::new().await;
    let live = fixture.test.config_maps();
    put(&live, "input", "old").await;
    let (_, client) = with_dead_watches(fixture.test.admin.clone());
    let namespace = fixture.test.namespace.clone();
    let input = move |_: &Widget| [ObjectRef::new("input").within(&namespace)];
    let set_up = |it: Controller<_>| it.caches(maps_in(&fixture)).references(live.clone(), input);
    let mut inside = inside(&fixture, client, set_up).await;
    put(&live, "input", "new").await;
    let cx = in_time(inside.runs.recv()).await.unwrap();
    assert_eq!(state(&cx.api::<ConfigMap>().get("input").await.unwrap()), "new");
}

#[tokio::test]
async fn a_run_sees_what_one_cache_has_shown_though_another_lags() {
    let fixture = Fixture::new().await;
    let live = fixture.test.config_maps();
    put(&live, "input", "old").await;
    let (faults, client) = Faults::before(fixture.test.admin.clone());
    faults.set(|request| {
        let is_labelled = request.uri().query().is_some_and(|it| it.contains("labelSelector=set"));
        if is_watch(request) && is_labelled { Fault::Hang } else { Fault::None }
    });
    let namespace = fixture.test.namespace.clone();
    let to_a = move |_: &ConfigMap| [ObjectRef::new("a").within(&namespace)];
    let watched = Watched::mapped(live.clone(), to_a).cached();
    let set_up = |it: Controller<_>| it.caches(maps_in(&fixture).labelled("set")).watches(watched);
    let mut inside = inside(&fixture, client, set_up).await;
    put(&live, "input", "new").await;
    let cx = in_time(inside.runs.recv()).await.unwrap();
    assert_eq!(state(&cx.api::<ConfigMap>().get("input").await.unwrap()), "new");
}

#[tokio::test]
async fn deleting_a_collection_is_read_back_without_a_new_list() {
    let fixture = Fixture::new().await;
    put(&fixture.test.config_maps(), "a", "old").await;
    let user = fixture.test.user("sweeper").await;
    let client = fixture.test.client_of(&user);
    let inside = inside(&fixture, client, |it| it.caches(maps_in(&fixture))).await;
    let (maps, all) = (inside.cx.api::<ConfigMap>(), ListParams::default().labels("set"));
    maps.delete_collection(&<_>::default(), &all).await.unwrap();
    assert_eq!(states(&maps, "set").await, [""; 0]);
    assert_eq!(reads(&fixture, &user, "configmaps").iter().filter(|it| *it == "list").count(), 1);
}

#[tokio::test]
async fn an_object_that_has_just_been_handed_over_is_not_pruned_from_a_cache() {
    let fixture = Fixture::new().await;
    let live = fixture.test.config_maps();
    let owned = Owned::by(&fixture.wish("a", "fine").await, "test").unwrap();
    owned.apply(&live, config_map("map", "old")).await.unwrap();
    let (_, client) = with_dead_watches(fixture.test.admin.clone());
    let inside = inside(&fixture, client, |it| it.caches(maps_in(&fixture))).await;
    let handed = Patch::Merge(json!({"metadata": {"labels": {"espalier.dev/owner": "other"}}}));
    live.patch("map", &PatchParams::default(), &handed).await.unwrap();
    assert_eq!(owned.prune(&inside.cx.api::<ConfigMap>(), []).await.unwrap(), [""; 0]);
    live.get("map").await.unwrap();
}

#[tokio::test]
async fn a_wait_that_another_watch_wakes_does_not_read_from_a_cache_that_lags() {
    let fixture = Fixture::new().await;
    let live = fixture.test.config_maps();
    put(&live, "a", "old").await;
    let (_, client) = with_dead_watches(fixture.test.admin.clone());
    let inside = inside(&fixture, client, |it| it.caches(maps_in(&fixture))).await;
    let (watches, maps) = (Watches::per_namespace(fixture.test.admin.clone()), inside.cx.api());
    let is_new = |map: &ConfigMap| match state(map) {
        "new" => Check::ready(),
        _ => Check::waiting("it is old"),
    };
    let waiter = Waiter::start(async move { watches.until(&maps, "a", is_new).await });
    waiter.says("it is old").await;
    put(&live, "a", "new").await;
    waiter.end().await.unwrap();
}

#[tokio::test]
async fn waits_reads_and_triggers_share_one_watch() {
    let fixture = Fixture::new().await;
    let (live, user) = (fixture.test.config_maps(), fixture.test.user("waiter").await);
    let client = fixture.test.client_of(&user);
    let owner = |map: &ConfigMap| Some(ObjectRef::new("a").within(&map.namespace()?));
    let watched = Watched::mapped(Api::default_namespaced(client.clone()), owner).cached();
    let set_up = |it: Controller<_>| it.watches(watched).caches(maps_in(&fixture));
    let mut inside = inside(&fixture, client, set_up).await;
    let maps = inside.cx.api::<ConfigMap>();
    let is_ready = |map: &ConfigMap| match state(map) {
        "ready" => Check::ready(),
        other => Check::waiting(format!("it is {other}")),
    };
    put(&maps, "a", "starting").await;
    let apis = [maps.clone(), maps.clone(), maps.clone()];
    let [for_one, for_all, for_end] = apis;
    let one = Waiter::start(async move { wait::until(&for_one, "a", is_ready).await });
    let all = Waiter::start(async move { wait::each(&for_all, "set=a", is_ready).await });
    let end = Waiter::start(async move { wait::deleted(&for_end, "a").await });
    put(&live, "a", "almost").await;
    in_time(inside.runs.recv()).await.unwrap();
    for waiter in [&one, &all] {
        waiter.says("it is almost").await;
    }
    put(&live, "a", "ready").await;
    for waiter in [one, all] {
        waiter.end().await.unwrap();
    }
    end.says("it still exists").await;
    live.delete("a", &<_>::default()).await.unwrap();
    end.end().await.unwrap();
    // On a busy machine, a read may give up on the watch and ask for its one object.
    let requests = fixture.test.requests(&user).into_iter();
    let whole = requests.filter(|it| it.resource == "configmaps" && !it.uri.contains("Selector"));
    assert_eq!(whole.filter(|it| it.verb == "list").count(), 1);
    let before = reads(&fixture, &user, "configmaps");
    wait::deleted(&maps, "a").await.unwrap();
    assert_eq!(reads(&fixture, &user, "configmaps"), before);
}

#[tokio::test]
async fn a_kind_that_may_not_be_watched_is_read_from_the_server_and_a_missing_one_is_not() {
    let fixture = Fixture::new().await;
    let live = fixture.test.config_maps();
    let (faults, client) = Faults::before(fixture.test.admin.clone());
    let asked = Arc::new(Mutex::new(0));
    let count = asked.clone();
    faults.set(move |request| {
        *count.lock().unwrap() += usize::from(request.uri().path().ends_with("/ghosts/a"));
        match request.uri().path().ends_with("/configmaps") {
            true => Fault::Answer(403, json!({"code": 403, "message": "it cannot list"})),
            false => Fault::None,
        }
    });
    let ghosts = ApiResource::from_gvk(&GroupVersionKind::gvk("test.example.com", "v1", "Ghost"));
    let set_up = |it: Controller<_>| it.caches(maps_in(&fixture)).caches(Cached::dynamic(&ghosts));
    let inside = inside(&fixture, client, set_up).await;
    put(&live, "a", "new").await;
    assert_eq!(state(&inside.cx.api::<ConfigMap>().get("a").await.unwrap()), "new");
    let ghosts = Api::<DynamicObject>::namespaced_with(inside.cx.client(), "default", &ghosts);
    let error = flow_kube::Classify::classify(ghosts.get("a").await).unwrap_err();
    assert!(error.to_string().contains("install the CustomResourceDefinition"), "{error}");
    assert_eq!(*asked.lock().unwrap(), 0);
}

#[tokio::test]
async fn the_content_of_a_declared_secret_is_not_cached() {
    let fixture = Fixture::new().await;
    let user = fixture.test.user("keeper").await;
    let (sender, mut runs) = mpsc::unbounded_channel();
    let mut graph = Graph::<WidgetContext>::new("test");
    let secret = |_: &WidgetContext| -> Result<Secret, TaskError> {
        Ok(from_value(json!({"metadata": {"name": "s"}, "data": {"key": "eA=="}}))?)
    };
    let secret = graph.task("secret").object(secret).apply();
    graph
        .task("tell")
        .after(secret)
        .run(move |cx| async move { Ok(sender.send(cx.api::<Secret>()).is_ok()) });
    let _running = start(fixture.context_controller_with(fixture.test.client_of(&user), graph));
    fixture.wish("a", "fine").await;
    let secrets = in_time(runs.recv()).await.unwrap();
    fixture.state("a", Succeeded).await;
    let before = reads(&fixture, &user, "secrets").len();
    assert!(secrets.get("s").await.unwrap().data.is_some());
    assert_eq!(reads(&fixture, &user, "secrets").len(), before + 1);
}

#[tokio::test]
async fn a_shared_object_is_parsed_once_for_each_version() {
    let maps = Fixture::new().await.test.config_maps();
    let (parsed, seen) = (Parsed::new(), Mutex::new(Vec::new()));
    let get = async || {
        let parse = |map: ConfigMap| {
            seen.lock().unwrap().push(state(&map).to_owned());
            state(&map).len()
        };
        parsed.get(&maps, "a", parse).await.unwrap().map(|length| *length)
    };
    assert_eq!(get().await, None);
    for state in ["one", "three"] {
        put(&maps, "a", state).await;
        assert_eq!(tokio::join!(get(), get()), (Some(state.len()), Some(state.len())));
    }
    assert_eq!(*seen.lock().unwrap(), ["one", "three"]);
}

#[tokio::test]
async fn waits_that_follow_each_other_do_not_list_the_cluster_again() {
    let fixture = Fixture::new().await;
    let user = fixture.test.user("waiter").await;
    let client = fixture.test.client_of(&user);
    let watches = Watches::cluster_wide(client.clone());
    let count = |verb| fixture.test.requests(&user).iter().filter(|it| it.verb == verb).count();
    let mut lists = Vec::new();
    for name in ["a", "b"] {
        let (watches, maps) =
            (watches.clone(), Api::<ConfigMap>::default_namespaced(client.clone()));
        let waiter =
            Waiter::start(async move { watches.until(&maps, name, |_| Check::ready()).await });
        waiter.says("it does not exist").await;
        eventually("the watch is open", async || count("watch") > 0).await;
        put(&fixture.test.config_maps(), name, "ready").await;
        waiter.end().await.unwrap();
        lists.push(count("list"));
    }
    assert_eq!(lists[0], lists[1]);
}

#[tokio::test]
async fn a_mapping_that_learns_from_runs_hears_of_a_deletion_that_only_a_new_list_shows() {
    let fixture = Fixture::new().await;
    let live = fixture.test.config_maps();
    put(&live, "input", "read").await;
    let (faults, client) = Faults::before(fixture.test.admin.clone());
    let (expire, expired) = tokio::sync::oneshot::channel();
    let mut expired = Some(expired);
    faults.set(move |request| {
        let is_ours = is_watch(request) && request.uri().path().ends_with("/configmaps");
        let gone = json!({"type": "ERROR", "object": {"code": 410, "reason": "Expired"}});
        expired.take_if(|_| is_ours).map_or(Fault::None, |go| Fault::AnswerLater(go, gone))
    });
    let log = fixture.log.clone();
    let readers = move |map: &ConfigMap| {
        let is_known = state(map) == "read" && log.count("learnt") > 0;
        Some(ObjectRef::new("a").within(&map.namespace()?)).filter(|_| is_known)
    };
    let watched = Watched::mapped(live.clone(), readers).cached();
    let mut inside = inside(&fixture, client, |it| it.watches(watched)).await;
    fixture.log.note("learnt");
    live.delete("input", &<_>::default()).await.unwrap();
    expire.send(()).unwrap();
    let cx = in_time(inside.runs.recv()).await.unwrap();
    assert_eq!(cx.api::<ConfigMap>().get_opt("input").await.unwrap(), None);
}

#[tokio::test]
async fn a_pod_in_its_grace_period_is_read_from_the_cache() {
    let fixture = Fixture::new().await;
    let spec = json!({"nodeName": "none", "containers": [{"name": "a", "image": "a"}]});
    let pod = from_value(json!({"metadata": {"name": "a"}, "spec": spec})).unwrap();
    fixture.test.api::<Pod>().create(&<_>::default(), &pod).await.unwrap();
    let cached = Cached::objects::<Pod>().in_namespace(&fixture.test.namespace);
    let inside = inside(&fixture, fixture.test.admin.clone(), |it| it.caches(cached)).await;
    let pods = inside.cx.api::<Pod>();
    pods.delete("a", &<_>::default()).await.unwrap();
    eventually("the cache answers", async || {
        let metadata = pods.get("a").await.unwrap().metadata;
        assert!(metadata.deletion_timestamp.is_some());
        // Only the server's answer has them.
        metadata.managed_fields.is_none()
    })
    .await;
}
