//! A deserializer that notes each mistake and goes on, so that one pass finds them all.
//!
//! As in Go, which Gardener's API is defined in, a missing or null field is its type's zero value.

use std::cell::RefCell;

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{DeserializeOwned, Deserializer, IntoDeserializer, Visitor};
use serde_json::{Error, Map, Value};

use super::findings::{Field, Findings, quoted};

/// A field that the type does not have.
pub(super) struct Unknown {
    pub(super) field: Field,
    pub(super) resembles: Option<&'static str>,
}

#[derive(Default)]
pub(super) struct Notes {
    pub(super) findings: Findings,
    pub(super) unknown: Vec<Unknown>,
}

pub(super) fn decode<T: DeserializeOwned + Default>(value: &Value) -> (T, Notes) {
    let notes = RefCell::default();
    let result = T::deserialize(Lenient { value, field: Field::default(), notes: &notes });
    let mut notes = notes.into_inner();
    let decoded = notes.findings.check(Field::default(), result.map_err(|e| e.to_string()));
    (decoded.unwrap_or_default(), notes)
}

struct Lenient<'a> {
    value: &'a Value,
    field: Field,
    notes: &'a RefCell<Notes>,
}

impl<'a> Lenient<'a> {
    fn child(&self, value: &'a Value, field: Field) -> Self {
        Self { value, field, notes: self.notes }
    }

    /// The value as `read` sees it. Nothing, and a note, if it has another type.
    fn expect<T>(&self, wanted: &str, read: impl FnOnce(&'a Value) -> Option<T>) -> Option<T> {
        let found = match (read(self.value), self.value) {
            (Some(value), _) => return Some(value),
            (None, Value::Null) => return None,
            (None, Value::String(text)) => format!("the text {}", quoted(text)),
            (None, Value::Array(_)) => "a list".to_owned(),
            (None, Value::Object(_)) => "a mapping".to_owned(),
            (None, Value::Bool(_)) if wanted == TEXT => "a boolean; put it in quotes".to_owned(),
            (None, _) if wanted == TEXT => "a number; put it in quotes".to_owned(),
            (None, scalar) => scalar.to_string(),
        };
        let message = format!("expected {wanted}, found {found}");
        self.notes.borrow_mut().findings.error(self.field.clone(), message);
        None
    }

    fn mapping(&self) -> Option<&'a Map<String, Value>> {
        self.expect("a mapping", Value::as_object)
    }
}

const TEXT: &str = "text";

impl<'a> IntoDeserializer<'a, Error> for Lenient<'a> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'a> Deserializer<'a> for Lenient<'a> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        self.value.deserialize_any(visitor)
    }

    fn deserialize_bool<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_bool(self.expect("true or false", Value::as_bool).unwrap_or_default())
    }

    fn deserialize_i32<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        let read = |value: &Value| i32::try_from(value.as_i64()?).ok();
        visitor.visit_i32(self.expect("a 32-bit whole number", read).unwrap_or_default())
    }

    fn deserialize_i64<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_i64(self.expect("a whole number", Value::as_i64).unwrap_or_default())
    }

    fn deserialize_string<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_str(self.expect(TEXT, Value::as_str).unwrap_or_default())
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.value.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_seq<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        let items = self.expect("a list", Value::as_array).into_iter().flatten().enumerate();
        let items = items.map(|(index, item)| self.child(item, self.field.index(index)));
        visitor.visit_seq(SeqDeserializer::new(items))
    }

    fn deserialize_map<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        let entries = self.mapping().into_iter().flatten();
        let entries =
            entries.map(|(key, value)| (key.as_str(), self.child(value, self.field.key(key))));
        visitor.visit_map(MapDeserializer::new(entries))
    }

    fn deserialize_struct<V: Visitor<'a>>(
        self,
        _name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let mapping = self.mapping();
        for (key, value) in mapping.into_iter().flatten() {
            if !fields.contains(&key.as_str()) && !value.is_null() {
                let resembles = fields.iter().copied().find(|known| resemble(key, known));
                let field = self.field.key(key);
                self.notes.borrow_mut().unknown.push(Unknown { field, resembles });
            }
        }
        let entries = fields.iter().map(|key| {
            let value = mapping.and_then(|mapping| mapping.get(*key)).unwrap_or(&Value::Null);
            (*key, self.child(value, self.field.key(key)))
        });
        visitor.visit_map(MapDeserializer::new(entries))
    }

    serde::forward_to_deserialize_any! {
        <W: Visitor<'a>>
        i8 i16 u8 u16 u32 u64 f32 f64 char str bytes byte_buf unit unit_struct newtype_struct
        tuple tuple_struct enum identifier ignored_any
    }
}

fn resemble(given: &str, known: &str) -> bool {
    given.len().abs_diff(known.len()) <= 2
        && strsim::osa_distance(&given.to_lowercase(), &known.to_lowercase()) <= known.len() / 6 + 1
}
