//! Gardener's types, names, checksums and defaults.
