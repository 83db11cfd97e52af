use std::{
    os::unix::fs::symlink,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use axum::{Router, routing::get};
use flate2::{Compression, write::GzEncoder};
use sha2::{Digest, Sha512};
use tempfile::TempDir;

use super::*;

/// A machine with nothing installed, and a local server in the place of the release site.
struct Machine {
    root: TempDir,
    sources: Sources,
    downloads: Arc<AtomicUsize>,
}

impl Machine {
    async fn new() -> Self {
        Self::publishing(&hex::encode(Sha512::digest(archive()))).await
    }

    async fn publishing(hash: &str) -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let site = format!("http://{}", listener.local_addr().unwrap());
        let mut index = "releases:\n".to_owned();
        for (version, file) in [("v1.34.2", "old"), ("v1.34.10", "archive"), ("v1.35.11", "new")] {
            let name = envtest::archive_name(version);
            index += &format!("  {version}:\n    {name}:\n      hash: '{hash}'\n");
            index += &format!("      selfLink: {site}/{file}\n");
        }
        let downloads = Arc::new(AtomicUsize::new(0));
        let counter = downloads.clone();
        let serve_archive = move || async move {
            counter.fetch_add(1, Ordering::SeqCst);
            archive()
        };
        let routes =
            Router::new().route("/index", get(index)).route("/archive", get(serve_archive));
        tokio::spawn(axum::serve(listener, routes).into_future());

        let root = TempDir::new().unwrap();
        let sources = Sources {
            assets: Some(root.path().join("assets")),
            cache: Some(root.path().join("cache")),
            path: vec![root.path().join("path")],
            envtest_index: format!("{site}/index"),
        };
        Self { root, sources, downloads }
    }

    fn put(&self, folder: &str, programs: &[&str]) -> PathBuf {
        let folder = self.root.path().join(folder);
        fs::create_dir_all(&folder).unwrap();
        programs.iter().for_each(|name| symlink("/bin/sh", folder.join(name)).unwrap());
        folder
    }

    /// A child writes the script: a file that this process has open may be too busy to run.
    fn put_installer(&self, name: &str, script: &str) {
        let write = r#"printf '#!/bin/sh\n%s\n' "$1" >"$0" && chmod +x "$0""#;
        let path = self.put("path", &[]).join(name);
        let status = Command::new("sh").args(["-c", write]).arg(path).arg(script).status();
        assert!(status.unwrap().success());
    }

    async fn etcd(&self) -> PathBuf {
        self.sources.find().await.unwrap().etcd
    }
}

const BOTH: &[&str] = &["etcd", "kube-apiserver"];

fn archive() -> Vec<u8> {
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    for name in ["etcd", "kube-apiserver", "kubectl"] {
        let mut header = tar::Header::new_gnu();
        header.set_size(name.len() as u64);
        let path = format!("controller-tools/envtest/{name}");
        archive.append_data(&mut header, path, name.as_bytes()).unwrap();
    }
    archive.into_inner().unwrap().finish().unwrap()
}

#[tokio::test]
async fn assets_come_before_the_cache_and_the_cache_before_the_path() {
    let machine = Machine::new().await;
    let path = machine.put("path", BOTH);
    let cache = machine.put("cache/bin", BOTH);
    assert_eq!(machine.etcd().await, path.join("etcd"), "an unfinished cache is not used");
    machine.put("cache", &[COMPLETE]);
    machine.put("assets", &["etcd"]);
    assert_eq!(machine.etcd().await, cache.join("etcd"));
    let assets = machine.put("assets", &["kube-apiserver"]);
    assert_eq!(machine.etcd().await, assets.join("etcd"));
}

#[tokio::test]
async fn the_next_installer_is_tried_before_any_download() {
    let machine = Machine::new().await;
    machine.put_installer("micromamba", "exit 1");
    machine.put_installer(
        "conda",
        r#"until [ "$1" = --prefix ]; do shift; done; mkdir -p "$2/bin" && cd "$2/bin" &&
           ln -s /bin/sh etcd && ln -s /bin/sh kube-apiserver"#,
    );
    assert_eq!(machine.etcd().await, machine.root.path().join("cache/bin/etcd"));
    assert_eq!(machine.downloads.load(Ordering::SeqCst), 0);
}

#[tokio::test]
async fn starts_at_once_download_once_over_an_interrupted_installation() {
    let machine = Machine::new().await;
    machine.put("cache/bin", &["etcd"]);
    for etcd in futures::future::join_all((0..4).map(|_| machine.etcd())).await {
        assert_eq!(fs::read_to_string(etcd).unwrap(), "etcd");
    }
    assert_eq!(machine.downloads.load(Ordering::SeqCst), 1);
}

#[tokio::test]
async fn a_wrong_hash_installs_nothing_and_the_error_names_every_source() {
    let machine = Machine::publishing("abc123").await;
    machine.put_installer("mamba", "echo no such package; exit 1");
    let message = machine.sources.find().await.unwrap_err().to_string();
    for part in ["KUBEBUILDER_ASSETS:", "no such package", "the index says abc123", "install both"]
    {
        assert!(message.contains(part), "{part:?} is missing from {message}");
    }
    assert!(!machine.root.path().join("cache").exists());
}
