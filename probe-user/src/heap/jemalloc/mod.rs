//! jemalloc 5.3. Its map of extents is found by its shape, so it needs neither symbols nor statistics.

mod caches;
mod classes;
mod extents;
mod sums;
#[cfg(test)]
mod tests;
mod tree;

use anyhow::{Context, Result};

use self::extents::{Extent, Usage};
pub use self::{extents::ExtentMap, sums::Sums};
use super::{
    allocator::{Advice, Allocator, Block, Found, Kind, Survey, Take},
    memory::Memory,
    regions::Ranges,
};

/// A block of metadata is aligned to this, and a multiple of it.
const HUGE_PAGE: u64 = 2 << 20;

pub struct Jemalloc {
    map: ExtentMap,
    variables: Ranges,
}

impl Jemalloc {
    pub fn find(memory: &mut Memory, variables: &Ranges, writable: &Ranges) -> Result<Self> {
        let map = ExtentMap::find(memory, variables, writable).context(
            "its map of extents was not found: it has not allocated yet, or is not version 5.3",
        )?;
        Ok(Self { map, variables: variables.clone() })
    }
}

impl Allocator for Jemalloc {
    fn name(&self) -> &'static str {
        "jemalloc"
    }

    fn advice(&self) -> Advice {
        Advice {
            holes: "A slab goes back only when all of its blocks are free, so allocate what lives \
                long apart from the rest, or copy the survivors to new blocks.",
            spare: "Start with MALLOC_CONF=background_thread:true, or a shorter dirty_decay_ms.",
        }
    }

    fn walk(&self, memory: &mut Memory, writable: &Ranges, found: &mut Found) -> Result<Survey> {
        let (mut survey, mut end) = (Survey::default(), 0);
        for window in self.map.windows(memory, writable) {
            let mut extents = self.map.extents(memory, writable, window);
            if extents.iter().any(|extent| matches!(extent.usage, Usage::Broken)) {
                // Its descriptors may have been read before its entries were.
                memory.refresh();
                extents = self.map.extents(memory, writable, window);
            }
            for extent in extents {
                // One that overlaps the one before has been merged or split since.
                if extent.pages.start >= end {
                    end = extent.pages.end;
                    count(memory, extent, &mut survey, found);
                }
            }
        }
        // The metadata points at every slab and large block, and must not count as holding them.
        let rest = writable.without(&Ranges::from_iter(survey.own.iter().cloned()));
        let metadata = metadata_in(memory, &rest);
        survey.caches = caches::rings(memory, &self.variables, &metadata);
        metadata.iter().for_each(|block| survey.claim(block.clone()));
        Ok(survey)
    }

    fn take_cached(&self, memory: &mut Memory, survey: &mut Survey, take: &mut Take) {
        for bins in std::mem::take(&mut survey.caches) {
            // The bins' own array is a block in 5.3.0, and is full of addresses that have been given out.
            take(memory.word(bins));
            for bytes in caches::entries(memory, bins).into_iter().filter_map(&mut *take) {
                survey.count_cached(bytes);
            }
        }
    }
}

fn count(
    memory: &mut Memory,
    Extent { pages, usage }: Extent,
    survey: &mut Survey,
    found: &mut Found,
) {
    let bytes = pages.end - pages.start;
    match usage {
        Usage::Slab(slab) => {
            let (class_bytes, mut used_bytes) = (slab.class_bytes, 0);
            for region in slab.used_regions() {
                let start = pages.start + region * class_bytes;
                found(memory, Block { start, bytes: class_bytes, kind: Kind::PLAIN });
                used_bytes += class_bytes;
            }
            survey.used_bytes += used_bytes;
            if used_bytes < bytes {
                survey.free_bytes += bytes - used_bytes;
                survey.holes += (bytes - used_bytes) / class_bytes;
                survey.hole_bytes +=
                    memory.resident_bytes(pages.clone()).saturating_sub(used_bytes);
            }
        }
        Usage::Large(block) => {
            survey.used_bytes += block.end - block.start;
            found(
                memory,
                Block { start: block.start, bytes: block.end - block.start, kind: Kind::PLAIN },
            );
        }
        Usage::Cached => survey.count_spare(memory, pages.clone()),
        Usage::Retained => {}
        Usage::Broken => return survey.count_break(bytes),
    }
    survey.claim(pages);
}

/// Each `base_block_t` starts with its size, and describes the rest of itself that is unused.
fn metadata_in(memory: &mut Memory, ranges: &Ranges) -> Ranges {
    let mut blocks = Vec::new();
    for range in ranges.iter() {
        for start in
            (range.start.next_multiple_of(HUGE_PAGE)..range.end).step_by(HUGE_PAGE as usize)
        {
            let [bytes, _, _, unused, unused_bytes] = memory.words(start);
            if bytes % HUGE_PAGE == 0
                && bytes <= range.end - start
                && unused.checked_add(unused_bytes) == Some(start + bytes)
            {
                blocks.push(start..start + bytes);
            }
        }
    }
    Ranges::from_iter(blocks)
}
