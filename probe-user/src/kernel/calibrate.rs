//! Measures what a trap costs on this machine, with probes on gcprobe itself.

use std::{path::Path, time::Instant};

use anyhow::{Context, Result};
use gcprobe_ebpf::{Cookie, Point};
use procfs::process::Process;

use super::{Linker, Maps, Uprobe};
use crate::elf::x86;

const BATCHES: usize = 15;
const CALLS: u32 = 20;

/// What one hit costs the target, not counting the kernel program's own time.
#[derive(Clone, Copy, Debug)]
pub struct Costs {
    pub emulated_ns: u32,
    pub stepped_ns: u32,
}

impl Costs {
    pub fn measure(linker: &Linker, maps: &mut Maps) -> Result<Self> {
        let silent = maps.add_point(Point { min_size: u64::MAX, ..Point::EMPTY })?;
        let address = x86::trap_sample as *const () as u64;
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
        let second = link(offset + x86::TRAP_SAMPLE_STEPPED_OFFSET)?;
        let stepped_ns = time_call_ns().saturating_sub(emulated_ns).max(emulated_ns);
        // Closing blocks, and nothing waits for it.
        std::thread::spawn(move || drop((first, second)));
        Ok(Self { emulated_ns, stepped_ns })
    }
}

/// A quick batch rather than the mean, since a batch can be preempted but not hurried.
fn time_call_ns() -> u32 {
    let mut batches: [u32; BATCHES] = std::array::from_fn(|_| {
        let began = Instant::now();
        (0..CALLS).for_each(|_| x86::trap_sample());
        (began.elapsed() / CALLS).as_nanos() as u32
    });
    batches.sort_unstable();
    batches[BATCHES / 4]
}
