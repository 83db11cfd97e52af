//! Runs a binary where it cannot write, on real file systems that only it sees.

#![allow(clippy::unwrap_used, reason = "this is part of tests")]

use std::path::Path;
use std::process::Command;

/// Shell text that makes the folder `disk` a file system with one free page.
pub(crate) const NEARLY_FULL: &str = "mount -t tmpfs -o size=4k none disk";
/// Shell text that makes the folder `disk` a read-only file system.
pub(crate) const READ_ONLY: &str = "mount -t tmpfs -o ro none disk";

/// Runs `script` in `folder` with mounts of its own, and with `binary` as `$0`. It needs root.
///
/// Gives all that was printed.
pub(crate) fn run(binary: &str, folder: &Path, mount: &str, script: &str) -> String {
    let script = format!("exec 2>&1; mkdir -p disk && {mount} || exit; {script}");
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", "-c", &script, binary]).current_dir(folder);
    let output = command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).output();
    let output = output.unwrap();
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && !printed.contains("panicked"), "{printed}");
    printed
}
