//! glibc's malloc. Its variables are found by their shape, so it needs no symbols.

mod arenas;
mod bins;
mod chunks;
mod mmapped;
mod tcache;
#[cfg(test)]
mod tests;

use anyhow::{Context, Result};

pub use self::{arenas::Malloc, bins::totals};
use super::{
    allocator::{Advice, Allocator, Found, Survey, Take},
    memory::Memory,
    regions::Ranges,
};

/// A chunk starts with the size of the one before it, if that is free, and then its own.
const SIZE: u64 = 8;
/// What the program gets, and where a free chunk has its links.
const PAYLOAD: u64 = 16;
const ALIGNMENT: u64 = 16;
const SMALLEST_CHUNK: u64 = 32;

// The low bits of a size.
const PREV_INUSE: u64 = 1;
const IS_MMAPPED: u64 = 2;
const NON_MAIN_ARENA: u64 = 4;
const FLAGS: u64 = 7;

/// The two things that a link of a singly linked list may mean: since 2.32 it is mangled with its
/// own address. The list ends where either is 0.
fn revealed(link_address: u64, link: u64) -> [u64; 2] {
    [link ^ (link_address >> 12), link]
}

impl Allocator for Malloc {
    fn name(&self) -> &'static str {
        "glibc"
    }

    fn advice(&self) -> Advice {
        Advice {
            holes: "Call malloc_trim(0) now and then, which gives back the pages inside them, or \
                start with MALLOC_MMAP_THRESHOLD_=131072, which keeps large blocks apart from small ones.",
            spare: "Call malloc_trim(0), or start with a lower MALLOC_TRIM_THRESHOLD_ or MALLOC_ARENA_MAX.",
        }
    }

    fn walk(&self, memory: &mut Memory, writable: &Ranges, found: &mut Found) -> Result<Survey> {
        let arenas = self.arenas(memory).context("its ring of arenas is broken")?;
        let mut survey = Survey::default();
        for arena in &arenas {
            // Its bins point at free chunks, and so into the last word of the chunks before them.
            survey.claim(arena.address..arena.address + self.layout.bytes());
            survey.breaks += u64::from(!arena.is_whole);
            let is_main = arena.address == self.main_arena;
            chunks::walk(memory, writable, arena, is_main, &mut survey, found);
        }
        survey.claim(self.mmapped_mem..self.mmapped_mem + 24);
        let heaps = Ranges::from_iter(arenas.into_iter().flat_map(|arena| arena.heaps));
        let wanted_bytes = self.mmapped_bytes(memory);
        mmapped::walk(memory, &writable.without(&heaps), wanted_bytes, &mut survey, found);
        Ok(survey)
    }

    fn take_cached(&self, memory: &mut Memory, survey: &mut Survey, take: &mut Take) {
        for arena in self.arenas(memory).unwrap_or_default() {
            // This ends a loop that `take` does not notice.
            let mut room = arena.system_mem.min(survey.used_bytes);
            bins::follow_fastbins(memory, self.layout, arena.address, |chunk, size| {
                room = room.saturating_sub(size);
                room > 0 && take(chunk + PAYLOAD).map(|bytes| survey.count_cached(bytes)).is_some()
            });
        }
        for cache in std::mem::take(&mut survey.caches) {
            for bytes in tcache::entries(memory, cache).into_iter().filter_map(&mut *take) {
                survey.count_cached(bytes);
            }
        }
    }
}
