//! Measures what a trap and an allocator's fast path cost on this machine, on gcprobe itself.

use std::{cell::Cell, hint::black_box, path::Path, time::Instant};

use anyhow::{Context, Result};
use gcprobe_ebpf::{Cookie, Point};
use procfs::process::Process;

use super::{Linker, Maps, Uprobe};
use crate::elf::arch;

const BATCHES: usize = 15;
const CALLS: u32 = 20;

#[derive(Clone, Copy, Debug)]
pub struct Costs {
    /// What `malloc` takes to hand out a block from its thread's cache.
    pub fast_path_ns: f64,
    /// What one hit costs the target, not counting the kernel program's own time.
    pub emulated_ns: u32,
    pub stepped_ns: u32,
}

impl Costs {
    pub fn measure(linker: &Linker, maps: &mut Maps) -> Result<Self> {
        let silent = maps.add_point(Point { min_size: u64::MAX, ..Point::EMPTY })?;
        let address = arch::trap_sample as *const () as u64;
        let mappings = Process::myself()?.maps()?;
        let own = mappings.iter().find(|map| (map.address.0..map.address.1).contains(&address));
        let offset =
            own.map(|map| address - map.address.0 + map.offset).context("our code is unmapped")?;
        let pid = std::process::id();
        let link = |offset| {
            let cookie = Cookie::new(pid, silent, Cookie::CONTINUOUS).0;
            let uprobe = Uprobe { offset, semaphore_offset: 0, cookie };
            (linker.link(Path::new("/proc/self/exe"), &[uprobe], pid, pid))
                .context("can't attach a uprobe; `gcprobe doctor` says what is missing")
        };
        let first = link(offset)?;
        let emulated_ns = time_call_ns();
        let second = link(offset + arch::TRAP_SAMPLE_STEPPED_OFFSET)?;
        let stepped_ns = time_call_ns().saturating_sub(emulated_ns).max(emulated_ns);
        let closing = [first, second].map(|link| std::thread::spawn(move || drop(link)));
        // Closing blocks, and in the case of a perf link so does closing any other meanwhile.
        if linker.for_multi.is_none() {
            closing.into_iter().for_each(|thread| _ = thread.join());
        }
        Ok(Self { fast_path_ns: time_fast_path_ns(), emulated_ns, stepped_ns })
    }

    /// A machine's speed drifts, most of all where cores are shared.
    pub fn retime_fast_path(&mut self) {
        self.fast_path_ns += (time_fast_path_ns() - self.fast_path_ns) / 4.0;
    }
}

fn time_call_ns() -> u32 {
    time_ns(CALLS, || arch::trap_sample()) as u32
}

/// A quick batch rather than the mean, since a batch can be preempted but not hurried.
fn time_ns(calls: u32, call: impl Fn()) -> f64 {
    let mut batches: [_; BATCHES] = std::array::from_fn(|_| {
        let began = Instant::now();
        (0..calls).for_each(|_| call());
        began.elapsed()
    });
    batches.sort_unstable();
    batches[BATCHES / 4].as_nanos() as f64 / f64::from(calls)
}

/// A list of free blocks, each of which holds the number of the next.
#[derive(Default)]
struct ThreadCache {
    first: Cell<u8>,
    length: Cell<u8>,
    blocks: [Cell<u8>; 2],
}

impl ThreadCache {
    #[inline(never)]
    fn pop(&self) -> u8 {
        self.length.set(self.length.get().wrapping_sub(1));
        self.first.replace(self.blocks[usize::from(self.first.get() & 1)].get())
    }

    #[inline(never)]
    fn push(&self, block: u8) {
        self.length.set(self.length.get().wrapping_add(1));
        self.blocks[usize::from(block & 1)].set(self.first.replace(block));
    }
}

/// On a model, since gcprobe's own allocator differs from build to build. The own code of the
/// `malloc`s of glibc, tcmalloc and mimalloc takes about as long as a pop and a push here.
fn time_fast_path_ns() -> f64 {
    let cache = ThreadCache::default();
    time_ns(1000, || black_box(&cache).push(black_box(black_box(&cache).pop())))
}
