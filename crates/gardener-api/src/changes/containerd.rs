//! What `criConfig.containerd` comes to on a node.

use serde_json::json;

use super::guards::{Refusal, entry};
use super::{Layout, PlacedFile, Source};
use crate::checksum::sha256;
use crate::extensions::{CriConfig, DropIn, PluginEdit, Registry, Unit};

/// containerd's unit.
pub const CONTAINERD_UNIT: &str = "containerd.service";
/// containerd's configuration, which belongs to the operating system and is only edited.
pub const CONTAINERD_CONFIG_PATH: &str = "/etc/containerd/config.toml";

const REGISTRIES: &str = "/etc/containerd/certs.d";
/// Puts the folder in which extensions install runtimes before systemd's usual ones.
const ENVIRONMENT: &str = "[Service]\nEnvironment=\"PATH=/var/bin/containerruntimes:\
    /usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin\"\n";

/// What a configuration wants in [`CONTAINERD_CONFIG_PATH`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ContainerdSettings {
    /// The image of each pod's pause container.
    pub sandbox_image: String,
    /// Whether systemd manages the containers' cgroups, if the configuration says.
    pub systemd_cgroups: Option<bool>,
    /// Edits of the `plugins` table, in order.
    pub plugins: Vec<PluginEdit>,
    /// Changes exactly when the others do.
    pub fingerprint: String,
}

/// Adds the settings and the registries' files to `layout`, and gives the addition to the unit.
pub(super) fn add(layout: &mut Layout, cri: Option<&CriConfig>) -> Result<Option<Unit>, Refusal> {
    let Some(cri) = cri.filter(|cri| cri.name == "containerd") else { return Ok(None) };
    let Some(config) = &cri.containerd else { return Ok(None) };
    for edit in &config.plugins {
        check(edit).map_err(|why| Refusal::new("containerd plugin", &edit.path.join("."), why))?;
    }
    for registry in &config.registries {
        let path = format!("{}/hosts.toml", entry(REGISTRIES, "registry", &registry.upstream)?);
        let mut file = PlacedFile::new(Source::Bytes(hosts_file(registry).into_bytes()), 0o644);
        if registry.readiness_probe == Some(true) {
            file.probes = registry.hosts.iter().map(|host| host.url.clone()).collect();
        }
        layout.files.insert(path, file);
    }
    let systemd_cgroups = cri.cgroup_driver.as_ref().map(|driver| driver == "systemd");
    let mut facts = json!([config.sandbox_image, systemd_cgroups, config.plugins]);
    facts.sort_all_objects();
    layout.containerd = Some(ContainerdSettings {
        sandbox_image: config.sandbox_image.clone(),
        systemd_cgroups,
        plugins: config.plugins.clone(),
        fingerprint: sha256(facts.to_string()),
    });
    let drop_in = DropIn { name: "30-env_config.conf".into(), content: ENVIRONMENT.into() };
    Ok(Some(Unit { name: CONTAINERD_UNIT.into(), drop_ins: vec![drop_in], ..Unit::default() }))
}

fn check(edit: &PluginEdit) -> Result<(), &'static str> {
    if edit.path.is_empty() {
        Err("its path is empty")
    } else if !matches!(edit.op.as_deref(), None | Some("add" | "remove")) {
        Err("its op is neither add nor remove")
    } else if edit.values.as_ref().is_some_and(|values| !values.is_object()) {
        Err("its values are not a map")
    } else {
        Ok(())
    }
}

/// Strings and lists of strings are written alike in JSON and TOML.
fn hosts_file(registry: &Registry) -> String {
    let mut lines = vec!["# managed by gardener-node-agent".to_owned()];
    lines.extend(registry.server.iter().map(|server| format!("server = {}", json!(server))));
    for host in &registry.hosts {
        let capabilities = match &host.capabilities[..] {
            [] => json!(["pull", "resolve"]),
            listed => json!(listed),
        };
        lines.push(format!("\n[host.{}]\n  capabilities = {capabilities}", json!(host.url)));
        if !host.ca_certs.is_empty() {
            lines.push(format!("  ca = {}", json!(host.ca_certs)));
        }
        if host.override_path == Some(true) {
            lines.push("  override_path = true".to_owned());
        }
    }
    lines.join("\n") + "\n"
}
