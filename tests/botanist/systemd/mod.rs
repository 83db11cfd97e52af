//! Boots a node from its provision script on a real systemd, with images from a real registry.
//!
//! The kubelet, containerd, `ctr`, `docker` and the SSH server are stand-ins.

mod machine;

use std::fs;
use std::path::Path;
use std::process::Command;

use gardener_api::{Mode, labels};
use kube::ResourceExt;
use serde_json::json;

use self::machine::Machine;
use crate::harness::{Registry, Stage, eventually, repository, until};
use crate::scene::Scene;

const NODE: &str = "real-1";
const POOL: &str = "general";
const AGENT: &str = "gardener-node-agent.service";
const DOWNLOADER: &str = "cloud-config-downloader.service";

/// Takes the half-minute pauses out of the downloader's rounds.
const HURRY: &str = "[Unit]
StartLimitIntervalSec=0
[Service]
RestartSec=1
ExecStartPre=rm -f /var/lib/cloud-config-downloader/execution_last_date
";

/// What a node writes or sets, and the host must therefore keep.
const HOST_PATHS: [&str; 9] = [
    "/etc/containerd",
    "/etc/passwd",
    "/etc/sysctl.d",
    "/etc/systemd/system",
    "/opt/bin",
    "/proc/sys/vm/max_map_count",
    "/var/lib/cloud-config-downloader",
    "/var/lib/gardener-node-agent",
    "/var/lib/kubelet",
];

struct Trial {
    machine: Machine,
    registry: Registry,
    scene: Scene,
    mode: &'static str,
    host: Vec<String>,
}

impl Trial {
    /// Reconciles a shoot with one pool, and boots one real machine into that pool.
    async fn boot(stage: Stage, mode: &'static str) -> Self {
        let host = HOST_PATHS.map(describe).into();
        let mut scene = Scene::on(stage).await;
        scene.files.pools().truncate(1);
        scene.files.shoot["metadata"]["annotations"] =
            json!({"shoot.gardener.cloud/cloud-config-execution-max-delay-seconds": "0"});
        let registry = Registry::start().await;
        push_images(registry.host(), &scene.stage);
        let machine =
            Machine::start("Real-1", &scene.stage.landscape.shoot().admin().kubeconfig()).await;
        machine.write(&format!("etc/systemd/system/{DOWNLOADER}.d/hurry.conf"), HURRY);

        let trial = Self { machine, registry, scene, mode, host };
        trial.reconcile().await;
        trial.machine.write("user-data", &trial.scene.user_data(NODE).await);
        trial.machine.run(&["bash", "/user-data"]);
        trial.reports().await;
        assert_eq!(trial.machine.property("kubelet.service", "ActiveState"), "active");
        assert!(trial.machine.read("var/lib/kubelet/config/kubelet").contains("maxPods: 64"));
        trial
    }

    /// Returns once every node has reported, the real one too if it has joined.
    async fn reconcile(&self) {
        let (mode, image) =
            (format!("--mode={}", self.mode), format!("--node-agent-image={}", self.agent_image()));
        let args = [&mode, "--image-vector=images.yaml", "--node-timeout=90s", &image];
        self.scene.run(&args[..if self.mode == "downloader" { 3 } else { 4 }]).await.succeeded();
    }

    fn agent_image(&self) -> String {
        format!("{}/node-agent:test", self.registry.host())
    }

    async fn reports(&self) {
        let wanted = self.scene.checksum_of(POOL).await;
        let nodes = self.scene.nodes();
        let node = until(&nodes, NODE, |node| {
            node.annotations().get(labels::NODE_CHECKSUM) == Some(&wanted)
        });
        assert_eq!(node.await.labels()[labels::KUBERNETES_VERSION], "1.28.4");
    }

    /// Changes the kubelet's configuration, and gives the services that restarted.
    async fn follows_a_change(&mut self, max_pods: u32) -> Vec<String> {
        let before = self.machine.starts();
        let checksum = self.scene.checksum_of(POOL).await;
        self.scene.files.shoot["spec"]["kubernetes"]["kubelet"]["maxPods"] = max_pods.into();
        self.reconcile().await;
        assert_ne!(self.scene.checksum_of(POOL).await, checksum);
        self.reports().await;
        assert!(
            self.machine
                .read("var/lib/kubelet/config/kubelet")
                .contains(&format!("maxPods: {max_pods}"))
        );
        let restarted = async || {
            let mut after = self.machine.starts();
            // systemd itself repeats the SSH check every 15 seconds.
            after.retain(|unit, start| {
                before.get(unit) != Some(start) && unit != "sshd-ensurer.service"
            });
            after.contains_key("kubelet.service").then(|| after.into_keys().collect())
        };
        eventually("the kubelet restarts", restarted).await
    }

    fn runs_our_agent(&self) {
        assert_eq!(self.machine.property(AGENT, "ActiveState"), "active");
        assert_eq!(self.machine.property(AGENT, "UnitFileState"), "enabled");
        assert!(self.machine.read("var/lib/stand-in/pulled").contains(&self.agent_image()));
        let running = format!("/proc/{}/exe", self.machine.property(AGENT, "MainPID"));
        assert!(self.machine.run(&[&running, "--version"]).contains(env!("CARGO_PKG_VERSION")));
    }

