//! Answers a read from a store, as the API server would.

use std::{convert::Infallible, sync::Arc, time::Duration};

use axum::body::Body;
use futures::stream;
use http::{Response, StatusCode, header::CONTENT_TYPE};
use kube::{
    Client,
    api::{ApiResource, GetParams},
    core::Request,
};
use serde_json::{Value, json};
use tokio::{
    sync::mpsc::UnboundedReceiver,
    time::{Instant, timeout, timeout_at},
};

use super::{
    followers::Change,
    request::{Read, Selection, Verb},
    selector::Selector,
    store::{Phase, State, Store},
    writes::Answer,
};
use crate::{
    classify::{bounded, found},
    feed::split_name,
};

/// How long a read waits for the watch to show a write, before it goes to the server.
const PATIENCE: Duration = Duration::from_secs(1);

/// `None` if the store cannot tell.
pub(super) async fn answer(
    store: &Arc<Store>,
    read: &Read,
    server: &Client,
) -> Option<Response<Body>> {
    let Read { verb, selection, .. } = read;
    let kind = &store.kind;
    let has_all = covers(store, read)?;
    let format = (!read.is_metadata_only).then_some(&kind.resource);
    if let Verb::Watch(position, time) = verb {
        let changes = store.lock().follow(position, selection.clone())?;
        let ends = Instant::now() + *time;
        let watch = Watch { store: store.clone(), changes, format: format.cloned(), has_all, ends };
        return Some(watch.into_response());
    }
    if store.lock().phase == Phase::Unserved {
        return Some(failure(404, "NotFound", "the server could not find the requested resource"));
    }
    catch_up(store, selection, server).await?;
    let (entries, position) = {
        let state = store.lock();
        (state.phase == Phase::Current).then(|| (state.select(selection), state.position()))?
    };
    let mut text = Vec::new();
    match (verb, &entries[..]) {
        (_, []) if !has_all => return None,
        (Verb::Get, []) => return Some(not_found(&kind.resource, selection)),
        (Verb::Get, [entry, ..]) if selection.names_another(entry) => return None,
        (Verb::Get, [entry, ..]) => entry.write(&mut text, format)?,
        _ => {
            let (version, kind) = type_of(format);
            let metadata = json!({"resourceVersion": position});
            let head =
                json!({"apiVersion": version, "kind": format!("{kind}List"), "metadata": metadata});
            text.extend(head.to_string().bytes());
            text.pop();
            text.extend(br#","items":["#);
            for (index, entry) in entries.iter().enumerate() {
                text.extend((index > 0).then_some(b','));
                entry.write(&mut text, format)?;
            }
            text.extend(b"]}");
        }
    }
    Some(respond(200, text.into()))
}

/// `None` if the store is not for this read. Otherwise, whether it has all that might match.
pub(super) fn covers(store: &Store, read: &Read) -> Option<bool> {
    let (Read { verb, selection, .. }, kind) = (read, &store.kind);
    let is_within = |ours: &Option<String>, asked| ours.is_none() || ours == asked;
    let has_all = selection.labels.implies(store.selector.as_ref()?);
    // A store that has the one object which is asked for need not have all that might match.
    let is_for_one =
        selection.name.is_some() && (selection.namespace.is_some() || matches!(verb, Verb::Get));
    if read.version != kind.resource.version
        || !(read.is_metadata_only || kind.keeps_content)
        || !is_within(&kind.namespace, &selection.namespace)
        || !is_within(&kind.name, &selection.name)
        || !(has_all || is_for_one)
    {
        return None;
    }
    Some(has_all)
}

/// Waits until the store has every write that has ended before now, and concerns `selection`.
async fn catch_up(store: &Store, selection: &Selection, server: &Client) -> Option<()> {
    let unshown = |selection: &Selection| {
        let state = store.lock();
        (state.phase == Phase::Current).then(|| state.unshown(selection))
    };
    let mut awaited = Vec::new();
    for (key, written) in unshown(selection)? {
        if !written.is_in_doubt {
            awaited.push((key, written));
            continue;
        }
        let (namespace, name) = split_name(&key);
        let only = Selection {
            namespace: namespace.map(str::to_owned),
            name: Some(name.to_owned()),
            labels: Selector::default(),
        };
        // Another reader may have asked since.
        if let Some((_, written)) = unshown(&only)?.pop().filter(|(_, it)| it.is_in_doubt) {
            let request = Request::new(store.kind.url(namespace));
            let request = request.get_metadata(name, &GetParams::default()).ok()?;
            let live = found(bounded(server.request::<Answer>(request)).await).ok()?;
            let fact = live.map(|live| live.fact(store, &key, false));
            store.lock().settle(&key, written.note, fact);
        }
        awaited.extend(unshown(&only)?);
    }
    if awaited.iter().any(|(_, written)| written.is_in_doubt) {
        return None;
    }
    let is_over = |state: &State| {
        state.phase != Phase::Current || awaited.iter().all(|(key, it)| state.has_shown(key, it))
    };
    if !awaited.is_empty() {
        timeout(PATIENCE, store.until(is_over)).await.ok()?;
    }
    Some(())
}

struct Watch {
    store: Arc<Store>,
    changes: UnboundedReceiver<Change>,
    /// `None` for metadata alone.
    format: Option<ApiResource>,
    /// Without this, an object that leaves the store may still exist and match.
    has_all: bool,
    ends: Instant,
}

impl Watch {
    fn into_response(self) -> Response<Body> {
        let lines = stream::unfold(Some(self), async |watch| {
            let mut watch = watch?;
            let (line, goes_on) = watch.next_line().await.unwrap_or_else(|| (expiry(), false));
            Some((Ok::<_, Infallible>(line), goes_on.then_some(watch)))
        });
        respond(200, Body::from_stream(lines))
    }

    /// An event, and whether others may follow. `None` if the reader must list again.
    async fn next_line(&mut self) -> Option<(Vec<u8>, bool)> {
        let change = match timeout_at(self.ends, self.changes.recv()).await {
            Ok(change) => change?,
            Err(_) => {
                // Under the lock, no change comes between the last event and the position.
                let state = self.store.lock();
                if self.changes.is_empty() && !self.changes.is_closed() {
                    let (version, kind) = type_of(self.format.as_ref());
                    let metadata = json!({"resourceVersion": state.position()});
                    let object = json!({"apiVersion": version, "kind": kind, "metadata": metadata});
                    return Some((event("BOOKMARK", &object), false));
                }
                self.changes.try_recv().ok()?
            }
        };
        let (type_, entry) = match (change.before, change.after) {
            (None, Some(entry)) => ("ADDED", entry),
            // Only a list shows a successor without the end of the object before it.
            (Some(before), Some(entry)) if before.uid == entry.uid => ("MODIFIED", entry),
            (Some(entry), None) if self.has_all => ("DELETED", entry),
            _ => return None,
        };
        let mut line = format!(r#"{{"type":"{type_}","object":"#).into_bytes();
        entry.write(&mut line, self.format.as_ref())?;
        line.extend(b"}\n");
        Some((line, true))
    }
}

/// Makes a watcher list again.
pub(super) fn expired() -> Response<Body> {
    respond(200, expiry().into())
}

fn expiry() -> Vec<u8> {
    event("ERROR", &status(410, "Expired", "the cache cannot follow any longer"))
}

fn event(type_: &str, object: &Value) -> Vec<u8> {
    format!("{{\"type\":\"{type_}\",\"object\":{object}}}\n").into_bytes()
}

fn type_of(format: Option<&ApiResource>) -> (&str, &str) {
    format.map_or(("meta.k8s.io/v1", "PartialObjectMetadata"), |it| (&it.api_version, &it.kind))
}

fn not_found(kind: &ApiResource, selection: &Selection) -> Response<Body> {
    let plural = format!("{}.{}", kind.plural, kind.group);
    let name = selection.name.as_deref().unwrap_or_default();
    failure(404, "NotFound", &format!("{} {name:?} not found", plural.trim_end_matches('.')))
}

fn failure(code: u16, reason: &str, message: &str) -> Response<Body> {
    respond(code, status(code, reason, message).to_string().into())
}

fn status(code: u16, reason: &str, message: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Status", "status": "Failure",
        "code": code, "reason": reason, "message": message,
    })
}

fn respond(code: u16, body: Body) -> Response<Body> {
    let mut response = Response::new(body);
    *response.status_mut() = StatusCode::from_u16(code).unwrap_or_default();
    response.headers_mut().insert(CONTENT_TYPE, http::HeaderValue::from_static("application/json"));
    response
}
