//! Parses YAML into JSON values that remember where each of their fields was written.

use std::sync::Arc;
use std::{fmt, thread};

use gardener_api::garden::{Field, Finding};
use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};
use serde_saphyr::{Location, Spanned, UserMessageFormatter};

use super::diagnostics::{Diagnostic, Position};

const MAX_DEPTH: usize = 64;
const MAX_NODES: usize = 1_000_000;
/// The parser recurses, and unoptimised it needs more than a default stack for `MAX_DEPTH`.
const STACK_BYTES: usize = 16 << 20;

pub(crate) struct Document {
    pub(crate) value: Value,
    pub(crate) origin: Origin,
}

/// Where a document came from.
#[derive(Clone, Debug)]
pub(crate) struct Origin {
    source: String,
    places: Arc<Places>,
}

/// The position of a value, and of all values inside it.
#[derive(Clone, Debug, Default)]
struct Places {
    position: Option<Position>,
    entries: Vec<(String, Places)>,
    items: Vec<Places>,
}

/// The documents of a YAML or JSON stream, less the empty ones.
pub(crate) fn parse(source: &str, text: &str) -> Result<Vec<Document>, Diagnostic> {
    thread::scope(|scope| {
        let builder = thread::Builder::new().stack_size(STACK_BYTES);
        let parser = builder.spawn_scoped(scope, || parse_here(source, text));
        let parsed = parser.map_err(|error| Diagnostic::about(source, error))?.join();
        parsed.unwrap_or_else(|_| Err(Diagnostic::about(source, "the YAML parser gave up")))
    })
}

fn parse_here(source: &str, text: &str) -> Result<Vec<Document>, Diagnostic> {
    let options = serde_saphyr::options! {
        strict_booleans: true,
        leading_zero_numbers_as_strings: true,
        with_snippet: false,
        // Kept comments count against a limit that Gardener's annotated examples exceed.
        emit_comments: false,
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_nodes: MAX_NODES,
            max_events: 4 * MAX_NODES,
            enforce_alias_anchor_ratio: false,
        },
    };
    let nodes: Vec<Spanned<Node>> = serde_saphyr::from_multiple_with_options(text, options)
        .map_err(|error| {
            let message = error.render_with_formatter(&UserMessageFormatter);
            let cause = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
            let position = error.location().map(position);
            Diagnostic { position, ..Diagnostic::about(source, format!("not valid YAML: {cause}")) }
        })?;
    let documents = nodes.into_iter().map(Node::placed).filter(|node| !node.value.is_null());
    Ok(documents.map(|node| Document::new(source, node)).collect())
}

impl Document {
    fn new(source: &str, Node { value, places }: Node) -> Self {
        Self { value, origin: Origin { source: source.to_owned(), places: Arc::new(places) } }
    }

    /// An object that was read from a cluster, and so has no lines.
    pub(super) fn from_object(value: Value) -> Self {
        let text = |pointer| value.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
        let source = format!("{} {}", text("/kind"), text("/metadata/name"));
        Self::new(&source, Node::scalar(value))
    }

    /// The document itself or, if it is a list as kubectl prints them, its items.
    pub(super) fn unpack(self) -> Vec<Self> {
        let is_list = self.value["kind"].as_str().is_some_and(|kind| kind.ends_with("List"));
        let Some(items) = self.value["items"].as_array().filter(|_| is_list) else {
            return vec![self];
        };
        let list = self.origin.places.entries.iter().find(|(key, _)| key == "items");
        let unpack = |(index, item): (usize, &Value)| {
            let places = list.and_then(|(_, list)| list.items.get(index)).cloned();
            let node = Node { value: item.clone(), places: places.unwrap_or_default() };
            Self::new(&self.origin.source, node)
        };
        items.iter().enumerate().map(unpack).collect()
    }
}

impl Origin {
    /// A message about a field, placed at it or at the nearest field around it that is written.
    pub(crate) fn at(&self, field: &Field, message: impl fmt::Display) -> Diagnostic {
        let (mut places, mut path) = (&*self.places, Field::default());
        loop {
            let entries = places.entries.iter().map(|(key, inner)| (path.key(key), inner));
            let items = places.items.iter().enumerate().map(|(i, inner)| (path.index(i), inner));
            let nearer = entries.chain(items).find(|(inner, _)| field.below(inner).is_some());
            let Some(nearer) = nearer else { break };
            (path, places) = nearer;
        }
        let about = Diagnostic::about(&self.source, message);
        Diagnostic { position: places.position, field: field.to_string(), ..about }
    }

    pub(crate) fn place(&self, findings: &[Finding]) -> Vec<Diagnostic> {
        findings.iter().map(|finding| self.at(&finding.field, &finding.message)).collect()
    }
}

fn position(location: Location) -> Position {
    (location.line(), location.column())
}

struct Node {
    value: Value,
    places: Places,
}

impl Node {
    fn scalar(value: impl Into<Value>) -> Self {
        Self { value: value.into(), places: Places::default() }
    }

    fn placed(Spanned { value: mut node, referenced, .. }: Spanned<Self>) -> Self {
        node.places.position = Some(position(referenced));
        node
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NodeVisitor)
    }
}

struct NodeVisitor;

macro_rules! visit_scalars {
    ($($method:ident: $scalar:ty),*) => {$(
        fn $method<E>(self, value: $scalar) -> Result<Node, E> {
            Ok(Node::scalar(value))
        }
    )*};
}

impl<'de> Visitor<'de> for NodeVisitor {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    visit_scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(Node::scalar(Value::Null))
    }

    fn visit_none<E>(self) -> Result<Node, E> {
        Ok(Node::scalar(Value::Null))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Node, A::Error> {
        let (mut values, mut places) = (Vec::new(), Places::default());
        while let Some(item) = access.next_element()?.map(Node::placed) {
            values.push(item.value);
            places.items.push(item.places);
        }
        Ok(Node { value: values.into(), places })
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Node, A::Error> {
        let (mut values, mut places) = (Map::new(), Places::default());
        while let Some((key, mut entry)) = access.next_entry::<Spanned<String>, Node>()? {
            entry.places.position = Some(position(key.referenced));
            values.insert(key.value.clone(), entry.value);
            places.entries.push((key.value, entry.places));
        }
        Ok(Node { value: values.into(), places })
    }
}
