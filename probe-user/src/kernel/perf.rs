//! perf events: uprobes, watchpoints, and the announcements of process changes.

use std::{
    ffi::CStr,
    io,
    num::NonZeroUsize,
    os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd},
    ptr::NonNull,
    sync::atomic::{AtomicU64, Ordering},
};

use aya_obj::generated::{
    HW_BREAKPOINT_W, PERF_FLAG_FD_CLOEXEC, perf_event_attr, perf_event_mmap_page,
    perf_event_sample_format, perf_sw_ids, perf_type_id,
};
use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};

use super::Uprobe;

const PAGE_BYTES: usize = gcprobe_ebpf::PAGE_BYTES as usize;
const RING_BYTES: usize = 64 * PAGE_BYTES;
const RECORD_HEAD_BYTES: usize = 8;

fn attributes(kind: u32) -> perf_event_attr {
    // SAFETY: it is a C struct of integers, and the kernel wants unused fields zero.
    let empty = unsafe { std::mem::zeroed() };
    perf_event_attr { type_: kind, size: size_of::<perf_event_attr>() as u32, ..empty }
}

fn open(attributes: &perf_event_attr, task: i32, cpu: i32) -> io::Result<OwnedFd> {
    // SAFETY: the kernel only reads through the attributes, and the descriptor is new.
    unsafe {
        let result = libc::syscall(
            libc::SYS_perf_event_open,
            attributes,
            task,
            cpu,
            -1,
            PERF_FLAG_FD_CLOEXEC,
        );
        Ok(OwnedFd::from_raw_fd(nix::errno::Errno::result(result)? as RawFd))
    }
}

/// A uprobe on all the threads that share memory with `task`.
pub(super) fn open_uprobe(path: &CStr, uprobe: &Uprobe, task: u32) -> io::Result<OwnedFd> {
    let kind = std::fs::read_to_string("/sys/bus/event_source/devices/uprobe/type")?;
    let mut attributes = attributes(kind.trim().parse().map_err(io::Error::other)?);
    attributes.config = uprobe.semaphore_offset << 32;
    attributes.__bindgen_anon_3.uprobe_path = path.as_ptr() as u64;
    attributes.__bindgen_anon_4.probe_offset = uprobe.offset;
    open(&attributes, task as i32, -1)
}

/// A debug register of one thread. The kernel switches it off by itself after its hits.
pub struct Watchpoint {
    event: OwnedFd,
}

impl Watchpoint {
    /// Tries one on ourselves. One that stayed on would make a target a hundred times slower.
    pub(super) fn switches_off(program: BorrowedFd) -> io::Result<bool> {
        const HITS: u32 = 2;
        let (word, tid) = (AtomicU64::new(0), nix::unistd::gettid().as_raw() as u32);
        let watchpoint = Self::set(program, tid, word.as_ptr() as u64, HITS)?;
        (0..100).for_each(|value| std::hint::black_box(&word).store(value, Ordering::SeqCst));
        let mut count = [0; size_of::<u64>()];
        nix::unistd::read(&watchpoint.event, &mut count)?;
        Ok((HITS.into()..50).contains(&u64::from_ne_bytes(count)))
    }

    /// Runs `program` after each of the next `hits` writes by `tid` to the word at `address`.
    pub(super) fn set(program: BorrowedFd, tid: u32, address: u64, hits: u32) -> io::Result<Self> {
        const SET_PROGRAM: libc::Ioctl = libc::_IOW::<u32>(b'$' as u32, 8);
        const REFRESH: libc::Ioctl = libc::_IO(b'$' as u32, 2);
        let mut attributes = attributes(perf_type_id::PERF_TYPE_BREAKPOINT as u32);
        attributes.bp_type = HW_BREAKPOINT_W;
        attributes.__bindgen_anon_1.sample_period = 1;
        attributes.__bindgen_anon_3.bp_addr = address;
        attributes.__bindgen_anon_4.bp_len = size_of::<u64>() as u64;
        attributes.set_disabled(1);
        attributes.set_exclude_kernel(1);
        let event = open(&attributes, tid as i32, -1)?;
        for (request, argument) in [(SET_PROGRAM, program.as_raw_fd()), (REFRESH, hits as i32)] {
            // SAFETY: both requests take a plain number.
            nix::errno::Errno::result(unsafe {
                libc::ioctl(event.as_raw_fd(), request, argument)
            })?;
        }
        Ok(Self { event })
    }
}

