//! What a run prints on standard error, while it goes on and when it ends.

use flow::{Event, EventKind, Report, TaskReport};

use crate::exit::say;

pub(crate) fn show(event: &Event<'_>) {
    let Some(task) = event.task() else { return };
    let state = match event.kind() {
        EventKind::TaskWaiting => "waiting",
        EventKind::TaskRetrying => "retrying",
        EventKind::TaskEnded => task.state().as_str(),
        _ => return,
    };
    let (at, id) = (event.at().as_secs_f64(), task.id());
    let line = format!("[{at:6.2}s] {state:<9} {id}{}", explanation(task));
    say(line.lines().next().unwrap_or_default().replace(char::is_control, " "));
}

fn explanation(task: TaskReport<'_>) -> String {
    let error = task.error().map(|error| error.message());
    let why = task.reason().into_iter().chain(error.as_deref().or(task.waiting()));
    why.map(|text| format!(": {text}")).collect()
}

pub(crate) fn summarize(report: &Report, notes: &[String]) {
    say("");
    notes.iter().for_each(say);
    let path: Vec<_> = report.critical_path().into_iter().map(TaskReport::id).collect();
    say(format_args!("critical path: {}", path.join(" → ")));
    let seconds = report.duration().as_secs_f64();
    say(format_args!("{} {} in {seconds:.2}s", report.flow(), report.outcome()));
    if let Err(failure) = report.result() {
        say(format_args!("error: {}", failure.message()));
    }
}
