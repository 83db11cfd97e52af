//! `botanist init` makes a bare API server its own seed.

mod charts;

use std::collections::BTreeMap;
use std::fs;

use botanist_cli::landscape::BOTANIST;
use gardener_api::extensions::Cluster;
use gardener_api::labels;
use gardener_api::resources::ManagedResource;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::authorization::v1::SubjectAccessReview;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use k8s_openapi::api::scheduling::v1::PriorityClass;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use rustix::process::Signal;
use serde_json::json;

use crate::harness::{Files, Process, Stage, create, eventually, patch, repository};

const MANAGER: &str = "gardener-resource-manager";

fn example() -> Files {
    Files::read(
        ["shoot", "extensions"].map(|name| repository().join(format!("flows/init/{name}.yaml"))),
    )
}

/// The example without its chart, so that it needs no `helm`.
fn chartless() -> Files {
    let mut files = example();
    files.others.last_mut().unwrap()["helm"].take();
    files
}

/// Starts `init` on the stage's `seed` or `shoot`.
fn init(stage: &Stage, cluster: &str, files: &Files, args: &[&str]) -> Process {
    files.write(&stage.path("init.yaml"));
    let kubeconfig = format!("--kubeconfig={cluster}.kubeconfig");
    let fixed =
        ["init", "--json", "-f", "init.yaml", "--image=example.com/botanist:1", &kubeconfig];
    stage.start(&[&fixed[..], args].concat())
}

fn system<K>(cluster: &Client) -> Api<K>
where
    K: kube::Resource<DynamicType = (), Scope = k8s_openapi::NamespaceResourceScope>,
{
    Api::namespaced(cluster.clone(), "kube-system")
}

async fn viewers_may(cluster: &Client, verb: &str, group: &str, resource: &str) -> bool {
    let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
    let action =
        json!({"verb": verb, "group": group, "resource": resource, "subresource": subresource});
    let spec = json!({"groups": ["gardener.cloud:system:viewers"], "resourceAttributes": action});
    let review =
        create(&Api::<SubjectAccessReview>::all(cluster.clone()), json!({"spec": spec})).await;
    json!(review)["status"]["allowed"] == true
}

#[track_caller]
fn assert_runs_on_a_lone_node(deployment: &Deployment) {
    let spec = &json!(deployment)["spec"];
    let pod = &spec["template"]["spec"];
    assert_eq!((&spec["replicas"], &spec["strategy"]), (&json!(1), &json!({"type": "Recreate"})));
    assert_eq!(pod["hostNetwork"], true);
    let tolerations =
        ["NoSchedule", "NoExecute"].map(|effect| json!({"effect": effect, "operator": "Exists"}));
    assert_eq!(pod["tolerations"], json!(tolerations));
    assert_eq!(
        pod["containers"][0]["env"][0],
        json!({"name": "KUBERNETES_SERVICE_HOST", "value": "localhost"})
    );
}

