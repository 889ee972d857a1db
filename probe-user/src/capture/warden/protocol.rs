//! What gcprobe and its warden say to each other: one JSON value a line, over a socket pair.

use std::{
    io::{self, Read},
    os::unix::net::UnixStream,
    path::PathBuf,
};

use nix::sys::socket::{MsgFlags, recv};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::kernel::Uprobe;

/// One probe of one binary: the number of its first point.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ProbeKey(pub u16);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProbeSpec {
    pub key: ProbeKey,
    /// The last to be given up when the budget is short.
    pub is_precious: bool,
    pub path: PathBuf,
    /// Each cookie holds only its point.
    pub uprobes: Vec<Uprobe>,
}

/// Windows for a process that works in bursts: short, and opened without regard to what the last
/// one cost, so that every moment of a burst is as likely to be seen.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pace {
    pub longest_ns: u64,
    /// The share of windows that will fall in a burst.
    pub busy_share: f64,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Command {
    /// Adds probes to a process. `task` is one of its living threads.
    Watch {
        pid: u32,
        task: u32,
        probes: Vec<ProbeSpec>,
    },
    /// The thread that links were made through has ended.
    Relink {
        pid: u32,
        task: u32,
    },
    Forget {
        pid: u32,
    },
    Pace {
        pid: u32,
        pace: Option<Pace>,
    },
    Pause,
    Resume,
    /// Answered once all that came before has been carried out.
    Sync,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Coverage {
    Continuous,
    /// Armed only in windows.
    Sampled,
    Blind,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Report {
    Covers {
        pid: u32,
        probe: ProbeKey,
        coverage: Coverage,
    },
    /// Every sampled probe of the process was armed from `opened_ns` until this report's time.
    Window {
        pid: u32,
        opened_ns: u64,
    },
    Failed {
        pid: u32,
        probe: ProbeKey,
        error: String,
    },
    /// What probes have cost since the last such report.
    Spent {
        cost_ns: u64,
    },
    /// Every probe is out, until gcprobe runs again.
    Paused,
    Synced,
}

pub fn encode(message: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(message).expect("messages have only text keys and paths");
    line.push(b'\n');
    line
}

pub struct Inbox {
    pub socket: UnixStream,
    unparsed: Vec<u8>,
}

/// Makes reads of a blocking socket return when it is empty.
struct Waiting<'a>(&'a UnixStream);

impl Read for Waiting<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        Ok(recv(std::os::fd::AsRawFd::as_raw_fd(self.0), buffer, MsgFlags::MSG_DONTWAIT)?)
    }
}

impl Inbox {
    pub fn new(socket: UnixStream) -> Self {
        Self { socket, unparsed: Vec::new() }
    }

    /// The messages that are waiting. It fails once the other side has gone.
    pub fn take<T: DeserializeOwned>(&mut self) -> io::Result<Vec<T>> {
        match Waiting(&self.socket).read_to_end(&mut self.unparsed) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(error) => return Err(error),
            Ok(_) => return Err(io::ErrorKind::UnexpectedEof.into()),
        }
        let whole = memchr::memrchr(b'\n', &self.unparsed).map_or(0, |end| end + 1);
        let lines = self.unparsed.drain(..whole);
        Ok(serde_json::Deserializer::from_slice(lines.as_slice())
            .into_iter()
            .collect::<Result<_, _>>()?)
    }
}
