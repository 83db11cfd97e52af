//! Files out of OCI images. containerd pulls them, so its mirrors and certificates apply.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use gardener_api::changes::Source;
use gardener_api::extensions::ImageContent;

use super::Work;
use crate::disk::{Disk, hash};
use crate::host::Machine;

pub(super) const MOUNTS: &str = "/var/lib/gardener-node-agent/mounts";

impl Work {
    fn image_files(&self) -> impl Iterator<Item = (&str, &ImageContent)> {
        self.changes.written.iter().filter_map(|path| match &self.layout.files.get(path)?.source {
            Source::Image(source) => Some((path.as_str(), source)),
            _ => None,
        })
    }

    pub(super) fn images(&self) -> BTreeSet<String> {
        self.image_files().map(|(_, source)| source.image.clone()).collect()
    }

    pub(super) async fn extract(&self, image: &str) -> Result<()> {
        let Machine { disk, host, .. } = &self.machine;
        let mut pull = vec!["images", "pull"];
        // Version 2 would ask a mirror for every platform's manifest.
        if host.run("ctr", &["version"]).await.is_ok_and(|text| is_version_2(&text)) {
            pull.push("--skip-metadata");
        }
        pull.extend(["--hosts-dir", "/etc/containerd/certs.d", image]);
        host.run("ctr", &pull).await?;

        // containerd names the snapshot after the folder, and would reuse that of another image.
        let folder = format!("{MOUNTS}/{:016x}", fastrand::u64(..));
        let place = disk.create_folder(&folder)?;
        host.run("ctr", &["images", "mount", image, &place.to_string_lossy()]).await?;
        let copied = self.copy_out(image, &Disk::new(place, false)).await;
        copied.and(unmount(&self.machine, &folder).await)
    }

    async fn copy_out(&self, image: &str, mount: &Disk) -> Result<()> {
        let files: Vec<_> = self.image_files().filter(|(_, it)| it.image == image).collect();
        let inside: Vec<_> = files.iter().map(|(_, it)| it.file_path_in_image.as_str()).collect();
        self.machine.host.expect_in_image(image, mount, &inside)?;
        for ((path, _), inside) in files.iter().zip(inside) {
            let source = mount.resolve(inside)?;
            ensure!(source.is_file(), "the image {image} has no file {inside}");
            let content = hash(&source).await.with_context(|| format!("cannot read {inside}"))?;
            if self.announce(path, &content).await? {
                self.machine.disk.copy(&source, path, self.file(path)?.mode).await?;
            }
        }
        Ok(())
    }
}

pub(super) async fn unmount_leftovers(machine: &Machine) -> Result<()> {
    for name in machine.disk.list(MOUNTS)? {
        if let Err(error) = unmount(machine, &format!("{MOUNTS}/{name}")).await {
            tracing::warn!("{error:#}");
        }
    }
    Ok(())
}

async fn unmount(machine: &Machine, folder: &str) -> Result<()> {
    let place = machine.disk.resolve(folder)?;
    let args = ["images", "unmount", "--rm", &place.to_string_lossy()];
    // It fails for a folder that was never mounted. One that still is cannot be removed.
    if let Err(error) = machine.host.run("ctr", &args).await {
        tracing::debug!("{error:#}");
    }
    machine.disk.remove_tree(folder)
}

/// Reads the output of `ctr version`, whose first version is the program's own.
fn is_version_2(text: &str) -> bool {
    let version = text.lines().find_map(|line| line.trim().strip_prefix("Version:"));
    let major = version.and_then(|it| it.trim().trim_start_matches('v').split('.').next());
    major.and_then(|major| major.parse::<u32>().ok()).is_some_and(|major| major >= 2)
}
