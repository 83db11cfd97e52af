//! Kills the commands if `flow` itself is killed, so that a resumed run does not meet them.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use rustix::process::Pid;

/// Sleeps until its input closes, then reads the list of groups that it has as its output.
const SCRIPT: &str =
    r#"read -r _; while read -r id; do [ "$id" ] && kill -s KILL -- "-$id"; done <&1"#;
const SLOT_WIDTH: usize = 15;

/// A shell, and a nameless file with a line for each live group. Changing the file wakes nobody.
pub(super) struct Watchdog {
    shell: Child,
    groups: File,
    slots: u64,
    free: Vec<u64>,
}

impl Watchdog {
    pub(super) fn start() -> io::Result<Self> {
        let groups = tempfile::tempfile()?;
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", SCRIPT, "flow-watchdog"]).env_clear().process_group(0);
        shell.stdin(Stdio::piped()).stdout(groups.try_clone()?).stderr(Stdio::null());
        Ok(Self { shell: shell.spawn()?, groups, slots: 0, free: Vec::new() })
    }

    pub(super) fn watch(&mut self, group: Pid) -> u64 {
        let slot = self.free.pop().unwrap_or(self.slots);
        self.slots = self.slots.max(slot + 1);
        self.write(slot, &group.as_raw_nonzero().to_string());
        slot
    }

    pub(super) fn release(&mut self, slot: u64) {
        self.write(slot, "");
        self.free.push(slot);
    }

    fn write(&self, slot: u64, text: &str) {
        let line = format!("{text:SLOT_WIDTH$}\n");
        // A full disk is no reason to refuse a command, which may be the one that makes room.
        let _ = self.groups.write_all_at(line.as_bytes(), slot * line.len() as u64);
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        // `wait` closes the pipe first.
        let _ = self.shell.wait();
    }
}
