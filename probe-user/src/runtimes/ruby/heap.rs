//! Ruby's own count of what it has allocated, and what one page of free slots stands for.
//!
//! From 3.2 on there is a pool of pages for each size of slot, and from 3.3 on each pool counts its objects.

use super::allocator::Objspace;
use crate::runtimes::interpreter::Remote;

pub const SMALLEST_SLOT_BYTES: u64 = 40;
/// A shorter row of growing sizes could be chance.
const MIN_POOLS: usize = 4;
const MAX_OBJSPACE_BYTES: u64 = 1 << 16;

pub fn page_bytes(version: [u32; 2]) -> u64 {
    if version < [3, 2] { 16 << 10 } else { 64 << 10 }
}

/// A page, as a thread takes its free slots.
#[derive(Clone, Copy)]
pub struct Page {
    pub slot_bytes: u64,
    pub free_slots: u64,
}

impl Page {
    /// `None` unless its first word describes a page of that size.
    pub fn new(word: u64, page_bytes: u64) -> Option<Self> {
        let [slot_bytes, slots, free_slots, _] =
            std::array::from_fn(|index| word >> (16 * index) & 0xffff);
        let fills_page = (page_bytes * 3 / 4..=page_bytes).contains(&(slot_bytes * slots));
        (fills_page && slot_bytes.is_multiple_of(8) && free_slots <= slots)
            .then_some(Self { slot_bytes, free_slots })
    }
}

pub enum Tally {
    ByPool(Vec<Pool>),
    /// One count of objects of any size, at this offset. It is multiplied by the mean size of the
    /// slots that were seen lately.
    Mixed {
        offset: u16,
        objects: u64,
        bytes: f64,
        seen_slots: f64,
        seen_bytes: f64,
    },
}

#[derive(Default)]
pub struct Pool {
    slot_bytes: u64,
    /// Of its count of objects.
    offset: u16,
    /// That count and the count of collections, when a new collection was last noticed.
    anchor: (u64, u64),
    objects_per_collection: f64,
}

impl Tally {
    /// `None` if the running Ruby's objspace is not as its code suggests.
    pub fn find(objspace: Remote, layout: &Objspace, version: [u32; 2]) -> Option<Self> {
        let offset = u16::try_from(layout.objects?).ok()?;
        if version < [3, 3] {
            let seen_bytes = SMALLEST_SLOT_BYTES as f64;
            return Some(Self::Mixed {
                offset,
                objects: 0,
                bytes: 0.0,
                seen_slots: 1.0,
                seen_bytes,
            });
        }
        let bytes = objspace.bytes(0, layout.count as u64, MAX_OBJSPACE_BYTES)?;
        let words = Vec::from_iter(bytes.as_chunks().0.iter().map(|it| u64::from_ne_bytes(*it)));
        pools(&words, usize::from(offset) / 8).map(Self::ByPool)
    }

    /// The bytes of all the slots that have been allocated.
    pub fn read(&mut self, objspace: Remote, collections: u64) -> Option<u64> {
        match self {
            Self::ByPool(pools) => pools.iter_mut().try_fold(0u64, |sum, pool| {
                let objects = objspace.word(pool.offset)?;
                pool.update(objects, collections);
                sum.checked_add(objects.checked_mul(pool.slot_bytes)?)
            }),
            Self::Mixed { offset, objects, bytes, seen_slots, seen_bytes } => {
                let now = objspace.word(*offset)?;
                let new = now.checked_sub(std::mem::replace(objects, now))?;
                *bytes += new as f64 * *seen_bytes / *seen_slots;
                let kept = (*seen_slots * 0.8).max(1.0) / *seen_slots;
                (*seen_slots, *seen_bytes) = (*seen_slots * kept, *seen_bytes * kept);
                Some(bytes.round() as u64)
            }
        }
    }

    /// How many of a page's free slots will be used. A collection takes back what is left of the
    /// last page, half on average. So of `f` slots, in a pool that uses `u` between collections:
    ///
    ///     min(u, f · u / (u + f/2))
    pub fn slots_used(&mut self, Page { slot_bytes, free_slots }: Page) -> u64 {
        let free = free_slots as f64;
        match self {
            Self::ByPool(pools) => match pools.iter().find(|it| it.slot_bytes == slot_bytes) {
                Some(pool) => {
                    let used = pool.objects_per_collection.max(1.0);
                    used.min(free * used / (used + free / 2.0)).ceil() as u64
                }
                None => free_slots,
            },
            Self::Mixed { seen_slots, seen_bytes, .. } => {
                *seen_slots += free;
                *seen_bytes += free * slot_bytes as f64;
                free_slots
            }
        }
    }
}

impl Pool {
    fn update(&mut self, objects: u64, collections: u64) {
        let new_objects = objects.saturating_sub(self.anchor.0) as f64;
        match collections.saturating_sub(self.anchor.1) {
            0 => self.objects_per_collection = self.objects_per_collection.max(new_objects),
            new => {
                self.objects_per_collection = new_objects / new as f64;
                self.anchor = (objects, collections);
            }
        }
    }
}

/// The array whose first element holds the word `counter`, and whose elements each begin with a
/// larger size of slot.
fn pools(words: &[u64], counter: usize) -> Option<Vec<Pool>> {
    let arrays = (0..counter).flat_map(|start| {
        (counter - start + 1..64).map(move |stride| {
            let mut previous = 8;
            let sizes = words.iter().skip(start).step_by(stride).take_while(|&&size| {
                let smaller = std::mem::replace(&mut previous, size);
                size.is_multiple_of(8) && size > smaller && size <= 2 * smaller.max(32)
            });
            let pool = |(index, &slot_bytes): (usize, &u64)| {
                let offset = (8 * (counter + index * stride)) as u16;
                Pool { slot_bytes, offset, ..Pool::default() }
            };
            Vec::from_iter(sizes.enumerate().map(pool))
        })
    });
    arrays.max_by_key(Vec::len).filter(|pools| pools.len() >= MIN_POOLS)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn objspace(sizes: &[u64], stride: usize) -> Vec<u64> {
        let mut words = vec![0; 400];
        sizes.iter().enumerate().for_each(|(index, &size)| words[5 + index * stride] = size);
        words
    }

    #[test]
    fn pools_are_found_whatever_their_sizes_and_only_around_the_counter() {
        for (sizes, stride) in
            [(&[40, 80, 160, 320, 640][..], 18), (&[32, 40, 64, 80, 96, 128], 21)]
        {
            let found = pools(&objspace(sizes, stride), 9).unwrap();
            assert_eq!(Vec::from_iter(found.iter().map(|pool| pool.slot_bytes)), sizes);
            assert_eq!(usize::from(found[1].offset), 8 * (9 + stride));
            assert!(pools(&objspace(sizes, stride), 3).is_none());
        }
    }

    #[test]
    fn a_pool_that_is_seldom_used_is_not_charged_a_page_for_each_collection() {
        let mut pools = pools(&objspace(&[40, 80, 160, 320], 18), 9).unwrap();
        pools[0].update(10_000_000, 100);
        pools[1].update(300, 100);
        let mut tally = Tally::ByPool(pools);
        let used =
            [40, 80].map(|slot_bytes| tally.slots_used(Page { slot_bytes, free_slots: 800 }));
        assert_eq!(used, [797, 3]);
    }
}