    fn left_the_host_alone(self) {
        drop(self.machine);
        assert_eq!(HOST_PATHS.map(describe), *self.host);
    }
}

fn describe(path: &str) -> String {
    let modified = fs::metadata(path).and_then(|found| found.modified()).ok();
    format!("{path}: {:?}", fs::read(path).map_err(|_| modified))
}

#[track_caller]
fn run(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
}

fn push_ours(registry: &str) {
    run(Command::new(repository().join(".ci/images")).args([
        "--push-only",
        "--plain-http",
        "--tag",
        "test",
        registry,
    ]));
}

/// Pushes our images and a hyperkube of stand-ins, and writes the image vector that names it.
fn push_images(registry: &str, stage: &Stage) {
    push_ours(registry);
    let (folder, layer) = (stage.path("hyperkube"), stage.path("hyperkube.tar.gz"));
    fs::create_dir(&folder).unwrap();
    fs::write(folder.join("kubelet"), include_str!("stand-in.sh")).unwrap();
    fs::write(folder.join("kubectl"), "#!/bin/sh\nexec /usr/bin/kubectl \"$@\"\n").unwrap();
    run(Command::new("tar")
        .args(["--mode=755", "-czf"])
        .arg(&layer)
        .arg("-C")
        .arg(folder)
        .arg("."));
    copy_image(
        &format!("tarball:{}", layer.display()),
        &format!("docker://{registry}/hyperkube:v1.28.4"),
    );
    let vector =
        json!({"images": [{"name": "hyperkube", "repository": format!("{registry}/hyperkube")}]});
    fs::write(stage.path("images.yaml"), vector.to_string()).unwrap();
}

fn copy_image(from: &str, to: &str) {
    let plain = ["--src-tls-verify=false", "--dest-tls-verify=false"];
    run(Command::new("skopeo").args(["--insecure-policy", "copy"]).args(plain).args([from, to]));
}

#[tokio::test]
#[ignore = "needs root, a registry, skopeo, make-root.sh's Debian and the images of .ci/images"]
async fn a_downloader_node_boots_follows_a_change_and_migrates() {
    let mut trial = Trial::boot(Stage::new().await, "downloader").await;
    trial.follows_a_change(65).await;

    let node = trial.scene.nodes().get(NODE).await.unwrap();
    trial.mode = "agent-v1";
    trial.reconcile().await;
    trial.reports().await;
    trial.runs_our_agent();
    assert_eq!(trial.scene.nodes().get(NODE).await.unwrap().uid(), node.uid());
    assert!(!trial.machine.path("var/lib/cloud-config-downloader").exists());
    assert_eq!(trial.machine.property(DOWNLOADER, "ActiveState"), "inactive");
    assert_eq!(trial.follows_a_change(66).await, ["kubelet.service"]);
    trial.left_the_host_alone();
}

async fn an_agent_node_boots_and_follows_a_change(stage: Stage, mode: &'static str) {
    let mut trial = Trial::boot(stage, mode).await;
    trial.runs_our_agent();
    assert_eq!(trial.machine.property("gardener-node-init.service", "UnitFileState"), "disabled");
    assert!(
        !trial.machine.path("var/lib/gardener-node-agent/credentials/bootstrap-token").exists()
    );
    assert_eq!(trial.follows_a_change(65).await, ["kubelet.service"]);
    trial.left_the_host_alone();
}

#[tokio::test]
#[ignore = "needs root, a registry, skopeo, make-root.sh's Debian and the images of .ci/images"]
async fn an_agent_v1_node_boots_and_restarts_only_what_changed() {
    an_agent_node_boots_and_follows_a_change(Stage::new().await, "agent-v1").await;
}

#[tokio::test]
#[ignore = "needs root, a registry, skopeo, make-root.sh's Debian and the images of .ci/images"]
async fn an_agent_node_boots_and_restarts_only_what_changed() {
    an_agent_node_boots_and_follows_a_change(Stage::in_mode(Mode::Agent).await, "agent").await;
}

#[tokio::test]
#[ignore = "needs root, a registry, skopeo and the images of .ci/images"]
async fn each_image_runs_with_nothing_but_its_own_files() {
    let (registry, scratch) = (Registry::start().await, tempfile::tempdir().unwrap());
    push_ours(registry.host());
    for name in ["node-agent", "botanist"] {
        let folder = scratch.path().join(name);
        copy_image(
            &format!("docker://{}/{name}:test", registry.host()),
            &format!("dir:{}", folder.display()),
        );
        let read = |path: &Path| {
            serde_json::from_slice::<serde_json::Value>(&fs::read(path).unwrap()).unwrap()
        };
        let blob = |of: &serde_json::Value| {
            folder.join(&of["digest"].as_str().unwrap()["sha256:".len()..])
        };
        let manifest = read(&folder.join("manifest.json"));
        run(Command::new("tar")
            .arg("-xzf")
            .arg(blob(&manifest["layers"][0]))
            .arg("-C")
            .arg(&folder));
        let config = read(&blob(&manifest["config"]))["config"].take();
        let user = format!("--userspec={0}:{0}", config["User"].as_str().unwrap());
        run(Command::new("chroot")
            .arg(user)
            .arg(&folder)
            .args([config["Entrypoint"][0].as_str().unwrap(), "--version"]));
    }
}
