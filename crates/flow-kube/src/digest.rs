use sha2::{Digest, Sha256};

/// Sixteen hexadecimal digits that stay the same across releases, for names and annotations.
pub(crate) fn short_digest(bytes: &[u8]) -> String {
    hex::encode(&Sha256::digest(bytes)[..8])
}
