//! What must hold for every run, and exactly what must happen in one that nothing interrupts.

use std::collections::HashMap;

use flow::{Outcome, Snapshot, State, TaskKind};

use super::case::{Action, Answer, Body, Case, Task};
use super::subject::{Trace, Visit};

type Verdict = Result<(), String>;

macro_rules! require {
    ($holds:expr, $($violation:tt)*) => {
        if !$holds {
            return Err(format!($($violation)*));
        }
    };
}

/// What the model says of one task if nothing is interrupted and nothing is limited.
#[derive(Clone, Default)]
struct Prediction {
    state: State,
    attempts: u32,
    end: u64,
    /// A failure lies in it or before it.
    is_tainted: bool,
    limits: Vec<usize>,
    /// It, or a task around it, always runs.
    is_shielded: bool,
    has_deadline: bool,
    /// It lies inside a fan-out that lists no items, because it does not run.
    is_unlisted: bool,
    has_no_items: bool,
    /// The ids of all that it and the tasks around it depend on.
    needs: Vec<String>,
}

/// Predicts siblings that begin at `around.end`. Unless `around` is running, its state is theirs.
fn predict(
    tasks: &[Task],
    prefix: &str,
    around: &Prediction,
    all: &mut HashMap<String, Prediction>,
) -> Vec<Prediction> {
    let mut siblings: Vec<Prediction> = Vec::new();
    for task in tasks {
        let id = format!("{prefix}{}", task.name);
        let needs = || task.after.iter().copied().chain(task.input.map(|(source, _)| source));
        let is_tainted = needs().any(|need| siblings[need].is_tainted);
        let lacks_input = task.input.is_some_and(|(source, required)| {
            required && siblings[source].state != State::Succeeded
        });
        let mut own = Prediction {
            state: match around.state {
                State::Running if is_tainted && !task.always => State::Blocked,
                State::Running if task.skipped || lacks_input => State::Skipped,
                state => state,
            },
            attempts: 0,
            end: needs().map(|need| siblings[need].end).fold(around.end, u64::max),
            is_tainted,
            limits: [&around.limits[..], &task.limits].concat(),
            is_shielded: around.is_shielded || task.always,
            has_deadline: task.timeout.is_some(),
            is_unlisted: around.is_unlisted || around.has_no_items,
            has_no_items: false,
            needs: needs()
                .map(|need| format!("{prefix}{}", tasks[need].name))
                .chain(around.needs.clone())
                .collect(),
        };
        match &task.action {
            Action::Body(body) => predict_body(&mut own, body),
            Action::Group(inner) | Action::Subflow(inner) => {
                predict_nested(&mut own, &id, inner, all)
            }
            Action::FanOut(count, inner) => {
                let item = |key: usize| Task {
                    name: key.to_string(),
                    action: Action::Subflow(inner.clone()),
                    ..plain(task)
                };
                own.has_no_items = own.state != State::Running;
                predict_nested(&mut own, &id, &(0..*count).map(item).collect::<Vec<_>>(), all);
            }
        }
        own.is_tainted |= matches!(own.state, State::Failed | State::Blocked);
        all.insert(id, own.clone());
        siblings.push(own);
    }
    siblings
}

fn plain(task: &Task) -> Task {
    Task { after: Vec::new(), skipped: false, always: false, ..task.clone() }
}

fn predict_body(own: &mut Prediction, body: &Body) {
    own.has_deadline |= body.attempt_timeout.is_some();
    if own.state == State::Running {
        own.attempts = body.script.len() as u32;
        own.end +=
            body.script.iter().map(|(duration, _)| duration + body.pause).sum::<u64>() - body.pause;
        own.state = match body.script.last().unwrap().1 {
            Answer::Done => State::Succeeded,
            Answer::Skip => State::Skipped,
            _ => State::Failed,
        };
    }
}

fn predict_nested(
    own: &mut Prediction,
    id: &str,
    inner: &[Task],
    all: &mut HashMap<String, Prediction>,
) {
    let inner = predict(inner, &format!("{id}/"), own, all);
    own.end = inner.iter().map(|task| task.end).fold(own.end, u64::max);
    if own.state == State::Running {
        own.state = if inner.iter().any(|task| task.state == State::Failed) {
            State::Failed
        } else {
            State::Succeeded
        };
    }
}

pub(super) fn check(case: &Case, report: &Snapshot, trace: &Trace) -> Verdict {
    let mut model = HashMap::new();
    predict(
        &case.tasks,
        "",
        &Prediction { state: State::Running, ..Prediction::default() },
        &mut model,
    );
    check_endings(case, report, trace)?;
    check_attempts(report, trace, &model)?;
    check_limits(case, trace, &model)?;

    let stops =
        [case.cancel_at, case.timeout, case.abort_at, case.drop_at].into_iter().flatten().min();
    for visit in trace.visits.iter().filter(|visit| stops.is_some_and(|at| visit.entered.0 > at)) {
        require!(model[&visit.id].is_shielded, "{visit:?} began after the run was stopped");
    }
    let hard_stop = case.abort_at.into_iter().chain(case.drop_at).min().unwrap_or(u64::MAX);
    require!(report.duration().as_millis() <= hard_stop.into(), "the run outlasted its abort");
    if report.stopping().is_none() && model.values().all(|task| !task.has_deadline) {
        check_predictions(case, report, &model)?;
    }
    Ok(())
}

