//! Gardener's types, names, checksums and defaults.

pub mod checksum;
pub mod crds;
pub mod extensions;
pub mod garden;
pub mod labels;
pub mod names;
pub mod resources;
pub mod status;
mod version;
mod wire;

pub use version::{InvalidVersion, Version};
