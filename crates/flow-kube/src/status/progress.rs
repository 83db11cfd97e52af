//! A run, cut down to what fits into a status.

use flow::{Failure, Outcome, Report, Snapshot, State, TaskKind, TaskReport};

use super::{LastError, OperationState};
use crate::runs::Ending;

pub(super) const MAX_ERRORS: usize = 10;
const MAX_NAMED_TASKS: usize = 5;
const MAX_CODES: usize = 8;
const MAX_MESSAGE_BYTES: usize = 1024;
const MAX_NAME_BYTES: usize = 128;

pub(super) struct Progress<'a> {
    pub(super) state: OperationState,
    pub(super) percent: i32,
    pub(super) description: String,
    pub(super) errors: Vec<LastError>,
    snapshot: Option<&'a Snapshot>,
}

impl<'a> Progress<'a> {
    pub(super) fn running(snapshot: &'a Snapshot) -> Self {
        Self::of(snapshot, OperationState::Processing, &describe_active_tasks(snapshot))
    }

    pub(super) fn ended(report: &'a Report) -> Self {
        let state = match report.outcome() {
            Outcome::Cancelled => OperationState::Aborted,
            _ => state_after(Ending::of_report(report)),
        };
        let description = match report.result() {
            Ok(()) => format!("flow {:?} succeeded", report.flow()),
            Err(failure) => failure.message(),
        };
        Self::of(report, state, &description)
    }

    pub(super) fn failed_outside_the_flow(failure: &Failure) -> Self {
        let error = last_error(None, &failure.message(), failure.codes());
        let state = state_after(Ending::of_failures([failure]));
        Self {
            state,
            percent: 0,
            description: error.description.clone(),
            errors: vec![error],
            snapshot: None,
        }
    }

    fn of(snapshot: &'a Snapshot, state: OperationState, description: &str) -> Self {
        let done = snapshot.tasks().filter(|task| is_done(*task)).count();
        let timed_out = snapshot.outcome() == Some(Outcome::TimedOut);
        let mut troubled: Vec<_> =
            snapshot.tasks().filter(|task| is_troubled(*task, timed_out)).collect();
        troubled.sort_by_key(|task| task.state() != State::Failed);
        Self {
            state,
            percent: (done * 100).checked_div(snapshot.len()).unwrap_or(100) as i32,
            description: clip(description, MAX_MESSAGE_BYTES),
            errors: troubled.into_iter().take(MAX_ERRORS).map(error_of).collect(),
            snapshot: Some(snapshot),
        }
    }

    pub(super) fn was_stopped(&self) -> bool {
        self.snapshot.is_some_and(|snapshot| snapshot.stopping().is_some())
    }

    /// Whether this run has yet to show that an earlier error of this task is over.
    pub(super) fn is_unresolved(&self, id: &str) -> bool {
        let Some(snapshot) = self.snapshot else { return true };
        if let Some(task) = snapshot.task(id) {
            return !is_done(task);
        }
        // It may be an item of a fan-out that has not listed its items yet.
        let holder = id.rmatch_indices('/').find_map(|(end, _)| snapshot.task(&id[..end]));
        holder.is_some_and(|holder| !is_done(holder) && holder.children().next().is_none())
    }
}

fn state_after(ending: Ending) -> OperationState {
    match ending {
        Ending::Succeeded => OperationState::Succeeded,
        Ending::Retry(_) => OperationState::Error,
        Ending::Stalled => OperationState::Failed,
    }
}

fn is_done(task: TaskReport<'_>) -> bool {
    matches!(task.state(), State::Succeeded | State::Skipped)
}

fn is_troubled(task: TaskReport<'_>, timed_out: bool) -> bool {
    let failed_through_another = task.state() == State::Failed && task.cause().is_some();
    let was_cut = timed_out && task.state() == State::Cancelled && task.attempts() > 0;
    was_cut || (task.error().is_some() && !is_done(task) && !failed_through_another)
}

fn error_of(task: TaskReport<'_>) -> LastError {
    match (task.error(), task.waiting()) {
        (Some(error), _) => last_error(Some(task.id()), &error.message(), error.codes()),
        (None, Some(reason)) => {
            last_error(Some(task.id()), &format!("timed out waiting: {reason}"), &[])
        }
        (None, None) => last_error(Some(task.id()), "timed out", &[]),
    }
}

fn last_error(task: Option<&str>, message: &str, codes: &[String]) -> LastError {
    LastError {
        description: clip(message, MAX_MESSAGE_BYTES),
        task_id: task.map(|id| clip(id, MAX_NAME_BYTES)),
        codes: codes.iter().take(MAX_CODES).map(|code| clip(code, MAX_NAME_BYTES)).collect(),
        last_update_time: None,
    }
}

fn describe_active_tasks(snapshot: &Snapshot) -> String {
    let mut active =
        snapshot.tasks().filter(|task| task.state().is_active() && task.kind() == TaskKind::Task);
    let named: Vec<_> = active.by_ref().take(MAX_NAMED_TASKS).collect();
    // An equal share each, so that one long reason does not hide the other tasks.
    let share = (MAX_MESSAGE_BYTES - MAX_NAME_BYTES) / named.len().max(1);
    let mut parts: Vec<_> = named.into_iter().map(|task| clip(&describe(task), share)).collect();
    match active.count() {
        0 if parts.is_empty() => parts.push(format!("running flow {:?}", snapshot.flow())),
        0 => {}
        more => parts.push(format!("and {more} more")),
    }
    parts.join("; ")
}

fn describe(task: TaskReport<'_>) -> String {
    let name = match task.parent() {
        Some(parent) => format!("{} / {}", parent.label(), task.label()),
        None => task.label().to_owned(),
    };
    match (task.state(), task.waiting(), task.error()) {
        (State::Waiting, Some(reason), _) => format!("{name} (waiting: {reason})"),
        (_, _, Some(error)) => format!("{name} (attempt {}: {error:#})", task.attempts()),
        (State::Queued, ..) => format!("{name} (queued)"),
        _ => name,
    }
}

/// At most `max_bytes` of `text`, ending in an ellipsis if that is not all of it.
pub(crate) fn clip(text: &str, max_bytes: usize) -> String {
    if text.len() <= max_bytes {
        return text.to_owned();
    }
    format!("{}…", &text[..text.floor_char_boundary(max_bytes.saturating_sub('…'.len_utf8()))])
}
