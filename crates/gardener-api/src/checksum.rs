//! The checksums that Gardener puts into names and annotations.

use sha2::{Digest, Sha256};

/// The SHA-256 of `bytes`, in lowercase hex.
pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// The checksum of a secret's data: the hash of its values' hashes, in the order of their keys.
///
/// The keys themselves are not hashed.
pub fn data<K: AsRef<str>, V: AsRef<[u8]>>(entries: impl IntoIterator<Item = (K, V)>) -> String {
    let mut entries: Vec<_> = entries.into_iter().collect();
    entries.sort_by(|(a, _), (b, _)| a.as_ref().cmp(b.as_ref()));
    sha256(entries.iter().map(|(_, value)| sha256(value)).collect::<String>())
}

/// The first `digits` hex digits of the SHA-256 of `text`.
pub(crate) fn short(text: &str, digits: usize) -> String {
    sha256(text).chars().take(digits).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn data_checksum_follows_key_order_and_ignores_key_names() {
        assert_eq!(data([("b", "2"), ("a", "1")]), data([("x", "1"), ("y", "2")]));
        assert_ne!(data([("a", "1"), ("b", "2")]), data([("a", "2"), ("b", "1")]));
        assert_eq!(data([("script", "true")]), sha256(sha256("true")));
    }
}
