//! Turns signals into cancellation.

use std::sync::{Arc, OnceLock};

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::exit;

#[derive(Clone, Debug, Default)]
pub(crate) struct Signals {
    /// Fires at the first signal: stop, but tidy up.
    pub(crate) cancel: CancellationToken,
    /// Fires at the second: stop now.
    pub(crate) abort: CancellationToken,
    first: Arc<OnceLock<u8>>,
}

impl Signals {
    /// Takes over SIGINT and SIGTERM for good, so call it after reading standard input.
    pub(crate) fn listen() -> exit::Result<Self> {
        let mut interrupt = signal(SignalKind::interrupt()).map_err(exit::Error::failed)?;
        let mut terminate = signal(SignalKind::terminate()).map_err(exit::Error::failed)?;
        let signals = Self::default();
        let Self { cancel, abort, first } = signals.clone();
        tokio::spawn(async move {
            for token in [cancel, abort] {
                let number = tokio::select! {
                    _ = interrupt.recv() => 2,
                    _ = terminate.recv() => 15,
                };
                first.get_or_init(|| number);
                token.cancel();
            }
        });
        Ok(signals)
    }

    /// Fails with the exit code of the first signal, if there has been one.
    pub(crate) fn check(&self) -> exit::Result {
        self.first.get().map_or(Ok(()), |number| Err(exit::Error::silent(128 + number)))
    }

    /// Awaits `work`, but drops it at the first signal.
    pub(crate) async fn interrupt<T>(
        &self,
        work: impl Future<Output = exit::Result<T>>,
    ) -> exit::Result<T> {
        match self.cancel.run_until_cancelled(work).await {
            Some(result) => result,
            None => self.check().and(Err(exit::Error::silent(1))),
        }
    }
}
