//! The wire formats of node configuration, and every name and formula in which they differ.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use crate::garden::{Pool, Shoot};
use crate::{checksum, labels, names, node_agent};

/// A wire format between botanist, the extensions and the nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Mode {
    /// Gardener v1.85 with cloud-config-downloader.
    Downloader,
    /// Gardener v1.85 with gardener-node-agent.
    AgentV1,
    /// Gardener v1.149.
    Agent,
}

impl Mode {
    /// Every mode, the oldest first.
    #[doc(hidden)]
    pub const ALL: [Self; 3] = [Self::Downloader, Self::AgentV1, Self::Agent];

    /// Its name on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::Downloader => "downloader",
            Self::AgentV1 => "agent-v1",
            Self::Agent => "agent",
        }
    }
}

#[doc(hidden)]
impl Mode {
    /// Whether nodes run gardener-node-agent.
    pub fn runs_agent(self) -> bool {
        self != Self::Downloader
    }

    /// The ManagedResource that carries the pools' secrets into the shoot.
    pub fn managed_resource(self) -> &'static str {
        self.by_program(names::EXECUTOR_MANAGED_RESOURCE, names::NODE_AGENT_MANAGED_RESOURCE)
    }

    /// The ServiceAccount that nodes act as, which also names its token's secret and its Role.
    pub fn service_account(self) -> &'static str {
        self.by_program(names::DOWNLOADER, names::NODE_AGENT)
    }

    /// The [`labels::ROLE`] of the pools' secrets in the shoot.
    pub fn secret_role(self) -> &'static str {
        self.by_program(labels::ROLE_CLOUD_CONFIG, labels::ROLE_OPERATING_SYSTEM_CONFIG)
    }

    /// The data key of the configuration in a pool's secret.
    pub fn data_key(self) -> &'static str {
        self.by_program(names::SCRIPT_KEY, node_agent::CONFIG_KEY)
    }

    /// The checksum that nodes report for a pool's secret with this content.
    pub fn checksum(self, content: &[u8]) -> String {
        match self {
            Self::Downloader => checksum::data([(names::SCRIPT_KEY, content)]),
            Self::AgentV1 | Self::Agent => checksum::sha256(content),
        }
    }

    /// How long a node may take to apply a configuration, once its delay is over.
    pub fn time_to_apply(self) -> Duration {
        Duration::from_secs(self.by_program(60, 180))
    }

    /// How the keys of its pools start.
    pub fn key_prefix(self) -> &'static str {
        self.by_program(names::DOWNLOADER_KEY_PREFIX, names::NODE_AGENT)
    }

    /// The key of a pool in an admitted Shoot, which also names the pool's secret in the shoot.
    pub fn pool_key(self, shoot: &Shoot, pool: &Pool) -> String {
        if self == Self::Agent {
            return shoot.node_agent_key(pool);
        }
        let version = shoot.pool_version(pool).parse().unwrap_or_default();
        names::pool_key(self.key_prefix(), &pool.name, version, Some(&pool.cri.name))
    }

    /// The mode that made `key`, if it is a pool's key.
    pub fn of_key(key: &str) -> Option<Self> {
        let suffix = key.rsplit('-').next()?;
        let is_short_hash = suffix.len() == 5 && suffix.bytes().all(|b| b.is_ascii_hexdigit());
        let has_prefix = |mode: Self| key.strip_prefix(mode.key_prefix())?.strip_prefix('-');
        match is_short_hash {
            true if has_prefix(Self::Downloader).is_some() => Some(Self::Downloader),
            true => has_prefix(Self::AgentV1).map(|_| Self::AgentV1),
            false => has_prefix(Self::Agent).map(|_| Self::Agent),
        }
    }

    /// The key that a Node with these labels follows, or why they do not tell.
    ///
    /// `None` stands for whichever key its pool has now.
    pub fn key_of_node(self, node: &BTreeMap<String, String>) -> Result<Option<String>, String> {
        let label = |key| node.get(key).map(String::as_str);
        if self == Self::Agent {
            return Ok(label(labels::NODE_AGENT_SECRET).map(str::to_owned));
        }
        let version = label(labels::KUBERNETES_VERSION).and_then(|version| version.parse().ok());
        let version =
            version.ok_or(format!("its label {} holds no version", labels::KUBERNETES_VERSION))?;
        let pool = label(labels::POOL).unwrap_or_default();
        Ok(Some(names::pool_key(self.key_prefix(), pool, version, label(labels::CRI_NAME))))
    }

    /// The names of a pool's provision and reconcile OperatingSystemConfigs.
    pub fn config_names(self, key: &str, machine_image: &str) -> [String; 2] {
        let base = match self {
            Self::Downloader | Self::AgentV1 => format!("{key}-{machine_image}"),
            Self::Agent => key.to_owned(),
        };
        [self.by_program("downloader", "init"), "original"].map(|end| format!("{base}-{end}"))
    }

    fn by_program<T>(self, downloader: T, agent: T) -> T {
        if self.runs_agent() { agent } else { downloader }
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_tells_its_mode_and_its_pool() {
        let pool = Pool { name: "a-b".into(), ..Pool::default() };
        for mode in Mode::ALL {
            let key = mode.pool_key(&Shoot::default(), &pool);
            assert_eq!(Mode::of_key(&key), Some(mode), "{key}");
            assert_eq!(names::pool_of_key(mode.key_prefix(), &key), Some("a-b"));
        }
        for other in [names::DOWNLOADER, names::NODE_AGENT, "default-token-12345"] {
            assert_eq!(Mode::of_key(other), None, "{other}");
        }
    }
}
