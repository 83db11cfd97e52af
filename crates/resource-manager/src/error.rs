//! Why a pass failed, and when it is tried again.

use std::fmt::Display;
use std::time::Duration;

use kube::ResourceExt;
use kube::runtime::controller::{self, Action};
use kube::runtime::watcher;

const PASS_TIMEOUT: Duration = Duration::from_secs(120);
pub(crate) const RETRY_PERIOD: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(crate) struct Error {
    message: String,
    /// Someone else wrote first, so trying again at once is likely to work.
    pub(crate) lost_race: bool,
}

impl Error {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), lost_race: false }
    }

    pub(crate) fn context(self, step: impl Display) -> Self {
        Self { message: format!("{step}: {}", self.message), ..self }
    }
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => {
                Self { lost_race: status.code == 409, message: status.message }
            }
            other => Self::new(other.to_string()),
        }
    }
}

/// Bounds a pass, since a request has no deadline of its own.
pub(crate) async fn within_timeout(
    pass: impl Future<Output = Result<Action, Error>>,
) -> Result<Action, Error> {
    let timed_out = |_| Error::new(format!("the pass did not end within {PASS_TIMEOUT:?}"));
    tokio::time::timeout(PASS_TIMEOUT, pass).await.map_err(timed_out)?
}

pub(crate) fn retry(object: &impl ResourceExt, error: &Error) -> Action {
    if error.lost_race {
        return Action::requeue(Duration::from_millis(fastrand::u64(20..200)));
    }
    tracing::warn!(namespace = object.namespace(), name = object.name_any(), %error, "pass failed");
    Action::requeue(RETRY_PERIOD)
}

pub(crate) async fn log_watch_error<T>(
    result: Result<T, controller::Error<Error, watcher::Error>>,
) {
    if let Err(controller::Error::QueueError(error)) = result {
        tracing::warn!(%error, "the resource manager cannot watch");
    }
}

/// At most a few seconds, so that work resumes soon after an outage.
pub(crate) fn watch_backoff() -> watcher::ExponentialBackoff {
    let pauses = backon::ExponentialBuilder::new().with_max_delay(Duration::from_secs(2));
    pauses.with_min_delay(Duration::from_millis(200)).with_jitter().without_max_times().into()
}

/// Whether a watch failed because the kind is not served, or we may not watch it.
pub(crate) fn is_refusal(error: &watcher::Error) -> bool {
    use watcher::Error::{InitialListFailed, WatchStartFailed};
    let (InitialListFailed(cause) | WatchStartFailed(cause)) = error else { return false };
    matches!(cause, kube::Error::Api(status) if matches!(status.code, 403..=405))
}
