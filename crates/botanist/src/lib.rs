//! Gardener's shoot node configuration, expressed as flows.
//!
//! [`Manifests`] turns files or cluster objects into an [`Input`]. With that, [`preview`] renders
//! the configs without a cluster, and an [`Operation`] is the context for [`reconcile_flow`].
//!
//! ```no_run
//! # async fn example(seed: kube::Client, shoot: kube::Config) -> Result<(), Box<dyn std::error::Error>> {
//! use botanist::{Manifests, Operation, Options};
//!
//! let input = Manifests::load(&["flows/shoot".into()])?.into_shoot()?;
//! let operation = Operation::new(input, Options::default(), seed, shoot);
//! botanist::reconcile_flow()?.run(operation).await.result()?;
//! # Ok(()) }
//! ```

#![cfg_attr(not(test), warn(unused_crate_dependencies))]

mod flows;
mod images;
mod init;
mod input;
mod operation;
mod options;
mod render;
mod rollout;
mod tasks;

pub use gardener_api::Mode;

pub use crate::flows::reconcile_flow;
pub use crate::images::{ImageReference, ImageVector};
pub use crate::init::{Init, InitInput, init_flow};
pub use crate::input::{Diagnostic, Diagnostics, Input, Manifests};
pub use crate::operation::{Notes, Operation, REFUSED, ShootAccess};
pub use crate::options::{ApiServerUrl, InvalidOption, Options};
pub use crate::render::{Preview, preview};
pub use crate::rollout::Rollout;
pub use crate::tasks::check::{Finding, NodeHealth, check_flow};
pub use crate::tasks::lifecycle::{
    Migration, Placement, Restoration, ShootState, delete_flow, migrate_flow, restore_flow,
};
pub use crate::tasks::plan::{Plan, plan_flow};
