//! An object as it comes from a watch, and as it is kept.
//!
//! Both are JSON text, which takes about a tenth of the memory of a parsed object.

use std::{
    borrow::Cow,
    collections::BTreeMap,
    fmt,
    io::{Read, Write},
    sync::Arc,
};

use flate2::{Compression, read::DeflateDecoder, write::DeflateEncoder};
use kube::{
    Resource,
    api::{ApiResource, DynamicObject, ObjectMeta, TypeMeta},
    core::DynamicResourceScope,
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Map, Value, json, value::RawValue};

use super::{Cached, selector::Labels};
use crate::feed::full_name_of;

/// Shorter text is not worth the time that compressing it takes.
const COMPRESS_FROM: usize = 2048;
/// kubectl keeps a copy of the whole object there, a Secret's content included.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
const METADATA_TYPE: &str = r#""apiVersion":"meta.k8s.io/v1","kind":"PartialObjectMetadata""#;

/// An object of any kind.
#[derive(Clone, Deserialize)]
#[serde(try_from = "Map<String, Value>")]
pub(crate) struct Raw {
    pub(crate) metadata: ObjectMeta,
    /// A JSON object with all fields but the type and the metadata.
    content: String,
}

impl TryFrom<Map<String, Value>> for Raw {
    type Error = serde_json::Error;

    fn try_from(mut fields: Map<String, Value>) -> serde_json::Result<Self> {
        let metadata = serde_json::from_value(fields.remove("metadata").unwrap_or_default())?;
        fields.retain(|name, _| name != "apiVersion" && name != "kind");
        Ok(Self { metadata, content: serde_json::to_string(&fields)? })
    }
}

impl Raw {
    pub(super) fn of_metadata(metadata: ObjectMeta) -> Self {
        Self { metadata, content: "{}".into() }
    }

    pub(crate) fn observed_generation(&self) -> Option<i64> {
        #[derive(Deserialize)]
        struct Content {
            status: Status,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Status {
            observed_generation: i64,
        }
        Some(serde_json::from_str::<Content>(&self.content).ok()?.status.observed_generation)
    }

    pub(crate) fn parse<K: Resource + DeserializeOwned>(
        &self,
        kind: &ApiResource,
    ) -> serde_json::Result<K> {
        let metadata = serde_json::to_vec(&self.metadata)?;
        let content = (!K::metadata_api()).then_some((kind, self.content.as_bytes()));
        let mut text = Vec::new();
        write_object(&mut text, &metadata, content);
        serde_json::from_slice(&text)
    }
}

/// It may be a Secret.
impl fmt::Debug for Raw {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        full_name_of(self).fmt(f)
    }
}

impl Resource for Raw {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(kind: &ApiResource) -> Cow<'_, str> {
        DynamicObject::kind(kind)
    }

    fn group(kind: &ApiResource) -> Cow<'_, str> {
        DynamicObject::group(kind)
    }

    fn version(kind: &ApiResource) -> Cow<'_, str> {
        DynamicObject::version(kind)
    }

    fn plural(kind: &ApiResource) -> Cow<'_, str> {
        DynamicObject::plural(kind)
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

/// One version of an object in a cache.
pub(super) struct Entry {
    /// Its full name.
    pub(super) key: Arc<str>,
    pub(super) uid: Box<str>,
    /// `None` if the server's versions are no numbers, and so cannot be put in order.
    pub(super) version: Option<u64>,
    pub(super) labels: Labels,
    /// Its metadata and its content. `None` if only another replica needs them.
    text: Option<[Text; 2]>,
}

impl Entry {
    /// Knows that the object exists, and no more.
    pub(super) fn stub(object: &Raw) -> Self {
        let metadata = &object.metadata;
        Self {
            key: full_name_of(object).into(),
            uid: metadata.uid.as_deref().unwrap_or_default().into(),
            version: metadata.resource_version.as_deref().and_then(|it| it.parse().ok()),
            labels: Labels::of(metadata.labels.as_ref()),
            text: None,
        }
    }

    pub(super) fn new(object: &mut Raw, kind: &Cached) -> Self {
        let is_whole = kind.keeps_content && kind.dropped.is_empty();
        if let Some(annotations) = &mut object.metadata.annotations
            && kind.is_of_secrets()
            && !is_whole
        {
            annotations.remove(LAST_APPLIED);
        }
        // They are put back, since triggers read drift from them.
        let managed = object.metadata.managed_fields.take_if(|_| !kind.keeps_managed_fields);
        let metadata = serde_json::to_vec(&object.metadata).ok();
        object.metadata.managed_fields = object.metadata.managed_fields.take().or(managed);

        let mut content = Cow::Borrowed(if kind.keeps_content { &*object.content } else { "{}" });
        for pointer in &kind.dropped {
            if let Some(rest) = without(&content, pointer.trim_start_matches('/')) {
                content = rest.into();
            }
        }
        let text = metadata.map(|metadata| [Text::new(&metadata), Text::new(content.as_bytes())]);
        Self { text, ..Self::stub(object) }
    }

