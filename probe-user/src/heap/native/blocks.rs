//! The blocks of a heap, by address, in about two bytes each and a bit for each granule.
//!
//! Neighbours form a segment, with a bit set where a block or a gap starts. The number of bits set up
//! to an address is the index of its block, and so of that block's [`Mark`].

use super::mark::Mark;
use crate::heap::allocator::{Block, Kind};

/// A block or a gap of this size ends a segment, which bounds the search for a block's ends.
const LARGE_BYTES: u64 = 16 << 10;
const MAX_SEGMENT_BYTES: u64 = 1 << 30;
/// All of a large block is one granule.
const WHOLE: u8 = 63;

#[derive(Default)]
pub struct Blocks {
    segments: Vec<Segment>,
    /// Of each segment, apart from the rest so that a search touches little memory.
    starts: Vec<u64>,
    bits: Vec<u64>,
    /// For each word of `bits`, how many are set before it in its segment.
    ranks: Vec<u32>,
    marks: Vec<u16>,
    last_found: std::cell::Cell<usize>,
}

struct Segment {
    start: u64,
    end: u64,
    first_word: usize,
    first_index: usize,
    /// The logarithm of its granule.
    shift: u8,
    kind: Kind,
}

#[derive(Default)]
pub struct Builder(Blocks);

impl Builder {
    #[inline]
    pub fn add(&mut self, block: Block) {
        let shift = match block.bytes {
            LARGE_BYTES.. => WHOLE,
            bytes if bytes.is_multiple_of(16) => 4,
            _ => 3,
        };
        let blocks = &mut self.0;
        let end_before = blocks.segments.last().filter(|last| {
            (last.shift, last.kind) == (shift, block.kind)
                && (last.end..last.end + LARGE_BYTES).contains(&block.start)
                && shift != WHOLE
                && (block.start - last.start).trailing_zeros() >= shift.into()
                && block.start - last.start < MAX_SEGMENT_BYTES
        });
        match end_before.map(|last| last.end) {
            Some(end) if end < block.start => blocks.push(end, block.start, Mark::Free),
            Some(_) => {}
            None => blocks.segments.push(Segment {
                start: block.start,
                end: block.start,
                first_word: blocks.bits.len(),
                first_index: blocks.marks.len(),
                shift,
                kind: block.kind,
            }),
        }
        blocks.push(block.start, block.end(), Mark::Unseen);
    }

    pub fn finish(self) -> Blocks {
        let mut blocks = self.0;
        blocks.segments.sort_unstable_by_key(|segment| segment.start);
        // Only a heap that changed or is corrupt has overlaps.
        blocks.segments.dedup_by(|next, kept| next.start < kept.end);
        blocks.starts = blocks.segments.iter().map(|segment| segment.start).collect();
        blocks
    }
}

impl Segment {
    /// The word and the bit for an address.
    fn place(&self, address: u64) -> (usize, u64) {
        let granule = (address - self.start) >> self.shift;
        (self.first_word + (granule / 64) as usize, granule % 64)
    }

    fn address(&self, word: usize, bit: u32) -> u64 {
        self.start + (((word - self.first_word) as u64 * 64 + u64::from(bit)) << self.shift)
    }
}

impl Blocks {
    /// Adds to the last segment.
    #[inline]
    fn push(&mut self, start: u64, end: u64, mark: Mark) {
        let Some(segment) = self.segments.last_mut() else { return };
        let ((word, bit), (last_word, _)) = (segment.place(start), segment.place(end - 1));
        let rank = (self.marks.len() - segment.first_index) as u32;
        while self.bits.len() <= last_word {
            self.ranks.push(rank + u32::from(self.bits.len() > word));
            self.bits.push(0);
        }
        self.bits[word] |= 1 << bit;
        self.marks.push(mark.pack());
        segment.end = end;
    }

    /// With the gaps.
    pub fn len(&self) -> usize {
        self.marks.len()
    }

    pub fn has_uncollectable(&self) -> bool {
        self.segments.iter().any(|segment| segment.kind.is_uncollectable())
    }

    /// Whether the program frees any of them itself.
    pub fn has_manual(&self) -> bool {
        self.segments.iter().any(|segment| segment.kind.collected.is_none())
    }

    #[inline]
    pub fn mark(&self, index: usize) -> Mark {
        Mark::unpack(self.marks[index])
    }

    #[inline]
    pub fn set(&mut self, index: usize, mark: Mark) {
        self.marks[index] = mark.pack();
    }

