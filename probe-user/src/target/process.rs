//! One process, read through /proc.

use std::{
    collections::BTreeSet,
    ffi::OsStr,
    fs::{self, File},
    io::{self, IoSliceMut},
    ops::Range,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
    sync::Arc,
};

use nix::{
    sys::uio::{RemoteIoVec, process_vm_readv},
    time::ClockId,
    unistd::Pid,
};
use procfs::FromRead;

use super::files;

/// A longer command line is cut.
const MAX_COMMAND_BYTES: usize = 400;

#[derive(Clone)]
pub struct Process {
    pub pid: u32,
    /// The living threads. The main thread may be gone, and its /proc entry is empty then.
    pub threads: BTreeSet<u32>,
    pub command: String,
    pub uid: u32,
    /// Kept open, so that its files can be found after it has ended.
    root: Arc<File>,
}

/// An executable range of memory.
#[derive(Clone, Debug, PartialEq)]
pub struct Mapping {
    pub addresses: Range<u64>,
    pub file_offset: u64,
    /// 0 where no file is behind it.
    pub inode: u64,
    pub path: PathBuf,
}

impl Mapping {
    /// The kernel marks the path of a file that has been removed or replaced.
    pub(super) fn path_from(bytes: &[u8]) -> PathBuf {
        OsStr::from_bytes(bytes.strip_suffix(b" (deleted)").unwrap_or(bytes)).into()
    }

    pub fn is_vdso(&self) -> bool {
        self.inode == 0 && self.path == Path::new("[vdso]")
    }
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

fn living_threads(pid: u32) -> BTreeSet<u32> {
    let is_living = |&tid: &u32| tid != pid || stat(pid).is_some_and(|stat| stat.state != 'Z');
    numbered_entries(format!("/proc/{pid}/task")).filter(is_living).collect()
}

impl Process {
    pub fn open(pid: u32) -> io::Result<Self> {
        let threads = living_threads(pid);
        let task = *threads.first().ok_or(io::ErrorKind::NotFound)?;
        let root = Arc::new(files::handle(format!("/proc/{task}/root"))?);
        let mut process = Self { pid, threads, command: String::new(), uid: 0, root };
        process.refresh();
        Ok(process)
    }

    /// The child of a fork, which may be gone already.
    pub fn forked(&self, pid: u32) -> Self {
        Self { pid, threads: [pid].into(), ..self.clone() }
    }

    /// Reads again what an exec or the program itself may have changed.
    pub fn refresh(&mut self) {
        let mut line = fs::read(self.proc_path("cmdline")).unwrap_or_default();
        line.truncate(MAX_COMMAND_BYTES);
        if !line.is_empty() {
            self.command = String::from_utf8_lossy(&line).replace('\0', " ").trim_end().into();
        }
        if let Ok(metadata) = fs::metadata(format!("/proc/{}", self.task())) {
            self.uid = metadata.uid();
        }
        if let Ok(root) = files::handle(self.proc_path("root")) {
            self.root = Arc::new(root);
        }
    }

    pub fn recount_threads(&mut self) {
        self.threads = living_threads(self.pid);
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
        let status = procfs::process::Status::from_file(self.proc_path("status")).ok();
        status.and_then(|status| status.nstgid?.pop()).map_or(self.pid, |pid| pid as u32)
    }

    pub fn parent_of(pid: u32) -> Option<u32> {
        stat(pid).map(|stat| stat.ppid as u32)
    }

    /// The address above the main thread's outermost frame.
    pub fn main_stack_end(&self) -> Option<u64> {
        stat(self.task()).map(|stat| stat.startstack).filter(|&end| end != 0)
    }

    pub fn is_stopped(pid: u32) -> bool {
        stat(pid).is_some_and(|stat| stat.state == 'T')
    }

    /// Reads the lines itself, because a path need not be UTF-8.
    pub fn mappings(&self) -> io::Result<Vec<Mapping>> {
        // After a chroot, the paths there still start with the folder that became its root.
        let root = fs::read_link(self.proc_path("root")).unwrap_or_else(|_| "/".into());
        let as_it_sees = |path: PathBuf| match path.strip_prefix(&root) {
            Ok(inside) => Path::new("/").join(inside),
            Err(_) => path,
        };
        let mapping = |line: &[u8]| {
            let mut fields = line.splitn(6, |&byte| byte == b' ');
            let mut field = || str::from_utf8(fields.next()?).ok();
            let hex = |text| u64::from_str_radix(text, 16).ok();
            let ((start, end), rights) = (field()?.split_once('-')?, field()?);
            let (offset, _device, inode) = (field()?, field()?, field()?);
            rights.contains('x').then_some(())?;
            Some(Mapping {
                addresses: hex(start)?..hex(end)?,
                file_offset: hex(offset)?,
                inode: inode.parse().ok()?,
                path: as_it_sees(Mapping::path_from(
                    fields.next().unwrap_or_default().trim_ascii_start(),
                )),
            })
        };
        let lines = fs::read(self.proc_path("maps"))?;
        Ok(lines.split(|&byte| byte == b'\n').filter_map(mapping).collect())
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
        process_vm_readv(task, &mut [IoSliceMut::new(buffer)], &[remote]) == Ok(remote.len)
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
        Some(std::time::Duration::from(used).as_nanos() as u64)
    }

    /// How long a thread has waited for a core in all.
    pub fn waited_ns(&self, tid: u32) -> Option<u64> {
        let path = format!("/proc/{}/task/{tid}/schedstat", self.pid);
        procfs::process::Schedstat::from_file(path).ok().map(|times| times.run_delay)
    }

    pub fn rss_bytes(&self) -> Option<u64> {
        let memory = procfs::process::StatM::from_file(self.proc_path("statm")).ok()?;
        Some(memory.resident * procfs::page_size()).filter(|&bytes| bytes > 0)
    }

    pub fn thread_name(&self, tid: u32) -> Option<String> {
        let name = fs::read(format!("/proc/{}/task/{tid}/comm", self.pid)).ok()?;
        Some(String::from_utf8_lossy(name.trim_ascii_end()).into_owned())
    }
}
