//! What gcprobe and its warden say to each other: one JSON value a line, over a socket pair.

use std::{
    io::{self, Read, Write},
    ops::Range,
    os::unix::net::UnixStream,
    path::PathBuf,
    sync::mpsc,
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
    pub kind: ProbeKind,
    pub path: PathBuf,
    /// Each cookie holds only its point.
    pub uprobes: Vec<Uprobe>,
}

/// Each kind has windows of its own, or a flood of calls would end them before any pause had.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ProbeKind {
    /// They tell where blocks are, and count no calls. Their traps would drown those that do.
    Blocks,
    /// The copies of an inlined allocator. Their hits come too densely to time, which would spoil
    /// the rates of any other calls in the same window.
    Copies,
    Calls,
    /// The last to be given up when the budget is short.
    Collections,
}

/// A time in which all sampled probes of one kind were armed in one process.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Window {
    pub pid: u32,
    pub kind: ProbeKind,
    pub opened_ns: u64,
    pub closed_ns: u64,
    /// How long it would have been, had it cost little.
    pub limit_ns: u64,
    /// From the first breakpoint going in to the last coming out.
    pub disturbed: Range<u64>,
    /// The process's recent use of the CPU, as a share of one core.
    pub busy_share: f64,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Command {
    /// Adds probes to a process. `task` is one of its living threads.
    Watch {
        pid: u32,
        /// As /proc has it, to tell the process from a later one with its pid.
        start_time: u64,
        task: u32,
        probes: Vec<ProbeSpec>,
    },
    /// Takes some of them away again.
    Unwatch {
        pid: u32,
        probes: Vec<ProbeKey>,
    },
    /// The thread that links were made through has ended.
    Relink {
        pid: u32,
        task: u32,
    },
    Forget {
        pid: u32,
    },
    Pause,
    Resume,
    /// Answered once all that came before has been carried out.
    Sync,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Coverage {
    Armed,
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
    Window(Window),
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
    /// Its probes are out, until its debugger has gone.
    Debugged {
        pid: u32,
    },
    /// There are too many processes for all to have armed probes.
    Crowded,
    Synced,
}

pub fn encode(message: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(message).expect("messages have only text keys and paths");
    line.push(b'\n');
    line
}

/// Reports are written by a thread of their own, because a stopped gcprobe reads nothing.
pub struct Outbox {
    unsent: Vec<u8>,
    writer: mpsc::Sender<Vec<u8>>,
}

impl Outbox {
    pub fn new(mut socket: UnixStream) -> Self {
        let (writer, unwritten) = mpsc::channel::<Vec<u8>>();
        std::thread::spawn(move || unwritten.iter().try_for_each(|lines| socket.write_all(&lines)));
        Self { unsent: Vec::new(), writer }
    }

    pub fn add(&mut self, at_ns: u64, report: &Report) {
        self.unsent.extend(encode(&(at_ns, report)));
    }

    pub fn send(&mut self) {
        if !self.unsent.is_empty() {
            // It fails once gcprobe has gone, which the next read shows too.
            _ = self.writer.send(std::mem::take(&mut self.unsent));
        }
    }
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

    /// The messages in the first `most_bytes` that are waiting. It fails once the other side has gone.
    pub fn take<T: DeserializeOwned>(&mut self, most_bytes: u64) -> io::Result<Vec<T>> {
        match Waiting(&self.socket).take(most_bytes).read_to_end(&mut self.unparsed) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(error) => return Err(error),
            Ok(bytes) if bytes as u64 == most_bytes => {}
            Ok(_) => return Err(io::ErrorKind::UnexpectedEof.into()),
        }
        let whole = memchr::memrchr(b'\n', &self.unparsed).map_or(0, |end| end + 1);
        let lines = self.unparsed.drain(..whole);
        Ok(serde_json::Deserializer::from_slice(lines.as_slice())
            .into_iter()
            .collect::<Result<_, _>>()?)
    }
}
