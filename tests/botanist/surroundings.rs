//! Outputs that nobody reads, disks that take no more, and a second run of the same shoot.

use gardener_api::Mode;

use crate::cramped::{self, NEARLY_FULL, READ_ONLY};
use crate::harness::{Stage, botanist};
use crate::scene::Scene;

const BINARY: &str = env!("CARGO_BIN_EXE_botanist");
const SHOOT: &str = "-f manifests.yaml --seed-kubeconfig=seed.kubeconfig";

#[tokio::test]
async fn two_runs_at_once_leave_nothing_to_do() {
    for mode in [Mode::Downloader, Mode::Agent] {
        let scene = Scene::in_mode(mode).await;
        scene.files.write(&scene.stage.path("manifests.yaml"));
        let line = format!("reconcile {SHOOT} --shoot-kubeconfig=shoot.kubeconfig");
        let args: Vec<_> = line.split(' ').collect();
        let runs = [scene.stage.start(&args), scene.stage.start(&args)];
        for run in runs {
            run.end().await.succeeded();
        }
        assert_eq!(scene.writes_of(&[]).await, [""; 0], "in mode {mode}");
    }
}

#[tokio::test]
async fn a_reader_that_has_left_is_no_failure() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = botanist(&["render", "-f", "flows/shoot"]);
    let status = command.stdout(writer.try_clone().unwrap()).stderr(writer).status().await;
    assert_eq!(status.unwrap().code(), Some(0));
}

#[test]
#[ignore = "needs root"]
fn an_example_that_does_not_fit_leaves_no_file() {
    let folder = tempfile::tempdir().unwrap();
    for (mount, cause) in [(NEARLY_FULL, "No space left"), (READ_ONLY, "Read-only")] {
        let script = r#""$0" example disk; echo "exit $?"; ls -A disk"#;
        let printed = cramped::run(BINARY, folder.path(), mount, script);
        assert!(printed.contains(&format!("the example to disk: {cause}")), "{printed}");
        assert!(printed.ends_with("exit 1\n"), "{printed}");
    }
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_shoot_stays_in_its_seed_if_its_state_cannot_be_saved() {
    // A move that has begun marks the seed namespace, which other tests would inherit.
    let scene = Scene::on(Stage::private(None).await).await;
    scene.run(&[]).await.succeeded();
    for (mount, cause, code) in [(READ_ONLY, "Read-only", 2), (NEARLY_FULL, "No space left", 1)] {
        let folder = scene.stage.path("");
        let migrate = format!(r#""$0" migrate {SHOOT} --state disk/state --timeout 2m"#);
        let script = format!(r#"echo > disk/other; {migrate}; echo "exit $?"; ls -A disk"#);
        let run = move || cramped::run(BINARY, &folder, mount, &script);
        let printed = tokio::task::spawn_blocking(run).await.unwrap();
        assert!(printed.contains("disk/state") && printed.contains(cause), "{printed}");
        let (_, left) = printed.split_once(&format!("exit {code}\n")).expect(&printed);
        assert_eq!(left.replace("other\n", ""), "");
        assert_eq!(scene.worker().await.metadata.deletion_timestamp, None);
        assert_eq!(scene.config_names("edge").await.len(), 2);
    }
    let line = format!("migrate {SHOOT} --state state.yaml");
    scene.stage.start(&line.split(' ').collect::<Vec<_>>()).end().await.succeeded();
    assert!(scene.stage.path("state.yaml").exists() && scene.config_names("edge").await.is_empty());
}
