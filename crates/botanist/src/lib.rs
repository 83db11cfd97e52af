//! Gardener's shoot node configuration, expressed as flows.
#![allow(dead_code)]

mod images;
mod input;
mod options;
mod render;

pub use crate::images::ImageVector;
pub use crate::input::{Diagnostic, Diagnostics, Input, Manifests};
pub use crate::options::{ApiServerUrl, InvalidOption, Mode, Options};
pub use crate::render::{Preview, preview};
