//! Applies a Gardener OperatingSystemConfig to the machine it runs on.
//!
//! [`main`] is the `node-agent` command. [`Simulation`] runs the same code in a folder.

mod agent;
mod apply;
mod bootstrap;
mod cli;
mod credentials;
mod disk;
mod downloader;
mod host;
mod journal;
mod node;
mod schedule;
mod settings;
mod simulation;
#[cfg(test)]
mod tests;
mod watch;

pub use cli::main;
pub use simulation::Simulation;
