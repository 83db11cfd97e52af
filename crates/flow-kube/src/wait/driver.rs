//! The loop that all waits share.

use std::{
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use flow::{Failure, TaskError};
use futures::{Stream, StreamExt};
use kube::runtime::watcher::Event;
use tokio::time::{Instant, sleep, sleep_until};

use crate::outage::Interruption;

/// Changes that arrive together are judged together, up to this many.
const BATCH: usize = 64;
/// Thousands of objects that become ready one by one must not make thousands of progress events.
const REASON_PERIOD: Duration = Duration::from_millis(100);

const REPEAT_PERIOD: Duration = Duration::from_millis(500);

/// A task has one reason, and a wait that ends clears it. Waits that the task joined with that one
/// notice the count change, and repeat theirs.
static ENDED_WAITS: AtomicU64 = AtomicU64::new(0);

/// What a wait remembers of the objects.
pub(super) trait View<K> {
    type Output;

    fn clear(&mut self);
    fn put(&mut self, object: K);
    fn remove(&mut self, object: &K);
    fn judge(&mut self) -> Verdict<Self::Output>;
}

pub(super) enum Verdict<T> {
    Over(Result<T, TaskError>),
    /// The reason, and when to judge again even if nothing changes.
    Waiting(String, Option<Instant>),
}

pub(super) async fn drive<K, V: View<K>>(
    subject: &str,
    events: impl Stream<Item = Result<Event<K>, Interruption>> + Unpin,
    mut view: V,
) -> Result<V::Output, Failure> {
    let mut batches = events.ready_chunks(BATCH);
    let mut reason = Reason::new(subject);
    let (mut is_current, mut judge_at) = (false, None);
    loop {
        let batch = tokio::select! {
            Some(batch) = batches.next() => batch,
            () = sleep_until_some(judge_at) => Vec::new(),
            () = reason.report_when_due() => continue,
        };
        for event in batch {
            match event {
                Ok(Event::Init) => {
                    is_current = false;
                    view.clear();
                }
                Ok(Event::InitApply(object) | Event::Apply(object)) => view.put(object),
                Ok(Event::Delete(object)) => view.remove(&object),
                Ok(Event::InitDone) => is_current = true,
                Err(Interruption { error, is_final: true }) => {
                    let error = error.into_task_error().during(format!("cannot watch {subject}"));
                    return Err(error.into());
                }
                Err(interruption) => {
                    is_current = false;
                    reason.interrupted(&interruption);
                }
            }
        }
        judge_at = None;
        if is_current {
            match view.judge() {
                Verdict::Over(result) => {
                    flow::working();
                    ENDED_WAITS.fetch_add(1, Ordering::Relaxed);
                    return Ok(result?);
                }
                Verdict::Waiting(text, again) => {
                    reason.set(text);
                    judge_at = again;
                }
            }
        }
    }
}

async fn sleep_until_some(time: Option<Instant>) {
    match time {
        Some(time) => sleep_until(time).await,
        None => std::future::pending().await,
    }
}

struct Reason<'a> {
    subject: &'a str,
    last_seen: Option<String>,
    wanted: String,
    reported: String,
    due: Instant,
    ended_waits: u64,
}

impl<'a> Reason<'a> {
    /// The first reason shows only if the first read is slow.
    fn new(subject: &'a str) -> Self {
        let wanted = format!("{subject}: the API server has not answered yet");
        let due = Instant::now() + REASON_PERIOD;
        Self { subject, last_seen: None, wanted, reported: String::new(), due, ended_waits: 0 }
    }

    fn set(&mut self, reason: String) {
        self.wanted = format!("{}: {reason}", self.subject);
        if self.last_seen.replace(reason).is_none() {
            self.report();
        }
    }

    fn interrupted(&mut self, interruption: &Interruption) {
        let subject = self.subject;
        self.wanted = match &self.last_seen {
            Some(reason) => format!("{subject}: {interruption}; when last seen, {reason}"),
            None => format!("{subject}: {interruption}"),
        };
    }

    async fn report_when_due(&mut self) {
        while self.wanted == self.reported
            && self.ended_waits == ENDED_WAITS.load(Ordering::Relaxed)
        {
            sleep(REPEAT_PERIOD).await;
        }
        sleep_until(self.due).await;
        self.report();
    }

    fn report(&mut self) {
        self.reported.clone_from(&self.wanted);
        self.ended_waits = ENDED_WAITS.load(Ordering::Relaxed);
        self.due = Instant::now() + REASON_PERIOD;
        flow::waiting(&self.wanted);
    }
}
