//! The words and signs that terminals and pictures share.

use std::borrow::Cow;
use std::collections::BTreeMap;

use flow::{Brief, Outcome, Snapshot, State, TaskKind, TaskReport};

/// Tells states apart without colour.
pub(crate) fn sign(state: State) -> char {
    match state {
        State::Queued => '…',
        State::Running => '▸',
        State::Waiting => '◷',
        State::Retrying => '↻',
        State::Succeeded => '✓',
        State::Skipped => '–',
        State::Failed => '✗',
        State::Blocked => '⊘',
        State::Cancelled => '■',
        _ => '·',
    }
}

/// Spells out the characters that would move a cursor, start an escape or reorder a line.
pub(crate) fn harmless(text: &str) -> Cow<'_, str> {
    let acts = |c: char| {
        c.is_control()
            || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
    };
    if !text.contains(acts) {
        return text.into();
    }
    let mut shown = String::new();
    for character in text.chars() {
        if acts(character) {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown.into()
}

/// At most `limit` characters, and then an ellipsis.
pub(crate) fn shortened(text: &str, limit: usize) -> Cow<'_, str> {
    match text.char_indices().nth(limit) {
        Some((end, _)) => format!("{}…", &text[..end]).into(),
        None => text.into(),
    }
}

/// `1 task`, `2 tasks`.
pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// `3 succeeded, 1 failed`.
pub(crate) fn tally(states: impl Iterator<Item = State>) -> String {
    let mut counts = BTreeMap::new();
    states.for_each(|state| *counts.entry(state).or_insert(0_usize) += 1);
    let parts: Vec<_> = counts.iter().map(|(state, count)| format!("{count} {state}")).collect();
    parts.join(", ")
}

/// The tasks that hold no others, so that no work is counted twice.
pub(crate) fn leaves(snapshot: &Snapshot) -> impl Iterator<Item = TaskReport<'_>> {
    snapshot.tasks().filter(|task| !holds_others(*task))
}

pub(crate) fn holds_others(task: TaskReport<'_>) -> bool {
    task.kind() != TaskKind::Task && task.children().next().is_some()
}

/// `failed after 3s`, with the state whose sign and colour suit it.
pub(crate) fn verdict(snapshot: &Snapshot) -> (State, String) {
    let (state, words) = match snapshot.outcome() {
        Some(Outcome::Succeeded) => (State::Succeeded, "succeeded in"),
        Some(Outcome::Cancelled) => (State::Cancelled, "was cancelled after"),
        Some(Outcome::TimedOut) => (State::Failed, "timed out after"),
        Some(_) => (State::Failed, "failed after"),
        None => (State::Running, "has run for"),
    };
    (state, format!("{words} {}", Brief(snapshot.duration())))
}

/// The tasks that a cancel or the run's deadline stopped in the middle of their work.
pub(crate) fn cut_short(snapshot: &Snapshot) -> impl Iterator<Item = TaskReport<'_>> {
    snapshot.tasks().filter(|task| task.state() == State::Cancelled && task.attempts() > 0)
}

/// What a task that was cut short was busy with.
pub(crate) fn last_words(task: TaskReport<'_>) -> String {
    match (task.waiting(), task.error()) {
        (Some(reason), _) => format!("was waiting: {reason}"),
        (None, Some(error)) => format!("was retrying: {}", error.message()),
        (None, None) => "was running".to_owned(),
    }
}