    pub(super) fn to_stub(&self) -> Self {
        let Self { key, uid, version, labels, .. } = self;
        let (key, uid, labels) = (key.clone(), uid.clone(), labels.clone());
        Self { key, uid, version: *version, labels, text: None }
    }

    pub(super) fn metadata(&self) -> Option<ObjectMeta> {
        serde_json::from_slice(&self.text.as_ref()?[0].get()?).ok()
    }

    /// `None` for a stub.
    pub(super) fn raw(&self) -> Option<Raw> {
        let content = String::from_utf8(self.text.as_ref()?[1].get()?.into()).ok()?;
        Some(Raw { metadata: self.metadata()?, content })
    }

    /// `None` for a stub.
    pub(super) fn object(&self, kind: &ApiResource) -> Option<DynamicObject> {
        let data = serde_json::from_slice(&self.text.as_ref()?[1].get()?).ok()?;
        let types = TypeMeta { api_version: kind.api_version.clone(), kind: kind.kind.clone() };
        Some(DynamicObject { types: Some(types), metadata: self.metadata()?, data })
    }

    /// Appends the object as one of this kind or, without a kind, its metadata. `None` for a stub.
    pub(super) fn write(&self, out: &mut Vec<u8>, kind: Option<&ApiResource>) -> Option<()> {
        let [metadata, content] = self.text.as_ref()?;
        match kind {
            Some(kind) => write_object(out, &metadata.get()?, Some((kind, &content.get()?))),
            None => write_object(out, &metadata.get()?, None),
        }
        Some(())
    }
}

fn write_object(out: &mut Vec<u8>, metadata: &[u8], content: Option<(&ApiResource, &[u8])>) {
    let type_ = content.map(|(kind, _)| {
        format!(r#""apiVersion":{},"kind":{}"#, json!(kind.api_version), json!(kind.kind))
    });
    let type_ = type_.as_deref().unwrap_or(METADATA_TYPE);
    for part in [b"{", type_.as_bytes(), br#","metadata":"#, metadata] {
        out.extend_from_slice(part);
    }
    match content {
        Some((_, [b'{', fields @ ..])) if fields != b"}" => {
            out.push(b',');
            out.extend_from_slice(fields);
        }
        _ => out.push(b'}'),
    }
}

/// The JSON object without the field at `path`, or `None` if it has no such field.
fn without(object: &str, path: &str) -> Option<String> {
    let mut fields: BTreeMap<String, &RawValue> = serde_json::from_str(object).ok()?;
    let (name, rest) = path.split_once('/').map_or((path, None), |(name, it)| (name, Some(it)));
    let name = name.replace("~1", "/").replace("~0", "~");
    let field = fields.remove(&name)?;
    let inner = match rest {
        Some(rest) => Some(RawValue::from_string(without(field.get(), rest)?).ok()?),
        None => None,
    };
    fields.extend(inner.as_deref().map(|inner| (name, inner)));
    serde_json::to_string(&fields).ok()
}

enum Text {
    Plain(Box<[u8]>),
    Compressed(Box<[u8]>),
}

impl Text {
    fn new(text: &[u8]) -> Self {
        let compress = || {
            let mut encoder = DeflateEncoder::new(Vec::new(), Compression::fast());
            encoder.write_all(text).and_then(|()| encoder.finish()).ok()
        };
        match (text.len() >= COMPRESS_FROM).then(compress).flatten() {
            Some(compressed) => Self::Compressed(compressed.as_slice().into()),
            None => Self::Plain(text.into()),
        }
    }

    fn get(&self) -> Option<Cow<'_, [u8]>> {
        match self {
            Self::Plain(text) => Some(Cow::Borrowed(text)),
            Self::Compressed(bytes) => {
                let mut text = Vec::new();
                DeflateDecoder::new(&**bytes).read_to_end(&mut text).ok()?;
                Some(text.into())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Secret;

    use super::*;

    fn kept(kind: &Cached) -> Value {
        let metadata = json!({
            "name": "a", "annotations": {LAST_APPLIED: "private"}, "managedFields": [{"manager": "m"}],
        });
        let data = json!({"a/b": "private", "long": "x".repeat(COMPRESS_FROM)});
        let mut object =
            serde_json::from_value(json!({"metadata": metadata, "data": data})).unwrap();
        let mut text = Vec::new();
        Entry::new(&mut object, kind).write(&mut text, Some(&kind.resource)).unwrap();
        assert!(object.metadata.managed_fields.is_some());
        serde_json::from_slice(&text).unwrap()
    }

    #[test]
    fn what_is_dropped_of_a_secret_does_not_stay_in_its_annotations() {
        let whole = kept(&Cached::objects::<Secret>());
        assert_eq!((&whole["kind"], &whole["data"]["a/b"]), (&json!("Secret"), &json!("private")));
        assert_eq!(whole["metadata"]["managedFields"], Value::Null);

        let part = kept(&Cached::objects::<Secret>().without("/data/a~1b").without("/no/such"));
        assert_eq!(part["data"], json!({"long": whole["data"]["long"]}));
        let unasked = kept(&Cached::unasked(&ApiResource::erase::<Secret>(&()), true));
        assert!(!format!("{part}{unasked}").contains("private"), "{unasked}");
    }
}
