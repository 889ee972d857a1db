//! The threads' caches. Each arena has a ring of descriptors, which lead to arrays of `cache_bin_t`.

use std::collections::BTreeSet;

use crate::heap::{memory::Memory, regions::Ranges};

/// An arena's ring starts within this much of it, after its statistics.
const ARENA_HEAD_BYTES: u64 = 16 << 10;
const MAX_ARENAS: usize = 4096;
const MAX_CACHES: usize = 1 << 16;
const BIN_BYTES: u64 = 24;
const MAX_BINS: u64 = 80;
/// So many bins in a row tell an array of them.
const TELLING_BINS: usize = 8;

/// A stack that grows down. Of its ends only the low 16 bits are kept.
#[derive(Clone, Copy)]
struct Bin {
    head: u64,
    full: u16,
    empty: u16,
}

impl Bin {
    fn cached_bytes(self) -> u16 {
        self.empty.wrapping_sub(self.head as u16)
    }
}

/// The bins of an array, as long as each one's stack starts where the one before ends.
fn bins(memory: &mut Memory, array: u64) -> impl Iterator<Item = Bin> {
    let mut end = None;
    (0..MAX_BINS).map_while(move |index| {
        let [head, _, marks] = memory.words(array.wrapping_add(index * BIN_BYTES));
        let bin = Bin { head, full: (marks >> 16) as u16, empty: (marks >> 32) as u16 };
        let room = bin.empty.wrapping_sub(bin.full);
        let is_next = end.replace(bin.empty).is_none_or(|end| end == bin.full);
        (is_next && room > 0 && bin.cached_bytes() <= room && (head | u64::from(room)) % 8 == 0)
            .then_some(bin)
    })
}

/// The array of bins of each thread.
pub fn rings(memory: &mut Memory, variables: &Ranges, metadata: &Ranges) -> Vec<u64> {
    let is_arena = |_, word: u64| word.is_multiple_of(64) && metadata.holds(word, ARENA_HEAD_BYTES);
    let mut arrays = BTreeSet::new();
    for (_, arena) in memory.find(variables, MAX_ARENAS, is_arena) {
        let head = arena..arena + ARENA_HEAD_BYTES;
        let is_address = |_, word: u64| word.is_multiple_of(8) && word >> 20 != 0;
        for (_, mut descriptor) in memory.find(std::slice::from_ref(&head), usize::MAX, is_address)
        {
            while arrays.len() < MAX_CACHES {
                let [next, _, array] = memory.words(descriptor);
                if bins(memory, array).take(TELLING_BINS).count() < TELLING_BINS
                    || !arrays.insert(array)
                {
                    break;
                }
                descriptor = next;
            }
        }
    }
    Vec::from_iter(arrays)
}

/// The blocks in one thread's cache.
pub fn entries(memory: &mut Memory, array: u64) -> Vec<u64> {
    let stack = |bin: Bin| bin.head..bin.head.saturating_add(bin.cached_bytes().into());
    let stacks = Vec::from_iter(bins(memory, array).map(stack));
    memory.find(&stacks, usize::MAX, |_, _| true).into_iter().map(|(_, block)| block).collect()
}
