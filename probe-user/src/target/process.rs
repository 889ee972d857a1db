//! One process, read through /proc.
//!
//! Its pid may become another's at any moment, so whatever is read by pid counts only if its pidfd
//! then says that it still has that pid.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::{self, IoSliceMut},
    ops::Range,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use nix::{
    sys::uio::{RemoteIoVec, process_vm_readv},
    time::ClockId,
    unistd::Pid,
};
use procfs::FromRead;

use super::{Mapping, PidFd, files, mapping, root};
use crate::{kernel::now_ns, profile::Root};

/// A longer command line is cut.
const MAX_COMMAND_BYTES: usize = 400;

#[derive(Clone)]
pub struct Process {
    pub pid: u32,
    /// The living threads. The main thread may be gone, and its /proc entry is empty then.
    pub threads: BTreeSet<u32>,
    pub command: String,
    pub uid: u32,
    pub pidfd: PidFd,
    /// In clock ticks since boot, as /proc has it.
    pub start_time: u64,
    /// `None` while its files are the host's.
    pub own_root: Option<Arc<Root>>,
    /// Kept open, so that its files can be found after it has ended.
    root: Arc<File>,
}

fn numbered_entries(folder: impl AsRef<Path>) -> impl Iterator<Item = u32> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

pub fn all_pids() -> impl Iterator<Item = u32> {
    numbered_entries("/proc")
}

fn stat(task: u32) -> Option<procfs::process::Stat> {
    FromRead::from_file(format!("/proc/{task}/stat")).ok()
}

/// The parser wants UTF-8, which the name in it need not be.
pub(super) fn status(task: u32) -> Option<procfs::process::Status> {
    let bytes = fs::read(format!("/proc/{task}/status")).ok()?;
    FromRead::from_read(String::from_utf8_lossy(&bytes).as_bytes()).ok()
}

/// Whether a process of this start time was there at `at_ns`, on the clock of events.
fn had_started(start_time: u64, at_ns: u64) -> bool {
    let ago = Duration::from_nanos(now_ns().saturating_sub(at_ns));
    let since_boot = ClockId::CLOCK_BOOTTIME.now().map_or(Duration::MAX, Duration::from);
    let started = Duration::from_secs(start_time) / procfs::ticks_per_second().max(1) as u32;
    started <= since_boot.saturating_sub(ago)
}

fn living_threads(pid: u32) -> BTreeSet<u32> {
    let is_living = |&tid: &u32| tid != pid || stat(pid).is_some_and(|stat| stat.state != 'Z');
    numbered_entries(format!("/proc/{pid}/task")).filter(is_living).collect()
}

impl Process {
    pub fn open(pid: u32) -> io::Result<Self> {
        let pidfd = PidFd::open(pid)?;
        let threads = living_threads(pid);
        let task = *threads.first().ok_or(io::ErrorKind::NotFound)?;
        let root = Arc::new(files::handle(format!("/proc/{task}/root"))?);
        let start_time = Self::start_time_of(pid).ok_or(io::ErrorKind::NotFound)?;
        let (command, own_root) = Default::default();
        let mut process = Self { pid, threads, command, uid: 0, pidfd, start_time, own_root, root };
        process.refresh();
        process.pidfd.has_its_pid().then_some(process).ok_or(io::ErrorKind::NotFound.into())
    }

    /// The process that had this pid at `at_ns`, and no later one.
    pub fn open_as_of(pid: u32, at_ns: u64) -> io::Result<Self> {
        let process = Some(Self::open(pid)?).filter(|it| had_started(it.start_time, at_ns));
        process.ok_or(io::ErrorKind::NotFound.into())
    }

    /// The child of a fork at `at_ns`, which may be gone already.
    pub fn forked(&self, pid: u32, at_ns: u64) -> Self {
        let held = PidFd::open(pid).ok().zip(Self::start_time_of(pid));
        let (pidfd, start_time) = (held.filter(|&(_, start_time)| had_started(start_time, at_ns)))
            .unwrap_or((PidFd::gone(pid), 0));
        Self { pid, threads: [pid].into(), pidfd, start_time, ..self.clone() }
    }

    /// Passes on what has just been read by its pid, unless that may have been another process.
    pub fn vouch<T>(&self, read: Option<T>) -> Option<T> {
        read.filter(|_| self.pidfd.has_its_pid())
    }

    pub fn proc_file(&self, name: &str) -> io::Result<Vec<u8>> {
        self.vouch(Some(fs::read(self.proc_path(name))?)).ok_or(io::ErrorKind::NotFound.into())
    }

    /// Reads again what an exec or the program itself may have changed.
    pub fn refresh(&mut self) {
        let mut line = fs::read(self.proc_path("cmdline")).unwrap_or_default();
        let owner = fs::metadata(format!("/proc/{}", self.task()));
        let root = files::handle(self.proc_path("root"))
            .and_then(|handle| Ok((root::describe(self, &handle)?, handle)));
        if !self.pidfd.has_its_pid() {
            return;
        }
        line.truncate(MAX_COMMAND_BYTES);
        if !line.is_empty() {
            self.command = String::from_utf8_lossy(&line).replace('\0', " ").trim_end().into();
        }
        self.uid = owner.map_or(self.uid, |owner| owner.uid());
        if let Ok((own_root, handle)) = root {
            (self.own_root, self.root) = (own_root.map(Arc::new), Arc::new(handle));
        }
    }

    pub fn recount_threads(&mut self) {
        self.threads = self.vouch(Some(living_threads(self.pid))).unwrap_or_default();
    }

    /// As of this moment, whereas `threads` is as of the last change that was handled.
    pub fn is_running(&self) -> bool {
        !living_threads(self.pid).is_empty() && self.pidfd.has_its_pid()
    }

