//! The `http` action.

use std::net::TcpListener;

use crate::harness::server::{Server, answer};
use crate::harness::{Folder, clusters};

#[test]
fn a_request_carries_its_values_and_its_answer_is_an_output() {
    let server = Server::start(|_, _| answer(201, &[], r#"{"id": 7}"#));
    let folder = Folder::with(
        r#"
params: {url: {}}
tasks:
  create:
    http: {url: "{{ params.url }}/jobs", headers: {X-Try: 1}, json: {count: "{{ 1 + 1 }}", name: 'a "b"'}}
    output: json
  update: {needs: create, http: {method: put, url: "{{ params.url }}/jobs/{{ tasks.create.output.id }}", body: text}}
"#,
    );
    folder.run(&["-p", &format!("url={}", server.url)]).exits(0);
    let (create, update) = (&server.requests("/jobs")[0], &server.requests("/jobs/7")[0]);
    assert_eq!(
        (create.method.as_str(), &create.body[..]),
        ("POST", &br#"{"count":2,"name":"a \"b\""}"#[..])
    );
    assert!(create.headers["x-try"] == "1" && create.headers["content-type"] == "application/json");
    assert_eq!((update.method.as_str(), &update.body[..]), ("PUT", &b"text"[..]));
}

#[test]
fn statuses_are_minor_or_severe_and_retry_after_is_obeyed() {
    let elsewhere = Server::start(|_, _| answer(200, &[], ""));
    let other_url = format!("{}/", elsewhere.url);
    let server = Server::start(move |request, earlier| match (&*request.target, earlier) {
        ("/busy", 0) => answer(429, &[("retry-after", "1")], ""),
        ("/down", _) => answer(503, &[], "in\nmaintenance"),
        ("/missing", _) => answer(404, &[], ""),
        ("/moved", _) => answer(302, &[("location", "/")], ""),
        ("/away", _) => answer(302, &[("location", &other_url)], ""),
        _ => answer(200, &[], ""),
    });
    let hangs_up = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = hangs_up.local_addr().unwrap();
    std::thread::spawn(move || hangs_up.incoming().take(2).for_each(drop));
    let url = &server.url;
    let folder = Folder::with(format!(
        "defaults: {{retry: {{attempts: 2, delay: 1ms}}}}
tasks:
  busy: {{http: {url}/busy}}
  down: {{http: {url}/down}}
  missing: {{http: {url}/missing}}
  expected: {{http: {{url: {url}/missing, expect: 404}}}}
  moved: {{http: {url}/moved}}
  away: {{http: {url}/away}}
  cut: {{http: http://{address}/}}"
    ));
    let ended = folder
        .run(&[])
        .exits(1)
        .has_states("busy:succeeded expected:succeeded moved:succeeded")
        .fails("down", "minor", 2, "HTTP 503 Service Unavailable: in maintenance")
        .fails("missing", "severe", 1, "HTTP 404")
        .fails("away", "severe", 1, "another host")
        .fails("cut", "minor", 2, "GET http://127.0.0.1");
    assert!(ended.task("busy")["finished_ms"].as_f64().unwrap() >= 1000.0);
    assert!(elsewhere.requests("/").is_empty());
}

#[test]
fn a_certificate_must_be_trusted() {
    let folder = Folder::new();
    let (url, ca) = clusters::https_server();
    folder.write("ca.pem", ca);
    let request = format!("url: {url}/version, expect: [200, 401]");
    let tasks = format!(
        "unknown: {{http: {{{request}}}, retry: 2}}, known: {{http: {{{request}, ca_file: ca.pem}}}}"
    );
    folder.write("flow.yaml", format!("tasks: {{{tasks}}}"));
    folder.run(&[]).exits(1).has_states("known:succeeded").fails(
        "unknown",
        "severe",
        1,
        "certificate",
    );
}
