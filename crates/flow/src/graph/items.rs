//! The output of a fan-out.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, OnceLock};

use crate::Failure;
use crate::plan::ItemResult;
use crate::value::Value;

/// The outputs of a fan-out's items, in the order of its list. Items that were skipped, or
/// that failed within the [budget](crate::FanOutBuilder::max_failures), are left out.
pub struct Items<T> {
    outputs: Vec<(String, Arc<T>)>,
    /// Positions in `outputs`, sorted by key. Most outputs are only iterated over.
    by_key: OnceLock<Vec<usize>>,
    /// Only ever read, so it need not cost `Items` its unwind safety.
    failures: AssertUnwindSafe<Vec<(String, Failure)>>,
}

impl<T: fmt::Debug> fmt::Debug for Items<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

impl<T: Send + Sync + 'static> Items<T> {
    pub(super) fn collect(results: Vec<ItemResult>) -> Value {
        let mut outputs = Vec::with_capacity(results.len());
        let mut failures = Vec::new();
        for (key, result) in results {
            match result {
                Ok(value) => outputs.extend(value.downcast().map(|output| (key, output))),
                Err(error) => failures.push((key, error)),
            }
        }
        Value::new(Self { outputs, by_key: OnceLock::new(), failures: AssertUnwindSafe(failures) })
    }
}

impl<T> Items<T> {
    /// The output of the item with this key, as the list gave it.
    pub fn get(&self, key: &str) -> Option<&T> {
        let key_at = |&position: &usize| self.outputs[position].0.as_str();
        let by_key = self.by_key.get_or_init(|| {
            let mut positions: Vec<_> = (0..self.outputs.len()).collect();
            positions.sort_unstable_by_key(key_at);
            positions
        });
        let found = by_key.binary_search_by_key(&key, key_at).ok()?;
        Some(&self.outputs[by_key[found]].1)
    }

    /// Each key with its output.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &T)> + Clone {
        self.outputs.iter().map(|(key, output)| (key.as_str(), &**output))
    }

    /// The outputs alone.
    pub fn values(&self) -> impl ExactSizeIterator<Item = &T> + Clone {
        self.iter().map(|(_, output)| output)
    }

    /// The key and the error of each item that failed within the budget.
    pub fn failures(&self) -> impl ExactSizeIterator<Item = (&str, &Failure)> + Clone {
        self.failures.iter().map(|(key, error)| (key.as_str(), error))
    }

    /// How many items have an output.
    pub fn len(&self) -> usize {
        self.outputs.len()
    }

    /// Whether no item has one.
    pub fn is_empty(&self) -> bool {
        self.outputs.is_empty()
    }
}
