//! Outputs that nobody reads, and disks that take no more.

use crate::cramped::{self, NEARLY_FULL, READ_ONLY};
use crate::harness::Folder;

const FLOW: &str = r#"
tasks:
  first: {run: 'echo first >> log; echo small'}
  large: {needs: first, run: 'echo large >> log; printf %09000d 1'}
  last: {needs: large, run: 'echo last >> log', stdin: "{{ tasks.large.output }}"}
"#;

fn on_disk(folder: &Folder, mount: &str, script: &str) -> String {
    cramped::run(env!("CARGO_BIN_EXE_flow"), &folder.path(""), mount, script)
}

#[test]
fn a_run_goes_on_when_nobody_reads_its_output() {
    let folder = Folder::with(FLOW);
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = folder.command(&["run", "flow.yaml", "--json"]);
    let status = command.stdout(writer.try_clone().unwrap()).stderr(writer).status().unwrap();
    assert_eq!((status.code(), &*folder.read("log")), (Some(0), "first\nlarge\nlast\n"));
}

#[test]
#[ignore = "needs root"]
fn a_state_that_filled_the_disk_resumes_once_there_is_room() {
    let folder = Folder::with(FLOW);
    let run = r#""$0" run flow.yaml --state disk/state; echo "exit $?""#;
    let script = format!("{run}; mount -o remount,size=1m disk; {run}");
    let printed = on_disk(&folder, NEARLY_FULL, &script);
    let (full, roomy) = printed.split_once("exit 1\n").expect(&printed);
    assert!(full.contains("disk/state") && full.contains("No space left"), "{full}");
    assert!(roomy.ends_with("exit 0\n"), "{roomy}");
    assert_eq!(folder.read("log"), "first\nlarge\nlarge\nlast\n");
}

#[test]
#[ignore = "needs root"]
fn a_full_disk_fails_the_command_and_keeps_the_earlier_results() {
    let folder = Folder::with(FLOW);
    for flag in ["--html", "--metrics"] {
        let run = format!(r#""$0" run flow.yaml {flag} disk/out; echo "exit $?""#);
        let script = format!("echo earlier > disk/out; {run}; ls -A disk; cat disk/out");
        let printed = on_disk(&folder, NEARLY_FULL, &script);
        assert!(printed.contains("cannot write disk/out: No space left"), "{printed}");
        assert!(printed.ends_with("exit 1\nout\nearlier\n"), "{printed}");
    }
    let script = r#"echo > disk/other; "$0" run flow.yaml --json > disk/out; echo "exit $?""#;
    let printed = on_disk(&folder, NEARLY_FULL, script);
    assert!(printed.contains("standard output: No space left") && printed.ends_with("exit 1\n"));
}

#[test]
#[ignore = "needs root"]
fn a_read_only_folder_is_refused_before_anything_runs() {
    let folder = Folder::with(FLOW);
    for flag in ["--state", "--html", "--metrics"] {
        let script = format!(r#""$0" run flow.yaml {flag} disk/out; echo "exit $?""#);
        let printed = on_disk(&folder, READ_ONLY, &script);
        assert!(printed.contains("disk/out") && printed.contains("Read-only"), "{printed}");
        assert!(printed.ends_with("exit 2\n") && !folder.has("log"), "{printed}");
    }
}
