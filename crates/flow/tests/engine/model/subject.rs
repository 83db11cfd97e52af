//! Runs a case on the engine, with bodies that keep their own record of what happened.

use std::sync::{Arc, Mutex};

use flow::testing::Harness;
use flow::{Cx, Dependency, Graph, Group, Handle, Limit, Retry, Snapshot, TaskError, millis, secs};
use tokio::time::{Instant, sleep, timeout};

use super::case::{Action, Answer, Body, Case, Task};

/// One attempt, as its body saw it.
#[derive(Clone, Debug)]
pub(super) struct Visit {
    pub(super) id: String,
    pub(super) attempt: u32,
    /// The time, and a count of all entries and exits so far.
    pub(super) entered: (u64, usize),
    pub(super) left: Option<(u64, usize)>,
}

#[derive(Clone, Default)]
pub(super) struct Trace {
    pub(super) visits: Vec<Visit>,
    steps: usize,
    pub(super) free_slots: Vec<usize>,
    pub(super) leaked_contexts: usize,
}

#[derive(Clone)]
struct Recorder(Arc<Mutex<Trace>>, Instant);

/// Notes the exit however the body ends: by returning, panicking or being dropped.
struct Presence(Recorder, usize);

impl Recorder {
    fn step(&self, trace: &mut Trace) -> (u64, usize) {
        trace.steps += 1;
        (self.1.elapsed().as_millis() as u64, trace.steps)
    }

    fn enter(&self, id: &str, attempt: u32) -> Presence {
        let mut trace = self.0.lock().unwrap();
        let entered = self.step(&mut trace);
        trace.visits.push(Visit { id: id.to_owned(), attempt, entered, left: None });
        Presence(self.clone(), trace.visits.len() - 1)
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        let mut trace = self.0.0.lock().unwrap();
        trace.visits[self.1].left = Some(self.0.step(&mut trace));
    }
}

async fn act(cx: Cx<Recorder>, script: Vec<(u64, Answer)>) -> Result<(), TaskError> {
    let _present = cx.enter(cx.task_id(), cx.attempt());
    let (duration, answer) = script[cx.attempt() as usize - 1];
    if duration > 0 {
        cx.waiting("time");
        sleep(millis(duration)).await;
    }
    match answer {
        Answer::Done => Ok(()),
        Answer::Minor => Err(TaskError::minor("minor")),
        Answer::NotReady => Err(TaskError::waiting("not ready")),
        Answer::Severe => Err(TaskError::severe("severe")),
        Answer::Skip => Err(TaskError::skip("skip")),
        // Unwinds like `panic!`, without a message for each of a million cases.
        Answer::Panic => std::panic::resume_unwind(Box::new("panic")),
    }
}

fn build(tasks: &[Task], limits: &[Limit]) -> flow::Flow<Recorder> {
    let mut graph = Graph::new("random");
    declare(&mut graph, None, tasks, limits);
    graph.build().unwrap()
}

fn declare(
    graph: &mut Graph<Recorder>,
    group: Option<(Group, &str)>,
    tasks: &[Task],
    limits: &[Limit],
) {
    let id = |task: &Task| group.map_or(task.name.clone(), |(_, id)| format!("{id}/{}", task.name));
    let mut handles: Vec<Option<Handle<()>>> = Vec::new();
    for task in tasks {
        let needs = task
            .after
            .iter()
            .map(|&need| handles[need].map_or_else(|| id(&tasks[need]).into(), Dependency::from));
        let mut builder = graph.task(&task.name).after_all(needs);
        builder = group.iter().fold(builder, |builder, (group, _)| builder.inside(*group));
        builder = task.limits.iter().fold(builder, |builder, &limit| builder.limit(&limits[limit]));
        builder =
            task.timeout.iter().fold(builder, |builder, &timeout| builder.timeout(millis(timeout)));
        builder = if task.always { builder.always() } else { builder };
        builder = if task.skipped { builder.skip_if("skipped", |_| true) } else { builder };
        let mut handle = None;
        match &task.action {
            Action::Body(body) => {
                let input =
                    task.input.map(|(source, required)| (handles[source].unwrap(), required));
                handle = Some(finish_body(builder, body, input));
            }
            Action::Group(members) => {
                let group = builder.group();
                declare(graph, Some((group, &id(task))), members, limits);
            }
            Action::Subflow(inner) => {
                handle =
                    Some(builder.subflow(&build(inner, limits), |recorder| Ok(recorder.clone())))
            }
            &Action::FanOut(items, ref inner) => {
                let list = move |recorder: &Recorder| {
                    Ok((0..items).map(|key| (key, recorder.clone())).collect())
                };
                builder.for_each(list).subflow(&build(inner, limits));
            }
        }
        handles.push(handle);
    }
}

fn finish_body(
    mut builder: flow::TaskBuilder<'_, Recorder>,
    body: &Body,
    input: Option<(Handle<()>, bool)>,
) -> Handle<()> {
    let script = body.script.clone();
    builder = builder
        .retry(Retry::every(millis(body.pause)).attempts(script.len() as u32))
        .grace(millis(body.grace));
    builder = body
        .attempt_timeout
        .iter()
        .fold(builder, |builder, &timeout| builder.attempt_timeout(millis(timeout)));
    builder = if body.spawned { builder.spawn() } else { builder };
    match input {
        None => builder.run(|cx| act(cx, script)),
        Some((source, true)) => builder.input(source).run(|cx, _| act(cx, script)),
        Some((source, false)) => builder.input(source.optional()).run(|cx, _| act(cx, script)),
    }
}

/// Returns the run as its monitor saw it, which also covers runs that are dropped.
pub(super) async fn run(case: &Case) -> (Snapshot, Trace) {
    let limits = case.limits.map(|slots| Limit::new("limit", slots));
    let flow = build(&case.tasks, &limits);
    let recorder = Recorder(Arc::default(), Instant::now());
    let mut run = if case.seed.is_multiple_of(2) {
        flow.run(recorder.clone())
    } else {
        Harness::new(&flow).shuffle(case.seed).run(recorder.clone())
    };
    run = case.concurrency.into_iter().fold(run, flow::Run::concurrency);
    run = case.timeout.into_iter().fold(run, |run, at| run.timeout(millis(at)));
    run = case.cancel_at.into_iter().fold(run, |run, at| run.cancel_on(sleep(millis(at))));
    run = case.abort_at.into_iter().fold(run, |run, at| run.abort_on(sleep(millis(at))));
    run = if case.fail_fast { run.fail_fast() } else { run };
    let monitor = run.monitor();
    match timeout(case.drop_at.map_or(secs(3600), millis), run).await {
        Ok(report) => assert_eq!(
            format!("{report:?}"),
            format!("{:?}", monitor.snapshot()),
            "seed {}",
            case.seed
        ),
        // Tokio drops aborted tasks on its next turn.
        Err(_) if case.drop_at.is_some() => sleep(millis(1)).await,
        Err(_) => panic!("seed {} never ends: {:?}", case.seed, monitor.snapshot()),
    }
    let trace = Trace {
        free_slots: limits.iter().map(Limit::available).collect(),
        leaked_contexts: Arc::strong_count(&recorder.0) - 1,
        ..recorder.0.lock().unwrap().clone()
    };
    (monitor.snapshot(), trace)
}
