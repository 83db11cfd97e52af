//! Gardener's shoot node configuration, expressed as flows.
