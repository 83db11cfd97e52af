//! Watches on single objects, so that a change elsewhere in the cluster costs this node nothing.

use std::pin::pin;
use std::time::Duration;

use futures::StreamExt;
use kube::Api;
use kube::runtime::watcher::{self, Event, watcher};

use crate::credentials::{explain, is_unauthorized};

/// The API server no longer accepts the credentials.
#[derive(Debug)]
pub(crate) struct Rejected;

/// Pauses that double up to a limit. Each is shortened at random, so that nodes drift apart.
pub(crate) struct Pauses {
    first: Duration,
    limit: Duration,
    next: Duration,
}

impl Pauses {
    pub(crate) fn new(first: Duration, limit: Duration) -> Self {
        Self { first, limit, next: first }
    }

    pub(crate) fn between_requests() -> Self {
        Self::new(Duration::from_millis(100), Duration::from_secs(30))
    }

    /// A machine may well be there before its token and its rights are, which deserves no warning.
    pub(crate) fn log(&self, error: &anyhow::Error) {
        if self.next < Duration::from_secs(5) {
            tracing::debug!("{error:#}");
        } else {
            tracing::warn!("{error:#}");
        }
    }

    pub(crate) async fn pause(&mut self) {
        let pause = self.next.mul_f64(0.75 + fastrand::f64() / 4.0);
        self.next = self.limit.min(self.next * 2);
        tokio::time::sleep(pause).await;
    }

    pub(crate) fn reset(&mut self) {
        self.next = self.first;
    }
}

pub(crate) fn named(name: &str) -> watcher::Config {
    watcher::Config::default().fields(&format!("metadata.name={name}"))
}

/// Shows `look` the selected objects whenever they change, until it gives a result.
pub(crate) async fn until<K: flow_kube::Object, T>(
    api: Api<K>,
    selection: watcher::Config,
    mut look: impl FnMut(&[K]) -> Option<T>,
) -> Result<T, Rejected> {
    let (mut objects, mut pauses) = (Vec::<K>::new(), Pauses::between_requests());
    let mut events = pin!(watcher(api, selection));
    let mut last_failure = tokio::time::Instant::now();
    loop {
        match events.next().await {
            Some(Ok(Event::Init)) => objects.clear(),
            Some(Ok(Event::InitApply(object))) => objects.push(object),
            Some(Ok(event)) => {
                if let Event::Apply(changed) | Event::Delete(changed) = &event {
                    objects.retain(|object| object.meta().name != changed.meta().name);
                }
                if let Event::Apply(object) = event {
                    objects.push(object);
                }
                if let Some(result) = look(&objects) {
                    return Ok(result);
                }
            }
            Some(Err(error)) => {
                let error = match request_error(error) {
                    Ok(error) if is_unauthorized(&error) => return Err(Rejected),
                    Ok(error) => explain(error),
                    Err(other) => other,
                };
                // A list that works is no sign of health if the watch after it fails at once.
                if last_failure.elapsed() > Duration::from_secs(60) {
                    pauses.reset();
                }
                pauses.log(&error.context("cannot watch"));
                pauses.pause().await;
                last_failure = tokio::time::Instant::now();
            }
            None => return Err(Rejected),
        }
    }
}

fn request_error(error: watcher::Error) -> anyhow::Result<kube::Error> {
    match error {
        watcher::Error::WatchError(status) => Ok(kube::Error::Api(status)),
        watcher::Error::InitialListFailed(error)
        | watcher::Error::WatchStartFailed(error)
        | watcher::Error::WatchFailed(error) => Ok(error),
        other => Err(other.into()),
    }
}
