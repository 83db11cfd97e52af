//! The components of a node's configuration, in the order in which they are applied.

mod access;
mod containerd;
mod downloader;
mod kernel;
mod kubelet;
mod kubelet_config;
mod logging;
mod system;

use super::parts::Parts;
use super::{PoolView, Result};

pub(super) fn provision(pool: PoolView<'_>) -> Parts {
    downloader::first_boot(pool)
}

pub(super) fn original(pool: PoolView<'_>) -> Result<Parts> {
    Ok(Parts::from_iter([
        logging::valitail(pool)?,
        system::data_volume(pool),
        system::root_certificates(pool),
        containerd::upkeep(),
        containerd::initializer(pool)?,
        system::journald(),
        kernel::sysctls(pool),
        kubelet::kubelet(pool)?,
        access::sshd_ensurer(pool),
        access::gardener_user(pool),
        downloader::self_update(pool),
    ]))
}

/// A unit that keeps a program running. `service` holds more lines for its `[Service]` section.
fn daemon(description: &str, after: &str, restart_seconds: u32, service: &str) -> String {
    format!(
        "[Unit]
Description={description}
After={after}

[Service]
Restart=always
RestartSec={restart_seconds}
EnvironmentFile=-/etc/environment
{service}

[Install]
WantedBy=multi-user.target
"
    )
}

/// A unit that runs a command once for each boot or restart. `unit` holds more lines for its
/// `[Unit]` section.
fn oneshot(description: &str, unit: &str, command: &str) -> String {
    format!(
        "[Unit]
Description={description}
{unit}

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart={command}

[Install]
WantedBy=multi-user.target
"
    )
}
