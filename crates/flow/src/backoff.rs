//! Policies and errors of the `backoff` crate.

use ::backoff::ExponentialBackoff;
use ::backoff::backoff::Backoff;

use crate::{Retry, TaskError};

impl Retry {
    /// Takes its pauses from a `backoff` policy, made afresh for each task and run.
    ///
    /// For an [`ExponentialBackoff`], prefer `Retry::from`, which keeps its time limit on Tokio's clock.
    pub fn from_backoff<B: Backoff + Send + 'static>(
        make: impl Fn() -> B + Send + Sync + 'static,
    ) -> Self {
        Self::with_delays(move || {
            let mut policy = make();
            std::iter::from_fn(move || policy.next_backoff())
        })
    }
}

/// `max_elapsed_time` becomes [`Retry::within`].
impl From<ExponentialBackoff> for Retry {
    fn from(policy: ExponentialBackoff) -> Self {
        let retry = Self::exponential(policy.initial_interval)
            .factor(policy.multiplier)
            .max_delay(policy.max_interval)
            .jitter(policy.randomization_factor);
        match policy.max_elapsed_time {
            Some(budget) => retry.within(budget),
            None => retry,
        }
    }
}

impl TaskError {
    /// A permanent `backoff` error is severe; a transient one is minor and keeps its hint.
    ///
    /// Use it as `.map_err(TaskError::from_backoff)?`: a bare `?` cannot tell the two apart.
    pub fn from_backoff<E: Into<Self>>(error: ::backoff::Error<E>) -> Self {
        match error {
            ::backoff::Error::Permanent(error) => Self::severe(error),
            ::backoff::Error::Transient { err, retry_after: Some(pause) } => {
                Self::minor(err).retry_after(pause)
            }
            ::backoff::Error::Transient { err, retry_after: None } => Self::minor(err),
        }
    }
}
