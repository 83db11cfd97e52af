//! Gardener's types, names, checksums and defaults.

pub mod crds;
pub mod extensions;
pub mod resources;
pub mod status;
mod wire;
