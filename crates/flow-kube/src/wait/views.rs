use std::{
    collections::{BTreeMap, HashMap, HashSet},
    time::Duration,
};

use flow::TaskError;
use kube::{Resource, ResourceExt};
use tokio::time::Instant;

use super::{
    Check,
    driver::{Verdict, View},
};
use crate::feed::full_name_of;

const NAMED_LAGGARDS: usize = 10;

/// Times a series of [`Check::Failing`].
#[derive(Default)]
struct Patience {
    failing_since: Option<Instant>,
}

impl Patience {
    fn judge<T>(&mut self, check: Check<T>) -> Verdict<T> {
        let since = self.failing_since.take().unwrap_or_else(Instant::now);
        match check {
            Check::Ready(value) => Verdict::Over(Ok(value)),
            Check::Failed(error) => Verdict::Over(Err(error)),
            Check::Waiting(reason) => Verdict::Waiting(reason, None),
            Check::Failing(error, patience) if since.elapsed() >= patience => {
                Verdict::Over(Err(TaskError::severe(error)))
            }
            Check::Failing(error, patience) => {
                self.failing_since = Some(since);
                Verdict::Waiting(format!("{error:#}"), since.checked_add(patience))
            }
        }
    }
}

pub(super) struct Single<K, F> {
    object: Option<K>,
    check: F,
    patience: Patience,
}

impl<K, F> Single<K, F> {
    pub(super) fn new(check: F) -> Self {
        Self { object: None, check, patience: Patience::default() }
    }
}

impl<K, T, F: FnMut(Option<&K>) -> Check<T>> View<K> for Single<K, F> {
    type Output = T;

    fn clear(&mut self) {
        self.object = None;
    }

    fn put(&mut self, object: K) {
        self.object = Some(object);
    }

    fn remove(&mut self, _: &K) {
        self.object = None;
    }

    fn judge(&mut self) -> Verdict<T> {
        self.patience.judge((self.check)(self.object.as_ref()))
    }
}

pub(super) struct Set<K, F> {
    objects: BTreeMap<String, K>,
    check: F,
    patience: Patience,
}

impl<K, F> Set<K, F> {
    pub(super) fn new(check: F) -> Self {
        Self { objects: BTreeMap::new(), check, patience: Patience::default() }
    }
}

impl<K: Resource, T, F: FnMut(&[&K]) -> Check<T>> View<K> for Set<K, F> {
    type Output = T;

    fn clear(&mut self) {
        self.objects.clear();
    }

    fn put(&mut self, mut object: K) {
        object.meta_mut().managed_fields = None;
        self.objects.insert(full_name_of(&object), object);
    }

    fn remove(&mut self, object: &K) {
        self.objects.remove(&full_name_of(object));
    }

    fn judge(&mut self) -> Verdict<T> {
        let objects: Vec<_> = self.objects.values().collect();
        self.patience.judge((self.check)(&objects))
    }
}

/// Keeps verdicts instead of objects.
pub(super) struct Each<F> {
    check: F,
    spans_namespaces: bool,
    ready: HashSet<String>,
    lagging: BTreeMap<String, String>,
    failing: HashMap<String, Failing>,
    /// Since when objects were failing before the list that is under way.
    failing_before: HashMap<String, Instant>,
}

struct Failing {
    error: TaskError,
    since: Instant,
    patience: Duration,
}

impl<F> Each<F> {
    pub(super) fn new(check: F, spans_namespaces: bool) -> Self {
        let (ready, lagging, failing, failing_before) = Default::default();
        Self { check, spans_namespaces, ready, lagging, failing, failing_before }
    }

    fn name_of(&self, object: &impl Resource) -> String {
        if self.spans_namespaces { full_name_of(object) } else { object.name_any() }
    }

    /// Returns since when the object was failing.
    fn forget(&mut self, name: &str) -> Option<Instant> {
        self.ready.remove(name);
        self.lagging.remove(name);
        let before = self.failing_before.remove(name);
        self.failing.remove(name).map(|failing| failing.since).or(before)
    }

    fn reason(&self) -> String {
        let (lagging, total) = (self.lagging.len(), self.lagging.len() + self.ready.len());
        let named = self.lagging.iter().take(NAMED_LAGGARDS);
        let mut parts: Vec<_> = named.map(|(name, reason)| format!("{name}: {reason}")).collect();
        if lagging > parts.len() {
            parts.push(format!("and {} more", lagging - parts.len()));
        }
        format!("{lagging} of {total} pending: {}", parts.join("; "))
    }
}

impl<K: Resource, F: FnMut(&K) -> Check> View<K> for Each<F> {
    type Output = ();

    fn clear(&mut self) {
        self.ready.clear();
        self.lagging.clear();
        self.failing_before.extend(self.failing.drain().map(|(name, it)| (name, it.since)));
    }

    fn put(&mut self, object: K) {
        let name = self.name_of(&object);
        let since = self.forget(&name).unwrap_or_else(Instant::now);
        let (error, patience) = match (self.check)(&object) {
            Check::Ready(()) => {
                self.ready.insert(name);
                return;
            }
            Check::Waiting(reason) => {
                self.lagging.insert(name, reason);
                return;
            }
            Check::Failing(error, patience) => (TaskError::severe(error), patience),
            Check::Failed(error) => (error, Duration::ZERO),
        };
        self.lagging.insert(name.clone(), format!("{error:#}"));
        self.failing.insert(name, Failing { error, since, patience });
    }

    fn remove(&mut self, object: &K) {
        self.forget(&self.name_of(object));
    }

    fn judge(&mut self) -> Verdict<()> {
        self.failing_before.clear();
        let ends = |failing: &Failing| failing.since.checked_add(failing.patience);
        let first = self.failing.iter().filter_map(|(name, it)| Some((ends(it)?, name))).min();
        let first = first.map(|(end, name)| (end, name.clone()));
        if let Some((end, name)) = &first
            && *end <= Instant::now()
            && let Some(failing) = self.failing.remove(name)
        {
            return Verdict::Over(Err(failing.error.during(name)));
        }
        if self.lagging.is_empty() {
            return Verdict::Over(Ok(()));
        }
        Verdict::Waiting(self.reason(), first.map(|(end, _)| end))
    }
}
