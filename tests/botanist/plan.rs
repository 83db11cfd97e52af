//! `botanist plan`.

use std::collections::{BTreeMap, BTreeSet};

use gardener_api::Mode;
use gardener_api::extensions::OperatingSystemConfig;
use k8s_openapi::api::core::v1::{Node, Secret};
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::harness::{Ended, patch, repository};
use crate::modes::{AGENT_V1, OWN_AGENT, flag};
use crate::scene::Scene;

impl Scene {
    /// Runs a command, and asserts that the audit logs have no write of its.
    pub(crate) async fn read_only(&self, command: &str, args: &[&str]) -> Ended {
        let earlier = self.writes().len();
        let ended = self.command(command, args).await;
        assert_eq!(self.writes().split_off(earlier), [""; 0]);
        ended
    }

    /// The plan for each pool, by its name.
    async fn plan(&self, args: &[&str]) -> BTreeMap<String, Value> {
        let run = self.read_only("plan", &[&["--json"], args].concat()).await.succeeded();
        let pools = run.report()["plan"]["pools"].as_array().unwrap().clone();
        pools.into_iter().map(|pool| (pool["name"].as_str().unwrap().to_owned(), pool)).collect()
    }

    /// Plans, reconciles, and asserts that each node's agent did just what was planned.
    async fn assert_plan_comes_true(&self, args: &[&str]) -> BTreeMap<String, Value> {
        let plan = self.plan(args).await;
        let machine = |node: &Node| self.stage.landscape.node(&node.name_any());
        let mut before = Vec::new();
        for (name, pool) in &plan {
            for node in self.nodes_of(name).await {
                machine(&node).clear_calls().unwrap();
                before.push((pool, machine(&node).files().unwrap(), node));
            }
        }
        self.run(args).await.succeeded();

        let (mut changed, mut gone) = (0, 0);
        for (pool, old, node) in before {
            if self
                .nodes()
                .get_opt(&node.name_any())
                .await
                .unwrap()
                .is_none_or(|it| it.uid() != node.uid())
            {
                assert!(pool["machinesReplaced"] == true || pool["change"] == "removed", "{pool}");
                gone += 1;
                continue;
            }
            let new = machine(&node).files().unwrap();
            let paths =
                old.keys().chain(new.keys()).filter(|path| old.get(*path) != new.get(*path));
            let files = pool["files"].as_array().unwrap();
            let planned: BTreeSet<_> =
                files.iter().map(|file| file["path"].as_str().unwrap()).collect();
            assert_eq!(paths.map(String::as_str).collect::<BTreeSet<_>>(), planned);
            assert_eq!(json!(machine(&node).restarts().unwrap()), pool["restarts"]);
            let stops = machine(&node).calls().unwrap().into_iter();
            let stops: BTreeSet<_> =
                stops.filter_map(|call| call.strip_prefix("stop ").map(str::to_owned)).collect();
            assert_eq!(json!(stops), pool["stops"]);
            files.iter().for_each(|file| assert_diff_is_true(file, &old, &new));
            changed += u64::from(!planned.is_empty());
        }
        let sum =
            |field: &str| plan.values().map(|pool| pool[field].as_u64().unwrap()).sum::<u64>();
        assert_eq!((sum("nodes"), sum("nodesRemoved")), (changed, gone));
        self.read_only("plan", &[&["--exit-code"], args].concat()).await.succeeded();
        plan
    }
}

fn assert_diff_is_true(
    file: &Value,
    old: &BTreeMap<String, Vec<u8>>,
    new: &BTreeMap<String, Vec<u8>>,
) {
    let (path, diff) = (file["path"].as_str().unwrap(), file["diff"].as_str().unwrap());
    assert_eq!(
        (file["change"] == "added", file["change"] == "removed"),
        (!old.contains_key(path), !new.contains_key(path))
    );
    for (sign, side) in [('-', old), ('+', new)] {
        let text = String::from_utf8_lossy(side.get(path).map_or(&[], Vec::as_slice));
        let shown = diff.lines().filter_map(|line| line.strip_prefix(sign));
        for line in shown.filter(|line| {
            !line.contains("(masked)") && !diff.starts_with('[') && !line.starts_with('[')
        }) {
            assert!(text.lines().any(|real| real == line), "{path} lacks {line}");
        }
    }
}

#[tokio::test]
async fn a_plan_predicts_exactly_what_the_agents_then_do() {
    for mode in [Mode::AgentV1, Mode::Agent] {
        let mut scene = Scene::on(crate::harness::Stage::in_mode(mode).await).await;
        scene.files.pools()[0]["minimum"] = 2.into();
        scene.files.pools()[1]["minimum"] = 1.into();
        scene.run(&[&flag(mode), OWN_AGENT]).await.succeeded();

        scene.files.pools()[0]["sysctls"] = json!({"vm.swappiness": "1"});
        scene.files.pools()[1]["kubernetes"]["kubelet"]["maxPods"] = 48.into();
        let plan = scene.assert_plan_comes_true(&[OWN_AGENT]).await;
        assert_eq!(
            (&plan["general"]["restarts"], &plan["general"]["nodes"]),
            (&json!(["systemd-sysctl.service"]), &json!(2))
        );
        assert!(
            plan["storage"]["files"][0]["diff"]
                .as_str()
                .unwrap()
                .contains("-maxPods: 32\n+maxPods: 48\n")
        );
        assert_eq!(plan["edge"]["change"], "unchanged");

        // Units and files go, a binary comes from another image, and machines are replaced.
        scene.files.shoot["spec"]["provider"]["workersSettings"] =
            json!({"sshAccess": {"enabled": false}});
        scene.files.pools()[2]["kubernetes"]["version"].take();
        scene.files.pools().remove(1);
        let plan = scene
            .assert_plan_comes_true(&["--node-agent-image=registry.invalid/node-agent:v2"])
            .await;
        assert!(plan["general"]["stops"].to_string().contains("gardener-user.service"));
        assert_eq!(plan["edge"]["replacedBecause"], json!(["the Kubernetes minor version"]));
        assert_eq!(plan["storage"]["change"], "removed");
    }
}

