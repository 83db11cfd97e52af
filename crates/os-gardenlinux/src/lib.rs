//! Turns Gardener OperatingSystemConfigs into Garden Linux scripts.
