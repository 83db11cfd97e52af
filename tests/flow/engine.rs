//! What the engine offers, as a flow file reaches it.

use crate::harness::Folder;

const RELEASE: &str = r#"
name: release
params: {version: {default: "1.0"}}
tasks:
  build:
    run: echo "dist-$VERSION"
    env: {VERSION: "{{ params.version }}"}
    retry: {attempts: 3, delay: 100ms, factor: 2, max_delay: 5s}
    severe_exit_codes: [2]
    timeout: 5m
  publish:
    needs: [build]
    when: params.version != "dev"
    run: [touch, "{{ tasks.build.output }}"]
    undo: echo unpublish >> log
  tidy: {needs: [publish], always: true, run: echo tidy >> log}
"#;

#[test]
fn when_skips_a_task_and_keeps_the_order() {
    let folder = Folder::with(RELEASE);
    let ended = folder
        .run(&["--param", "version=dev"])
        .exits(0)
        .has_states("publish:skipped tidy:succeeded");
    assert_eq!(ended.task("publish")["reason"], "`params.version != \"dev\"` is false");
    folder.run(&[]).exits(0).has_states("publish:succeeded");
    assert!(folder.has("dist-1.0") && !folder.has("dist-dev"));
}

#[test]
fn a_dry_run_shows_commands_and_touches_nothing() {
    let folder = Folder::with(RELEASE);
    let ended =
        folder.run(&["--dry-run", "--state", "state"]).exits(0).says("tidy | would run: echo tidy");
    assert!(ended.tasks().iter().all(|task| task["reason"] == "dry run"), "{}", ended.stdout);
    folder.undo(&["--dry-run"]).exits(0).says("publish | would run: echo unpublish");
    assert!(!folder.has("log") && !folder.has("state"));
}

#[test]
fn only_runs_a_task_and_what_it_needs() {
    let folder = Folder::with(RELEASE);
    folder
        .run(&["--only", "publish"])
        .exits(0)
        .has_states("build:succeeded publish:succeeded tidy:skipped");
    folder.run(&["--only", "pubish"]).exits(2).says("did you mean \"publish\"?");
}

#[test]
fn a_skipped_output_skips_its_users_unless_they_have_a_default() {
    let folder = Folder::with(
        r#"
tasks:
  off: {when: false, run: "echo '{}'", output: json}
  user: {needs: off, run: [echo, "{{ tasks.off.output }}"]}
  judge: {needs: off, when: tasks.off.output.ok, run: "true"}
  spread: {needs: off, for_each: tasks.off.output, run: "true"}
  ordered: {needs: user, run: [touch, "{{ tasks.off.output.name | default('fallback') }}"]}
"#,
    );
    let ended = folder.run(&[]).exits(0).has_states("user:skipped judge:skipped spread:skipped");
    assert_eq!(ended.task("user")["attempts"], 0);
    assert!(folder.has("fallback"));
}

