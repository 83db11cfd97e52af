//! A copy of a small Debian, booted by its own systemd in private namespaces.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::harness::{eventually, repository};

const UNITS: &str = "etc/systemd/system";
const BARE: &str = "[Unit]\nDefaultDependencies=no\n";
const INSTALL: &str = "[Install]\nWantedBy=multi-user.target\n";

pub(super) struct Machine {
    disk: TempDir,
    cgroup: PathBuf,
    unshare: Option<Child>,
}

impl Machine {
    /// `kubeconfig` is what the kubelet's stand-in gets in exchange for a working bootstrap token.
    pub(super) async fn start(hostname: &str, kubeconfig: &str) -> Self {
        let disk = tempfile::tempdir().unwrap();
        let cgroup =
            cgroups().join(format!("espalier{}", disk.path().file_name().unwrap().display()));
        fs::create_dir(&cgroup).expect("making a cgroup needs root");
        let mut machine = Self { disk, cgroup, unshare: None };
        let image = std::env::var_os("ESPALIER_MACHINE_ROOT")
            .expect("ESPALIER_MACHINE_ROOT must name the folder that make-root.sh made");
        assert!(
            Command::new("cp")
                .arg("-a")
                .arg(&image)
                .arg(machine.path(""))
                .status()
                .unwrap()
                .success()
        );
        machine.write("etc/hostname", hostname);
        machine.write("etc/hosts", &format!("127.0.0.1 localhost {hostname}\n"));
        machine.write("var/lib/stand-in/kubeconfig", kubeconfig);
        machine.install_stand_ins();
        machine.trim_boot(Path::new(&image));

        let mut boot = Command::new(repository().join("tests/botanist/systemd/boot.sh"));
        boot.arg(machine.path("")).arg(&machine.cgroup).stdin(Stdio::null());
        machine.unshare = Some(boot.spawn().unwrap());
        let is_up = async || {
            let ended = machine.unshare.as_mut().unwrap().try_wait().unwrap();
            assert_eq!(ended, None, "the machine did not boot");
            // Until then, the machine's mount namespace still shows the host's files.
            let name = fs::read_to_string(format!("/proc/{}/comm", machine.init()?)).ok()?;
            (name == "systemd\n").then_some(())?;
            machine
                .try_run(&["systemctl", "is-active", "test.target"])
                .status
                .success()
                .then_some(())
        };
        eventually("systemd is up", is_up).await;
        machine
    }

    fn install_stand_ins(&self) {
        for program in ["containerd", "ctr", "docker"] {
            let path = self.write(&format!("usr/bin/{program}"), include_str!("stand-in.sh"));
            fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
        }
        fs::copy(crate::harness::kubectl(), self.path("usr/bin/kubectl")).unwrap();
        for (name, command) in [("containerd", "containerd --"), ("ssh", "sleep infinity")] {
            let unit = format!("[Service]\nExecStart=/usr/bin/{command}\n{INSTALL}");
            self.write(&format!("lib/systemd/system/{name}.service"), &unit);
        }
    }

    /// Leaves out all that would set up a kernel, which is the host's.
    fn trim_boot(&self, image: &Path) {
        let wanted = "dbus.socket dbus.service systemd-journald.service";
        self.write(
            &format!("{UNITS}/test.target"),
            &format!("[Unit]\nRequires={wanted}\nAfter={wanted}\n"),
        );
        self.write(&format!("{UNITS}/sysinit.target"), BARE);
        self.write(&format!("{UNITS}/basic.target"), BARE);
        let masks = self.path(&format!("{UNITS}/sysinit.target.wants"));
        let _ = fs::remove_dir_all(&masks);
        fs::create_dir(&masks).unwrap();
        for unit in fs::read_dir(image.join("lib/systemd/system/sysinit.target.wants")).unwrap() {
            symlink("/dev/null", masks.join(unit.unwrap().file_name())).unwrap();
        }
    }

    pub(super) fn path(&self, path: &str) -> PathBuf {
        self.disk.path().join("root").join(path)
    }

    pub(super) fn write(&self, path: &str, text: &str) -> PathBuf {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        path
    }

    pub(super) fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap_or_default()
    }

    /// The host's id for the machine's first process.
    fn init(&self) -> Option<i32> {
        let id = self.unshare.as_ref()?.id();
        let children = fs::read_to_string(format!("/proc/{id}/task/{id}/children")).ok()?;
        children.trim().parse().ok()
    }

    fn try_run(&self, command: &[&str]) -> Output {
        let init = self.init().expect("the machine has stopped").to_string();
        let mut nsenter = Command::new("nsenter");
        nsenter.args(["--target", &init, "--mount", "--pid", "--uts", "--ipc", "--cgroup"]);
        nsenter.args(["env", "-i", "PATH=/usr/sbin:/usr/bin"]).args(command).output().unwrap()
    }

    /// Runs a command as a unit, so that it has no more rights than the machine's systemd.
    #[track_caller]
    pub(super) fn run(&self, command: &[&str]) -> String {
        let output = self
            .try_run(&[&["systemd-run", "--quiet", "--pipe", "--collect", "--"], command].concat());
        assert!(
            output.status.success(),
            "{command:?}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8(output.stdout).unwrap()
    }

    pub(super) fn property(&self, unit: &str, name: &str) -> String {
        self.run(&["systemctl", "show", "--value", "--property", name, unit]).trim().to_owned()
    }

    /// Each loaded service with the id of its latest start.
    pub(super) fn starts(&self) -> BTreeMap<String, String> {
        let shown =
            self.run(&["systemctl", "show", "--all", "--property=Id,InvocationID", "*.service"]);
        let field = |unit: &str, key| {
            Some(unit.lines().find_map(|line| line.strip_prefix(key))?.to_owned())
        };
        let units = shown
            .split("\n\n")
            .filter_map(|unit| field(unit, "Id=").zip(field(unit, "InvocationID=")));
        units.filter(|(name, start)| !name.starts_with("run-") && !start.is_empty()).collect()
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        if let Some(init) = self.init() {
            if std::thread::panicking() {
                let journal = self.try_run(&["journalctl", "--lines=200", "--no-hostname"]);
                eprintln!("the machine's journal:\n{}", String::from_utf8_lossy(&journal.stdout));
            }
            let _ = Pid::from_raw(init).map(|init| kill_process(init, Signal::KILL));
        }
        let _ = self.unshare.as_mut().map(Child::wait);
        for _ in 0..100 {
            if remove_cgroup(&self.cgroup).is_ok() {
                break;
            }
            std::thread::sleep(Duration::from_millis(20));
        }
    }
}

/// Where the host has mounted cgroup v2.
fn cgroups() -> PathBuf {
    let mounts = fs::read_to_string("/proc/self/mounts").unwrap();
    let mut mounts = mounts.lines().map(|line| line.split(' ').collect::<Vec<_>>());
    mounts.find(|fields| fields[2] == "cgroup2").expect("systemd needs cgroup v2")[1].into()
}

fn remove_cgroup(folder: &Path) -> std::io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            remove_cgroup(&path)?;
        }
    }
    fs::remove_dir(folder)
}
