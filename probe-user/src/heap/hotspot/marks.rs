//! A bit for each 8 bytes of the parts of a heap where something has been marked.

use std::ops::Range;

const WORDS: usize = 512;
const PART_BYTES: u64 = WORDS as u64 * 64 * 8;

/// Every address that it is given is within its heap.
pub struct Marks {
    start: u64,
    parts: Vec<Option<Box<[u64; WORDS]>>>,
}

impl Marks {
    pub fn new(heap: &Range<u64>) -> Self {
        let parts = vec![None; (heap.end - heap.start).div_ceil(PART_BYTES) as usize];
        Self { start: heap.start, parts }
    }

    #[inline]
    fn place(&mut self, address: u64) -> (&mut u64, u64) {
        let offset = address - self.start;
        let part =
            self.parts[(offset / PART_BYTES) as usize].get_or_insert_with(|| [0; WORDS].into());
        (&mut part[(offset % PART_BYTES / 512) as usize], 1 << (offset / 8 % 64))
    }

    /// Says whether it was unmarked.
    #[inline]
    pub fn insert(&mut self, address: u64) -> bool {
        let (word, bit) = self.place(address);
        let is_new = *word & bit == 0;
        *word |= bit;
        is_new
    }

    pub fn remove(&mut self, address: u64) {
        let (word, bit) = self.place(address);
        *word &= !bit;
    }

    pub fn clear(&mut self) {
        self.parts.fill(None);
    }

    /// Unmarks a range whose ends are multiples of 512 bytes into the heap, and gives what was marked.
    pub fn take(&mut self, range: Range<u64>) -> Vec<u64> {
        let (mut marked, end) = (Vec::new(), self.start + self.parts.len() as u64 * PART_BYTES);
        for first in (range.start..range.end.min(end)).step_by(512) {
            let mut bits = std::mem::take(self.place(first).0);
            while bits != 0 {
                marked.push(first + 8 * u64::from(bits.trailing_zeros()));
                bits &= bits - 1;
            }
        }
        marked
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::{collection::vec, prelude::*};

    use super::*;
    use crate::heap::model::seeded;

    proptest! {
        #![proptest_config(seeded(64))]
        #[test]
        fn they_are_a_set(words in vec(0..100_000_u64, 0..200), from in 0..1500_u64, count in 0..900_u64) {
            let (start, mut set) = (1 << 30, BTreeSet::new());
            let mut marks = Marks::new(&(start..start + 800_000));
            for address in words.iter().chain(&words).map(|word| start + 8 * word) {
                prop_assert_eq!(marks.insert(address), set.insert(address));
            }
            let range = start + 512 * from..start + 512 * (from + count);
            prop_assert_eq!(marks.take(range.clone()), Vec::from_iter(set.range(range.clone()).copied()));
            for address in set {
                prop_assert_eq!(marks.insert(address), range.contains(&address));
            }
        }
    }
}
