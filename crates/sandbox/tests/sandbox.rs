//! The sandbox against the real servers.
#![allow(clippy::unwrap_used)]

use std::{
    io::{BufRead, BufReader},
    net::TcpStream,
    os::unix::fs::PermissionsExt,
    path::Path,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use k8s_openapi::api::{core::v1::ConfigMap, rbac::v1::PolicyRule};
use kube::{
    Api, Client, Config,
    api::{ApiResource, DynamicObject, ListParams, PostParams},
    config::Kubeconfig,
    core::GroupVersionKind,
};
use sandbox::Sandbox;
use serde_json::{from_value, json};

fn config_map(name: &str) -> ConfigMap {
    from_value(json!({"metadata": {"name": name}})).unwrap()
}

fn config_maps(client: Client) -> Api<ConfigMap> {
    Api::default_namespaced(client)
}

#[tokio::test]
async fn clusters_are_separate_survive_a_restart_and_go_when_dropped() {
    let builder = Sandbox::builder().cluster("a").cluster("b").user("ada", ["system:masters"]);
    let sandbox = builder.start().await.unwrap();
    let (a, b) = (sandbox.cluster("a").unwrap(), sandbox.cluster("b").unwrap());
    let in_a = config_maps(a.user("ada").unwrap().client().unwrap());
    in_a.create(&PostParams::default(), &config_map("kept")).await.unwrap();
    assert!(config_maps(b.client().unwrap()).get_opt("kept").await.unwrap().is_none());
    let stranger = b.with_token("admin", a.admin().token()).client().unwrap();
    assert!(config_maps(stranger).get_opt("kept").await.is_err());

    a.stop();
    assert!(in_a.get("kept").await.is_err());
    a.restart().await.unwrap();
    in_a.get("kept").await.unwrap();
    assert_eq!(a.audit("ada").unwrap().len(), 2);

    let (dir, port) = (sandbox.dir().to_owned(), a.port());
    assert_eq!(mode(&dir), 0o700);
    for secret in ["serving.key", "service-accounts.key", "tokens.csv"] {
        assert_eq!(mode(&dir.join("clusters/a").join(secret)), 0o600);
    }
    drop(sandbox);
    assert!(!dir.exists());
    assert!(TcpStream::connect(("127.0.0.1", port)).is_err());
}

fn mode(path: &Path) -> u32 {
    path.metadata().unwrap().permissions().mode() & 0o777
}

#[tokio::test]
async fn a_new_user_has_only_granted_rights_and_its_own_audit_log() {
    let cluster = Sandbox::shared().await.unwrap().first();
    let namespace = cluster.unique_namespace("rights").await.unwrap();
    let user = cluster.service_account(&namespace, "writer").await.unwrap();
    let rule: PolicyRule =
        from_value(json!({"apiGroups": [""], "resources": ["configmaps"], "verbs": ["create"]}))
            .unwrap();
    cluster.grant(&user, [rule]).await.unwrap();

    let api = Api::namespaced(user.client().unwrap(), &namespace);
    api.create(&PostParams::default(), &config_map("one")).await.unwrap();
    let denied = api.get("one").await.unwrap_err();
    assert!(matches!(denied, kube::Error::Api(status) if status.is_forbidden()));
    let log = cluster.audit(user.name()).unwrap();
    let seen: Vec<_> = log.iter().map(|it| (&*it.verb, &*it.resource, it.is_write())).collect();
    assert_eq!(seen, [("create", "configmaps", true), ("get", "configmaps", false)]);
    assert!(!format!("{user:?} {cluster:?}").contains(cluster.admin().token()));
}

#[tokio::test]
async fn a_kubeconfig_file_reaches_an_installed_kind() {
    let sandbox = Sandbox::shared().await.unwrap();
    let crd = json!({
        "metadata": {"name": "pears.example.com"},
        "spec": {
            "group": "example.com", "scope": "Cluster", "names": {"kind": "Pear", "plural": "pears"},
            "versions": [{"name": "v1", "served": true, "storage": true,
                          "schema": {"openAPIV3Schema": {"type": "object"}}}],
        },
    });
    sandbox.first().install_crds([from_value(crd).unwrap()]).await.unwrap();
    let path = sandbox.dir().join("kubeconfig");
    sandbox.first().admin().write_kubeconfig(&path).unwrap();
    assert_eq!(mode(&path), 0o600);

    let file = Kubeconfig::read_from(path).unwrap();
    let mut config = Config::from_custom_kubeconfig(file, &Default::default()).await.unwrap();
    config.proxy_url = None;
    let pear = ApiResource::from_gvk(&GroupVersionKind::gvk("example.com", "v1", "Pear"));
    let pears = Api::<DynamicObject>::all_with(config.try_into().unwrap(), &pear);
    assert!(pears.list(&ListParams::default()).await.unwrap().items.is_empty());
}

#[tokio::test]
async fn mistakes_are_named() {
    for (builder, expected) in [
        (Sandbox::builder().cluster("../x"), "lowercase letters"),
        (Sandbox::builder().cluster("a").cluster("a"), "two clusters"),
        (Sandbox::builder().user("a,b", []), "comma"),
        (Sandbox::builder().user("admin", []), "exists already"),
        (Sandbox::builder().apiserver_flag("--no-such-flag"), "unknown flag: --no-such-flag"),
    ] {
        let message = builder.start().await.unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
}

/// Runs itself as the parent to kill, which starts the sandbox on a thread that then ends.
#[test]
fn servers_outlive_their_thread_but_not_a_killed_parent() {
    const ROLE: &str = "SANDBOX_TEST_PARENT";
    if std::env::var_os(ROLE).is_some() {
        let runtime =
            || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let start = std::thread::spawn(move || runtime().block_on(Sandbox::start()).unwrap());
        let sandbox = start.join().unwrap();
        let version = async { sandbox.first().client().unwrap().apiserver_version().await };
        runtime().block_on(version).unwrap();
        println!("\nstarted {} {}", sandbox.first().port(), sandbox.dir().display());
        std::io::stdin().read_line(&mut String::new()).unwrap();
        return;
    }
    let mut parent = Command::new(std::env::current_exe().unwrap())
        .args(["--nocapture", "servers_outlive_their_thread"])
        .env(ROLE, "1")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(parent.stdout.take().unwrap()).lines().map(Result::unwrap);
    let started = lines.find_map(|line| Some(line.strip_prefix("started ")?.to_owned())).unwrap();
    let (port, dir) = started.split_once(' ').unwrap();
    let traces = [format!("--secure-port={port}"), format!("{dir}/etcd")];
    assert!(traces.iter().all(|trace| is_running(trace)));

    parent.kill().unwrap();
    parent.wait().unwrap();
    let deadline = Instant::now() + Duration::from_secs(60);
    while Path::new(dir).exists() || traces.iter().any(|trace| is_running(trace)) {
        assert!(Instant::now() < deadline, "a server or its folder is still there");
        std::thread::sleep(Duration::from_millis(50));
    }
}

fn is_running(argument: &str) -> bool {
    let commands = match std::fs::read_dir("/proc") {
        Ok(entries) => entries
            .flat_map(|entry| std::fs::read(entry.unwrap().path().join("cmdline")))
            .flatten()
            .collect(),
        Err(_) => Command::new("ps").args(["-axww", "-o", "args"]).output().unwrap().stdout,
    };
    String::from_utf8_lossy(&commands).contains(argument)
}

/// Tests hand a sandbox to `catch_unwind`.
const _: fn() = || {
    fn unwind_safe<T: std::panic::UnwindSafe + std::panic::RefUnwindSafe>() {}
    unwind_safe::<sandbox::Sandbox>();
};
