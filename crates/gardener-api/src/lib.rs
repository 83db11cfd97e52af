//! Gardener's types, names, checksums and defaults.

pub mod changes;
pub mod checksum;
pub mod crds;
pub mod extensions;
pub mod garden;
pub mod labels;
mod mode;
pub mod names;
pub mod node_agent;
pub mod resources;
pub mod status;
mod version;
mod wire;

pub use mode::Mode;
pub use version::{InvalidVersion, Version};
