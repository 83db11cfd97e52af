//! Short names for values, by which the state tells whether they have changed.

use std::collections::VecDeque;
use std::sync::Mutex;

use minijinja::Value;
use serde_json::Value as Json;
use sha2::{Digest, Sha256};

use crate::lock;
use crate::secrets::Secrets;

/// Longer text is named by its digest, in versions and in the state.
pub(super) const LONG_TEXT: usize = 4096;
const REMEMBERED: usize = 4;

pub(super) fn digest(text: &str) -> String {
    hex::encode(&Sha256::digest(text)[..12])
}

/// The items of a fan-out tend to use the same long text, and recognising it is far quicker than
/// hashing it again.
#[derive(Default)]
pub(super) struct LongTexts(Mutex<VecDeque<(Value, String)>>);

impl LongTexts {
    /// It does not depend on the values of the secrets in the text.
    pub(super) fn digest(&self, value: &Value, secrets: &Secrets) -> String {
        let text = value.as_str().unwrap_or_default();
        let is_same = |other: &str| std::ptr::eq(other, text) || other == text;
        let mut recent = lock(&self.0);
        if let Some((_, known)) = recent.iter().find(|(it, _)| it.as_str().is_some_and(is_same)) {
            return known.clone();
        }
        let new = digest(&secrets.seal(Json::from(text).to_string()));
        recent.truncate(REMEMBERED - 1);
        recent.push_front((value.clone(), new.clone()));
        new
    }
}
