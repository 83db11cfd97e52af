//! What tasks have left for later ones.
//!
//! The engine's typed inputs do not serve here: an expression may use any number of outputs.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};

use minijinja::Value;

use super::scope::{Frame, Item};
use crate::actions::Output;
use crate::expr::from_json;
use crate::lock;

/// By the task's id in the report. A task that has not succeeded, or opened, has none.
#[derive(Default)]
pub(super) struct Records(Mutex<HashMap<String, Record>>);

#[derive(Clone)]
pub(super) enum Record {
    Output(Result<Value, String>),
    FanOut(Arc<FanOut>),
    Flow(Arc<Frame>),
}

pub(super) struct FanOut {
    pub(super) items: Vec<Item>,
    /// Gathered once, since each item of another fan-out may ask for it.
    pub(super) outputs: OnceLock<Result<Value, String>>,
}

impl Records {
    pub(super) fn get(&self, id: &str) -> Option<Record> {
        lock(&self.0).get(id).cloned()
    }

    pub(super) fn set(&self, id: &str, record: Record) {
        lock(&self.0).insert(id.to_owned(), record);
    }

    pub(super) fn set_output(&self, id: &str, output: &Output) {
        self.set(id, Record::Output(output.as_ref().map(from_json).map_err(String::clone)));
    }

    pub(super) fn remove(&self, id: &str) {
        lock(&self.0).remove(id);
    }
}
