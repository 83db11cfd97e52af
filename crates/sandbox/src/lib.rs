//! Starts real etcd and kube-apiserver processes on loopback.