#[test]
fn a_fan_out_names_its_items_and_gathers_their_outputs() {
    let folder = Folder::with(
        r#"
tasks:
  list: {run: 'echo ''["a/b", 7, "twin", "twin", {"k": 1}, "out"]''', output: json}
  each: {needs: list, for_each: "{{ tasks.list.output }}", when: item != "out", run: [echo, "<{{ item }}>"]}
  none: {for_each: [], run: "false"}
  clash: {for_each: [x, x, 0], run: "true"}
  all: {needs: [each, none], run: cat > all, stdin: "{{ tasks.each.output | join }} {{ tasks.none.output }}"}
"#,
    );
    let states =
        "each/a%2Fb:succeeded each/7:succeeded each/2:succeeded each/4:succeeded each/out:skipped";
    folder.run(&[]).exits(0).has_states(states).has_states("clash/2:succeeded");
    assert_eq!(folder.read("all"), r#"<a/b><7><twin><twin><{"k":1}> []"#);
}

#[test]
fn a_list_that_is_none_or_too_long_fails_its_task() {
    let folder = Folder::with(
        "tasks: {text: {for_each: \"'ab'\", sleep: 0}, long: {for_each: '[0] * 100001', sleep: 0}}",
    );
    folder.run(&[]).exits(1).fails("text", "severe", 0, "no list").fails(
        "long",
        "severe",
        0,
        "limit of 100000",
    );
}

#[test]
fn an_included_file_has_its_own_folder_parameters_and_output() {
    let folder = Folder::with(
        r#"
tasks:
  one: {flow: lib/double.yaml, params: {n: 2}}
  many: {needs: one, for_each: "[tasks.one.output, 5, 6]", when: item != 6, flow: lib/double.yaml, params: {n: "{{ item }}"}}
  last: {needs: many, run: cat > result, stdin: "{{ tasks.many.output }}"}
"#,
    );
    folder.write(
        "lib/double.yaml",
        r#"
params: {n: {type: integer}}
tasks: {double: {run: [sh, -c, 'test -e double.yaml && echo $0', "{{ params.n * 2 }}"], output: json}}
output: "{{ tasks.double.output }}"
"#,
    );
    folder
        .run(&[])
        .exits(0)
        .has_states("one/double:succeeded many/4/double:succeeded many/6/double:skipped");
    assert_eq!(folder.read("result"), "[8,10]");
}

#[test]
fn limits_and_concurrency_keep_tasks_apart() {
    const ALONE: &str = "run: mkdir held && sleep 0.05 && rmdir held";
    for (flow, args) in [
        (
            format!(
                "limits: {{db: 1}}\ntasks: {{a: {{limit: db, {ALONE}}}, b: {{limit: db, for_each: [1, 2], {ALONE}}}}}"
            ),
            &[][..],
        ),
        (format!("tasks: {{a: {{limit: 1, for_each: [1, 2, 3], {ALONE}}}}}"), &[]),
        (format!("tasks: {{a: {{for_each: [1, 2, 3], {ALONE}}}}}"), &["--concurrency", "1"]),
    ] {
        Folder::with(flow).run(args).exits(0);
    }
    let meet = |own, other| {
        format!("{own}: {{run: 'touch {own}; until [ -e {other} ]; do sleep 0.05; done'}}")
    };
    Folder::with(format!("tasks: {{{}, {}}}", meet("a", "b"), meet("b", "a"))).run(&[]).exits(0);
}

#[test]
fn a_failure_blocks_or_cancels_and_cleanup_still_runs() {
    let folder = Folder::with(
        "tasks:
  bad: {run: 'false'}
  joined: {needs: bad}
  slow: {sleep: 1h}
  tidy: {needs: [joined, slow], always: true, run: 'true'}",
    );
    folder.run(&["--fail-fast"]).exits(1).has_states("bad:failed slow:cancelled tidy:succeeded");
    folder.run(&["--only", "joined"]).exits(1).has_states("joined:blocked");
    let ended =
        folder.run(&["--timeout", "200ms"]).exits(1).has_states("slow:cancelled tidy:succeeded");
    assert_eq!(ended.report()["outcome"], "timed_out");
}

#[test]
fn an_attempt_that_hangs_is_retried() {
    let folder = Folder::with(
        "tasks: {a: {run: sleep 1000, attempt_timeout: 50ms, retry: {attempts: 2, delay: 1ms}}}",
    );
    folder.run(&[]).exits(1).fails("a", "minor", 2, "the attempt timed out");
}

#[test]
fn parameters_have_types_and_keep_their_spelling() {
    let folder = Folder::with(
        r#"
params: {count: 3, version: 1.10, force: false, zones: [a], mode: {choices: [x, y]}, note: {required: false}}
tasks:
  1: {run: true}
  true: {needs: 1, run: 'echo $A $B $C $D > seen', when: params.count > 2 and not params.force,
         env: {A: "{{ params.version }} {{ params.zones }}{{ params.note }}", B: 010, C: true, D: 1.50}}
"#,
    );
    folder.run(&["-p", "mode=x", "-p", "count=10", "-p", "zones=b, c"]).exits(0);
    assert_eq!(folder.read("seen"), "1.10 [\"b\",\"c\"] 010 true 1.50\n");
    folder.run(&["-p", "mode=x", "-p", "force=true"]).exits(0).has_states("true:skipped");
    folder.run(&[]).exits(2).says("\"mode\" is required");
    let wrong = folder.run(&["-p", "mode=z", "-p", "force=no", "-p", "cuont=1"]).exits(2);
    wrong.says("one of x, y").says("true or false").says("did you mean \"count\"?");
}