/// One CPU's ring of perf records.
pub struct RecordRing {
    event: OwnedFd,
    /// A control page, then `RING_BYTES` of records.
    memory: NonNull<libc::c_void>,
}

impl RecordRing {
    /// Each record ends with its time.
    pub fn of_process_changes() -> io::Result<Vec<Self>> {
        let mut attributes = attributes(perf_type_id::PERF_TYPE_SOFTWARE as u32);
        attributes.config = perf_sw_ids::PERF_COUNT_SW_DUMMY as u64;
        attributes.sample_type = perf_event_sample_format::PERF_SAMPLE_TIME as u64;
        attributes.clockid = libc::CLOCK_MONOTONIC;
        attributes.__bindgen_anon_2.wakeup_watermark = 1;
        attributes.set_use_clockid(1);
        attributes.set_sample_id_all(1);
        attributes.set_watermark(1);
        attributes.set_task(1);
        attributes.set_comm(1);
        attributes.set_mmap(1);
        attributes.set_mmap2(1);
        let ring = |cpu: u32| {
            let event = open(&attributes, -1, cpu as i32)?;
            let length = const { NonZeroUsize::new(PAGE_BYTES + RING_BYTES).expect("not zero") };
            let rights = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
            // SAFETY: a new mapping, at an address that the kernel chooses.
            let memory = unsafe { mmap(None, length, rights, MapFlags::MAP_SHARED, &event, 0) }?;
            Ok(Self { event, memory })
        };
        aya::util::online_cpus().map_err(|(_, error)| error)?.into_iter().map(ring).collect()
    }

    /// Gives each record's type, its `misc` flags and its body.
    pub fn drain(&mut self, mut take: impl FnMut(u32, u16, &[u8])) {
        let control = self.memory.cast::<perf_event_mmap_page>().as_ptr();
        // SAFETY: the mapping starts with the control page, whose two counters are aligned words.
        let (head, tail) = unsafe {
            let head = AtomicU64::from_ptr(&raw mut (*control).data_head);
            (head, AtomicU64::from_ptr(&raw mut (*control).data_tail))
        };
        let (start, end) = (tail.load(Ordering::Relaxed), head.load(Ordering::Acquire));
        // SAFETY: the index stays in the ring, and the kernel leaves these bytes alone until the
        // tail has moved past them.
        let byte = |at: u64| unsafe {
            self.memory.cast::<u8>().add(PAGE_BYTES + at as usize % RING_BYTES).read()
        };
        let bytes: Vec<u8> = (start..end).map(byte).collect();
        tail.store(end, Ordering::Release);
        let mut rest = &bytes[..];
        while let Some(&[k0, k1, k2, k3, m0, m1, s0, s1]) = rest.first_chunk::<RECORD_HEAD_BYTES>()
            && let size = usize::from(u16::from_ne_bytes([s0, s1]))
            && let Some(body) = rest.get(RECORD_HEAD_BYTES..size)
        {
            take(u32::from_ne_bytes([k0, k1, k2, k3]), u16::from_ne_bytes([m0, m1]), body);
            rest = &rest[size..];
        }
    }
}

impl AsRawFd for RecordRing {
    fn as_raw_fd(&self) -> RawFd {
        self.event.as_raw_fd()
    }
}

impl Drop for RecordRing {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that we made, and nothing borrows from it.
        _ = unsafe { munmap(self.memory, PAGE_BYTES + RING_BYTES) };
    }
}
