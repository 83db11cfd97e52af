//! The additions that make containerd and the kubelet agree on the host's cgroup driver.

use gardener_api::extensions::{DropIn, File, FileContent, Unit};

const FUNCTIONS: &str = "/opt/gardener/bin/g_functions.sh";
const KUBELET: &str = "/opt/gardener/bin/kubelet_cgroup_driver.sh";
const CONTAINERD: &str = "/opt/gardener/bin/containerd_cgroup_driver.sh";

pub(crate) fn files() -> [File; 3] {
    [
        (FUNCTIONS, include_str!("scripts/g_functions.sh")),
        (KUBELET, include_str!("scripts/kubelet_cgroup_driver.sh")),
        (CONTAINERD, include_str!("scripts/containerd_cgroup_driver.sh")),
    ]
    .map(|(path, text)| File {
        path: path.into(),
        permissions: Some(0o755),
        content: FileContent::plain(text),
        host_name: None,
    })
}

pub(crate) fn units() -> [Unit; 2] {
    [("kubelet.service", KUBELET), ("containerd.service", CONTAINERD)].map(|(name, script)| Unit {
        name: name.into(),
        drop_ins: vec![DropIn {
            name: "10-configure-cgroup-driver.conf".into(),
            content: format!("[Service]\nExecStartPre={script}\n"),
        }],
        file_paths: vec![FUNCTIONS.into(), script.into()],
        ..Unit::default()
    })
}
