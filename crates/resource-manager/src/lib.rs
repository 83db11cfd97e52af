//! Applies Gardener ManagedResources to a target cluster.
