//! The line between an attempt and the loop that runs it.

use std::cell::RefCell;
use std::mem;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Wake, Waker};

use futures::task::AtomicWaker;
use tokio::sync::Notify;

use crate::journal::Receipt;
use crate::lock;
use crate::plan::{Index, Outline};

/// Where a run learns what needs its attention. As a waker, it stands for the run's own signals.
#[derive(Default)]
pub(super) struct Inbox {
    run: AtomicWaker,
    woken: Mutex<Vec<usize>>,
    has_woken: AtomicBool,
    signalled: AtomicBool,
}

impl Inbox {
    pub(super) fn register(&self, waker: &Waker) {
        self.run.register(waker);
    }

    /// Replaces `slots`, which must be empty, with those that were woken, the earliest last.
    #[inline]
    pub(super) fn take_woken(&self, slots: &mut Vec<usize>) {
        if take_flag(&self.has_woken) {
            mem::swap(&mut *lock(&self.woken), slots);
            slots.reverse();
        }
    }

    #[inline]
    pub(super) fn take_signal(&self) -> bool {
        take_flag(&self.signalled)
    }
}

impl Wake for Inbox {
    fn wake(self: Arc<Self>) {
        self.signalled.store(true, Ordering::Release);
        self.run.wake();
    }
}

/// Reads first, since the flag is nearly always down and a swap costs more.
#[inline]
fn take_flag(flag: &AtomicBool) -> bool {
    flag.load(Ordering::Acquire) && flag.swap(false, Ordering::AcqRel)
}

/// The waker of one slot. It outlives the slot's tasks: a late wake only costs a needless poll.
pub(super) struct Bell {
    inbox: Arc<Inbox>,
    slot: usize,
    has_rung: AtomicBool,
}

impl Bell {
    pub(super) fn new(inbox: Arc<Inbox>, slot: usize) -> Arc<Self> {
        Arc::new(Self { inbox, slot, has_rung: AtomicBool::new(false) })
    }

    /// Call before each poll, so that the next wake counts.
    #[inline]
    pub(super) fn rearm(&self) {
        take_flag(&self.has_rung);
    }
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if !self.has_rung.swap(true, Ordering::AcqRel) {
            lock(&self.inbox.woken).push(self.slot);
            self.inbox.has_woken.store(true, Ordering::Release);
            self.inbox.run.wake();
        }
    }
}

/// One attempt's cancel token and voice.
pub(crate) struct Link {
    waker: Waker,
    outline: Arc<Outline>,
    task: Index,
    attempt: u32,
    is_stopped: AtomicBool,
    is_recording: AtomicBool,
    has_news: AtomicBool,
    stop: Notify,
    news: Mutex<News>,
}

#[derive(Default)]
pub(super) struct News {
    /// The latest reason to wait.
    pub(super) waiting: Option<Arc<str>>,
    /// Whether the attempt went back to work after that.
    pub(super) working: bool,
    pub(super) receipt: Option<Receipt>,
}

thread_local! {
    static CURRENT: RefCell<Option<Arc<Link>>> = const { RefCell::new(None) };
}

impl Link {
    /// Reuses `spare` if nobody else holds it, which saves most attempts an allocation.
    #[inline]
    pub(super) fn renew(
        mut spare: Option<Arc<Self>>,
        waker: &Waker,
        (outline, task): (&Arc<Outline>, Index),
        attempt: u32,
    ) -> Arc<Self> {
        match spare.as_mut().and_then(Arc::get_mut) {
            Some(link) => {
                if !Arc::ptr_eq(&link.outline, outline) {
                    link.outline = outline.clone();
                }
                (link.task, link.attempt) = (task, attempt);
                (*link.is_stopped.get_mut(), *link.is_recording.get_mut()) = (false, false);
                link.take_news();
            }
            None => spare = None,
        }
        spare.unwrap_or_else(|| {
            Arc::new(Self {
                waker: waker.clone(),
                outline: outline.clone(),
                task,
                attempt,
                is_stopped: AtomicBool::new(false),
                is_recording: AtomicBool::new(false),
                has_news: AtomicBool::new(false),
                stop: Notify::new(),
                news: Mutex::default(),
            })
        })
    }

    /// Lends `link` to [`crate::waiting`] during `call`.
    #[inline]
    pub(crate) fn as_current<T>(link: &mut Option<Arc<Self>>, call: impl FnOnce() -> T) -> T {
        struct Lent<'a>(&'a mut Option<Arc<Link>>);
        impl Lent<'_> {
            #[inline]
            fn swap(&mut self) {
                let _ = CURRENT.try_with(|current| mem::swap(&mut *current.borrow_mut(), self.0));
            }
        }
        impl Drop for Lent<'_> {
            #[inline]
            fn drop(&mut self) {
                self.swap();
            }
        }
        let mut lent = Lent(link);
        lent.swap();
        call()
    }

    pub(crate) fn with_current(call: impl FnOnce(&Arc<Self>)) {
        if let Ok(Some(link)) = CURRENT.try_with(|current| current.borrow().clone()) {
            call(&link);
        }
    }

    pub(crate) fn task_id(&self) -> &str {
        self.outline.names.id(self.task)
    }

    pub(crate) fn attempt(&self) -> u32 {
        self.attempt
    }

    pub(crate) fn set_waiting(&self, reason: Option<Arc<str>>) {
        self.tell(|news| {
            news.working = reason.is_none();
            news.waiting = reason.or(news.waiting.take());
        });
        self.waker.wake_by_ref();
    }

    pub(crate) fn set_receipt(&self, receipt: Receipt) {
        self.tell(|news| news.receipt = Some(receipt));
    }

    fn tell(&self, update: impl FnOnce(&mut News)) {
        update(&mut lock(&self.news));
        self.has_news.store(true, Ordering::Release);
    }

    #[inline]
    pub(super) fn take_news(&self) -> Option<News> {
        take_flag(&self.has_news).then(|| mem::take(&mut *lock(&self.news)))
    }

    /// The body has succeeded, and only the journal is left.
    pub(crate) fn begin_recording(&self) {
        self.is_recording.store(true, Ordering::Release);
    }

    pub(super) fn is_recording(&self) -> bool {
        self.is_recording.load(Ordering::Acquire)
    }

    pub(super) fn stop(&self) {
        self.is_stopped.store(true, Ordering::SeqCst);
        self.stop.notify_waiters();
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.is_stopped.load(Ordering::SeqCst)
    }

    pub(crate) async fn stopped(&self) {
        // Made before the check, so that a stop in between is not missed.
        let stop = self.stop.notified();
        if !self.is_stopped() {
            stop.await;
        }
    }
}
