//! The envtest archives that the Kubernetes project publishes, with an index of their hashes.

use std::{
    collections::HashMap,
    env::consts,
    fs::File,
    io::{self, Read},
    os::unix::fs::OpenOptionsExt,
    path::Path,
    time::Duration,
};

use serde::Deserialize;
use sha2::{Digest, Sha512};

use crate::{Error, Result, files::create_dir};

pub(super) const INDEX: &str =
    "https://raw.githubusercontent.com/kubernetes-sigs/controller-tools/HEAD/envtest-releases.yaml";
const MAX_DOWNLOAD_BYTES: usize = 512 << 20;
const STALL_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Deserialize)]
struct Index {
    releases: HashMap<String, HashMap<String, Archive>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Archive {
    hash: String,
    self_link: String,
}

impl Index {
    /// The newest patch release of our Kubernetes version for this platform.
    fn newest(&self) -> Option<&Archive> {
        let minor = format!("v{}.", super::KUBERNETES_MINOR);
        let candidates = self.releases.iter().filter_map(|(version, archives)| {
            let patch: u32 = version.strip_prefix(&minor)?.parse().ok()?;
            Some((patch, archives.get(&archive_name(version))?))
        });
        candidates.max_by_key(|(patch, _)| *patch).map(|(_, archive)| archive)
    }
}

pub(super) fn archive_name(version: &str) -> String {
    let os = if consts::OS == "macos" { "darwin" } else { consts::OS };
    let arch = match consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        "powerpc64" => "ppc64le",
        other => other,
    };
    format!("envtest-{version}-{os}-{arch}.tar.gz")
}

pub(super) async fn download(index_url: &str, prefix: &Path) -> Result<()> {
    let action = format!("use the index {index_url}");
    let index: Index = serde_saphyr::from_slice(&get(index_url).await?)
        .map_err(|error| Error::step(&action, error.to_string()))?;
    let Archive { hash, self_link } = index.newest().ok_or_else(|| {
        let wanted = archive_name(&format!("v{}.*", super::KUBERNETES_MINOR));
        Error::step(action, format!("it lists no {wanted}"))
    })?;
    let archive = get(self_link).await?;
    let actual = hex::encode(Sha512::digest(&archive));
    if !actual.eq_ignore_ascii_case(hash) {
        let problem = format!("its SHA-512 is {actual}, but the index says {hash}");
        return Err(Error::step(format!("trust {self_link}"), problem));
    }
    let bin = prefix.join("bin");
    create_dir(&bin)?;
    unpack(archive.as_slice(), &bin).map_err(|error| Error::file("unpack into", &bin, error))
}

async fn get(url: &str) -> Result<Vec<u8>> {
    try_get(url).await.map_err(|error| Error::step(format!("download {url}"), error))
}

async fn try_get(url: &str) -> Result<Vec<u8>, Box<dyn std::error::Error + Send + Sync>> {
    // This fails only if the program has chosen a provider already.
    #[allow(deprecated, reason = "kube uses ring, and a second provider would make rustls guess")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let url = reqwest::Url::parse(url)?;
    let mut client =
        reqwest::Client::builder().connect_timeout(STALL_TIMEOUT).read_timeout(STALL_TIMEOUT);
    if matches!(url.host_str(), Some("127.0.0.1" | "localhost")) {
        client = client.no_proxy();
    }
    let mut response = client.build()?.get(url).send().await?.error_for_status()?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        body.extend_from_slice(&chunk);
        if body.len() > MAX_DOWNLOAD_BYTES {
            return Err(format!("it is larger than {MAX_DOWNLOAD_BYTES} bytes").into());
        }
    }
    Ok(body)
}

/// Takes the programs by file name, so the archive's own paths decide nothing.
fn unpack(archive: impl Read, bin: &Path) -> io::Result<()> {
    for entry in tar::Archive::new(flate2::read::GzDecoder::new(archive)).entries()? {
        let mut entry = entry?;
        let path = entry.path()?.into_owned();
        let program = ["etcd", "kube-apiserver"].into_iter().find(|name| path.ends_with(name));
        if let Some(program) = program.filter(|_| entry.header().entry_type().is_file()) {
            let mut options = File::options();
            options.write(true).create_new(true).mode(0o755);
            io::copy(&mut entry, &mut options.open(bin.join(program))?)?;
        }
    }
    Ok(())
}
