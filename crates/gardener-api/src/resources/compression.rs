//! Brotli, in which today's Gardener packs the manifests of a ManagedResource's secret.

use std::borrow::Cow;
use std::io::{self, Read};

/// The data key of a secret that holds all its manifests, compressed.
pub const KEY: &str = "data.yaml.br";
/// How the data keys of compressed values end.
const SUFFIX: &str = ".br";

const MAX_MIB: usize = 32;
const QUALITY: u32 = 6;
const WINDOW_BITS: u32 = 22;
const BUFFER_BYTES: usize = 1 << 16;

/// Compresses at most 32 MiB. The same bytes always give the same result.
pub fn compress(bytes: &[u8]) -> io::Result<Vec<u8>> {
    check_size(bytes)?;
    let mut packed = Vec::new();
    brotli::CompressorReader::new(bytes, BUFFER_BYTES, QUALITY, WINDOW_BITS)
        .read_to_end(&mut packed)?;
    Ok(packed)
}

/// Decompresses, and gives up as soon as the result passes 32 MiB.
fn decompress(packed: &[u8]) -> io::Result<Vec<u8>> {
    let invalid = || io::Error::new(io::ErrorKind::InvalidData, "it is not whole Brotli data");
    // This header asks for a window of up to 1 GiB, which standard Brotli does not allow.
    if packed.first().is_none_or(|header| header & 0x7f == 0x11) {
        return Err(invalid());
    }
    let mut bytes = Vec::new();
    let reader = brotli::Decompressor::new(packed, BUFFER_BYTES);
    reader.take((MAX_MIB << 20) as u64 + 1).read_to_end(&mut bytes).map_err(|_| invalid())?;
    check_size(&bytes).map(|()| bytes)
}

/// The manifests in one value of a secret, which is compressed if its key says so.
pub fn unpack<'a>(key: &str, value: &'a [u8]) -> io::Result<Cow<'a, [u8]>> {
    if key.ends_with(SUFFIX) { decompress(value).map(Cow::Owned) } else { Ok(value.into()) }
}

fn check_size(bytes: &[u8]) -> io::Result<()> {
    if bytes.len() > MAX_MIB << 20 {
        let message = format!("uncompressed, it is larger than the limit of {MAX_MIB} MiB");
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `kind: ConfigMap\n` twenty times, and 64 MiB of zeros, as the reference encoder packs them.
    const REFERENCE: &str = "1b3f01f81da9539f3c5c87adb9c189b456d0692253ac8c5603dcc4f684ab6300";
    const BOMB: &str = "cfffff7f002400e2b14072effff9ffff0f8004401c1680eefd3fffffff01900088c302d0bdff\
        e7ffff3f001200715800baf7ff03";

    #[test]
    fn what_was_packed_here_or_elsewhere_comes_back() {
        let text = "kind: ConfigMap\n".repeat(20).into_bytes();
        assert_eq!(decompress(&hex::decode(REFERENCE).unwrap()).unwrap(), text);
        let packed = compress(&text).unwrap();
        assert!(packed.len() < text.len() / 4);
        assert_eq!(unpack(KEY, &packed).unwrap(), text);
        assert_eq!(unpack("plain.yaml", &text).unwrap(), text);
        assert_eq!(decompress(&compress(b"").unwrap()).unwrap(), b"");
    }

    #[test]
    fn data_that_is_cut_short_or_not_brotli_is_refused() {
        let packed = hex::decode(REFERENCE).unwrap();
        for length in 0..packed.len() {
            assert!(decompress(&packed[..length]).is_err(), "{length} bytes");
        }
        assert!(decompress(b"kind: ConfigMap").is_err());
    }

    #[test]
    fn a_few_bytes_cannot_fill_the_memory() {
        let error = decompress(&hex::decode(BOMB).unwrap()).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::FileTooLarge);
    }
}
