//! Walks an arena's chunks. Each has its size, and the next one says whether it is in use.

use std::ops::Range;

use super::{
    ALIGNMENT, FLAGS, IS_MMAPPED, NON_MAIN_ARENA, PAYLOAD, PREV_INUSE, SIZE, SMALLEST_CHUNK,
    arenas::Arena, tcache,
};
use crate::heap::{
    allocator::{Block, Found, Kind, Survey},
    memory::Memory,
    regions::Ranges,
};

/// A block runs from a chunk's size to the next one's, since it may use the word before that.
const CHUNK: Kind = Kind { header_bytes: (PAYLOAD - SIZE) as u8, ..Kind::PLAIN };
/// After a break, the walk goes on where this many chunks follow each other.
const CHUNKS_TO_TRUST: usize = 8;
/// After this many, the rest of the heap is skipped.
const MAX_BREAKS: u64 = 1 << 14;
const MAX_CACHES: usize = 1 << 16;
/// `top` may have grown by this much since the heap's size was read.
const MAX_GROWTH: u64 = 1 << 32;

/// One run of chunks.
struct Heap {
    range: Range<u64>,
    /// Where `top` was, or else the empty chunk that ends the heap.
    last: u64,
    /// Only for the heap that has `top`.
    top_field: Option<u64>,
    wrong_flags: u64,
}

struct Chunk {
    size: u64,
    is_free: bool,
}

pub fn walk(
    memory: &mut Memory,
    writable: &Ranges,
    arena: &Arena,
    is_main: bool,
    survey: &mut Survey,
    found: &mut Found,
) {
    for (index, range) in arena.heaps.iter().enumerate() {
        // The heap may have grown since the mappings were read, but it can't start outside them.
        let mapped_end = writable.around(range.start).map_or(0, |it| it.end + MAX_GROWTH);
        if range.end > mapped_end || range.end < range.start + SMALLEST_CHUNK {
            survey.count_break(0);
            continue;
        }
        let has_top = index == 0 && range.contains(&arena.top.start);
        let heap = Heap {
            range: range.clone(),
            last: if has_top { arena.top.start } else { range.end - PAYLOAD },
            top_field: has_top.then_some(arena.top_field),
            wrong_flags: (ALIGNMENT / 2) | IS_MMAPPED | if is_main { NON_MAIN_ARENA } else { 0 },
        };
        let free_before = survey.free_bytes + survey.skipped_bytes;
        let end = heap.walk(memory, survey, found);
        if has_top {
            survey.count_spare(memory, end..range.end);
        }
        let free_bytes = survey.free_bytes + survey.skipped_bytes - free_before;
        survey.used_bytes += range.end - range.start - free_bytes;
    }
    if !is_main {
        let heaps_bytes: u64 = arena.heaps.iter().map(|it| it.end.saturating_sub(it.start)).sum();
        survey.used_bytes += if arena.is_whole { arena.system_mem - heaps_bytes } else { 0 };
    }
}

impl Heap {
    /// Gives the end of the last chunk before `top`.
    fn walk(&self, memory: &mut Memory, survey: &mut Survey, found: &mut Found) -> u64 {
        let (mut at, mut claimed) = (self.range.start, self.range.start);
        while at < self.last {
            // The pages on either side of a chunk's end were read at different times.
            let chunk = self.chunk(memory, at).or_else(|| {
                memory.refresh();
                self.chunk(memory, at)
            });
            let Some(Chunk { size, is_free }) = chunk else {
                if self.has_become_top(memory, at) {
                    break;
                }
                let next = if survey.breaks < MAX_BREAKS {
                    self.next_chain(memory, at)
                } else {
                    self.last
                };
                survey.count_break(next - at);
                survey.claim(claimed..at);
                (at, claimed) = (next, next);
                continue;
            };
            let is_fence = size < SMALLEST_CHUNK
                || size == SMALLEST_CHUNK && at + size + PAYLOAD == self.range.end;
            if is_free {
                survey.count_hole(memory, at..at + size);
            } else if !is_fence {
                found(memory, Block { start: at + SIZE, bytes: size, kind: CHUNK });
                if survey.caches.len() < MAX_CACHES && tcache::could_be(memory, at, size) {
                    survey.caches.push(at);
                }
            }
            at += size;
        }
        survey.claim(claimed..self.range.end);
        at
    }

    /// `None` unless both its header and the next one make sense.
    #[inline]
    fn chunk(&self, memory: &mut Memory, at: u64) -> Option<Chunk> {
        let header = memory.word(at + SIZE);
        let size = header & !FLAGS;
        if header & self.wrong_flags != 0 || size == 0 || size > self.range.end - PAYLOAD - at {
            return None;
        }
        let [size_before, next] = memory.words(at + size);
        let is_free = next & PREV_INUSE == 0;
        let has_size = (ALIGNMENT..self.range.end - at + MAX_GROWTH).contains(&(next & !FLAGS));
        (next & self.wrong_flags == 0
            && (has_size || at + size == self.last)
            && (!is_free || size_before == size))
            .then_some(Chunk { size, is_free })
    }

    /// What is freed next to `top` joins it.
    fn has_become_top(&self, memory: &mut Memory, at: u64) -> bool {
        self.top_field.is_some_and(|field| (self.range.start..=at).contains(&memory.word(field)))
    }

    fn next_chain(&self, memory: &mut Memory, mut at: u64) -> u64 {
        loop {
            let Some(header) = memory.next_resident(at + ALIGNMENT..self.last) else {
                return self.last;
            };
            at = header;
            let mut next = at;
            let mut step = |_| {
                next >= self.last
                    || self.chunk(memory, next).map(|chunk| next += chunk.size).is_some()
            };
            if (0..CHUNKS_TO_TRUST).all(&mut step) {
                return at;
            }
        }
    }
}
