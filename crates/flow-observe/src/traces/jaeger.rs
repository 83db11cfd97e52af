//! Spans as a `Batch` of `jaeger.thrift` in Thrift's binary protocol, for a Jaeger without OTLP.
//!
//! The numbers in the calls below are that file's field ids.

use std::time::{Duration, SystemTime};

use opentelemetry::trace::{Event, SpanId, SpanKind, Status, TraceId};
use opentelemetry::{KeyValue, Value};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::SpanData;

const CHILD_OF: i32 = 0;
const FOLLOWS_FROM: i32 = 1;
const SAMPLED: i32 = 1;

pub(super) fn batch(resource: &Resource, spans: &[SpanData]) -> Vec<u8> {
    let (names, others): (Vec<_>, Vec<_>) = resource
        .iter()
        .map(|(key, value)| KeyValue::new(key.clone(), value.clone()))
        .partition(|pair| pair.key.as_str() == "service.name");
    let mut batch = Thrift(Vec::new());
    batch.field(Type::Struct, 1, &[]);
    batch.string(1, &names.first().map(|name| name.value.as_str()).unwrap_or_default());
    batch.list(2, &others, tag).stop();
    batch.list(2, spans, span).stop();
    batch.0
}

fn span(out: &mut Thrift, span: &SpanData) {
    let trace = span.span_context.trace_id();
    let parent =
        (span.parent_span_id != SpanId::INVALID).then_some((CHILD_OF, trace, span.parent_span_id));
    let links = span.links.iter().map(|link| &link.span_context);
    let links = links.map(|link| (FOLLOWS_FROM, link.trace_id(), link.span_id()));
    let references: Vec<_> = parent.into_iter().chain(links).collect();

    out.ids(1, trace, span.span_context.span_id());
    out.field(Type::I64, 4, &span.parent_span_id.to_bytes()).string(5, &span.name);
    out.list(6, &references, |out, &(kind, trace, span)| out.i32(1, kind).ids(2, trace, span));
    out.i32(7, SAMPLED).micros(8, since_epoch(span.start_time));
    out.micros(9, span.end_time.duration_since(span.start_time).unwrap_or_default());
    out.list(10, &tags(span), tag).list(11, &span.events, log);
}

/// The attributes, and the tags that stand for what Jaeger's model lacks.
fn tags(span: &SpanData) -> Vec<KeyValue> {
    let mut tags = span.attributes.clone();
    if span.span_kind != SpanKind::Internal {
        tags.push(KeyValue::new("span.kind", format!("{:?}", span.span_kind).to_lowercase()));
    }
    if let Status::Error { description } = &span.status {
        tags.push(KeyValue::new("error", true));
        tags.push(KeyValue::new("otel.status_code", "ERROR"));
        tags.push(KeyValue::new("otel.status_description", description.to_string()));
    }
    if span.events.dropped_count > 0 {
        tags.push(KeyValue::new("otel.dropped_events_count", i64::from(span.events.dropped_count)));
    }
    tags
}

fn log(out: &mut Thrift, event: &Event) {
    let mut fields = vec![KeyValue::new("event", event.name.to_string())];
    fields.extend(event.attributes.iter().cloned());
    out.micros(1, since_epoch(event.timestamp)).list(2, &fields, tag);
}

/// Field 2 says which of the later fields holds the value.
fn tag(out: &mut Thrift, tag: &KeyValue) {
    out.string(1, tag.key.as_str());
    match &tag.value {
        Value::F64(number) => out.i32(2, 1).field(Type::Double, 4, &number.to_be_bytes()),
        Value::Bool(flag) => out.i32(2, 2).field(Type::Bool, 5, &[u8::from(*flag)]),
        Value::I64(number) => out.i32(2, 3).field(Type::I64, 6, &number.to_be_bytes()),
        other => out.i32(2, 0).string(3, &other.as_str()),
    };
}

fn since_epoch(time: SystemTime) -> Duration {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()
}

enum Type {
    Bool = 2,
    Double = 4,
    I32 = 8,
    I64 = 10,
    String = 11,
    Struct = 12,
    List = 15,
}

struct Thrift(Vec<u8>);

impl Thrift {
    fn field(&mut self, kind: Type, id: i16, value: &[u8]) -> &mut Self {
        self.0.push(kind as u8);
        self.0.extend(id.to_be_bytes().iter().chain(value));
        self
    }

    fn i32(&mut self, id: i16, value: i32) -> &mut Self {
        self.field(Type::I32, id, &value.to_be_bytes())
    }

    fn micros(&mut self, id: i16, time: Duration) -> &mut Self {
        self.field(Type::I64, id, &(time.as_micros() as i64).to_be_bytes())
    }

    fn string(&mut self, id: i16, text: &str) -> &mut Self {
        self.field(Type::String, id, &(text.len() as i32).to_be_bytes()).0.extend(text.as_bytes());
        self
    }

    /// Three fields in a row: the trace id's low half, its high half, and the span id.
    fn ids(&mut self, first: i16, trace: TraceId, span: SpanId) {
        let trace = trace.to_bytes();
        self.field(Type::I64, first, &trace[8..]).field(Type::I64, first + 1, &trace[..8]);
        self.field(Type::I64, first + 2, &span.to_bytes());
    }

    /// A list of structs.
    fn list<T>(&mut self, id: i16, items: &[T], write: impl Fn(&mut Self, &T)) -> &mut Self {
        self.field(Type::List, id, &[Type::Struct as u8])
            .0
            .extend((items.len() as i32).to_be_bytes());
        for item in items {
            write(self, item);
            self.stop();
        }
        self
    }

    /// Ends a struct.
    fn stop(&mut self) {
        self.0.push(0);
    }
}
