//! What people see of a run.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod browser;
mod collector;
mod fixtures;
mod metrics;
mod pictures;
mod terminal;
mod traces;
