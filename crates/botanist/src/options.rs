//! The choices that an operator makes for a run.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use crate::ImageVector;

/// How botanist treats a shoot.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// The wire format.
    pub mode: Mode,
    /// Take over objects of our names that something else made. Never applies to a Cluster.
    pub adopt: bool,
    /// Have the extensions reconcile even what has not changed.
    pub force: bool,
    /// The URL at which nodes reach the API server. It goes before any that could be found.
    pub api_server_url: Option<ApiServerUrl>,
    /// Give nodes a shared bootstrap token, renewed daily, for machines that get none otherwise.
    pub bootstrap_token: bool,
    /// Have nodes ship their logs to the seed. Needs a Seed with an ingress domain.
    pub node_logging: bool,
    /// How long nodes may take to report. By default, the Shoot's maximum delay and a minute.
    pub node_timeout: Option<Duration>,
    /// The images that nodes pull.
    pub images: ImageVector,
}

/// The wire format that botanist speaks with extensions and nodes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// Whatever the shoot already runs or, for a new one, whatever its seed's CRDs call for.
    #[default]
    Auto,
    /// Gardener v1.85 with cloud-config-downloader.
    Downloader,
}

/// A value that an option cannot take.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct InvalidOption(String);

impl FromStr for Mode {
    type Err = InvalidOption;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let problem = match name {
            "auto" => return Ok(Self::Auto),
            "downloader" => return Ok(Self::Downloader),
            "agent" | "agent-v1" => "this version cannot configure gardener-node-agent",
            _ => "there is no such mode",
        };
        Err(InvalidOption(format!("{problem}; the modes are auto and downloader")))
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Auto => "auto",
            Self::Downloader => "downloader",
        })
    }
}

/// An `https` URL that is safe to put into a node's files.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ApiServerUrl(String);

impl ApiServerUrl {
    pub(crate) fn stand_in() -> Self {
        Self("https://api.stand-in.invalid".to_owned())
    }
}

impl FromStr for ApiServerUrl {
    type Err = InvalidOption;

    fn from_str(url: &str) -> Result<Self, Self::Err> {
        let allowed = |c: char| c.is_ascii_alphanumeric() || "-._:[]/".contains(c);
        let bare = url.trim_end_matches('/');
        match bare.strip_prefix("https://") {
            Some(rest) if !rest.starts_with(['/', ':']) && rest.chars().all(allowed) => {
                Ok(Self(bare.to_owned()))
            }
            _ => Err(InvalidOption("expected a URL such as https://api.example.com".into())),
        }
    }
}

impl fmt::Display for ApiServerUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
