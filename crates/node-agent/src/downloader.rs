//! Takes cloud-config-downloader off a node that ran it.

use anyhow::Result;

use crate::host::{Machine, Verb};

pub(crate) const TOKEN_PATH: &str = "/var/lib/cloud-config-downloader/credentials/token";
const FOLDER: &str = "/var/lib/cloud-config-downloader";
const UNITS: [&str; 2] = ["cloud-config-downloader.service", "valitail-fetch-token.service"];
/// What only the downloader's mode has. Its last run may have been stopped before it removed them.
const FILES: [&str; 8] = [
    "/etc/systemd/system/cloud-config-downloader.service",
    "/etc/systemd/system/multi-user.target.wants/cloud-config-downloader.service",
    "/etc/systemd/system/valitail-fetch-token.service",
    "/opt/bin/hyperkube_image_used_for_last_copy_of_kubectl",
    "/opt/bin/hyperkube_image_used_for_last_copy_of_kubelet",
    "/var/lib/kubelet/copy-kubernetes-binary.sh",
    "/var/lib/kubelet/nodename",
    "/var/lib/valitail/scripts/fetch-token.sh",
];

/// Call this once the agent has credentials of its own.
pub(crate) async fn remove(Machine { disk, host, .. }: &Machine) -> Result<()> {
    if !disk.exists(FOLDER) {
        return Ok(());
    }
    // Left running, it would go on reporting its own checksum.
    for unit in UNITS {
        host.manage(Verb::Stop, unit).await?;
        host.manage(Verb::Disable, unit).await?;
    }
    FILES.iter().try_for_each(|path| disk.remove(path))?;
    host.reload().await?;
    // It goes last, because it is what says that there is something to remove.
    disk.remove_tree(FOLDER)?;
    tracing::info!("removed cloud-config-downloader");
    Ok(())
}
