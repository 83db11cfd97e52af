//! Standard output, which carries only what a command was asked to produce.

use std::io::{self, Write};

use anyhow::Context;

use crate::exit;

/// Prints `text` as it is. A reader that has had enough, such as `head`, is no failure.
pub(crate) fn print(text: &str) -> exit::Result {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to standard output").map_err(exit::Error::failed),
    }
}
