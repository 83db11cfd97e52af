//! What a run shows: progress and a summary on standard error, a trace, a page and a report.

use std::path::PathBuf;

use anyhow::Context;
use flow::{Report, Run};
use flow_observe::pictures::Picture;

use crate::{exit, logging, output};

#[derive(Debug, clap::Args)]
#[group(id = "results")]
pub(crate) struct Results {
    /// Print the report as JSON on standard output
    #[arg(long)]
    json: bool,
    /// Write a page with the graph, a timeline, and each task's attempts and errors
    #[arg(long, value_name = "FILE", value_parser = writable)]
    html: Option<PathBuf>,
}

/// Awaits a run, with its progress shown.
pub(crate) async fn follow(run: Run) -> Report {
    let report = run.observe(logging::terminal().progress()).await;
    report.flushed().await;
    report
}

impl Results {
    pub(crate) fn show(&self, report: &Report, notes: &[String]) -> exit::Result {
        let terminal = logging::terminal();
        notes.iter().for_each(|note| terminal.say(note));
        terminal.summary(report);
        if let Some(id) = logging::trace_id() {
            terminal.say(format_args!("trace: {id}"));
        }
        if self.json {
            output::print(&(serde_json::to_string(report).map_err(exit::Error::failed)? + "\n"))?;
        }
        let Some(path) = &self.html else { return Ok(()) };
        let saved = Picture::new(report).save_html(path);
        saved
            .with_context(|| format!("cannot write {}", path.display()))
            .map_err(exit::Error::failed)
    }
}

/// A mistyped folder should be found before the run, and not after it.
fn writable(text: &str) -> Result<PathBuf, &'static str> {
    let path = std::path::absolute(text).map_err(|_| "it must name a file")?;
    match path.parent() {
        Some(folder) if !folder.is_dir() => Err("its folder does not exist"),
        _ if path.is_dir() => Err("it is a folder"),
        _ => Ok(text.into()),
    }
}
