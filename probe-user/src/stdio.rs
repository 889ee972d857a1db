//! gcprobe's own stdout and stderr, whose reader may leave at any time, or stop reading.

use std::{
    io::{self, ErrorKind, Write},
    os::fd::{AsFd, BorrowedFd},
    sync::{
        atomic::{AtomicBool, Ordering},
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::Duration,
};

use anyhow::Result;
use nix::poll::{PollFd, PollFlags, poll};

use crate::show;

/// How long a reader may take nothing before it is given up on.
const PATIENCE_MS: u16 = 2000;

static IS_TOLD_TO_STOP: AtomicBool = AtomicBool::new(false);

/// From now on nobody waits for long for a reader. Call it when a signal says to end.
pub fn stop_waiting() {
    IS_TOLD_TO_STOP.store(true, Ordering::Relaxed);
}

/// Whether a write would wait, and still would after `wait_ms`.
pub fn is_blocked(stream: BorrowedFd, wait_ms: u16) -> bool {
    loop {
        match poll(&mut [PollFd::new(stream, PollFlags::POLLOUT)], wait_ms) {
            Err(nix::errno::Errno::EINTR) => {}
            ready => return ready == Ok(0),
        }
    }
}

/// Unbuffered. It waits for its reader until `stop_waiting`, and then fails.
pub struct Stream<T>(pub T);

impl<T: AsFd> Write for Stream<T> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        while is_blocked(self.0.as_fd(), PATIENCE_MS) {
            if IS_TOLD_TO_STOP.load(Ordering::Relaxed) {
                return Err(io::Error::other("the output is blocked, since nothing reads it"));
            }
        }
        // A pipe that has any room has that much.
        Ok(nix::unistd::write(&self.0, &bytes[..bytes.len().min(libc::PIPE_BUF)])?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Tells the user something on stderr, if anyone is still there.
pub fn say(message: &str) {
    _ = Stream(io::stderr()).write_all(format!("gcprobe: {}\n", show::text(message)).as_bytes());
}

/// For running commentary on stdout, which must not hold up a capture. What the reader does not
/// take is kept, up to a limit.
#[derive(Default)]
pub struct Backlog {
    unsent: Vec<u8>,
    has_dropped: bool,
}

impl Backlog {
    const MOST_BYTES: usize = 1 << 20;

    /// Sends as much as there is room for. `text` is whole lines.
    pub fn print(&mut self, text: &[u8]) -> io::Result<()> {
        if self.unsent.len() < Self::MOST_BYTES {
            self.unsent.extend(text);
            self.has_dropped = false;
        } else if !std::mem::replace(&mut self.has_dropped, true) {
            self.unsent.extend(b"note: lines are left out here, since stdout was blocked\n");
        }
        while !self.unsent.is_empty() && !is_blocked(io::stdout().as_fd(), 0) {
            let sent = Stream(io::stdout()).write(&self.unsent)?;
            self.unsent.drain(..sent);
        }
        Ok(())
    }

    /// Waits until the reader has taken the rest, and `text`.
    pub fn finish(self, text: &[u8]) -> io::Result<()> {
        Stream(io::stdout()).write_all(&[&self.unsent, text].concat())
    }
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
        Self::start_with(say)
    }

    /// `say` gets each message, and may block.
    pub fn start_with(say: impl Fn(&str) + Send + 'static) -> Result<Self> {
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

    /// Waits for the last messages to be written, unless stderr stays blocked.
    pub fn finish(self) {
        drop(self.messages);
        while self.has_ended.recv_timeout(Self::PATIENCE) == Err(RecvTimeoutError::Timeout)
            && !is_blocked(io::stderr().as_fd(), 0)
        {}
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
