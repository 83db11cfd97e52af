//! Finds the files behind the paths that a user gave, and reads them as text.

use std::collections::HashSet;
use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::diagnostics::Diagnostic;

const MAX_FILE_MIB: u64 = 16;
const MAX_ENTRIES: usize = 10_000;
const MAX_FOLDER_DEPTH: usize = 16;
const STANDARD_INPUT: &str = "-";

/// Every manifest file at or below `paths`, once each, in a stable order.
pub(super) fn find(paths: &[PathBuf]) -> Result<Vec<PathBuf>, Diagnostic> {
    let mut search = Search::default();
    for path in paths {
        search.visit(path, 0).map_err(|cause| Diagnostic::about(path.display(), cause))?;
    }
    Ok(search.files)
}

#[derive(Default)]
struct Search {
    files: Vec<PathBuf>,
    seen: HashSet<PathBuf>,
}

impl Search {
    fn visit(&mut self, path: &Path, depth: usize) -> io::Result<()> {
        if !self.seen.insert(path.canonicalize().unwrap_or_else(|_| path.to_owned())) {
            return Ok(());
        }
        if self.seen.len() > MAX_ENTRIES || depth > MAX_FOLDER_DEPTH {
            let limits = format!("{MAX_ENTRIES} entries or {MAX_FOLDER_DEPTH} levels");
            return Err(io::Error::other(format!("the folder has more than {limits}")));
        }
        if path == Path::new(STANDARD_INPUT) || !path.is_dir() {
            self.files.push(path.to_owned());
            return Ok(());
        }
        let entries = fs::read_dir(path)?.map(|entry| Ok(entry?.path()));
        let mut entries = entries.collect::<io::Result<Vec<_>>>()?;
        entries.retain(|entry| !is_hidden(entry) && (entry.is_dir() || is_manifest(entry)));
        entries.sort();
        entries.iter().try_for_each(|entry| self.visit(entry, depth + 1))
    }
}

fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

fn is_manifest(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    ["yaml", "yml", "json"].iter().any(|known| extension.eq_ignore_ascii_case(known))
}

/// What messages call the file.
pub(crate) fn name(path: &Path) -> String {
    if path == Path::new(STANDARD_INPUT) { "<stdin>".into() } else { path.display().to_string() }
}

pub(crate) fn read(path: &Path) -> Result<String, Diagnostic> {
    read_up_to(path, MAX_FILE_MIB)
}

pub(crate) fn read_up_to(path: &Path, max_mib: u64) -> Result<String, Diagnostic> {
    let fail = |message: String| Diagnostic::about(name(path), message);
    let limit = max_mib << 20;
    let mut bytes = Vec::new();
    let read = match path == Path::new(STANDARD_INPUT) {
        true => io::stdin().take(limit + 1).read_to_end(&mut bytes),
        false => fs::File::open(path).and_then(|file| file.take(limit + 1).read_to_end(&mut bytes)),
    };
    if read.map_err(|cause| fail(format!("cannot be read: {cause}")))? as u64 > limit {
        return Err(fail(format!("is larger than the limit of {max_mib} MiB")));
    }
    decode(&bytes).map_err(|position| Diagnostic {
        position,
        ..fail("is not UTF-8 text; save it as UTF-8".to_owned())
    })
}

/// Reads UTF-8, or the UTF-16 that Windows tools mark with a byte order mark.
fn decode(bytes: &[u8]) -> Result<String, Option<(u64, u64)>> {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<u16> = rest.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16(&units).map_err(|_| None)
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => {
            str::from_utf8(rest).map(str::to_owned).map_err(|e| {
                let lines = rest[..e.valid_up_to()].split(|byte| *byte == b'\n');
                Some(lines.fold((0, 0), |(line, _), text| (line + 1, text.len() as u64 + 1)))
            })
        }
    }
}
