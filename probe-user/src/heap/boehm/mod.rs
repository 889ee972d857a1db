//! The Boehm-Demers-Weiser collector. Its index of heap blocks is found by its shape.
//!
//! It keeps no record of which objects in a heap block are allocated, so all of them count as in use,
//! as they do for `GC_get_free_bytes`. Those that are free, or garbage, come out as unreachable.

#[cfg(test)]
mod tests;

use std::ops::Range;

use anyhow::{Context, Result};

use super::{
    allocator::{Advice, Allocator, Block, Collected, Found, Kind, Survey},
    memory::{Memory, PAGE},
    regions::Ranges,
};

/// `HBLKSIZE`
const HEAP_BLOCK: u64 = 4096;
const GRANULE: u64 = 16;
/// A `bottom_index` has a header for each of this many heap blocks, then its two links and its key.
const INDEX_ENTRIES: u64 = 1024;
const INDEX_LINKS: u64 = INDEX_ENTRIES * 8;
const INDEX_BYTES: u64 = INDEX_LINKS + 32;
const MAX_INDEXES: usize = 1 << 20;
const MAX_CANDIDATES: usize = 1 << 16;
const MAX_KEY: u64 = 1 << 26;
/// An incremental collector protects its heap, so an object up to this size need not be writable.
const MAX_PROTECTED_BYTES: u64 = 64 << 20;
// `hb_flags`
const WAS_UNMAPPED: u8 = 2;
const FREE_BLK: u8 = 4;

pub struct Boehm {
    /// Any one of the list. None is ever freed.
    index: u64,
    /// `GC_arrays`, where that has a symbol. Its free lists hold nothing.
    own_variables: Range<u64>,
}

/// `struct hblkhdr`
struct Header {
    block: u64,
    kind: Collected,
    flags: u8,
    /// Of each object, or of the whole if it is free.
    bytes: u64,
}

impl Header {
    fn at(memory: &mut Memory, address: u64) -> Self {
        let [_, _, block, small_fields, bytes, descriptor] = memory.words(address);
        let kind = match (small_fields as u8, descriptor) {
            (0, _) => Collected::Atomic,
            (1, _) => Collected::Normal,
            (2, _) => Collected::Uncollectable,
            (3, 0) => Collected::AtomicUncollectable,
            (number, _) => Collected::Other(number),
        };
        Self { block, kind, flags: (small_fields >> 8) as u8, bytes }
    }

    fn whole_bytes(&self) -> u64 {
        self.bytes.checked_next_multiple_of(HEAP_BLOCK).unwrap_or(0)
    }

    fn is_sound(&self, start: u64, writable: &Ranges) -> bool {
        let (bytes, is_large) = (self.whole_bytes(), self.bytes > HEAP_BLOCK / 2);
        let has_objects = self.block == start && (is_large || self.bytes.is_multiple_of(GRANULE));
        bytes > 0
            && (bytes <= MAX_PROTECTED_BYTES || writable.holds(start, bytes))
            && (self.flags & FREE_BLK != 0 || has_objects)
    }
}

/// The headers of an index, with the addresses of their heap blocks. A small entry is no header,
/// but the distance back to the start of a large object.
fn headers(memory: &mut Memory, index: u64) -> Vec<(u64, u64)> {
    let first_block = memory.word(index + INDEX_LINKS + 16) % MAX_KEY * INDEX_ENTRIES * HEAP_BLOCK;
    let entries = index..index + INDEX_LINKS;
    let headers = memory.find(std::slice::from_ref(&entries), usize::MAX, |_, it| it >= HEAP_BLOCK);
    headers
        .into_iter()
        .map(|(at, header)| (first_block + (at - index) / 8 * HEAP_BLOCK, header))
        .collect()
}

