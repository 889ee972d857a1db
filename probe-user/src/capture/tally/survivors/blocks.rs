//! The sampled blocks of one process that nothing has shown to be freed.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Range,
};

use rustc_hash::FxHashMap;

use super::{Fingerprint, fingerprint::Likeness};
use crate::{profile::SiteId, runtimes::Object};

/// Each is read in every tick.
const MAX_BLOCKS: usize = 1024;

/// Who gives a block back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Pool {
    #[default]
    Malloc,
    Collected,
    /// `mmap` and `brk`.
    Mapped,
    /// Those of a runtime with an `ObjectReader`.
    Objects,
}

impl Pool {
    /// Those whose blocks are known best come first.
    pub const ALL: [Self; 4] = [Self::Mapped, Self::Malloc, Self::Collected, Self::Objects];
}

#[derive(Clone, Copy, Debug, Default)]
pub struct SampledBlock {
    pub site: SiteId,
    pub pool: Pool,
    pub address: u64,
    pub size: u64,
    pub born_ns: u64,
    /// glibc's header is before it.
    pub is_chunk: bool,
    /// `realloc` made it of another.
    pub is_resized: bool,
    pub object: Option<Object>,
}

impl SampledBlock {
    /// With glibc's header and alignment. Other allocators' sites are counted in heap bytes.
    pub fn heap_bytes(&self) -> u64 {
        if self.is_chunk { (self.size.saturating_add(23) & !15).max(32) } else { self.size }
    }
}

/// What was found at a block's address.
#[derive(Clone, Copy, Debug)]
pub enum Look {
    Contents(Fingerprint),
    /// Its allocator has it marked so.
    Free,
    /// No page is there.
    Absent,
    /// It can't be read without a fault.
    Unreadable,
}

pub struct Followed {
    pub block: SampledBlock,
    /// How many samples it stands for, after the table was thinned out.
    pub weight: f64,
    pub fingerprint: Option<Fingerprint>,
    /// How an object looked when it was new.
    pub first: Option<Fingerprint>,
    /// How often its contents were read from outside.
    pub looks: u32,
    pub has_changed: bool,
    /// It took the place of a block from before its window.
    pub is_replacement: bool,
    /// It has changed as it would if a later block had taken its place.
    pub is_suspect: bool,
}

#[derive(Default)]
pub struct FollowedBlocks(BTreeMap<u64, Followed>);

impl Followed {
    /// Says whether it may still be there. `peers` are other blocks of its site.
    pub fn look(&mut self, look: Look, peers: &VecDeque<Fingerprint>) -> bool {
        let now = match look {
            Look::Contents(now) => now,
            Look::Free => return false,
            Look::Absent => return self.looks == 0,
            Look::Unreadable => return true,
        };
        let likeness = self.fingerprint.map_or(Likeness::Same, |it| it.likeness(&now));
        self.has_changed |= likeness != Likeness::Same;
        self.is_suspect |= likeness != Likeness::Same
            && self.fingerprint.is_some_and(|it| it.loses_identity(&now, peers.iter()));
        (self.fingerprint, self.looks) = (Some(now), self.looks.saturating_add(1));
        // The kernel's copy, which the first look is set beside, may be of a block not yet filled in.
        likeness != Likeness::Different || self.looks == 1
    }
}

impl FollowedBlocks {
    pub fn insert(&mut self, block: SampledBlock, is_replacement: bool) -> &mut Followed {
        let new = Followed {
            block,
            weight: 1.0,
            fingerprint: None,
            first: None,
            looks: 0,
            has_changed: false,
            is_replacement,
            is_suspect: false,
        };
        self.0.entry(block.address).insert_entry(new).into_mut()
    }

    pub fn get(&mut self, address: u64) -> Option<&mut Followed> {
        self.0.get_mut(&address)
    }

    /// That very block, and no later one at its address.
    pub fn find(&mut self, block: &SampledBlock) -> Option<&mut Followed> {
        self.get(block.address).filter(|it| it.block.born_ns == block.born_ns)
    }

    pub fn forget(&mut self, block: &SampledBlock) {
        if self.find(block).is_some() {
            self.0.remove(&block.address);
        }
    }

    /// Takes out those that begin in a range.
    pub fn take(&mut self, addresses: Range<u64>) -> impl Iterator<Item = Followed> {
        let addresses = addresses.start..addresses.end.max(addresses.start);
        self.0.extract_if(addresses, |_, _| true).map(|(_, followed)| followed)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Followed> {
        self.0.values()
    }

    /// Makes room. The site with the most blocks has them paired by age, and one of each pair then
    /// stands for both, so that a rare site keeps all of its own.
    pub fn thin_out(&mut self, random: &mut fastrand::Rng) {
        while self.0.len() > MAX_BLOCKS {
            let mut by_site = FxHashMap::<SiteId, Vec<(u64, u64)>>::default();
            for Followed { block, .. } in self.0.values() {
                by_site.entry(block.site).or_default().push((block.born_ns, block.address));
            }
            let most = by_site.into_values().max_by_key(Vec::len);
            let Some(mut most) = most.filter(|blocks| blocks.len() > 1) else { return };
            most.sort_unstable();
            for &[(_, one), (_, other)] in most.as_chunks().0 {
                let bytes = |at| self.0[&at].weight * self.0[&at].block.size as f64;
                let (first, both) = (bytes(one), bytes(one) + bytes(other));
                let is_first = random.f64() * both < first;
                self.0.remove(if is_first { &other } else { &one });
                if let Some(kept) = self.get(if is_first { one } else { other }) {
                    kept.weight = both / kept.block.size.max(1) as f64;
                }
            }
        }
    }
}
