use std::{
    collections::HashMap,
    fs::File,
    io::{BufRead, BufReader},
    path::Path,
};

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::MicroTime, jiff::Timestamp};
use serde::Deserialize;

use crate::{Error, Result};

/// `RequestReceived` is kept because it alone is written before the client has its answer.
pub(crate) const POLICY: &str = "\
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [ResponseStarted]
rules:
- {level: None, users: ['system:apiserver']}
- {level: Metadata}
";

/// One request in a cluster's audit log. Fields that do not apply to it are empty.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AuditEvent {
    /// `get`, `list`, `watch`, `create`, `update`, `patch`, `delete` or `deletecollection`.
    pub verb: String,
    /// The path and query.
    pub uri: String,
    /// The plural name, such as `configmaps`.
    pub resource: String,
    /// Such as `status`.
    pub subresource: String,
    /// The object's namespace.
    pub namespace: String,
    /// The object's name.
    pub name: String,
    /// The HTTP status, once the server has logged the end of the request.
    pub code: Option<u16>,
    /// When the server received the request.
    pub received: Timestamp,
}

impl AuditEvent {
    /// Whether the request asked for a change, successfully or not. A dry run does not.
    pub fn is_write(&self) -> bool {
        !matches!(self.verb.as_str(), "get" | "list" | "watch" | "head" | "options")
            && !self.uri.contains("dryRun=All")
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Line {
    #[serde(rename = "auditID")]
    id: String,
    verb: String,
    #[serde(rename = "requestURI")]
    uri: String,
    user: Identity,
    #[serde(default)]
    object_ref: Target,
    #[serde(default)]
    response_status: Response,
    request_received_timestamp: MicroTime,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Identity {
    username: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Target {
    resource: String,
    subresource: String,
    namespace: String,
    name: String,
}

#[derive(Default, Deserialize)]
struct Response {
    code: Option<u16>,
}

pub(crate) fn read(path: &Path, user: &str) -> Result<Vec<AuditEvent>> {
    let unreadable = |error| Error::file("read", path, error);
    let mut events = Vec::new();
    let mut positions = HashMap::new();
    for text in BufReader::new(File::open(path).map_err(unreadable)?).split(b'\n') {
        let line: Line = match serde_json::from_slice(&text.map_err(unreadable)?) {
            Ok(line) => line,
            // The server is writing this line, or was killed while it did.
            Err(error) if error.is_eof() || error.is_syntax() => continue,
            Err(error) => return Err(unreadable(error.into())),
        };
        if line.user.username != user {
            continue;
        }
        let Target { resource, subresource, namespace, name } = line.object_ref;
        let event = AuditEvent {
            verb: line.verb,
            uri: line.uri,
            resource,
            subresource,
            namespace,
            name,
            code: line.response_status.code,
            received: line.request_received_timestamp.0,
        };
        let position = *positions.entry(line.id).or_insert(events.len());
        match events.get_mut(position) {
            Some(earlier_stage) => *earlier_stage = event,
            None => events.push(event),
        }
    }
    Ok(events)
}