fn check_endings(case: &Case, report: &Snapshot, trace: &Trace) -> Verdict {
    require!(trace.visits.iter().all(|visit| visit.left.is_some()), "a body outlived the run");
    require!(trace.leaked_contexts == 0, "the context outlived the run");
    require!(trace.free_slots == case.limits, "slots were not returned: {:?}", trace.free_slots);
    require!(
        report.tasks().count() == report.len() && report.percent() == 100,
        "tasks are missing"
    );
    for task in report.tasks() {
        require!(task.state().is_final(), "{task:?} has not ended");
        let has_reason = matches!(task.state(), State::Skipped | State::Blocked | State::Cancelled);
        require!(task.reason().is_some() == has_reason, "{task:?} has the wrong kind of reason");
        require!(task.state() != State::Failed || task.error().is_some(), "{task:?} has no error");
        require!(
            task.state() != State::Blocked || task.cause().unwrap().state() == State::Failed,
            "{task:?} has no failed cause"
        );
        let spent = task.time_spent();
        let total = spent.queued + spent.working + spent.waiting + spent.retrying;
        require!(
            task.started().is_none() || task.ready().unwrap() + total == task.finished().unwrap(),
            "{task:?} lost time: {spent:?}"
        );
    }
    let any = |state| report.tasks().any(|task| task.state() == state);
    let outcome_fits = match report.outcome().ok_or("the run has no outcome")? {
        Outcome::Succeeded => !any(State::Failed) && !any(State::Blocked) && !any(State::Cancelled),
        Outcome::Failed => !report.failures().is_empty(),
        Outcome::TimedOut => case.timeout.is_some() && any(State::Cancelled),
        _ => case.cancel_at.or(case.abort_at).or(case.drop_at).is_some() && any(State::Cancelled),
    };
    require!(outcome_fits, "the outcome does not fit the tasks");
    Ok(())
}

fn check_attempts(
    report: &Snapshot,
    trace: &Trace,
    model: &HashMap<String, Prediction>,
) -> Verdict {
    for (position, visit) in trace.visits.iter().enumerate() {
        let task = report.task(&visit.id).ok_or(format!("{visit:?} is not in the report"))?;
        require!(
            visit.attempt <= task.attempts() && task.history().count() == task.attempts() as usize,
            "{visit:?} was not counted"
        );
        let is_over = |other: &Visit| other.left.unwrap() < visit.entered;
        for earlier in trace.visits[..position].iter().filter(|earlier| earlier.id == visit.id) {
            require!(is_over(earlier) && earlier.attempt < visit.attempt, "{visit:?} ran twice");
        }
        for need in &model[&visit.id].needs {
            let belongs = |other: &&Visit| {
                other
                    .id
                    .strip_prefix(need)
                    .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
            };
            require!(
                trace.visits.iter().filter(belongs).all(is_over),
                "{visit:?} began before {need} ended"
            );
            let is_fine =
                matches!(report.task(need).unwrap().state(), State::Succeeded | State::Skipped);
            require!(
                is_fine || model[&visit.id].is_shielded,
                "{visit:?} ran although {need} did not succeed"
            );
        }
    }
    for task in report
        .tasks()
        .filter(|task| task.kind() == TaskKind::Task && task.state() == State::Succeeded)
    {
        require!(trace.visits.iter().any(|visit| visit.id == task.id()), "{task:?} never ran");
    }
    Ok(())
}

fn check_limits(case: &Case, trace: &Trace, model: &HashMap<String, Prediction>) -> Verdict {
    for visit in &trace.visits {
        let running = || {
            trace.visits.iter().filter(|other| {
                other.entered <= visit.entered && visit.entered < other.left.unwrap()
            })
        };
        require!(
            running().count() <= case.concurrency.unwrap_or(usize::MAX),
            "{visit:?} exceeded the run's limit"
        );
        for (limit, &slots) in case.limits.iter().enumerate() {
            require!(
                running().filter(|other| model[&other.id].limits.contains(&limit)).count() <= slots,
                "{visit:?} exceeded limit {limit}"
            );
        }
    }
    Ok(())
}

fn check_predictions(
    case: &Case,
    report: &Snapshot,
    model: &HashMap<String, Prediction>,
) -> Verdict {
    let listed = model.values().filter(|task| !task.is_unlisted).count();
    require!(report.len() == listed, "expected {listed} tasks");
    let is_unlimited =
        case.concurrency.is_none() && model.values().all(|task| task.limits.is_empty());
    for task in report.tasks() {
        let Prediction { state, attempts, end, .. } = model[task.id()];
        require!(
            (task.state(), task.attempts()) == (state, attempts),
            "{task:?} should be {state} after {attempts} attempts"
        );
        require!(
            !is_unlimited || task.finished().unwrap().as_millis() == end.into(),
            "{task:?} should end at {end} ms"
        );
    }
    let path = report.critical_path();
    require!(
        path.iter().all(|task| task.slack().unwrap().is_zero()),
        "the critical path has slack: {path:?}"
    );
    Ok(())
}
