use std::{error::Error as StdError, io, path::Path};

/// Why a sandbox could not do what was asked.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No source had etcd and kube-apiserver. Holds what went wrong with each.
    #[error(
        "cannot find etcd and kube-apiserver:\n- {}\ninstall both on PATH, set KUBEBUILDER_ASSETS \
         to a folder that holds them, or install micromamba so that they can be fetched",
        .0.join("\n- ")
    )]
    NoBinaries(Vec<String>),
    /// A process exited or did not become ready.
    #[error("{name} {problem}; its log ends with:\n{log}")]
    #[non_exhaustive]
    Process {
        /// The program.
        name: String,
        /// What happened to it.
        problem: String,
        /// The last lines of its output.
        log: String,
    },
    /// The caller asked for something that cannot be.
    #[error("{0}")]
    Usage(String),
    /// A file operation, a download or an API request failed.
    #[error("cannot {action}")]
    #[non_exhaustive]
    Step {
        /// What was being done.
        action: String,
        /// The cause.
        source: Box<dyn StdError + Send + Sync>,
    },
}

impl Error {
    pub(crate) fn step(
        action: impl Into<String>,
        source: impl Into<Box<dyn StdError + Send + Sync>>,
    ) -> Self {
        Self::Step { action: action.into(), source: source.into() }
    }

    pub(crate) fn file(verb: &str, path: &Path, source: io::Error) -> Self {
        Self::step(format!("{verb} {}", path.display()), source)
    }

    /// The message followed by its causes.
    pub(crate) fn chain(&self) -> String {
        let causes = std::iter::successors(Some(self as &dyn StdError), |&error| error.source());
        causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
    }
}
