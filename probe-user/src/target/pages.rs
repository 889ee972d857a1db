//! Which pages of a process are in memory. Reading any other would fault it in.

use std::{fs::File, io, ops::Range, os::unix::fs::FileExt};

use gcprobe_ebpf::PAGE_BYTES;
use zerocopy::IntoBytes;

use super::{Ceiling, Process};

const PRESENT: u64 = 1 << 63;
const SWAPPED: u64 = 1 << 62;
/// The kernel holds the process's lock on its mappings for one read of this many entries.
const PAGES_IN_A_READ: usize = 64;
/// Between a thread's stack and the mapping below it.
const LARGEST_GUARD_BYTES: u64 = 64 << 10;
/// glibc aligns its heaps so, and the unused end of a full one looks like a guard.
const ARENA_BYTES: u64 = 64 << 20;
const SAMPLED_PAGES: u64 = 128;

pub struct Pages {
    map: File,
    /// `process_vm_readv` would make the kernel copy a page that is shared with a forked child.
    memory: File,
    ceiling: Ceiling,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Page {
    Resident,
    Swapped,
    Absent,
}

/// The kernel's own split of a process's memory.
#[derive(Clone, Copy, Debug)]
pub struct Resident {
    pub anonymous_bytes: u64,
    pub file_bytes: u64,
    pub shared_bytes: u64,
    pub swapped_bytes: u64,
}

/// Reads a `pagemap` from entry `first` on, as if the machine's pages had `PAGE_BYTES`.
pub fn read_page_map(map: &File, first: u64, entries: &mut [u64]) -> io::Result<()> {
    read_split(map, procfs::page_size() / PAGE_BYTES, first, entries)
}

/// Each entry of the file stands for so many `parts`.
fn read_split(map: &File, parts: u64, first: u64, entries: &mut [u64]) -> io::Result<()> {
    let own_index = |index: usize| ((first % parts + index as u64) / parts) as usize;
    let own_count = entries.len().checked_sub(1).map_or(0, |last| own_index(last) + 1);
    map.read_exact_at(entries[..own_count].as_mut_bytes(), first / parts * 8)?;
    if parts > 1 {
        (0..entries.len()).rev().for_each(|index| entries[index] = entries[own_index(index)]);
    }
    Ok(())
}

impl Pages {
    pub fn open(process: &Process) -> Option<Self> {
        let open = |name| File::open(process.proc_path(name)).ok();
        process.vouch(Some(Self {
            map: open("pagemap")?,
            memory: open("mem")?,
            ceiling: Ceiling::new(),
        }))
    }

    /// The caller has found all of these bytes resident.
    pub fn read(&self, address: u64, bytes: &mut [u8]) -> Option<()> {
        self.ceiling.during(|| self.memory.read_exact_at(bytes, address)).ok()
    }

    fn entries(&self, address: u64, entries: &mut [u64]) -> Option<()> {
        self.ceiling.during(|| read_page_map(&self.map, address / PAGE_BYTES, entries)).ok()
    }

    pub fn at(&self, address: u64) -> Option<Page> {
        let mut entry = [0];
        self.entries(address, &mut entry)?;
        Some(match entry[0] {
            entry if entry & PRESENT != 0 => Page::Resident,
            entry if entry & SWAPPED != 0 => Page::Swapped,
            _ => Page::Absent,
        })
    }

    /// How much of some ranges is not resident, by pages spread evenly over them.
    pub fn absent_bytes(&self, ranges: &[Range<u64>]) -> u64 {
        let length = |range: &Range<u64>| range.end.saturating_sub(range.start);
        let whole = ranges.iter().map(length).fold(0, u64::saturating_add);
        let step = (whole / SAMPLED_PAGES).max(PAGE_BYTES);
        let (mut offset, mut absent) = (step / 2, 0);
        for range in ranges {
            while offset < length(range) {
                absent += u64::from(self.at(range.start + offset) != Some(Page::Resident));
                offset = offset.saturating_add(step);
            }
            offset -= length(range);
        }
        absent * step
    }

