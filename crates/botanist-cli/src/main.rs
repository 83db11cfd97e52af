//! The botanist command.

fn main() {}
