//! gardener-node-agent's configuration file, and its places on a node and in the shoot.

use k8s_openapi::ByteString;
use serde::{Deserialize, Serialize};

use crate::garden::GoDuration;

/// The agent's own folder.
pub const BASE_DIR: &str = "/var/lib/gardener-node-agent";
/// Its configuration in mode `agent-v1`, given by `--config`.
pub const CONFIG_V1_PATH: &str = "/var/lib/gardener-node-agent/config.yaml";
/// Its configuration in mode `agent`. `--config-dir` names the folder, in which an agent looks for
/// the file of its own version.
pub const CONFIG_PATH: &str = "/var/lib/gardener-node-agent/config-v1.149.3.yaml";
/// The script that fetches the agent and has it install itself.
pub const INIT_SCRIPT_PATH: &str = "/var/lib/gardener-node-agent/init.sh";
/// The token that a new machine starts with.
pub const BOOTSTRAP_TOKEN_PATH: &str = "/var/lib/gardener-node-agent/credentials/bootstrap-token";
/// The token of the agent's ServiceAccount.
pub const TOKEN_PATH: &str = "/var/lib/gardener-node-agent/credentials/token";
/// The CA bundle in mode `agent`.
pub const CLUSTER_CA_PATH: &str = "/var/lib/gardener-node-agent/cluster-ca.crt";
/// The machine's name in mode `agent`.
pub const MACHINE_NAME_PATH: &str = "/var/lib/gardener-node-agent/machine-name";
/// The agent's program on a node.
pub const BINARY_PATH: &str = "/opt/bin/gardener-node-agent";
/// The agent's program in its image.
pub const BINARY_IN_IMAGE: &str = "/gardener-node-agent";
/// The unit that runs the agent.
pub const UNIT: &str = "gardener-node-agent.service";
/// The unit that runs [`INIT_SCRIPT_PATH`].
pub const INIT_UNIT: &str = "gardener-node-init.service";

/// The data key of the OperatingSystemConfig in a pool's secret.
pub const CONFIG_KEY: &str = "osc.yaml";
/// In user data, the machine controller puts each machine's own token in place of this.
pub const TOKEN_PLACEHOLDER: &str = "<<BOOTSTRAP_TOKEN>>";
/// In user data, the machine controller puts each machine's name in place of this.
pub const MACHINE_NAME_PLACEHOLDER: &str = "<<MACHINE_NAME>>";

/// The `apiVersion` of a [`NodeAgentConfiguration`].
pub const API_VERSION: &str = "nodeagent.config.gardener.cloud/v1alpha1";
/// The `kind` of a [`NodeAgentConfiguration`].
pub const KIND: &str = "NodeAgentConfiguration";

/// The Lease in `kube-system` that the agent of a node renews.
pub fn lease_name(node: &str) -> String {
    format!("{}-{node}", crate::names::NODE_AGENT)
}

/// Declares structs in which every field may be missing, and unknown ones are ignored.
macro_rules! lenient_structs {
    ($($item:item)*) => {$(
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
        #[serde(rename_all = "camelCase", default)]
        $item
    )*};
}

lenient_structs! {
    /// The agent's configuration, with the fields of both Gardener v1.85 and v1.149.
    pub struct NodeAgentConfiguration {
        /// [`API_VERSION`].
        pub api_version: String,
        /// [`KIND`].
        pub kind: String,
        /// Where the shoot is.
        pub api_server: ApiServer,
        /// What to do at the first boot. Only the provision configuration has it.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub bootstrap: Option<Bootstrap>,
        /// What to keep current.
        pub controllers: Controllers,
        /// `debug`, `info` or `error`. Empty means `info`.
        #[serde(skip_serializing_if = "String::is_empty")]
        pub log_level: String,
        /// `json` or `text`. Empty means `json`.
        #[serde(skip_serializing_if = "String::is_empty")]
        pub log_format: String,
    }

    /// The shoot's API server.
    pub struct ApiServer {
        /// Its URL.
        pub server: String,
        /// The PEM certificates to trust, in mode `agent-v1`.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub ca_bundle: Option<ByteString>,
        /// The file that holds them, in mode `agent`.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub ca_file: Option<String>,
    }

    /// What to do at the first boot.
    pub struct Bootstrap {
        /// The size in bytes of the unused disk to format for the kubelet's data.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub kubelet_data_volume_size: Option<u64>,
    }

    /// What the agent keeps current.
    pub struct Controllers {
        /// The node's units and files.
        pub operating_system_config: ConfigSync,
        /// Tokens on the node's disk.
        pub token: TokenSync,
    }

    /// How the agent follows its pool's secret.
    pub struct ConfigSync {
        /// The secret in `kube-system`: the pool's key.
        pub secret_name: String,
        /// The pool's Kubernetes version.
        pub kubernetes_version: String,
        /// Over how long nodes spread a change, in mode `agent-v1`. Five minutes if not given.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub sync_jitter_period: Option<GoDuration>,
        /// How often to look again. Ten minutes if not given.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub sync_period: Option<GoDuration>,
    }

    /// The tokens that the agent copies to the node.
    pub struct TokenSync {
        /// Each token's source and place.
        #[serde(skip_serializing_if = "Vec::is_empty")]
        pub sync_configs: Vec<TokenFile>,
        /// How often to look again, in mode `agent`.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub sync_period: Option<GoDuration>,
    }

    /// One token on a node.
    pub struct TokenFile {
        /// The secret in `kube-system` that holds it under `token`.
        pub secret_name: String,
        /// The absolute path to write it to.
        pub path: String,
    }
}
