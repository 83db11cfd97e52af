//! The commands around a run, and what observes one.

use serde_json::Value;

use crate::harness::server::{Server, answer};
use crate::harness::{Folder, Running};

const FLOW: &str =
    "name: demo\ntasks: {fetch: {run: echo fetched}, build: {needs: fetch, run: exit 7}}";

#[test]
fn a_report_can_be_explained_drawn_and_exported() {
    let folder = Folder::with(FLOW);
    let ended = folder.run(&["--html", "page.html", "--metrics", "metrics.prom"]).exits(1);
    assert!(ended.report()["format"] == 1 && ended.report()["flow"] == "demo");
    assert!(folder.read("page.html").contains("exit code 7"));
    assert!(folder.read("metrics.prom").contains("flow=\"demo\""));

    folder.write("report.json", ended.stdout);
    assert!(folder.flow(&["explain", "report.json"]).exits(0).stdout.contains("exit code 7"));
    let drawn = folder.flow(&["graph", "flow.yaml", "--report", "report.json", "--format", "json"]);
    assert_eq!(drawn.exits(0).task("build")["state"], "failed");

    folder.write("other.yaml", "tasks: {}");
    folder.flow(&["graph", "other.yaml", "--report", "report.json"]).exits(2).says("not \"other\"");
    folder.flow(&["explain", "flow.yaml"]).exits(2).says("flow.yaml is no report");
}

#[test]
fn graph_draws_every_format() {
    let folder = Folder::with(FLOW);
    for (format, mark) in
        [("dot", "digraph"), ("mermaid", "flowchart"), ("svg", "<svg"), ("json", "\"needs\"")]
    {
        let drawing = folder.flow(&["graph", "flow.yaml", "--format", format]).exits(0).stdout;
        assert!(drawing.contains(mark) && drawing.contains("fetch"), "{drawing}");
    }
}

#[test]
fn schema_and_completions_go_to_standard_output() {
    let folder = Folder::new();
    assert_eq!(folder.flow(&["schema"]).exits(0).report()["required"][0], "tasks");
    assert!(folder.flow(&["completions", "bash"]).exits(0).stdout.contains("--fail-fast"));
}

#[test]
fn bad_usage_runs_nothing() {
    let folder = Folder::with("tasks: {a: {run: touch ran}}");
    for args in
        [["--html", "no/page"], ["--html", "flow.yaml"], ["--timeout", "5"], ["--concurrency", "0"]]
    {
        folder.run(&args).exits(2).says(args[0]);
    }
    assert!(!folder.has("ran"));
}

#[test]
fn json_progress_is_all_json() {
    let ended = Folder::with(FLOW).flow(&["run", "flow.yaml", "--progress", "json"]).exits(1);
    let events: Vec<Value> =
        ended.stderr.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(events.iter().any(|event| event["task"] == "fetch" && event["line"] == "fetched"));
    assert!(ended.stdout.is_empty());
}

#[test]
fn commands_get_the_trace_of_their_own_task() {
    const TRACE: &str = "0123456789abcdef0123456789abcdef";
    let outer = format!("00-{TRACE}-0123456789abcdef-01");
    let collector = Server::start(|_, _| answer(200, &[], ""));
    let folder = Folder::with(
        "tasks: {a: {run: printf %s $TRACEPARENT > a}, b: {run: printf %s $TRACEPARENT > b}}",
    );
    let mut command = folder.command(&["run", "flow.yaml"]);
    command.env("TRACEPARENT", &outer).env("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url);
    command.env("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf");
    Running::start(command).wait().exits(0).says(&format!("trace: {TRACE}"));

    let (a, b) = (folder.read("a"), folder.read("b"));
    assert!(a.contains(TRACE) && b.contains(TRACE) && a != b && a != outer, "{a} {b}");
    assert!(!collector.requests("/v1/traces").is_empty());
}
