//! The flow command: runs flows written in YAML.

fn main() {}
