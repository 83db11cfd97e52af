//! End-to-end tests of the `flow` command.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod commands;
mod engine;
mod harness;
mod http;
mod kubernetes;
mod processes;
mod runbooks;
mod secrets;
mod state;
mod validation;