    /// From the top of a stack down to where it was never used.
    pub fn resident_stack_bytes(&self, stack: &Range<u64>) -> u64 {
        let (mut top, mut bytes) = (stack.end, 0);
        while top > stack.start {
            let pages = ((top - stack.start) / PAGE_BYTES).clamp(1, PAGES_IN_A_READ as u64);
            let entries = &mut [0; PAGES_IN_A_READ][..pages as usize];
            top = top.saturating_sub(pages * PAGE_BYTES);
            self.entries(top, entries);
            match entries.iter().filter(|&entry| entry & PRESENT != 0).count() {
                0 => break,
                resident => bytes += resident as u64 * PAGE_BYTES,
            }
        }
        bytes
    }
}

impl Process {
    /// From counters, so unlike `smaps` it walks no pages and takes no lock. `None` once it is ending.
    pub fn resident(&self) -> Option<Resident> {
        let status = self.vouch(super::process::status(self.task()))?;
        let bytes = |kib: Option<u64>| kib.map(|kib| kib.saturating_mul(1024));
        Some(Resident {
            anonymous_bytes: bytes(status.rssanon)?,
            file_bytes: bytes(status.rssfile)?,
            shared_bytes: bytes(status.rssshmem)?,
            swapped_bytes: bytes(status.vmswap).unwrap_or(0),
        })
    }

    pub fn stacks(&self) -> Option<Vec<Range<u64>>> {
        Some(stacks_in(&String::from_utf8_lossy(&self.proc_file("maps").ok()?)))
    }
}

/// The main thread's has a name. Any other is anonymous memory just above a small guard.
fn stacks_in(maps: &str) -> Vec<Range<u64>> {
    let mut guard_end = None;
    let stack = |line: &str| {
        let mut fields = line.split_ascii_whitespace();
        let (start, end) = fields.next()?.split_once('-')?;
        let range = u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?;
        let (rights, is_anonymous) = (fields.next()?, fields.nth(2)? == "0");
        let is_guard = is_anonymous
            && rights == "---p"
            && range.end.saturating_sub(range.start) <= LARGEST_GUARD_BYTES;
        let below = std::mem::replace(&mut guard_end, is_guard.then_some(range.end));
        let is_guarded = is_anonymous && rights.starts_with("rw") && below == Some(range.start);
        let is_guarded = is_guarded && !range.start.is_multiple_of(ARENA_BYTES);
        (is_guarded || fields.next() == Some("[stack]")).then_some(range)
    };
    maps.lines().filter_map(stack).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_larger_page_gives_its_entry_to_each_of_its_parts() {
        let (map, mut random) = (tempfile::tempfile().unwrap(), fastrand::Rng::with_seed(18));
        map.write_all_at(Vec::from_iter(0..200_u64).as_bytes(), 0).unwrap();
        for parts in [1, 4, 16].into_iter().cycle().take(300) {
            let (first, mut entries) = (random.u64(..100), vec![0; random.usize(..100)]);
            read_split(&map, parts, first, &mut entries).unwrap();
            assert!((first..).zip(entries).all(|(page, entry)| entry == page / parts));
        }
    }

    #[test]
    fn stacks_are_told_from_arenas_and_libraries() {
        let maps = "10000-20000 rw-p 00000000 00:00 0 [heap]\n\
                    20000-4000000 ---p 00000000 00:00 0\n\
                    4000000-4100000 rw-p 00000000 00:00 0\n\
                    4100000-4101000 ---p 00000000 00:00 0\n\
                    4101000-4200000 rw-p 00000000 00:00 0\n\
                    4200000-4201000 ---p 00001000 08:01 7 /lib/a.so\n\
                    4201000-4202000 rw-p 00000000 00:00 0\n\
                    5000000-5021000 rw-p 00000000 00:00 0 [stack]\n";
        assert_eq!(super::stacks_in(maps), [0x4101000..0x4200000, 0x5000000..0x5021000]);
    }
}
