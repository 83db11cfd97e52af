//! The `flow` command: runs flows written in YAML. `docs/yaml-reference.md` describes them.
//!
//! A file becomes a tree in `yaml`, a checked model in `format`, and a graph of the engine in
//! `runtime`, whose tasks perform `actions`.

mod actions;
mod bounds;
mod commands;
mod exit;
mod expr;
mod format;
mod mistakes;
mod process;
mod runtime;
mod secrets;
mod signals;
mod yaml;

use std::process::ExitCode;
use std::sync::{Mutex, MutexGuard, PoisonError};

use clap::Parser;

fn main() -> ExitCode {
    exit::conclude(commands::Command::parse().execute())
}

/// Locks a mutex whose data stays consistent even if a holder panicked.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
