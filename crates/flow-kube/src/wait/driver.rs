//! The loop that all waits share.

use std::time::Duration;

use flow::{Failure, TaskError, WaitReason};
use futures::{FutureExt, StreamExt};
use kube::runtime::watcher::Event;
use tokio::time::{Instant, sleep_until};

use crate::{feed::Feed, outage::Interruption};

/// Changes that arrive together are judged together, up to this many.
const BATCH: usize = 64;
/// Thousands of objects that become ready one by one must not make thousands of progress events.
const REASON_PERIOD: Duration = Duration::from_millis(100);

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

/// This is compiled anew for each check, so all that it can leave to [`Wait`] is left to that.
pub(super) async fn drive<K, V: View<K>>(
    subject: String,
    mut events: Feed<K>,
    mut view: V,
) -> Result<V::Output, Failure> {
    let mut wait = Wait { reason: Reason::new(subject), is_current: false, judge_at: None };
    loop {
        for event in wait.next_batch(&mut events).await? {
            match event {
                Event::Init => view.clear(),
                Event::InitApply(object) | Event::Apply(object) => view.put(object),
                Event::Delete(object) => view.remove(&object),
                Event::InitDone => {}
            }
        }
        if wait.is_current {
            match view.judge() {
                Verdict::Over(result) => return Ok(result?),
                Verdict::Waiting(reason, again) => {
                    wait.reason.set(reason);
                    wait.judge_at = again;
                }
            }
        }
    }
}

struct Wait {
    reason: Reason,
    /// Whether the view holds a whole list and every change since.
    is_current: bool,
    judge_at: Option<Instant>,
}

impl Wait {
    /// The next events, or none if it is time to judge again anyway.
    async fn next_batch<K>(&mut self, feed: &mut Feed<K>) -> Result<Vec<Event<K>>, Failure> {
        let judge_at = self.judge_at.take();
        let mut batch = loop {
            tokio::select! {
                Some(event) = feed.next() => break vec![event],
                () = sleep_until_some(judge_at) => break Vec::new(),
                () = self.reason.report_when_due() => {}
            }
        };
        // A list is judged before the watch is opened. Most waits end there, and a watch that is
        // dropped takes its connection with it.
        while batch.len() < BATCH
            && !matches!(batch.last(), None | Some(Ok(Event::InitDone)))
            && let Some(Some(event)) = feed.next().now_or_never()
        {
            batch.push(event);
        }
        let mut events = Vec::new();
        for event in batch {
            match event {
                Ok(event) => {
                    self.is_current = match event {
                        Event::Init => false,
                        Event::InitDone => true,
                        _ => self.is_current,
                    };
                    events.push(event);
                }
                Err(interruption) => self.interrupted(interruption)?,
            }
        }
        Ok(events)
    }

    fn interrupted(&mut self, interruption: Interruption) -> Result<(), TaskError> {
        if interruption.is_final {
            let error = interruption.error.into_task_error();
            return Err(error.during(format!("cannot watch {}", self.reason.subject)));
        }
        self.is_current = false;
        self.reason.interrupted(&interruption);
        Ok(())
    }
}

async fn sleep_until_some(time: Option<Instant>) {
    match time {
        Some(time) => sleep_until(time).await,
        None => std::future::pending().await,
    }
}

/// What the wait tells its task, at most once a period. It is withdrawn when the wait ends.
struct Reason {
    subject: String,
    last_seen: Option<String>,
    is_interrupted: bool,
    wanted: String,
    reported: String,
    due: Instant,
    shown: WaitReason,
}

impl Reason {
    /// The first reason shows only if the first read is slow.
    fn new(subject: String) -> Self {
        let wanted = format!("{subject}: the API server has not answered yet");
        let due = Instant::now() + REASON_PERIOD;
        Self {
            subject,
            last_seen: None,
            is_interrupted: false,
            wanted,
            reported: String::new(),
            due,
            shown: WaitReason::new(),
        }
    }

    fn set(&mut self, reason: String) {
        self.wanted = format!("{}: {reason}", self.subject);
        if self.last_seen.replace(reason).is_none() {
            self.report();
        }
    }

    fn interrupted(&mut self, interruption: &Interruption) {
        self.is_interrupted = true;
        let subject = &self.subject;
        self.wanted = match &self.last_seen {
            Some(reason) => format!("{subject}: {interruption}; when last seen, {reason}"),
            None => format!("{subject}: {interruption}"),
        };
    }

    async fn report_when_due(&mut self) {
        sleep_until_some((self.wanted != self.reported).then_some(self.due)).await;
        let is_unanswered = self.last_seen.is_none() && !self.is_interrupted;
        // A read that our own limiter holds has not reached the server.
        while is_unanswered && crate::queueing::is_held() {
            self.due = Instant::now() + REASON_PERIOD;
            sleep_until(self.due).await;
        }
        self.report();
    }

    fn report(&mut self) {
        self.reported.clone_from(&self.wanted);
        self.due = Instant::now() + REASON_PERIOD;
        self.shown.set(&self.wanted);
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::timeout;

    use super::*;
    use crate::queueing::{Priority, Requester};

    #[tokio::test(start_paused = true)]
    async fn the_server_is_not_blamed_while_our_limiter_holds_the_read() {
        let (requester, mut reason) =
            (Requester::new(Priority::Urgent, drop), Reason::new("a".into()));
        let held = requester.clone().hold();
        timeout(flow::secs(5), requester.scope(reason.report_when_due())).await.unwrap_err();
        assert_eq!(reason.reported, "");
        drop(held);
        requester.scope(reason.report_when_due()).await;
        assert_eq!(reason.reported, "a: the API server has not answered yet");
    }
}
