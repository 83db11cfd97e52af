//! Logs, which always go to standard error.

use std::io::IsTerminal;

use anyhow::Context;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{EnvFilter, Layer, fmt};

use crate::exit;

const OUR_CRATES: [&str; 5] = ["botanist", "flow", "os_gardenlinux", "resource_manager", "sandbox"];

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Logging")]
#[group(id = "logging")]
pub(crate) struct Options {
    /// Log more; repeat for still more
    #[arg(short, long, global = true, action = clap::ArgAction::Count)]
    verbose: u8,
    /// What to log, such as `info,flow_kube=debug`; overrides --verbose
    #[arg(long, global = true, value_name = "FILTER", env = "BOTANIST_LOG")]
    log_filter: Option<String>,
    /// How to write log lines
    #[arg(long, global = true, value_name = "FORMAT", default_value = "text")]
    log_format: Format,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

/// A service logs what it does; any other command has its own output, and logs only trouble.
pub(crate) fn init(options: &Options, is_service: bool) -> exit::Result {
    let level = match options.verbose.saturating_add(is_service.into()) {
        0 => "warn",
        1 => "info",
        2 => "debug",
        _ => "trace",
    };
    let ours = || OUR_CRATES.map(|name| format!("{name}={level}")).join(",");
    let wanted = options.log_filter.clone().unwrap_or_else(ours);
    // The client logs answers that it cannot parse, and those may hold secrets.
    let filter = EnvFilter::try_new(format!("{wanted},kube_client=off"))
        .context("--log-filter")
        .map_err(exit::Error::usage)?;
    let lines = fmt::layer().with_writer(std::io::stderr).log_internal_errors(false);
    let colour = std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let lines = match options.log_format {
        Format::Text => lines.with_ansi(colour).boxed(),
        Format::Json => lines.json().boxed(),
    };
    tracing_subscriber::registry()
        .with(lines.with_filter(filter))
        .try_init()
        .map_err(exit::Error::failed)
}
