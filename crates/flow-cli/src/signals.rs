//! The first signal cancels a run, and the second aborts it.

use std::io;
use std::sync::{Arc, OnceLock};

use flow::CancelToken;
use futures::StreamExt;
use futures::stream::{poll_fn, select_all};
use tokio::signal::unix::{SignalKind, signal};

#[derive(Clone, Default)]
pub(crate) struct Signals {
    pub(crate) cancel: CancelToken,
    pub(crate) abort: CancelToken,
    first: Arc<OnceLock<i32>>,
}

impl Signals {
    pub(crate) fn listen() -> io::Result<Self> {
        let hangup = Some(SignalKind::hangup()).filter(|&kind| is_known_to_be_heeded(kind));
        let mut streams = Vec::new();
        for kind in [SignalKind::interrupt(), SignalKind::terminate()].into_iter().chain(hangup) {
            let mut receiver = signal(kind)?;
            streams
                .push(poll_fn(move |cx| receiver.poll_recv(cx)).map(move |()| kind.as_raw_value()));
        }
        let (signals, mut received) = (Self::default(), select_all(streams));
        let shared = signals.clone();
        tokio::spawn(async move {
            while let Some(number) = received.next().await {
                let is_first = shared.first.set(number).is_ok();
                // A closing terminal sends two hangups, and neither is a person's impatience.
                if is_first {
                    shared.cancel.cancel();
                } else if number != SignalKind::hangup().as_raw_value() {
                    shared.abort.cancel();
                }
            }
        });
        Ok(signals)
    }

    /// 128 plus the first signal, if there was one.
    pub(crate) fn exit_code(&self) -> Option<u8> {
        u8::try_from(128 + self.first.get()?).ok()
    }
}

/// Listening for a signal that is ignored would defeat `nohup`.
fn is_known_to_be_heeded(kind: SignalKind) -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let ignored = ignored.and_then(|mask| u128::from_str_radix(mask.trim(), 16).ok());
    ignored.is_some_and(|mask| mask >> (kind.as_raw_value() - 1) & 1 == 0)
}
