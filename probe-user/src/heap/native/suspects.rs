//! The blocks that the first look did not reach.

use super::{
    blocks::{Blocks, Cursor},
    mark::{FINGERPRINT_MASK, Mark},
    types::Types,
};
use crate::heap::{allocator::Block, memory::Memory};

const SLOT_BYTES: u64 = 1024;
const SLOTS: u64 = 1 << 21;

/// Roughly where they are, in few enough bits to stay in a CPU's cache.
pub struct Suspects {
    slots: Vec<u64>,
    pub has_any: bool,
}

impl Suspects {
    /// It also counts them by type, and marks each with its fingerprint.
    pub fn among(memory: &mut Memory, blocks: &mut Blocks, types: &mut Types) -> Self {
        let mut suspects = Self { slots: vec![0; SLOTS as usize / 64], has_any: false };
        let mut cursor = Cursor::default();
        while let Some((index, block)) = blocks.step(&mut cursor) {
            if blocks.mark(index) == Mark::Unseen {
                let type_id = types.of(memory, &block);
                types.count(type_id, &block);
                blocks.set(
                    index,
                    Mark::Suspect { fingerprint: fingerprint(memory, &block), is_in_use: false },
                );
                for slot in
                    (block.start / SLOT_BYTES..=block.end() / SLOT_BYTES).take(SLOTS as usize)
                {
                    suspects.slots[(slot % SLOTS / 64) as usize] |= 1 << (slot % 64);
                }
                suspects.has_any = true;
            }
        }
        suspects
    }

    #[inline]
    pub fn may_be_at(&self, address: u64) -> bool {
        let slot = address / SLOT_BYTES % SLOTS;
        self.slots[slot as usize / 64] >> (slot % 64) & 1 == 1
    }
}

pub fn fingerprint(memory: &mut Memory, block: &Block) -> u16 {
    let mix =
        |hash: u64, word: &u64| (hash.rotate_left(23) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let mut hash = 0;
    memory.scan(block.contents(), |_, words| hash = words.iter().fold(hash, mix));
    (hash >> 48) as u16 & FINGERPRINT_MASK
}
