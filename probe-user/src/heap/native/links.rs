//! The pointers in small blocks that are still to be reached, read in one pass.
//!
//! A list whose nodes are scattered can only be followed a node at a time, and a read costs as much for
//! one node as for a page of them. What does not fit in the budget is read that way all the same.

use super::types::TypeId;

/// Of the bytes in the heap's blocks, less what their index and marks take; or else the least.
const BUDGET_SHARE: u64 = 10;
const BYTES_A_BLOCK: u64 = 3;
const LEAST_BUDGET: u64 = 4 << 20;
const GROUP: usize = 32;
pub const MAX_POINTERS: usize = 4;
/// A word has a pointer, then its block's type, and last whether it ends that block's words.
const POINTER_BITS: u32 = crate::elf::arch::ADDRESS_BITS;
const TYPES: TypeId = 1 << (63 - POINTER_BITS);
const IS_LAST: u64 = 1 << 63;

#[derive(Default)]
pub struct Links {
    /// For each group of blocks, which of them are here, and where their words start.
    groups: Vec<(u32, u32)>,
    words: Vec<u64>,
    /// The block that was added last.
    latest: usize,
    max_words: usize,
}

impl Links {
    pub fn new(blocks: usize, heap_bytes: u64) -> Self {
        let budget = (heap_bytes / BUDGET_SHARE).saturating_sub(blocks as u64 * BYTES_A_BLOCK);
        let max_words = (budget.max(LEAST_BUDGET) / 8).min(u32::MAX.into()) as usize;
        Self { groups: vec![(0, 0); blocks.div_ceil(GROUP)], max_words, ..Self::default() }
    }

    pub fn is_full(&self) -> bool {
        self.words.len() >= self.max_words
    }

    /// It may leave the block out.
    pub fn add(&mut self, index: usize, type_id: TypeId, pointers: &[u64]) {
        let (members, start) = &mut self.groups[index / GROUP];
        let is_next = *members == 0 || self.latest / GROUP == index / GROUP && self.latest < index;
        if !is_next
            || type_id >= TYPES
            || pointers.len() > MAX_POINTERS
            || pointers.iter().any(|it| it >> POINTER_BITS != 0)
        {
            return;
        }
        if *members == 0 {
            *start = self.words.len() as u32;
        }
        *members |= 1 << (index % GROUP);
        self.latest = index;
        let (last, others) = pointers.split_last().unwrap_or((&0, &[]));
        self.words.extend(others);
        self.words.push(last | u64::from(type_id) << POINTER_BITS | IS_LAST);
    }

    /// A block's type and its pointers, followed by zeros.
    #[inline]
    pub fn of(&self, index: usize) -> Option<(TypeId, [u64; MAX_POINTERS])> {
        let &(members, start) =
            self.groups.get(index / GROUP).filter(|it| it.0 >> (index % GROUP) & 1 == 1)?;
        let before = (members & ((1 << (index % GROUP)) - 1)).count_ones() as usize;
        let words =
            self.words[start as usize..].split_inclusive(|word| word & IS_LAST != 0).nth(before)?;
        let pointer = |place: usize| words.get(place).map_or(0, |word| word % (1 << POINTER_BITS));
        Some(((words.last()? >> POINTER_BITS) as TypeId % TYPES, std::array::from_fn(pointer)))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::{collection::vec, prelude::*};

    use super::*;
    use crate::heap::model::seeded;

    proptest! {
        #![proptest_config(seeded(256))]
        #[test]
        fn a_block_comes_back_as_it_was_added_or_not_at_all(
            blocks in prop::collection::btree_map(0..300_usize, (0..70_000_u32, vec(1..1_u64 << POINTER_BITS, 0..6)), 0..200),
            split in 0..300_usize,
        ) {
            let mut links = Links::new(300, 0);
            for (&index, (type_id, pointers)) in blocks.range(split..).chain(blocks.range(..split)) {
                links.add(index, *type_id, pointers);
            }
            let fitting = blocks.iter().filter(|(_, (type_id, it))| *type_id < TYPES && it.len() <= MAX_POINTERS);
            let fitting = BTreeMap::from_iter(fitting);
            for index in 0..300 {
                let found = links.of(index).map(|(id, it)| (id, Vec::from_iter(it.into_iter().filter(|&it| it != 0))));
                let may_be_left_out = index / GROUP == split / GROUP && found.is_none();
                prop_assert!(may_be_left_out || found.as_ref() == fitting.get(&index).copied());
            }
        }
    }
}