    /// As of this moment too.
    pub fn has_thread(&self, tid: u32) -> bool {
        fs::exists(format!("/proc/{}/task/{tid}", self.pid)).unwrap_or(false)
            && self.pidfd.has_its_pid()
    }

    /// A living thread: the main one where possible.
    pub fn task(&self) -> u32 {
        if self.threads.contains(&self.pid) {
            self.pid
        } else {
            *self.threads.first().unwrap_or(&self.pid)
        }
    }

    pub fn proc_path(&self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.task()).into()
    }

    /// The pid that it knows itself by, which in a container is not `pid`.
    pub fn own_pid(&self) -> u32 {
        let status = self.vouch(status(self.task()));
        status.and_then(|status| status.nstgid?.pop()).map_or(self.pid, |pid| pid as u32)
    }

    pub fn start_time_of(pid: u32) -> Option<u64> {
        stat(pid).map(|stat| stat.starttime)
    }

    pub fn parent_of(pid: u32) -> Option<u32> {
        stat(pid).map(|stat| stat.ppid as u32)
    }

    /// The address above the main thread's outermost frame.
    pub fn main_stack_end(&self) -> Option<u64> {
        self.vouch(stat(self.task())).map(|stat| stat.startstack).filter(|&end| end != 0)
    }

    pub fn is_stopped(pid: u32) -> bool {
        stat(pid).is_some_and(|stat| stat.state == 'T')
    }

    pub fn mappings(&self) -> io::Result<Vec<Mapping>> {
        let root = fs::read_link(self.proc_path("root")).unwrap_or_else(|_| "/".into());
        Ok(mapping::parse(&self.proc_file("maps")?, &root))
    }

    /// Those of files, executable or not.
    pub fn file_mappings(&self) -> io::Result<Vec<Mapping>> {
        let root = fs::read_link(self.proc_path("root")).unwrap_or_else(|_| "/".into());
        let all = mapping::parse_all(&self.proc_file("maps")?, &root).into_iter();
        Ok(all.map(|(_, it)| it).filter(|it| it.inode != 0 && !it.is_moved).collect())
    }

    /// The very file that is mapped, even if it has been deleted or replaced.
    pub fn open_mapped(&self, mapping: &Mapping) -> io::Result<File> {
        let Range { start, end } = mapping.addresses;
        let is_that_file = |file: File| match file.metadata()?.ino() == mapping.inode {
            true => Ok(file),
            false => Err(io::Error::other("it has been replaced")),
        };
        // The first way fails once the mapping or the process is gone.
        (files::open_regular(self.proc_path(&format!("map_files/{start:x}-{end:x}"))))
            .and_then(is_that_file)
            .or_else(|_| self.open_in_root(&mapping.path).and_then(is_that_file))
    }

    /// A regular file, by a path as the process would resolve it.
    pub fn open_in_root(&self, path: &Path) -> io::Result<File> {
        files::open_regular_in(&self.root, path)
    }

    /// Whether it has our root and our mounts.
    pub fn sees_our_files(&self) -> bool {
        let id = |metadata: fs::Metadata| (metadata.dev(), metadata.ino());
        self.root.metadata().map(id).ok() == fs::metadata("/").map(id).ok()
            && fs::read_link(self.proc_path("ns/mnt")).ok()
                == fs::read_link("/proc/self/ns/mnt").ok()
    }

    /// Fills `buffer` from the process's memory, and says whether all of it could be read.
    pub fn read(&self, address: u64, buffer: &mut [u8]) -> bool {
        let remote = RemoteIoVec { base: address as usize, len: buffer.len() };
        let task = Pid::from_raw(self.task() as i32);
        let read = process_vm_readv(task, &mut [IoSliceMut::new(buffer)], &[remote]);
        if read.is_ok() && !self.pidfd.has_its_pid() {
            buffer.fill(0);
            return false;
        }
        read == Ok(remote.len)
    }

    pub fn word(&self, address: u64) -> Option<u64> {
        let mut bytes = [0; 8];
        self.read(address, &mut bytes).then(|| u64::from_ne_bytes(bytes))
    }

    /// A C string, cut at 256 bytes.
    pub fn text(&self, address: u64) -> Option<String> {
        let mut bytes = [0; 256];
        // What can't be read stays zero, and ends the string.
        self.read(address, &mut bytes);
        let text = bytes.split(|&byte| byte == 0).next().filter(|text| !text.is_empty())?;
        Some(String::from_utf8_lossy(text).into_owned())
    }

    pub fn cpu_ns_of(pid: u32) -> Option<u64> {
        let used = ClockId::pid_cpu_clock_id(Pid::from_raw(pid as i32)).ok()?.now().ok()?;
        Some(Duration::from(used).as_nanos() as u64)
    }

    pub fn cpu_ns(&self) -> Option<u64> {
        self.vouch(Self::cpu_ns_of(self.pid))
    }

    pub fn rss_bytes(&self) -> Option<u64> {
        let memory = procfs::process::StatM::from_read(&self.proc_file("statm").ok()?[..]).ok()?;
        Some(memory.resident * procfs::page_size()).filter(|&bytes| bytes > 0)
    }

    /// Its anonymous memory: the bytes that are resident, and those in swap.
    pub fn anonymous_bytes(&self) -> Option<(u64, u64)> {
        let status = self.vouch(status(self.task()))?;
        Some((status.rssanon? << 10, status.vmswap? << 10))
    }

    pub fn thread_name(&self, tid: u32) -> Option<String> {
        let name = self.proc_file(&format!("task/{tid}/comm")).ok()?;
        Some(String::from_utf8_lossy(name.trim_ascii_end()).into_owned())
    }
}