    #[inline]
    fn segment_around(&self, address: u64) -> Option<&Segment> {
        let is_around = |segment: &&Segment| (segment.start..segment.end).contains(&address);
        self.segments.get(self.last_found.get()).filter(is_around).or_else(|| {
            let place = self.starts.partition_point(|&start| start <= address).checked_sub(1)?;
            self.last_found.set(place);
            self.segments.get(place).filter(is_around)
        })
    }

    /// The index and the kind of the block around an address, unless it is free.
    #[inline]
    pub fn find(&self, address: u64) -> Option<(usize, Kind)> {
        let segment = self.segment_around(address)?;
        let (word, bit) = segment.place(address);
        let rank = self.ranks[word] + (self.bits[word] << (63 - bit)).count_ones();
        let index = segment.first_index + rank as usize - 1;
        (self.mark(index) != Mark::Free).then_some((index, segment.kind))
    }

    /// The same, with its extent.
    #[inline]
    pub fn around(&self, address: u64) -> Option<(usize, Block)> {
        let (index, kind) = self.find(address)?;
        let segment = self.segment_around(address)?;
        let (mut word, bit) = segment.place(address);
        let mut below = self.bits[word] & (u64::MAX >> (63 - bit));
        while below == 0 {
            word -= 1;
            below = self.bits[word];
        }
        let start = segment.address(word, below.ilog2());
        Some((index, Block { start, bytes: self.end_of(segment, start) - start, kind }))
    }

    #[inline]
    fn end_of(&self, segment: &Segment, start: u64) -> u64 {
        let ((mut word, bit), (last_word, _)) =
            (segment.place(start), segment.place(segment.end - 1));
        let mut above = self.bits[word] & (u64::MAX << bit << 1);
        while above == 0 && word < last_word {
            word += 1;
            above = self.bits[word];
        }
        if above == 0 { segment.end } else { segment.address(word, above.trailing_zeros()) }
    }

    /// The next block that is not free. Marks may change between steps.
    #[inline]
    pub fn step(&self, cursor: &mut Cursor) -> Option<(usize, Block)> {
        loop {
            let segment = self.segments.get(cursor.segment)?;
            if cursor.address <= segment.start {
                (cursor.address, cursor.index) = (segment.start, segment.first_index);
            }
            let (start, index) = (cursor.address, cursor.index);
            (cursor.address, cursor.index) = (self.end_of(segment, start), index + 1);
            cursor.segment += usize::from(cursor.address == segment.end);
            if self.mark(index) != Mark::Free {
                return Some((
                    index,
                    Block { start, bytes: cursor.address - start, kind: segment.kind },
                ));
            }
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (Mark, Block)> {
        let mut cursor = Cursor::default();
        std::iter::from_fn(move || self.step(&mut cursor).map(|(index, it)| (self.mark(index), it)))
    }
}

/// A place in the order of addresses.
#[derive(Default)]
pub struct Cursor {
    segment: usize,
    address: u64,
    index: usize,
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;
    use crate::heap::model::seeded;

    fn words() -> impl Strategy<Value = u64> {
        prop_oneof![1..9_u64, 1..300_u64, 2000..2100_u64].prop_map(|words| words * 8)
    }

    proptest! {
        #![proptest_config(seeded(256))]
        #[test]
        fn every_address_leads_to_its_block(
            shapes in vec((prop_oneof![3 => Just(0), 1 => words()], words(), any::<bool>()), 0..40),
            split in 0..40_usize,
        ) {
            let (mut all, mut end) = (Vec::new(), 4096);
            for (gap, bytes, is_doubled) in shapes {
                let bytes = bytes << u64::from(is_doubled);
                all.push(Block { start: end + gap, bytes, kind: Kind::PLAIN });
                end += gap + bytes;
            }
            let mut builder = Builder::default();
            let (low, high) = all.split_at(split.min(all.len()));
            high.iter().chain(low).for_each(|&block| builder.add(block));
            let blocks = builder.finish();

            prop_assert_eq!(&Vec::from_iter(blocks.iter().map(|(_, block)| block)), &all);
            let mut indexes = std::collections::BTreeSet::new();
            for block in &all {
                indexes.insert(blocks.find(block.start).unwrap().0);
                for address in [block.start - 1, block.start, block.start + block.bytes / 2, block.end()] {
                    let truth = all.iter().find(|it| (it.start..it.end()).contains(&address));
                    prop_assert_eq!(blocks.around(address).map(|(_, it)| it), truth.copied());
                }
            }
            prop_assert_eq!(indexes.len(), all.len());
        }
    }
}
