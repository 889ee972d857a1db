//! perf events: uprobes, watchpoints, and the announcements of process changes.

use std::{
    ffi::CStr,
    io,
    num::NonZeroUsize,
    os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd},
    ptr::NonNull,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use aya_obj::generated::{
    HW_BREAKPOINT_W, PERF_FLAG_FD_CLOEXEC, perf_event_attr, perf_event_mmap_page,
    perf_event_sample_format, perf_sw_ids, perf_type_id,
};
use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};

use super::Uprobe;

/// A power of two of pages, whatever their size.
const RING_BYTES: usize = 256 << 10;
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
        Ok(OwnedFd::from_raw_fd(super::checked(result)? as RawFd))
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

/// The same for a uprobe that is defined in tracefs. Its breakpoint goes in though the event is
/// disabled, which spares the thread some work at each context switch.
pub(super) fn open_defined(id: u64, task: u32) -> io::Result<OwnedFd> {
    let mut attributes = attributes(perf_type_id::PERF_TYPE_TRACEPOINT as u32);
    attributes.config = id;
    attributes.set_disabled(1);
    open(&attributes, task as i32, -1)
}

pub(super) fn set_program(event: &OwnedFd, program: BorrowedFd) -> io::Result<()> {
    const SET_PROGRAM: libc::Ioctl = libc::_IOW::<u32>(b'$' as u32, 8);
    control(event, SET_PROGRAM, program.as_raw_fd())
}

fn control(event: &OwnedFd, request: libc::Ioctl, number: i32) -> io::Result<()> {
    // SAFETY: the requests in this file take a plain number.
    nix::errno::Errno::result(unsafe { libc::ioctl(event.as_raw_fd(), request, number) })?;
    Ok(())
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
        const REFRESH: libc::Ioctl = libc::_IO(b'$' as u32, 2);
        let mut attributes = attributes(perf_type_id::PERF_TYPE_BREAKPOINT as u32);
        attributes.bp_type = HW_BREAKPOINT_W;
        attributes.__bindgen_anon_1.sample_period = 1;
        attributes.__bindgen_anon_3.bp_addr = address;
        attributes.__bindgen_anon_4.bp_len = size_of::<u64>() as u64;
        attributes.set_disabled(1);
        attributes.set_exclude_kernel(1);
        let event = open(&attributes, tid as i32, -1)?;
        set_program(&event, program)?;
        control(&event, REFRESH, hits as i32)?;
        Ok(Self { event })
    }
}

/// One CPU's ring of perf records.
pub struct RecordRing {
    /// It is readable when there are new records.
    pub event: Arc<OwnedFd>,
    /// How long it had been on, at the last look.
    enabled_ns: u64,
    /// A control page, then `RING_BYTES` of records.
    memory: NonNull<libc::c_void>,
    page_bytes: usize,
}

impl RecordRing {
    /// Each record ends with its time.
    pub fn of_process_changes(cpu: u32) -> io::Result<Self> {
        const READ_TIME_ENABLED: u64 = 1;
        let mut attributes = attributes(perf_type_id::PERF_TYPE_SOFTWARE as u32);
        attributes.config = perf_sw_ids::PERF_COUNT_SW_DUMMY as u64;
        attributes.sample_type = perf_event_sample_format::PERF_SAMPLE_TIME as u64;
        attributes.read_format = READ_TIME_ENABLED;
        attributes.clockid = libc::CLOCK_MONOTONIC;
        attributes.__bindgen_anon_2.wakeup_watermark = 1;
        attributes.set_use_clockid(1);
        attributes.set_sample_id_all(1);
        attributes.set_watermark(1);
        attributes.set_task(1);
        attributes.set_comm(1);
        attributes.set_mmap(1);
        attributes.set_mmap2(1);
        let event = Arc::new(open(&attributes, -1, cpu as i32)?);
        let page_bytes = procfs::page_size() as usize;
        let length = const { NonZeroUsize::new(RING_BYTES).expect("not zero") };
        let length = length.saturating_add(page_bytes);
        let rights = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: a new mapping, at an address that the kernel chooses.
        let memory = unsafe { mmap(None, length, rights, MapFlags::MAP_SHARED, &*event, 0) }?;
        Ok(Self { event, enabled_ns: 0, memory, page_bytes })
    }

    /// Whether it has been on since the last call. When a CPU goes offline the kernel switches its
    /// events off, and they stay off when it comes back.
    pub fn has_been_on(&mut self) -> bool {
        let mut count_and_time = [[0; size_of::<u64>()]; 2];
        _ = nix::unistd::read(&*self.event, count_and_time.as_flattened_mut());
        let enabled_ns = u64::from_ne_bytes(count_and_time[1]);
        std::mem::replace(&mut self.enabled_ns, enabled_ns) != enabled_ns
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
            self.memory.cast::<u8>().add(self.page_bytes + at as usize % RING_BYTES).read()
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

impl Drop for RecordRing {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that we made, and nothing borrows from it.
        _ = unsafe { munmap(self.memory, self.page_bytes + RING_BYTES) };
    }
}
