//! What a request to the API server is about.

use std::time::Duration;

use http::{
    Method, Request,
    header::{ACCEPT, ACCEPT_ENCODING, CONTENT_TYPE},
};
use kube::client::Body;

use super::{entry::Entry, selector::Selector};
use crate::feed::{full_name, split_name};

/// Begins the `resourceVersion` of a cached list, which means nothing to the API server.
pub(super) const POSITION_PREFIX: &str = "cache-";
/// About as long as the API server keeps a watch that names no time.
const DEFAULT_WATCH_TIME: Duration = Duration::from_mins(30);

pub(super) struct Path {
    pub(super) group: String,
    pub(super) version: String,
    pub(super) namespace: Option<String>,
    pub(super) plural: String,
    pub(super) name: Option<String>,
    pub(super) subresource: Option<String>,
}

impl Path {
    pub(super) fn parse(path: &str) -> Option<Self> {
        let parts: Vec<_> = path.split('/').collect();
        let (group, version, rest) = match &parts[..] {
            ["", "api", version, rest @ ..] => ("", *version, rest),
            ["", "apis", group, version, rest @ ..] => (*group, *version, rest),
            _ => return None,
        };
        let (namespace, rest) = match rest {
            ["namespaces", _] | ["namespaces", _, "status" | "finalize"] => (None, rest),
            ["namespaces", namespace, rest @ ..] => (Some(*namespace), rest),
            _ => (None, rest),
        };
        let part = |index: usize| rest.get(index).map(|it| (*it).to_owned());
        Some(Self {
            group: group.to_owned(),
            version: version.to_owned(),
            namespace: namespace.map(str::to_owned),
            plural: part(0)?,
            name: part(1),
            subresource: part(2),
        })
    }
}

/// The objects that a read asks for.
#[derive(Clone)]
pub(super) struct Selection {
    pub(super) namespace: Option<String>,
    pub(super) name: Option<String>,
    pub(super) labels: Selector,
}

impl Selection {
    /// The full name, if at most one object can match.
    pub(super) fn key(&self) -> Option<String> {
        Some(full_name(self.namespace.as_deref(), self.name.as_deref()?))
    }

    /// A name without a namespace matches objects in any, but is that of none of them.
    pub(super) fn names_another(&self, entry: &Entry) -> bool {
        self.key().is_some_and(|key| *key != *entry.key)
    }

    pub(super) fn spans(&self, key: &str) -> bool {
        let (namespace, name) = split_name(key);
        self.namespace.as_deref().is_none_or(|it| Some(it) == namespace)
            && self.name.as_deref().is_none_or(|it| it == name)
    }

    pub(super) fn matches(&self, entry: &Entry) -> bool {
        self.spans(&entry.key) && self.labels.matches(&entry.labels)
    }
}

pub(super) enum Verb {
    Get,
    List,
    /// From the position that a cached list has named, and for this long.
    Watch(String, Duration),
}

/// A request that a cache may be able to answer.
pub(super) struct Read {
    pub(super) verb: Verb,
    pub(super) version: String,
    pub(super) selection: Selection,
    pub(super) is_metadata_only: bool,
}

impl Read {
    /// `None` if the request has anything that a cache does not understand, `Cache-Control` included.
    pub(super) fn parse(path: Path, request: &Request<Body>) -> Option<Self> {
        let headers = request.headers();
        let accepted =
            headers.get(ACCEPT).map_or(Some("application/json"), |it| it.to_str().ok())?;
        let is_metadata_only = accepted.starts_with("application/json;as=PartialObjectMetadata");
        if request.method() != Method::GET
            || path.subresource.is_some()
            || !path.name.as_deref().is_none_or(is_plain)
            || !(is_metadata_only || accepted == "application/json")
            || !headers.keys().all(|it| [ACCEPT, ACCEPT_ENCODING, CONTENT_TYPE].contains(it))
        {
            return None;
        }
        let is_get = path.name.is_some();
        let Path { namespace, name, version, .. } = path;
        let mut selection = Selection { namespace, name, labels: Selector::default() };
        let (mut is_watch, mut position, mut time) = (false, None, DEFAULT_WATCH_TIME);
        for (key, value) in parameters(request) {
            match &*key {
                _ if is_get => return None,
                "labelSelector" => selection.labels = Selector::parse(&value)?,
                "fieldSelector" => {
                    let name = value.strip_prefix("metadata.name=").filter(|it| is_plain(it))?;
                    selection.name = Some(name.to_owned());
                }
                "watch" => is_watch = value == "true",
                "resourceVersion" => position = Some(value.into_owned()),
                "timeoutSeconds" => time = Duration::from_secs(value.parse::<u32>().ok()?.into()),
                // A server may answer with all objects, whatever the limit.
                "limit" | "allowWatchBookmarks" => {}
                _ => return None,
            }
        }
        let verb = match (is_watch, position) {
            (false, None) if is_get => Verb::Get,
            (false, None) => Verb::List,
            (true, Some(position)) if position.starts_with(POSITION_PREFIX) => {
                Verb::Watch(position, time)
            }
            _ => return None,
        };
        Some(Self { verb, version, selection, is_metadata_only })
    }
}

/// Whether the name is written as it is stored, with nothing escaped and nothing after it.
pub(super) fn is_plain(name: &str) -> bool {
    !name.is_empty() && !name.contains(['%', '\\', ',', '=', '/'])
}

fn parameters(request: &Request<Body>) -> form_urlencoded::Parse<'_> {
    form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes())
}

/// Whether the request goes on from a cached list.
pub(super) fn names_a_position(request: &Request<Body>) -> bool {
    parameters(request).any(|(key, it)| key == "resourceVersion" && it.starts_with(POSITION_PREFIX))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_understood(uri: &str) -> bool {
        let request = Request::get(uri).body(Body::empty()).unwrap();
        Path::parse(request.uri().path()).and_then(|at| Read::parse(at, &request)).is_some()
    }

    #[test]
    fn a_namespace_is_an_object_and_holds_others() {
        let parts = |path| Path::parse(path).map(|it| (it.namespace, it.plural, it.name)).unwrap();
        let a = || Some("a".to_owned());
        assert_eq!(parts("/api/v1/namespaces/a/status"), (None, "namespaces".into(), a()));
        assert_eq!(parts("/api/v1/namespaces/a/pods"), (a(), "pods".into(), None));
        assert_eq!(parts("/apis/x.io/v1/things/a"), (None, "things".into(), a()));
    }

    #[test]
    fn a_read_that_asks_for_more_than_a_cache_has_is_passed_on() {
        assert!(is_understood("/api/v1/pods?&labelSelector=a%3Db&fieldSelector=metadata.name%3Da"));
        for rest in [
            "/a/log",
            "/a?resourceVersion=7",
            "?continue=x",
            "?fieldSelector=spec.nodeName%3Da",
            "?fieldSelector=metadata.name%3Da,spec.nodeName%3Da",
            "?watch=true&resourceVersion=7",
        ] {
            assert!(!is_understood(&format!("/api/v1/namespaces/n/pods{rest}")), "{rest}");
        }
    }
}
