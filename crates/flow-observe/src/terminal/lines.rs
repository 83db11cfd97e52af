//! The lines that events leave behind.

use std::collections::HashMap;
use std::time::Duration;

use flow::{Brief, Event, EventKind, State, TaskKind, TaskReport};

use super::paint::Paint;
use crate::text::{counted, harmless, holds_others, last_words, shortened, tally};

/// A larger fan-out leaves one line on a terminal, and one for each item that fails.
const LISTED_ITEMS: usize = 12;
const LONGEST_MESSAGE: usize = 400;
/// A task's first few waits and retries are logged at once, and later ones this far apart.
const FIRST_NOTES: u32 = 3;
const BETWEEN_NOTES: Duration = Duration::from_secs(5);

pub(super) fn one_line(message: &str) -> String {
    let message = shortened(message.trim(), LONGEST_MESSAGE);
    let lines: Vec<_> = message.lines().map(|line| harmless(line.trim())).collect();
    lines.join(" ⏎ ")
}

pub(super) fn stamp(at: Duration, paint: Paint) -> String {
    paint.dim(format_args!("[{:>8.3}s]", at.as_secs_f64()))
}

/// What stays on a terminal, above the live progress.
pub(super) fn lasting(event: &Event<'_>, paint: Paint) -> Option<String> {
    let task = event.task().filter(|_| event.kind() == EventKind::TaskEnded)?;
    let is_folded = || {
        std::iter::successors(task.parent(), |task| task.parent()).any(|around| {
            around.kind() == TaskKind::FanOut && around.children().nth(LISTED_ITEMS).is_some()
        })
    };
    let is_news = match task.state() {
        State::Failed => true,
        State::Blocked => false,
        State::Cancelled if task.started().is_none() => false,
        _ => !is_folded(),
    };
    is_news.then(|| ended(task, paint))
}

fn ended(task: TaskReport<'_>, paint: Paint) -> String {
    let (state, took) = (task.state(), Brief(task.duration()));
    let mut words = match (state, task.started()) {
        (State::Succeeded, _) if task.resumed() => "resumed".to_owned(),
        (State::Succeeded, _) => format!("succeeded in {took}"),
        (State::Failed | State::Cancelled, Some(_)) => format!("{state} after {took}"),
        _ => state.to_string(),
    };
    if task.attempts() > 1 {
        words += &format!(", {} attempts", task.attempts());
    }
    let why = match (state, task.error()) {
        _ if holds_others(task) && task.started().is_some() && task.reason().is_none() => {
            Some(tally(task.children().map(TaskReport::state)))
        }
        (State::Failed, Some(error)) => Some(error.message()),
        (State::Cancelled, _) if task.attempts() > 0 => Some(last_words(task)),
        _ => task.reason().map(str::to_owned),
    };
    words.extend(why.map(|why| format!(": {}", one_line(&why))));
    let words = if state == State::Failed { words } else { paint.dim(words) };
    format!("{} {} {words}", paint.sign(state), harmless(task.id()))
}

/// How many waits and retries each unfinished task has logged, and when it last did.
#[derive(Default)]
pub(super) struct Notes(HashMap<usize, (u32, Duration)>);

impl Notes {
    /// The line for a log.
    pub(super) fn plain(&mut self, event: &Event<'_>, paint: Paint) -> Option<String> {
        let run = event.snapshot();
        let flow = harmless(run.flow());
        let line = match (event.kind(), event.task()) {
            (EventKind::RunStarted, _) => format!("{flow} started: {}", counted(run.len(), "task")),
            (EventKind::RunStopping, _) => format!("{flow} stops: {}", one_line(run.stopping()?)),
            (EventKind::TaskEnded, Some(task)) => {
                self.0.remove(&task.index());
                ended(task, paint)
            }
            (kind, Some(task)) => {
                let words = self.under_way(kind, task, event.at())?;
                format!("{} {} {words}", paint.sign(task.state()), harmless(task.id()))
            }
            _ => return None,
        };
        Some(format!("{} {line}", stamp(event.at(), paint)))
    }

    fn under_way(&mut self, kind: EventKind, task: TaskReport<'_>, at: Duration) -> Option<String> {
        Some(match kind {
            EventKind::TaskStarted if task.attempts() > 0 => "started".to_owned(),
            EventKind::TasksAdded => format!("has {}", counted(task.children().count(), "item")),
            EventKind::TaskWaiting if self.is_due(task, at) => {
                format!("waiting: {}", one_line(task.waiting()?))
            }
            EventKind::TaskRetrying if self.is_due(task, at) => format!(
                "attempt {} failed, next in {}: {}",
                task.attempts(),
                Brief(task.next_attempt()?.saturating_sub(at)),
                one_line(&task.error()?.message())
            ),
            _ => return None,
        })
    }

    fn is_due(&mut self, task: TaskReport<'_>, at: Duration) -> bool {
        let (count, last) = self.0.entry(task.index()).or_default();
        let is_due = *count < FIRST_NOTES || at >= *last + BETWEEN_NOTES;
        if is_due {
            (*count, *last) = (count.saturating_add(1), at);
        }
        is_due
    }
}
