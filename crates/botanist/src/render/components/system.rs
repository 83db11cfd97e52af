//! The data volume, the trust store and the journal.

use super::oneshot;
use crate::render::PoolView;
use crate::render::parts::{Activation, Parts, encoded, node_file, plain};

/// Its label and type are those that the executor script formats the volume with.
const MOUNT_UNIT: &str = "[Unit]
Description=Mounts the kubelet's data volume
Before=kubelet.service

[Mount]
What=/dev/disk/by-label/KUBEDEV
Where=/var/lib
Type=ext4
Options=defaults,prjquota

[Install]
WantedBy=local-fs.target
";

pub(super) fn data_volume(pool: PoolView<'_>) -> Parts {
    let mut parts = Parts::default();
    if pool.spec.kubelet_volume().is_some() {
        parts.units.push(gardener_api::extensions::Unit {
            name: "var-lib.mount".to_owned(),
            content: Some(MOUNT_UNIT.to_owned()),
            ..Default::default()
        });
    }
    parts
}

pub(super) fn root_certificates(pool: PoolView<'_>) -> Parts {
    const SCRIPT: &str = "/var/lib/ssl/update-local-ca-certificates.sh";
    let (profile, cluster) =
        (&pool.blueprint.profile.spec.ca_bundle, &pool.surroundings().cluster_ca);
    let mut bundle = format!("{profile}\n{cluster}");
    if !pool.spec.ca_bundle.is_empty() {
        bundle = format!("{bundle}\n{}", pool.spec.ca_bundle);
    }
    let files = [
        encoded(SCRIPT, 0o744, node_file!("update-local-ca-certificates.sh")),
        encoded("/var/lib/ca-certificates-local/ROOTcerts.crt", 0o644, &bundle),
        encoded("/etc/pki/trust/anchors/ROOTcerts.pem", 0o644, &bundle),
    ];
    let ordering = "Before=containerd.service kubelet.service
ConditionPathExists=!/var/lib/kubelet/kubeconfig-real";
    let unit =
        oneshot("Adds the shoot's certificate authorities to the trust store", ordering, SCRIPT);
    Parts::default().unit("updatecacerts.service", Activation::Start, unit, files)
}

pub(super) fn journald() -> Parts {
    let retention = "[Journal]\nMaxFileSec=24h\nMaxRetentionSec=14day\n";
    Parts::default().files([plain("/etc/systemd/journald.conf", retention)])
}
