//! The threads' caches. Each is itself a chunk, with a count and a list for each small size, and the
//! chunks on those lists look as if they were in use.

use super::{ALIGNMENT, FLAGS, PAYLOAD, SIZE, SMALLEST_CHUNK, revealed};
use crate::heap::memory::{ADDRESS_LIMIT, Memory};

const SMALL_BINS: u64 = 64;
const MAX_ENTRIES: usize = u16::MAX as usize;

/// `tcache_perthread_struct`, by the size of its chunk.
#[derive(Clone, Copy)]
struct Layout {
    count_bytes: u64,
    bins: u64,
}

impl Layout {
    fn of(chunk_size: u64) -> Option<Self> {
        match chunk_size {
            // Up to 2.29; up to 2.41; since, with bins for large chunks that are off by default.
            0x250 => Some(Self { count_bytes: 1, bins: 64 }),
            0x290 => Some(Self { count_bytes: 2, bins: 64 }),
            0x300 | 0x310 => Some(Self { count_bytes: 2, bins: 76 }),
            _ => None,
        }
    }

    fn head(self, memory: &mut Memory, cache: u64, bin: u64) -> u64 {
        memory.word(cache + PAYLOAD + self.count_bytes * self.bins + 8 * bin)
    }

    fn count(self, memory: &mut Memory, cache: u64, bin: u64) -> u64 {
        let offset = self.count_bytes * bin;
        memory.word(cache + PAYLOAD + offset) >> (offset % 8 * 8)
            & ((1 << (8 * self.count_bytes)) - 1)
    }
}

fn is_entry(memory: &mut Memory, entry: u64, bin: u64) -> bool {
    (PAYLOAD..ADDRESS_LIMIT).contains(&entry)
        && entry.is_multiple_of(ALIGNMENT)
        && memory.word(entry - SIZE) & !FLAGS == SMALLEST_CHUNK + bin * ALIGNMENT
}

/// Whether a chunk has a cache's size, and something that could be a list but nothing that could not.
#[inline]
pub fn could_be(memory: &mut Memory, chunk: u64, size: u64) -> bool {
    let Some(layout) = Layout::of(size) else { return false };
    let mut has_list = false;
    (0..SMALL_BINS).all(|bin| {
        let head = layout.head(memory, chunk, bin);
        has_list |= head != 0;
        // Since 2.42 the counts are of the room that is left.
        let is_counted =
            layout.bins > SMALL_BINS || (head == 0) == (layout.count(memory, chunk, bin) == 0);
        head.is_multiple_of(ALIGNMENT) && head < ADDRESS_LIMIT && (is_counted || head == 0)
    }) && has_list
}

/// The blocks on those of its lists that are whole.
pub fn entries(memory: &mut Memory, cache: u64) -> Vec<u64> {
    let Some(layout) = Layout::of(memory.word(cache + SIZE) & !FLAGS) else { return Vec::new() };
    let mut all = Vec::new();
    for bin in 0..SMALL_BINS {
        let head = layout.head(memory, cache, bin);
        let count = layout.count(memory, cache, bin) as usize;
        // A mangled end proves a list. A plain one could be the program's own, unless its length fits.
        let mangled = list(memory, head, bin, MAX_ENTRIES, |[mangled, _]| mangled);
        let plain =
            || list(memory, head, bin, count, |[_, plain]| plain).filter(|it| it.len() == count);
        let has_plain_links = layout.bins == SMALL_BINS;
        all.extend(mangled.or_else(|| has_plain_links.then(plain)?).unwrap_or_default());
    }
    all
}

fn list(
    memory: &mut Memory,
    head: u64,
    bin: u64,
    at_most: usize,
    link: fn([u64; 2]) -> u64,
) -> Option<Vec<u64>> {
    let (mut entries, mut entry) = (Vec::new(), head);
    while entry != 0 {
        // Meeting the entry from half as far along again means a loop.
        let is_loop = entries.get(entries.len() / 2) == Some(&entry);
        if entries.len() == at_most || is_loop || !is_entry(memory, entry, bin) {
            return None;
        }
        entries.push(entry);
        entry = link(revealed(entry, memory.word(entry)));
    }
    Some(entries)
}
