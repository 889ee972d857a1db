//! gcprobe's own stdout and stderr, whose reader may leave at any time.

use std::{
    io::{self, ErrorKind, Write},
    sync::mpsc,
    thread,
    time::Duration,
};

use anyhow::Result;

use crate::show;

/// Tells the user something on stderr, if anyone is still there.
pub fn say(message: &str) {
    _ = writeln!(io::stderr(), "gcprobe: {}", show::text(message));
}

/// Says things on a thread of its own, for work that must go on while stderr is blocked.
pub struct Log {
    messages: mpsc::SyncSender<String>,
    has_ended: mpsc::Receiver<()>,
    dropped: u64,
}

impl Log {
    const MOST_WAITING: usize = 1000;
    const PATIENCE: Duration = Duration::from_secs(1);

    pub fn start() -> Result<Self> {
        let (messages, waiting) = mpsc::sync_channel::<String>(Self::MOST_WAITING);
        let (ends, has_ended) = mpsc::channel();
        thread::Builder::new().name("log".into()).spawn(move || {
            waiting.iter().for_each(|message| say(&message));
            ends.send(())
        })?;
        Ok(Self { messages, has_ended, dropped: 0 })
    }

    pub fn say(&mut self, message: String) {
        let message = match self.dropped {
            0 => message,
            dropped => {
                format!("({dropped} messages were dropped while stderr was blocked) {message}")
            }
        };
        self.dropped = if self.messages.try_send(message).is_ok() { 0 } else { self.dropped + 1 };
    }

    /// Waits a moment for the last messages to be written.
    pub fn finish(self) {
        drop(self.messages);
        _ = self.has_ended.recv_timeout(Self::PATIENCE);
    }
}

pub fn print(text: impl AsRef<[u8]>) -> Result<()> {
    unless_closed(io::stdout().write_all(text.as_ref()).map_err(Into::into))
}

/// A reader that has seen enough, such as `head`, is no failure.
pub fn unless_closed(written: Result<()>) -> Result<()> {
    let kind = written.as_ref().err().and_then(|error| error.downcast_ref()).map(io::Error::kind);
    if kind == Some(ErrorKind::BrokenPipe) { Ok(()) } else { written }
}
