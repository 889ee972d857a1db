//! A process's memory, read only where the page map says that it is resident.
//!
//! It is read through /proc/PID/mem. `process_vm_readv` pins pages, which makes the kernel copy those
//! that a forked process shares with its parent. The two files also stay with one address space, so
//! neither an exec nor a reused pid can mix another one in.

use std::{fs::File, io, ops::Range, os::unix::fs::FileExt};

use indicatif::ProgressBar;
use rustc_hash::FxHashMap;
use zerocopy::IntoBytes;

use crate::target::{Ceiling, Process, read_page_map};

/// The unit of reading. A machine's own page may be several of these.
pub const PAGE: u64 = gcprobe_ebpf::PAGE_BYTES;
const PAGE_WORDS: usize = PAGE as usize / 8;
/// The page map is read for this many pages at once: those of one page table.
const TABLE_PAGES: usize = 512;
pub const TABLE_BYTES: u64 = TABLE_PAGES as u64 * PAGE;
const MAX_TABLES: usize = 1 << 15;
const CACHED_PAGES: usize = 256;
/// Read at once when pages are asked for in a row, in either direction.
const READ_AHEAD_PAGES: u64 = 16;
const NO_PAGE: u64 = u64::MAX;
/// No address of a process is this high, so sums of addresses and sizes below it can't overflow.
pub const ADDRESS_LIMIT: u64 = 1 << 56;

pub const PRESENT: u64 = 1 << 63;
pub const SWAPPED: u64 = 1 << 62;
/// A guard page also reads as swapped.
const GUARD: u64 = 1 << 58;

pub trait AddressSpace {
    /// The page map's entries, from the page of this number on.
    fn page_map(&self, page: u64, entries: &mut [u64]) -> bool;
    fn read(&self, address: u64, words: &mut [u64]) -> bool;
}

pub struct ProcFiles {
    memory: File,
    page_map: File,
    ceiling: Ceiling,
}

impl ProcFiles {
    pub fn of(process: &Process) -> io::Result<Self> {
        let open = |name| File::open(process.proc_path(name));
        let files =
            Self { memory: open("mem")?, page_map: open("pagemap")?, ceiling: Ceiling::new() };
        Ok(process.vouch(Some(files)).ok_or(io::ErrorKind::NotFound)?)
    }
}

impl AddressSpace for ProcFiles {
    fn page_map(&self, page: u64, entries: &mut [u64]) -> bool {
        self.ceiling.during(|| read_page_map(&self.page_map, page, entries).is_ok())
    }

    fn read(&self, address: u64, words: &mut [u64]) -> bool {
        self.ceiling.during(|| self.memory.read_exact_at(words.as_mut_bytes(), address).is_ok())
    }
}

/// What is not resident, or not there at all, reads as zeros.
pub struct Memory {
    space: Box<dyn AddressSpace>,
    /// A bit for each resident page, by page table.
    resident: FxHashMap<u64, [u64; TABLE_PAGES / 64]>,
    /// The number of the page in each slot of `cache`.
    cached: [u64; CACHED_PAGES],
    cache: Vec<u64>,
    last_miss: u64,
    /// Of single pages, which cost several times as much as pages in a row.
    pub lone_reads: u64,
    /// Whether a page near those that were read is in swap.
    pub has_met_swap: bool,
    /// It counts the bytes that are read.
    pub progress: Option<ProgressBar>,
}

impl Memory {
    pub fn of(process: &Process) -> io::Result<Self> {
        ProcFiles::of(process).map(Self::new)
    }

    pub fn new(space: impl AddressSpace + 'static) -> Self {
        Self {
            space: Box::new(space),
            resident: FxHashMap::default(),
            cached: [NO_PAGE; CACHED_PAGES],
            cache: vec![0; CACHED_PAGES * PAGE_WORDS],
            last_miss: NO_PAGE,
            lone_reads: 0,
            has_met_swap: false,
            progress: None,
        }
    }

    /// Says what the reading is for from now on.
    pub fn announce(&self, stage: &'static str) {
        log::debug!("heap: {stage}");
        self.progress.iter().for_each(|bar| bar.set_message(stage));
    }

    /// The page map is empty once the process has ended or run another program.
    pub fn is_still_there(&self) -> bool {
        self.space.page_map(0, &mut [0])
    }

    /// What is asked for next is read anew.
    pub fn refresh(&mut self) {
        self.resident.clear();
        self.cached.fill(NO_PAGE);
    }

    /// The same for the page of one address.
    pub fn refresh_page(&mut self, address: u64) {
        self.cached[(address / PAGE) as usize % CACHED_PAGES] = NO_PAGE;
        if !self.is_resident(address) {
            self.resident.remove(&(address / TABLE_BYTES));
        }
    }

    /// As it is now, whatever the cache has. It is cheaper than reading its page anew.
    pub fn current_word(&mut self, address: u64) -> u64 {
        let mut word = [0];
        let was_read = self.is_resident(address) && self.space.read(address & !7, &mut word);
        if was_read { word[0] } else { 0 }
    }

    fn table(&mut self, table: u64) -> &[u64; TABLE_PAGES / 64] {
        if self.resident.len() >= MAX_TABLES {
            self.resident.clear();
        }
        self.resident.entry(table).or_insert_with(|| {
            let (mut entries, mut bits) = ([0; TABLE_PAGES], [0; TABLE_PAGES / 64]);
            if self.space.page_map(table * TABLE_PAGES as u64, &mut entries) {
                for (page, entry) in entries.into_iter().enumerate() {
                    bits[page / 64] |= u64::from(entry & PRESENT != 0) << (page % 64);
                    self.has_met_swap |= entry & (SWAPPED | GUARD) == SWAPPED;
                }
            }
            bits
        })
    }