impl Boehm {
    pub fn find(
        memory: &mut Memory,
        variables: &Ranges,
        writable: &Ranges,
        own_variables: Range<u64>,
    ) -> Result<Self> {
        let mut last = 0;
        let could_be_index = |_, word: u64| {
            std::mem::replace(&mut last, word) != word
                && word.is_multiple_of(8)
                && writable.holds(word, INDEX_BYTES)
        };
        let candidates = memory.find(variables, MAX_CANDIDATES, could_be_index);
        let index = candidates.into_iter().map(|(_, index)| index).find(|&index| {
            (1..MAX_KEY).contains(&memory.word(index + INDEX_LINKS + 16))
                && (headers(memory, index).into_iter().take(16))
                    .any(|(block, header)| Header::at(memory, header).block == block)
        });
        let index = index.context(
            "its index of heap blocks was not found: it has not allocated yet, or was built \
             with a layout that gcprobe does not know",
        )?;
        Ok(Self { index, own_variables })
    }

    /// The indexes on one side of the known one, while their keys go on in that direction.
    fn neighbours(&self, memory: &mut Memory, writable: &Ranges, link: usize) -> (Vec<u64>, bool) {
        let (mut indexes, mut fields) = (Vec::new(), memory.words::<3>(self.index + INDEX_LINKS));
        while fields[link] != 0 {
            let (index, key) = (fields[link], fields[2]);
            fields = memory.words(index.wrapping_add(INDEX_LINKS));
            let is_in_order = if link == 0 { key < fields[2] } else { fields[2] < key };
            if !is_in_order || !writable.holds(index, INDEX_BYTES) || indexes.len() == MAX_INDEXES {
                return (indexes, false);
            }
            indexes.push(index);
        }
        (indexes, true)
    }
}

impl Allocator for Boehm {
    fn name(&self) -> &'static str {
        "boehm"
    }

    fn advice(&self) -> Advice {
        let advice = "The collector unmaps what has stayed free for GC_UNMAP_THRESHOLD collections; \
            GC_gcollect_and_unmap() does so at once.";
        Advice { holes: advice, spare: advice }
    }

    fn walk(&self, memory: &mut Memory, writable: &Ranges, found: &mut Found) -> Result<Survey> {
        let [(above, is_whole_above), (below, is_whole_below)] =
            [0, 1].map(|link| self.neighbours(memory, writable, link));
        let breaks = u64::from(!is_whole_above) + u64::from(!is_whole_below);
        let mut survey = Survey { breaks, ..Survey::default() };
        // The headers point at every heap block, and must not count as holding them.
        let mut metadata = std::collections::BTreeSet::new();
        let mut end = 0;
        for index in below.into_iter().rev().chain([self.index]).chain(above) {
            for (start, address) in headers(memory, index) {
                if start >= end {
                    metadata.extend([address / PAGE, address.saturating_add(16) / PAGE]);
                    let mut header = Header::at(memory, address);
                    if !header.is_sound(start, writable) {
                        // Its page may have been read before the index was.
                        memory.refresh();
                        header = Header::at(memory, address);
                    }
                    end = start + count(memory, writable, start, &header, &mut survey, found);
                }
            }
        }
        for start in metadata.into_iter().map(|page| page * PAGE) {
            survey.claim(start..start.saturating_add(PAGE));
        }
        survey.claim(self.own_variables.clone());
        Ok(survey)
    }
}

/// Gives the bytes that the header covers.
fn count(
    memory: &mut Memory,
    writable: &Ranges,
    start: u64,
    header: &Header,
    survey: &mut Survey,
    found: &mut Found,
) -> u64 {
    let (bytes, is_free) = (header.whole_bytes(), header.flags & FREE_BLK != 0);
    if is_free && header.flags & WAS_UNMAPPED != 0 {
        return HEAP_BLOCK;
    }
    if !header.is_sound(start, writable) {
        survey.count_break(HEAP_BLOCK);
        return HEAP_BLOCK;
    }
    if is_free {
        survey.count_spare(memory, start..start + bytes);
    } else {
        let kind = Kind { collected: Some(header.kind), ..Kind::PLAIN };
        let object_bytes = header.bytes.next_multiple_of(GRANULE);
        for object in 0..(HEAP_BLOCK / object_bytes).max(1) {
            found(
                memory,
                Block { start: start + object * object_bytes, bytes: object_bytes, kind },
            );
        }
        survey.used_bytes += bytes;
    }
    survey.claim(start..start + bytes);
    bytes
}
