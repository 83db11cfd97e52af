//! What a node's agent does to get from one configuration to another.
//!
//! The agent acts on these answers and `botanist plan` prints them, so the two cannot disagree.

mod containerd;
mod guards;
mod layout;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use self::containerd::{CONTAINERD_CONFIG_PATH, CONTAINERD_UNIT, ContainerdSettings};
pub use self::guards::{Refusal, checked_path, checked_unit_name};
pub use self::layout::{Layout, PlacedFile, PlacedUnit, Source, UNIT_FOLDER};

/// What is done to a unit once the files are in place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Action {
    /// It is restarted, or started if it does not run.
    Restart,
    /// It is started unless it runs. This is for mounts, which cannot be taken from their users.
    Start,
    /// It is stopped.
    Stop,
    /// It left the configuration, which had its unit file: it is stopped and disabled.
    Remove,
    /// It left the configuration, which only added to it: it is restarted if it runs.
    Release,
}

impl Action {
    /// Whether a running unit is restarted.
    pub fn restarts(self) -> bool {
        matches!(self, Self::Restart | Self::Release)
    }

    /// Whether a running unit is stopped.
    pub fn stops(self) -> bool {
        matches!(self, Self::Stop | Self::Remove)
    }
}

/// What a node has of a configuration, as fingerprints. An empty fingerprint matches nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Inventory {
    /// The [`PlacedFile::fingerprint`] of each file, by its path.
    pub files: BTreeMap<String, String>,
    /// The units, by their names.
    pub units: BTreeMap<String, UnitRecord>,
    /// The [`ContainerdSettings::fingerprint`], if containerd's configuration was edited.
    pub containerd: Option<String>,
}

/// One unit of an [`Inventory`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct UnitRecord {
    /// The [`PlacedUnit::fingerprint`] that it was last started or stopped with.
    pub fingerprint: String,
    /// Whether the configuration brought its unit file.
    pub has_unit_file: bool,
}

/// The difference between two configurations of a node. Lists are sorted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Changes {
    /// The paths that are new or get another content or mode, unit files and drop-ins included.
    pub written: Vec<String>,
    /// The paths that go.
    pub removed: Vec<String>,
    /// Whether [`CONTAINERD_CONFIG_PATH`] is edited.
    pub containerd: bool,
    /// What happens to each unit that is affected.
    pub units: BTreeMap<String, Action>,
}

impl Changes {
    /// From `old` to `new`. For a node that has nothing yet, `old` is [`Layout::default`].
    pub fn between(old: &Layout, new: &Layout) -> Self {
        Self::since(&old.inventory(), new)
    }

    /// From what a node has, which may be parts of several configurations, to `new`.
    pub fn since(old: &Inventory, new: &Layout) -> Self {
        let differs = |path: &String| {
            new.files.get(path).is_some_and(|file| old.files.get(path) != Some(&file.fingerprint))
        };
        let containerd =
            old.containerd.as_ref() != new.containerd.as_ref().map(|it| &it.fingerprint);
        let changed = new.units.iter().filter(|(name, unit)| {
            old.units.get(*name).is_none_or(|record| record.fingerprint != unit.fingerprint)
                || unit.paths.iter().any(differs)
                || (containerd && *name == CONTAINERD_UNIT)
        });
        let changed = changed.map(|(name, unit)| (name.clone(), unit.action));
        let dropped = old.units.iter().filter(|(name, _)| !new.units.contains_key(*name));
        let dropped = dropped.filter_map(|(name, record)| {
            // A node without its agent could never be configured again.
            let action = if record.has_unit_file { Action::Remove } else { Action::Release };
            (name != crate::node_agent::UNIT).then(|| (name.clone(), action))
        });
        let is_dropped = |path: &&String| !new.files.contains_key(*path) && !is_vital(path);
        Self {
            written: new.files.keys().filter(|path| differs(path)).cloned().collect(),
            removed: old.files.keys().filter(is_dropped).cloned().collect(),
            containerd,
            units: changed.chain(dropped).collect(),
        }
    }

    /// Whether there is nothing to do.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// The units that [restart](Action::restarts).
    pub fn restarts(&self) -> impl Iterator<Item = &str> {
        self.units.iter().filter(|(_, action)| action.restarts()).map(|(name, _)| name.as_str())
    }

    /// The units that [stop](Action::stops).
    pub fn stops(&self) -> impl Iterator<Item = &str> {
        self.units.iter().filter(|(_, action)| action.stops()).map(|(name, _)| name.as_str())
    }
}

/// Whether the path is the agent's own program or unit file.
fn is_vital(path: &str) -> bool {
    path == crate::node_agent::BINARY_PATH || path == layout::unit_path(crate::node_agent::UNIT)
}
