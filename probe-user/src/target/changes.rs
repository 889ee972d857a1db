//! Forks, execs, exits and newly mapped code, as the kernel announces them to perf.
//!
//! They carry their time, and pids of our own namespace, so even a process that has ended by the
//! time we look can be put together again.

use std::{collections::BTreeMap, os::fd::OwnedFd, sync::Arc};

use anyhow::{Context, Result};
use zerocopy::FromBytes;

use super::Mapping;
use crate::kernel::RecordRing;

#[derive(Debug, PartialEq)]
pub enum Change {
    Forked {
        parent: u32,
        pid: u32,
    },
    ThreadStarted {
        pid: u32,
        tid: u32,
    },
    ThreadEnded {
        pid: u32,
        tid: u32,
    },
    Exec {
        pid: u32,
    },
    Mapped {
        pid: u32,
        mapping: Mapping,
    },
    /// Announcements were dropped, so /proc must be read afresh.
    Overflow,
}

#[derive(Default)]
pub struct Changes {
    /// By CPU.
    rings: BTreeMap<u32, RecordRing>,
}

#[derive(FromBytes)]
#[repr(C)]
struct Task {
    pid: u32,
    parent: u32,
    tid: u32,
}

#[derive(FromBytes)]
#[repr(C)]
struct Mmap {
    pid: u32,
    _tid: u32,
    address: u64,
    length: u64,
    file_offset: u64,
    _device: [u32; 2],
    inode: u64,
    _generation_rights_flags: [u64; 2],
}

// From linux/perf_event.h.
const RECORD_LOST: u32 = 2;
const RECORD_COMM: u32 = 3;
const RECORD_EXIT: u32 = 4;
const RECORD_FORK: u32 = 7;
const RECORD_MMAP2: u32 = 10;
const MISC_COMM_EXEC: u16 = 1 << 13;

impl Changes {
    /// Listens on each CPU that is online and has no working ring, and returns those CPUs.
    pub fn cover_cpus(&mut self) -> Result<Vec<u32>> {
        let mut new = Vec::new();
        for cpu in aya::util::online_cpus().map_err(|(_, error)| error)? {
            if self.rings.get_mut(&cpu).is_some_and(RecordRing::has_been_on) {
                continue;
            }
            match RecordRing::of_process_changes(cpu) {
                // It has gone offline again.
                Err(error) if error.raw_os_error() == Some(libc::ENODEV) => continue,
                ring => self.rings.insert(cpu, ring.context("can't watch for new processes")?),
            };
            new.push(cpu);
        }
        Ok(new)
    }

    /// By CPU.
    pub fn descriptors(&self) -> impl Iterator<Item = (u32, &Arc<OwnedFd>)> {
        self.rings.iter().map(|(&cpu, ring)| (cpu, &ring.event))
    }

    /// Gives each waiting change with its time. They are in order only for each CPU.
    pub fn drain(&mut self, mut take: impl FnMut(u64, Change)) {
        for ring in self.rings.values_mut() {
            ring.drain(|kind, misc, body| {
                if let Ok((body, at_ns)) = u64::read_from_suffix(body)
                    && let Some(change) = parse(kind, misc, body)
                {
                    take(at_ns, change);
                }
            });
        }
    }
}

fn parse(kind: u32, misc: u16, body: &[u8]) -> Option<Change> {
    let task = || Task::read_from_prefix(body).ok().map(|(task, _)| task);
    Some(match kind {
        RECORD_LOST => Change::Overflow,
        RECORD_COMM if misc & MISC_COMM_EXEC != 0 => Change::Exec { pid: task()?.pid },
        RECORD_EXIT => task().map(|Task { pid, tid, .. }| Change::ThreadEnded { pid, tid })?,
        RECORD_FORK => match task()? {
            Task { pid, parent, tid } if pid == tid => Change::Forked { parent, pid },
            Task { pid, tid, .. } => Change::ThreadStarted { pid, tid },
        },
        RECORD_MMAP2 => {
            let (mmap, name) = Mmap::read_from_prefix(body).ok()?;
            let mapping = Mapping {
                addresses: mmap.address..mmap.address.checked_add(mmap.length)?,
                file_offset: mmap.file_offset,
                inode: mmap.inode,
                is_moved: false,
                path: Mapping::path_from(name.split(|&byte| byte == 0).next()?),
            };
            Change::Mapped { pid: mmap.pid, mapping }
        }
        _ => return None,
    })
}
