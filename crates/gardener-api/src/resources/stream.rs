//! Reads a stream of manifests the way Kubernetes' own tools do.

use std::thread;

use serde_json::Value;
use serde_saphyr::DuplicateKeyPolicy;

/// A CRD's schema nests two levels for each level of the object that it describes.
const MAX_DEPTH: usize = 128;
const MAX_NODES: usize = 2_000_000;
const MAX_DOCUMENTS: usize = 20_000;
/// The parser recurses, and unoptimised it needs more than a default stack for `MAX_DEPTH`.
const STACK_BYTES: usize = 32 << 20;

/// The documents of a YAML or JSON stream, less the empty ones.
///
/// An error names the place, but never quotes the data, which may be secret.
pub fn documents(bytes: &[u8]) -> Result<Vec<Value>, String> {
    let text = str::from_utf8(bytes).map_err(|_| "not UTF-8 text")?.trim_start_matches('\u{feff}');
    let json: Result<Vec<Value>, _> =
        serde_json::Deserializer::from_str(text).into_iter().collect();
    let mut documents = json.or_else(|_| {
        thread::scope(|scope| {
            let parser = thread::Builder::new().stack_size(STACK_BYTES);
            let parser = parser.spawn_scoped(scope, || yaml(text)).map_err(|e| e.to_string())?;
            parser.join().map_err(|_| "the YAML parser gave up")?
        })
    })?;
    documents.retain(|document| !document.is_null());
    Ok(documents)
}

fn yaml(text: &str) -> Result<Vec<Value>, String> {
    let options = serde_saphyr::options! {
        // Kubernetes reads `0644` as octal, as YAML 1.1 does.
        legacy_octal_numbers: true,
        // Charts often write a label twice.
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        emit_comments: false,
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_documents: MAX_DOCUMENTS,
            max_nodes: MAX_NODES,
            max_events: 4 * MAX_NODES,
        },
    };
    serde_saphyr::from_str_multiple_with_options(text, options).map_err(|error| {
        let cause = match error {
            serde_saphyr::Error::Budget { .. } => "YAML that is too large or nested too deeply",
            _ => "invalid YAML",
        };
        match error.location() {
            Some(at) => format!("{cause} at line {}, column {}", at.line(), at.column()),
            None => cause.to_owned(),
        }
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn modes_are_octal_and_the_last_of_two_keys_counts() {
        let read = documents(b"---\n---\nmode: 0644\na: 1\na: 2\n").unwrap();
        assert_eq!(read, [json!({"mode": 0o644, "a": 2})]);
    }

    #[test]
    fn deep_nesting_is_read_up_to_a_limit() {
        let nested =
            |depth| documents(format!("a: {}{}", "[".repeat(depth), "]".repeat(depth)).as_bytes());
        assert!(nested(MAX_DEPTH - 2).is_ok());
        assert!(nested(MAX_DEPTH + 1).unwrap_err().contains("nested too deeply"));
    }
}
