//! gcprobe's own stdout and stderr, whose reader may leave at any time.

use std::io::{self, ErrorKind, Write};

use anyhow::Result;

use crate::show;

/// Tells the user something on stderr, if anyone is still there.
pub fn say(message: &str) {
    _ = writeln!(io::stderr(), "gcprobe: {}", show::text(message));
}

pub fn print(text: impl AsRef<[u8]>) -> Result<()> {
    unless_closed(io::stdout().write_all(text.as_ref()).map_err(Into::into))
}

/// A reader that has seen enough, such as `head`, is no failure.
pub fn unless_closed(written: Result<()>) -> Result<()> {
    let kind = written.as_ref().err().and_then(|error| error.downcast_ref()).map(io::Error::kind);
    if kind == Some(ErrorKind::BrokenPipe) { Ok(()) } else { written }
}
