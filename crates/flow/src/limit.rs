//! Named limits, shared between runs.

use std::fmt;
use std::sync::Arc;

use tokio::sync::Semaphore;

/// Bounds how many tasks run at once, across every run and flow that holds a clone of it.
///
/// A task holds a slot only during an attempt, never while it pauses before a retry. Runs take
/// turns in the order they asked; within a run, the longest remaining path goes first.
///
/// A task that holds a slot and itself awaits another run can starve that run of the same limit.
/// Use [`subflow`](crate::TaskBuilder::subflow) for that: a subflow holds no slot.
#[derive(Clone)]
pub struct Limit {
    name: Arc<str>,
    slots: Arc<Semaphore>,
}

impl Limit {
    /// A limit with that many slots. Zero counts as one, so that no task waits forever.
    pub fn new(name: impl AsRef<str>, slots: usize) -> Self {
        let slots = Arc::new(Semaphore::new(slots.clamp(1, Semaphore::MAX_PERMITS)));
        Self { name: name.as_ref().into(), slots }
    }

    /// The name that a queued task gives as its reason.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// How many slots are free now.
    pub fn available(&self) -> usize {
        self.slots.available_permits()
    }

    pub(crate) fn slots(&self) -> Arc<Semaphore> {
        self.slots.clone()
    }

    /// Keeps `limits` distinct and sorted: that every task takes them in one order rules out deadlock.
    pub(crate) fn add_to(&self, limits: &mut Vec<Self>) {
        if let Err(position) = limits.binary_search_by_key(&self.identity(), Self::identity) {
            limits.insert(position, self.clone());
        }
    }

    /// Equal for clones.
    pub(crate) fn identity(&self) -> usize {
        Arc::as_ptr(&self.slots).addr()
    }
}

impl fmt::Debug for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Limit")
            .field("name", &self.name)
            .field("available", &self.available())
            .finish()
    }
}
