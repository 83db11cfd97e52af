//! Runs flows inside kube controllers.
