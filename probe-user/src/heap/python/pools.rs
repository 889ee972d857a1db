//! pymalloc. Its pools are found by their headers, so it needs no symbols and covers every interpreter.

use anyhow::Result;

use crate::heap::{
    allocator::{Advice, Allocator, Block, Found, Kind, Survey},
    memory::Memory,
    regions::Ranges,
};

const HEADER_BYTES: u64 = 48;
const SIZE_STEP: u64 = 16;
const SIZE_CLASSES: u64 = 32;
pub const MAX_POOL_BYTES: u64 = 16 << 10;
/// Of a pool that changes while it is read.
const MAX_TRIES: usize = 3;

pub struct Pools {
    pub pool_bytes: u64,
}

struct Pool {
    start: u64,
    block_bytes: u64,
    used: u64,
    /// How many blocks have ever been in use or in its free list.
    carved: u64,
    first_free: u64,
}

/// A bit for each block of a pool.
type Free = [u64; (MAX_POOL_BYTES / SIZE_STEP / 64) as usize];

impl Pools {
    /// Their size is that of the pool around a small object. With `PYTHONMALLOC=malloc` there is none.
    pub fn around(memory: &mut Memory, object: u64) -> Self {
        let small = Self { pool_bytes: 4 << 10 };
        let fits = small.pool(memory, object - object % small.pool_bytes).is_some();
        if fits { small } else { Self { pool_bytes: MAX_POOL_BYTES } }
    }

    fn pool(&self, memory: &mut Memory, start: u64) -> Option<Pool> {
        let [count, first_free, _, _, indexes, offsets] = memory.words(start);
        let (size_class, next, last) = (indexes >> 32, offsets & 0xffff_ffff, offsets >> 32);
        let block_bytes = (size_class + 1) * SIZE_STEP;
        let (used, carved_bytes) = (count & 0xffff_ffff, next.checked_sub(HEADER_BYTES)?);
        let carved = carved_bytes / block_bytes;
        (size_class < SIZE_CLASSES
            && last + block_bytes == self.pool_bytes
            && next <= self.pool_bytes
            && carved_bytes.is_multiple_of(block_bytes)
            && (used.max(1)..).contains(&carved))
        .then_some(Pool { start, block_bytes, used, carved, first_free })
    }

    /// A pool whose free list never makes sense counts as full.
    fn settled(&self, memory: &mut Memory, start: u64) -> Option<(Pool, Option<Free>)> {
        for _ in 1..MAX_TRIES {
            let pool = self.pool(memory, start)?;
            if let Some(free) = pool.free(memory) {
                return Some((pool, Some(free)));
            }
            memory.refresh();
        }
        let pool = self.pool(memory, start)?;
        let free = pool.free(memory);
        Some((pool, free))
    }
}

impl Pool {
    /// `None` unless its list has just the blocks that its count leaves.
    fn free(&self, memory: &mut Memory) -> Option<Free> {
        if self.used == 0 {
            return Some([u64::MAX; _]);
        }
        let (mut free, mut link) = (Free::default(), self.first_free);
        for _ in self.used..self.carved {
            let offset = link.checked_sub(self.start + HEADER_BYTES)?;
            let index = offset / self.block_bytes;
            (offset.is_multiple_of(self.block_bytes) && index < self.carved).then_some(())?;
            free[index as usize / 64] |= 1 << (index % 64);
            link = memory.word(link);
        }
        (link == 0).then_some(free)
    }
}

impl Allocator for Pools {
    fn name(&self) -> &'static str {
        "pymalloc"
    }

    fn advice(&self) -> Advice {
        Advice {
            holes: "New objects of the same sizes will fill them. To lower the peak that left them, \
                work on large inputs in pieces, or in a child process.",
            spare: "It gives an arena back only when no object is left in it.",
        }
    }

    fn walk(&self, memory: &mut Memory, writable: &Ranges, found: &mut Found) -> Result<Survey> {
        let mut survey = Survey::default();
        let mut starts = writable.aligned(self.pool_bytes);
        while let Some(start) = starts.next_resident(memory) {
            let Some((pool, free)) = self.settled(memory, start) else { continue };
            let range = start..start + self.pool_bytes;
            survey.claim(range.clone());
            if pool.used == 0 {
                survey.count_spare(memory, range);
                continue;
            }
            survey.breaks += u64::from(free.is_none());
            let (free, bytes) = (free.unwrap_or_default(), pool.block_bytes);
            for index in 0..pool.carved {
                if free[index as usize / 64] >> (index % 64) & 1 == 1 {
                    survey.count_free_slots(1, bytes);
                } else {
                    let start = start + HEADER_BYTES + index * bytes;
                    found(memory, Block { start, bytes, kind: Kind::PLAIN });
                    survey.used_bytes += bytes;
                }
            }
        }
        Ok(survey)
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;
    use crate::heap::model::{Model, damages, seeded};

    const ARENA: u64 = 0x7f00_0000_0000;

    /// Each pool has a size class, and says which of its blocks are in use.
    fn build(pools: &[(u64, Vec<bool>)]) -> (Model, Ranges, Vec<Block>) {
        let (model, mut used) = (Model::default(), Vec::new());
        for (start, (class, blocks)) in (ARENA..).step_by(MAX_POOL_BYTES as usize).zip(pools) {
            let (bytes, mut link, before) = ((class + 1) * SIZE_STEP, 0, used.len());
            for (start, &is_used) in (start + HEADER_BYTES..).step_by(bytes as usize).zip(blocks) {
                match is_used {
                    true => used.push(Block { start, bytes, kind: Kind::PLAIN }),
                    false => model.set(start, &[std::mem::replace(&mut link, start)]),
                }
            }
            let offsets =
                (MAX_POOL_BYTES - bytes) << 32 | (HEADER_BYTES + bytes * blocks.len() as u64);
            model.set(start, &[(used.len() - before) as u64, link, 0, 0, class << 32, offsets]);
        }
        (model, std::iter::once(ARENA..ARENA + (1 << 20)).collect(), used)
    }

    fn pools() -> impl Strategy<Value = Vec<(u64, Vec<bool>)>> {
        vec((0..SIZE_CLASSES, vec(any::<bool>(), 1..31)), 1..6)
    }

    proptest! {
        #![proptest_config(seeded(128))]

        #[test]
        fn a_walk_has_just_the_blocks_in_use(pools in pools()) {
            let (model, writable, used) = build(&pools);
            let (blocks, survey) = model.walk(&Pools::around(&mut model.memory(), ARENA + 64), &writable).unwrap();
            prop_assert_eq!((blocks, survey.breaks), (used, 0));
        }

        #[test]
        fn blocks_of_a_damaged_heap_stay_in_their_pools(pools in pools(), damages in damages()) {
            let (model, writable, _) = build(&pools);
            model.damage(&damages);
            let (blocks, survey) = model.walk(&Pools { pool_bytes: MAX_POOL_BYTES }, &writable).unwrap();
            let own = Ranges::from_iter(survey.own);
            prop_assert!(blocks.iter().all(|it| own.holds(it.start, it.bytes)));
        }
    }
}
