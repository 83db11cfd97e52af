//! A real OCI registry on loopback. Tests that use it need the program `docker-registry`.

use std::fs::{self, File};
use std::process::Stdio;

use tempfile::TempDir;
use tokio::process::{Child, Command};

use super::eventually;

/// An empty registry that speaks plain HTTP and asks for no password. Dropping it stops it.
pub(crate) struct Registry {
    host: String,
    _server: Child,
    _dir: TempDir,
}

impl Registry {
    pub(crate) async fn start() -> Self {
        Self::with_settings("").await
    }

    /// `settings` is YAML that is added to the registry's configuration.
    pub(crate) async fn with_settings(settings: &str) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let (config, log) = (dir.path().join("config.yaml"), dir.path().join("log"));
        let storage = serde_json::json!({"filesystem": {"rootdirectory": dir.path().join("data")}});
        let text = format!("version: 0.1\nstorage: {storage}\nhttp: {{addr: '127.0.0.1:0'}}\n");
        fs::write(&config, text + settings).unwrap();
        let mut command = Command::new("docker-registry");
        command.arg("serve").arg(config).stdin(Stdio::null()).stdout(Stdio::null());
        command.stderr(File::create(&log).unwrap()).kill_on_drop(true);
        let mut server = command.spawn().expect("docker-registry must be installed");

        // It picks a free port itself, and logs it.
        let listening = async || {
            let log = fs::read_to_string(&log).unwrap();
            assert!(server.try_wait().unwrap().is_none(), "docker-registry ended:\n{log}");
            let (host, _) = log.split_once("listening on ")?.1.split_once('"')?;
            Some(host.to_owned())
        };
        let host = eventually("the registry listens", listening).await;
        Self { host, _server: server, _dir: dir }
    }

    /// `127.0.0.1:PORT`, as it stands in front of an image's name.
    pub(crate) fn host(&self) -> &str {
        &self.host
    }
}