    pub fn is_resident(&mut self, address: u64) -> bool {
        let page = (address / PAGE) as usize % TABLE_PAGES;
        address < ADDRESS_LIMIT
            && self.table(address / TABLE_BYTES)[page / 64] >> (page % 64) & 1 != 0
    }

    /// The first address of the range that is resident.
    pub fn next_resident(&mut self, Range { mut start, end }: Range<u64>) -> Option<u64> {
        while start < end.min(ADDRESS_LIMIT) {
            let page = (start / PAGE) % TABLE_PAGES as u64;
            match self.table(start / TABLE_BYTES)[page as usize / 64] >> (page % 64) {
                0 => start = (start / PAGE + 64 - page % 64) * PAGE,
                bits if bits & 1 == 1 => return Some(start),
                bits => start = (start / PAGE + u64::from(bits.trailing_zeros())) * PAGE,
            }
        }
        None
    }

    pub fn resident_bytes(&mut self, Range { mut start, end }: Range<u64>) -> u64 {
        let mut bytes = 0;
        while let Some(resident) = self.next_resident(start..end) {
            start = end.min((resident / PAGE + 1) * PAGE);
            bytes += start - resident;
        }
        bytes
    }

    /// The words from this address to the end of its page.
    #[inline]
    pub fn rest_of_page(&mut self, address: u64) -> Option<&[u64]> {
        let page = address / PAGE;
        let slot = page as usize % CACHED_PAGES;
        if self.cached[slot] != page {
            self.load(page)?;
        }
        let first = (address % PAGE / 8) as usize;
        Some(&self.cache[slot * PAGE_WORDS + first..(slot + 1) * PAGE_WORDS])
    }

    #[cold]
    fn load(&mut self, page: u64) -> Option<()> {
        self.is_resident(page * PAGE).then_some(())?;
        let is_in_a_row = page.abs_diff(self.last_miss) <= READ_AHEAD_PAGES;
        self.last_miss = page;
        self.lone_reads += u64::from(!is_in_a_row);
        let mut pages = page..page + 1;
        if is_in_a_row {
            let is_edge = |page: u64| page.is_multiple_of(READ_AHEAD_PAGES);
            while !is_edge(pages.start) && self.is_resident((pages.start - 1) * PAGE) {
                pages.start -= 1;
            }
            while !is_edge(pages.end) && self.is_resident(pages.end * PAGE) {
                pages.end += 1;
            }
        }
        (self.fill(pages) || is_in_a_row && self.fill(page..page + 1)).then_some(())
    }

    fn fill(&mut self, pages: Range<u64>) -> bool {
        let first = pages.start as usize % CACHED_PAGES;
        let slots = first..first + (pages.end - pages.start) as usize;
        let words = &mut self.cache[slots.start * PAGE_WORDS..slots.end * PAGE_WORDS];
        let was_read = self.space.read(pages.start * PAGE, words);
        self.progress.iter().for_each(|bar| bar.inc((pages.end - pages.start) * PAGE));
        for (slot, page) in slots.zip(pages) {
            self.cached[slot] = if was_read { page } else { NO_PAGE };
        }
        was_read
    }

    #[inline]
    pub fn word(&mut self, address: u64) -> u64 {
        self.rest_of_page(address).map_or(0, |words| words[0])
    }

    #[inline]
    pub fn words<const N: usize>(&mut self, address: u64) -> [u64; N] {
        match self.rest_of_page(address).and_then(|words| words.first_chunk()) {
            Some(&words) => words,
            None => std::array::from_fn(|index| self.word(address.wrapping_add(8 * index as u64))),
        }
    }

    /// Each of these three is for an address that is a multiple of its size.
    #[inline]
    pub fn u32(&mut self, address: u64) -> u32 {
        (self.word(address) >> (address % 8 * 8)) as u32
    }

    pub fn u16(&mut self, address: u64) -> u16 {
        self.u32(address) as u16
    }

    pub fn u8(&mut self, address: u64) -> u8 {
        self.u32(address) as u8
    }

    pub fn bytes(&mut self, address: u64, count: u64) -> Vec<u8> {
        (0..count).map(|index| self.u8(address.wrapping_add(index))).collect()
    }

    /// Gives the resident words that lie wholly in a range, a page at a time, with their address.
    #[inline]
    pub fn scan(&mut self, range: Range<u64>, mut visit: impl FnMut(u64, &[u64])) {
        let end = range.end.min(ADDRESS_LIMIT) & !7;
        let mut at = range.start.min(end).next_multiple_of(8);
        while at < end {
            let next_page = (at / PAGE + 1) * PAGE;
            at = match self.rest_of_page(at) {
                Some(words) => {
                    visit(at, &words[..words.len().min(((end - at) / 8) as usize)]);
                    next_page
                }
                None => self.next_resident(next_page..end).unwrap_or(end),
            };
        }
    }

    /// The words of some ranges that pass a test, with their addresses, up to a number.
    pub fn find(
        &mut self,
        ranges: &[Range<u64>],
        at_most: usize,
        mut test: impl FnMut(u64, u64) -> bool,
    ) -> Vec<(u64, u64)> {
        let mut found = Vec::new();
        for range in ranges {
            self.scan(range.clone(), |start, words| {
                let words = (start..).step_by(8).zip(words.iter().copied());
                let room = at_most - found.len();
                found.extend(words.filter(|&(address, word)| test(address, word)).take(room));
            });
        }
        found
    }
}
