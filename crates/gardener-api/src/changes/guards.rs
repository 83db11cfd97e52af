//! Keeps the names in a configuration from reaching places that they do not name.

const MAX_NAME_BYTES: usize = 255;
const MAX_PATH_BYTES: usize = 4000;
const UNIT_TYPES: [&str; 11] = [
    "service",
    "socket",
    "device",
    "mount",
    "automount",
    "swap",
    "target",
    "path",
    "timer",
    "slice",
    "scope",
];

/// Why a node cannot take a configuration.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{subject}: {cause}")]
pub struct Refusal {
    subject: String,
    cause: String,
}

impl Refusal {
    pub(super) fn new(kind: &str, name: &str, cause: impl ToString) -> Self {
        let name: String = name.chars().take(MAX_NAME_BYTES).collect();
        Self { subject: format!("{kind} {name:?}"), cause: cause.to_string() }
    }
}

/// The path without repeated slashes and `.`, if it is absolute and names a file without `..`.
pub fn checked_path(path: &str) -> Result<String, Refusal> {
    let names: Vec<_> = path.split('/').filter(|name| !matches!(*name, "" | ".")).collect();
    let cause = if !path.starts_with('/') {
        "the path is not absolute"
    } else if names.contains(&"..") {
        "the path leaves its folder through \"..\""
    } else if path.ends_with('/') || path.ends_with("/.") {
        "the path names a folder"
    } else if path.contains(char::is_control) {
        "the path has a control character"
    } else if path.len() > MAX_PATH_BYTES || names.iter().any(|name| name.len() > MAX_NAME_BYTES) {
        "the path is too long"
    } else {
        return Ok(format!("/{}", names.join("/")));
    };
    Err(Refusal::new("file", path, cause))
}

/// The name, if systemd would take it for a unit's.
pub fn checked_unit_name(name: &str) -> Result<&str, Refusal> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || ":-_.\\@".contains(c);
    let has_type = |(stem, end): (&str, &str)| !stem.is_empty() && UNIT_TYPES.contains(&end);
    let cause = if !name.chars().all(is_allowed) {
        "a unit's name may have only letters, digits and :-_.\\@"
    } else if !name.rsplit_once('.').is_some_and(has_type) {
        "a unit's name must end in its type, such as .service"
    } else if name.len() > MAX_NAME_BYTES {
        "the name is too long"
    } else {
        return Ok(name);
    };
    Err(Refusal::new("unit", name, cause))
}

/// The path of the entry `name` in `folder`, if the name is that of one entry.
pub(super) fn entry(folder: &str, kind: &str, name: &str) -> Result<String, Refusal> {
    if matches!(name, "" | "." | "..") || name.contains('/') {
        return Err(Refusal::new(kind, name, format!("it is not the name of a file in {folder}")));
    }
    checked_path(&format!("{folder}/{name}"))
}
