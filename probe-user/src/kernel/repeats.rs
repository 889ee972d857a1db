//! gcprobe's end of the tables by which the kernel counts repeated calls.

use std::{
    mem::offset_of,
    num::NonZeroUsize,
    os::fd::AsFd,
    ptr::NonNull,
    sync::atomic::{AtomicU64, Ordering},
};

use anyhow::{Context, Result, bail};
use aya::{
    Ebpf,
    maps::{HashMap, Map, MapData},
};
use gcprobe_ebpf::{PATH_NODES, PathKey, REPEAT_COUNTERS, RepeatCounter, RepeatingThread};
use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};

use super::programs::take;

const WORD: usize = size_of::<u64>();

pub struct RepeatTables {
    nodes: SharedWords,
    counters: SharedWords,
    threads: HashMap<MapData, u32, [u8; size_of::<RepeatingThread>()]>,
}

impl RepeatTables {
    pub(super) fn new(ebpf: &mut Ebpf) -> Result<Self> {
        let counter_bytes = REPEAT_COUNTERS as usize * size_of::<RepeatCounter>();
        Ok(Self {
            nodes: SharedWords::map(ebpf, "PATH_NODES", PATH_NODES as usize * WORD)?,
            counters: SharedWords::map(ebpf, "COUNTERS", counter_bytes)?,
            threads: take(ebpf, "REPEATING")?,
        })
    }

    /// Says whether there was room.
    pub fn add_thread(&mut self, tid: u32) -> bool {
        self.threads.insert(tid, [0u8; size_of::<RepeatingThread>()], 0).is_ok()
    }

    pub fn remove_thread(&mut self, tid: u32) {
        // It fails only for a thread that was never added.
        _ = self.threads.remove(&tid);
    }

    pub fn set_node(&self, key: PathKey, value: u32) {
        self.nodes.words()[key.node_index() as usize].store(key.node(value), Ordering::Release);
    }

    /// From zero.
    pub fn start_counter(&self, counter: u32, leaf: PathKey, caller: u64) {
        self.field(counter, offset_of!(RepeatCounter, calls)).store(0, Ordering::Release);
        self.field(counter, offset_of!(RepeatCounter, caller)).store(caller, Ordering::Release);
        self.field(counter, offset_of!(RepeatCounter, key)).store(leaf.0, Ordering::Release);
    }

    /// A hit that is under way may still add one.
    pub fn stop_counter(&self, counter: u32) {
        let key = self.field(counter, offset_of!(RepeatCounter, key));
        key.store(PathKey::NONE.0, Ordering::SeqCst);
    }

    pub fn calls(&self, counter: u32) -> u64 {
        self.field(counter, offset_of!(RepeatCounter, calls)).load(Ordering::SeqCst)
    }

    fn field(&self, counter: u32, offset: usize) -> &AtomicU64 {
        &self.counters.words()[(counter as usize * size_of::<RepeatCounter>() + offset) / WORD]
    }
}

/// An array map, in our own memory too.
struct SharedWords {
    memory: NonNull<libc::c_void>,
    bytes: usize,
}

impl SharedWords {
    fn map(ebpf: &Ebpf, name: &str, bytes: usize) -> Result<Self> {
        let Some(Map::Array(array)) = ebpf.map(name) else { bail!("no array {name}") };
        let length = NonZeroUsize::new(bytes).context("an empty array can't be mapped")?;
        let rights = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: a new mapping, at an address that the kernel chooses.
        let memory =
            unsafe { mmap(None, length, rights, MapFlags::MAP_SHARED, array.fd().as_fd(), 0) }?;
        Ok(Self { memory, bytes })
    }

    fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is aligned, that long, and lives as long as `self`.
        unsafe { std::slice::from_raw_parts(self.memory.cast().as_ptr(), self.bytes / WORD) }
    }
}

impl Drop for SharedWords {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that we made, and nothing borrows from it.
        _ = unsafe { munmap(self.memory, self.bytes) };
    }
}