#[tokio::test]
async fn a_bare_cluster_is_bootstrapped_through_kills_and_a_second_run_writes_nothing() {
    let stage = Stage::private(None).await;
    let (cluster, mut files) = (&stage.shoot, chartless());
    files.shoot["spec"]["kubernetes"]["kubeAPIServer"] =
        json!({"encryptionConfig": {"resources": ["leases.coordination.k8s.io"]}});
    let etcd_ca = json!({"name": "ca-etcd", "managed-by": "secrets-manager"});
    let theirs = json!({"metadata": {"name": "theirs", "labels": etcd_ca}, "stringData": {"ca.crt": "kept"}});
    let secrets = system::<Secret>(cluster);
    let theirs = create(&secrets, theirs).await;
    for resource in
        ["customresourcedefinitions", "clusters", "secrets", "deployments", "managedresources"]
    {
        let mut run = init(&stage, "shoot", &files, &[]);
        let has_written = async || {
            let has_ended = run.has_ended();
            let found = stage.writes(BOTANIST).iter().any(|write| write.resource == resource);
            assert!(found || !has_ended, "{}", run.stderr());
            found.then_some(())
        };
        eventually(&format!("init writes {resource}"), has_written).await;
        if !run.has_ended() {
            run.signal(Signal::KILL);
        }
        run.end().await;
    }
    let run = init(&stage, "shoot", &files, &[]).end().await;
    run.exited(0, "the status of Deployments is simulated")
        .exited(0, "provider-demo is needed, but has no chart");

    let classes = Api::<PriorityClass>::all(cluster.clone()).list(&<_>::default()).await.unwrap();
    let ours = classes.iter().filter(|class| class.name_any().starts_with("gardener"));
    let values: BTreeMap<_, _> =
        ours.map(|class| (class.name_any(), json!(class)["value"].take())).collect();
    let expected = json!({
        "gardener-reserve-excess-capacity": -5,
        "gardener-system-100": 999_998_100, "gardener-system-200": 999_998_200,
        "gardener-system-300": 999_998_300, "gardener-system-400": 999_998_400,
        "gardener-system-500": 999_998_500, "gardener-system-600": 999_998_600,
        "gardener-system-700": 999_998_700, "gardener-system-800": 999_998_800,
        "gardener-system-900": 999_998_900,
        "gardener-shoot-system-600": 999_999_600, "gardener-shoot-system-700": 999_999_700,
        "gardener-shoot-system-800": 999_999_800, "gardener-shoot-system-900": 999_999_900,
    });
    assert_eq!(json!(values), expected);
    assert!(classes.iter().all(|class| class.global_default != Some(true)));

    let info = system::<ConfigMap>(cluster).get("shoot-info").await.unwrap().data.unwrap();
    let facts = ["projectName", "shootName", "kubernetesVersion", "podNetwork", "nodeNetworks"];
    assert_eq!(
        facts.map(|key| &info[key]),
        ["demo", "root", "1.33.4", "100.96.0.0/11", "10.250.0.0/16"]
    );
    assert_eq!(
        system::<NetworkPolicy>(cluster).list(&<_>::default()).await.unwrap().items.len(),
        5
    );
    for (verb, group, resource, allowed) in [
        ("watch", "apps", "deployments", true),
        ("get", "", "pods/log", true),
        ("list", "monitoring.coreos.com", "prometheuses", true),
        ("get", "", "secrets", false),
        ("get", "coordination.k8s.io", "leases", false),
        ("get", "", "pods/exec", false),
        ("delete", "", "pods", false),
    ] {
        assert_eq!(viewers_may(cluster, verb, group, resource).await, allowed, "{verb} {resource}");
    }
    let deployments = system::<Deployment>(cluster);
    assert_runs_on_a_lone_node(&deployments.get(MANAGER).await.unwrap());
    let described = Api::<Cluster>::all(cluster.clone()).get("kube-system").await.unwrap();
    assert_eq!(described.spec.shoot["status"]["technicalID"], "shoot--demo--root");
    let kubeconfig =
        &described.annotations()["generic-token-kubeconfig.secret.gardener.cloud/name"];
    assert!(secrets.get(kubeconfig).await.unwrap().data.unwrap().contains_key("kubeconfig"));

    let named = async |name: &str| {
        let found = secrets.list(&ListParams::default().labels(&format!("name={name}"))).await;
        let [secret] = found.unwrap().items.try_into().unwrap();
        secret
    };
    let text =
        |secret: Secret, key: &str| String::from_utf8(secret.data.unwrap()[key].0.clone()).unwrap();
    assert_eq!(named("ca-etcd").await, theirs);
    assert_eq!(text(named("ca-etcd-bundle").await, "bundle.crt"), "kept");
    assert_eq!(named("ssh-keypair").await.labels()["persist"], "true");
    let bundle = text(named("ca-bundle").await, "bundle.crt");
    assert!(bundle.starts_with(&text(named("ca").await, "ca.crt")));
    assert!(
        bundle.contains(stage.landscape.shoot().ca_pem().trim()),
        "nodes must trust the server"
    );

    let before = stage.writes(BOTANIST).len();
    init(&stage, "shoot", &files, &[]).end().await.succeeded();
    assert_eq!(stage.writes(BOTANIST)[before..], []);

    let ca = named("ca").await;
    patch(&deployments, MANAGER, json!({"spec": {"replicas": 0}})).await;
    init(&stage, "shoot", &files, &["--force"]).end().await.succeeded();
    assert_runs_on_a_lone_node(&deployments.get(MANAGER).await.unwrap());
    assert_eq!(named("ca").await, ca);
    files.shoot["metadata"]["name"] = "another".into();
    init(&stage, "shoot", &files, &[]).end().await.exited(2, "belongs to the Shoot \"root\"");

    // The sandbox's seed has CRDs already, and they are another's.
    init(&stage, "seed", &files, &[]).end().await.succeeded();
    let crds = Api::<CustomResourceDefinition>::all(stage.seed.clone());
    let workers = crds.get("workers.extensions.gardener.cloud").await.unwrap();
    assert!(!workers.labels().contains_key(labels::OWNED.0));
    system::<ConfigMap>(&stage.seed).get("shoot-info").await.unwrap();
}

#[tokio::test]
async fn a_run_that_would_do_harm_is_refused_before_any_write() {
    let stage = Stage::new().await;
    let before = stage.writes(BOTANIST).len();
    let mut files = chartless();
    files.shoot["spec"]["extensions"] = json!([{"type": "unheard-of"}]);
    init(&stage, "shoot", &files, &[]).end().await.exited(2, "offers Extension/unheard-of");

    // This is known only once the pool has its default image.
    let mut files = chartless();
    files.pools()[0]["machine"]["image"].take();
    files.profile["spec"]["machineImages"][0]["name"] = "flatcar".into();
    init(&stage, "shoot", &files, &[])
        .end()
        .await
        .exited(2, "offers OperatingSystemConfig/flatcar");

    let files = chartless();
    let two = init(&stage, "seed", &files, &["--shoot-kubeconfig=shoot.kubeconfig"]);
    two.end().await.exited(2, "two servers");
    stage
        .start(&["init", "-f", "init.yaml", "--image=i"])
        .end()
        .await
        .exited(2, "never uses the current context");

    let resource =
        |name| json!({"metadata": {"name": name}, "spec": {"class": "theirs", "secretRefs": []}});
    create(&system::<ManagedResource>(&stage.seed), resource("system")).await;
    init(&stage, "seed", &files, &[]).end().await.exited(2, "ManagedResource kube-system/system");
    create(&Api::<ManagedResource>::default_namespaced(stage.seed.clone()), resource("a-shoots"))
        .await;
    init(&stage, "seed", &files, &[]).end().await.exited(2, "this may be a seed");

    example().write(&stage.path("init.yaml"));
    let mut command = crate::harness::botanist(&[
        "init",
        "-f",
        "init.yaml",
        "--image=i",
        "--kubeconfig=shoot.kubeconfig",
    ]);
    let without_helm =
        Process::start(command.current_dir(stage.path("")).env("PATH", stage.path("")));
    without_helm.end().await.exited(2, "need the program helm");
    assert_eq!(stage.writes(BOTANIST)[before..], []);
}

#[tokio::test]
async fn the_exported_graph_is_current() {
    let drawn = Process::run(&["graph", "init"]).await.succeeded().stdout;
    let exported = fs::read_to_string(repository().join("flows/init.dot")).unwrap();
    assert_eq!(exported, drawn, "run: botanist graph init > flows/init.dot");
}
