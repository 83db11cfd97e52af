//! The units and files that Garden Linux adds to a reconcile configuration.

use gardener_api::Mode;
use gardener_api::extensions::{DropIn, File, Unit};

use crate::cgroup;

pub(crate) fn for_mode(mode: Mode) -> (Vec<Unit>, Vec<File>) {
    if mode != Mode::Agent {
        return (cgroup::units().into(), cgroup::files().into());
    }
    // The configuration itself names the cgroup driver, so only containerd's limits are left.
    let limits = DropIn {
        name: "override.conf".into(),
        content: "[Service]\nLimitMEMLOCK=67108864\nLimitNOFILE=1048576\n".into(),
    };
    let unit =
        Unit { name: "containerd.service".into(), drop_ins: vec![limits], ..Unit::default() };
    (vec![unit], Vec::new())
}