#[tokio::test]
async fn under_the_downloader_any_change_restarts_every_unit_and_the_exit_code_can_tell() {
    let mut scene = Scene::new().await;
    let new = scene.read_only("plan", &["--exit-code", "--html=plan.html"]).await.exited(3, "");
    assert!(new.stdout.contains("pool general: new") && scene.stage.path("plan.html").exists());
    scene.run(&[]).await.succeeded();
    let same = scene.read_only("plan", &["--exit-code"]).await.succeeded();
    assert!(same.stdout.ends_with("pool edge: no change\nNo changes.\n"), "{}", same.stdout);
    let script_only = scene.plan(&["--bootstrap-token"]).await;
    assert_eq!(
        (&script_only["general"]["nodes"], &script_only["general"]["restarts"]),
        (&json!(3), &json!([]))
    );
    std::fs::write(
        scene.stage.path("images"),
        "images: [{name: hyperkube, repository: mirror.invalid/h}]",
    )
    .unwrap();
    let restarts = scene.plan(&["--image-vector=images"]).await["edge"]["restarts"].to_string();
    assert!(restarts.contains("kubelet.service") && !restarts.contains("downloader"), "{restarts}");
    let migration = scene.plan(&[AGENT_V1]).await.remove("general").unwrap();
    assert_eq!((&migration["nodes"], &migration["machinesReplaced"]), (&json!(3), &json!(false)));
    assert!(migration["restarts"].to_string().contains("gardener-node-agent.service"));

    scene.files.pools()[0]["sysctls"] = json!({"vm.swappiness": "1"});
    scene.files.pools()[1]["volume"]["size"] = "60Gi".into();
    scene.files.pools()[2]["maximum"] = 9.into();
    let text = scene.read_only("plan", &[]).await.succeeded().stdout;
    for part in [
        "pool general: changed on 3 nodes; machines stay\n  restarts on 3 nodes: containerd-",
        "  ~ /etc/sysctl.d/99-k8s-general.conf\n      @@ ",
        "\n      +vm.swappiness = 1\n",
        "pool storage: MACHINES ARE REPLACED (2 nodes)\n  replaced because of: the root volume\n",
        "pool edge: changed on 0 nodes; machines stay\n  in the Worker: maximum\n",
    ] {
        assert!(text.contains(part), "{part} is not in\n{text}");
    }
    let plan = scene.read_only("plan", &["--json"]).await.report()["plan"].take();
    let sample = std::fs::read(repository().join("tests/botanist/samples/plan-1.json")).unwrap();
    assert_eq!(plan, serde_json::from_slice::<Value>(&sample).unwrap(), "{plan}");

    let staged = scene.plan(&["--rollout-order=general"]).await;
    assert_eq!(staged["general"]["notes"], json!(["it is in stage 1 of the rollout"]));
    let name = scene.config_of("general").await.name_any();
    patch(
        &scene.api::<OperatingSystemConfig>(),
        &name,
        json!({"spec": {"providerConfig": {"a": 1}}}),
    )
    .await;
    assert!(scene.plan(&[]).await["general"]["notes"].to_string().contains("a webhook"));
    scene.files.pools().clear();
    scene.read_only("plan", &["--exit-code"]).await.exited(2, "cannot become workerless");
}

#[tokio::test]
async fn a_plan_shows_that_secrets_change_but_not_what_they_are() {
    for mode in [Mode::Downloader, Mode::Agent] {
        let mut scene = Scene::on(crate::harness::Stage::in_mode(mode).await).await;
        scene.files.pools().drain(..2);
        let (mode, secrets) = (flag(mode), scene.api::<Secret>());
        let mut said = scene.read_only("plan", &[&mode, "--json"]).await.succeeded().stdout;
        scene.run(&[&mode]).await.succeeded();
        let mut values = secrets.list(&<_>::default()).await.unwrap().items;
        values.retain(|secret| secret.labels().contains_key("manager-identity"));

        let other_ca = scene.stage.landscape.seed().ca_pem();
        let key =
            "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOtherKeyOtherKeyOtherKeyOtherKey00000000000";
        for (name, data) in [
            ("ca-kubelet-bundle", json!({"bundle.crt": other_ca})),
            ("ssh-keypair", json!({"id_rsa.pub": key})),
        ] {
            values.push(
                patch(&secrets, &scene.secret_names(name).await[0], json!({"stringData": data}))
                    .await,
            );
        }
        scene.files.pools()[0]["caBundle"] = other_ca.into();
        for format in [&[][..], &["--json", "--html=plan.html", "-vvv"]] {
            let run = scene.read_only("plan", format).await.succeeded();
            for path in [
                "/var/lib/kubelet/ca.crt",
                "gardener-user-authorized-keys",
                "ROOTcerts",
                "(masked)",
            ] {
                assert!(run.stdout.contains(path), "{path} is not in {}", run.stdout);
            }
            said += &(run.stdout + &run.stderr);
        }
        said += &std::fs::read_to_string(scene.stage.path("plan.html")).unwrap();
        let values = values.iter().flat_map(|secret| secret.data.iter().flatten());
        for text in values.map(|(_, value)| String::from_utf8_lossy(&value.0)) {
            for word in
                text.split_whitespace().filter(|word| word.len() > 20 && !word.contains("https"))
            {
                assert!(!said.contains(word), "{word} shows in mode {mode}");
            }
        }
    }
}
