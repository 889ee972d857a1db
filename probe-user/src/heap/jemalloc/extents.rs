//! The extents that the tree leads to.

use std::ops::Range;

use super::{
    classes::{Quantum, slab_bytes},
    tree::{DESCRIPTOR_MASK, Tree},
};
use crate::heap::{memory::Memory, regions::Ranges};

/// The windows that decide how it was built.
const TELLING_WINDOWS: usize = 64;
/// A large block starts a random number of these into its extent.
const CACHE_LINE: u64 = 64;
/// In a descriptor.
const BITMAP: u64 = 64;
/// `extent_state_t`
const ACTIVE: u64 = 0;
const DIRTY: u64 = 1;
const MUZZY: u64 = 2;

#[derive(Clone, Copy, Debug)]
pub struct ExtentMap {
    tree: Tree,
    quantum: Quantum,
    /// What `cache_oblivious` adds to each large extent.
    padding: u64,
}

pub struct Extent {
    pub pages: Range<u64>,
    pub usage: Usage,
}

pub enum Usage {
    Slab(Slab),
    Large(Range<u64>),
    /// Free, with pages that may still be resident.
    Cached,
    /// Free, and given back.
    Retained,
    /// Its fields do not agree, as happens while it changes hands.
    Broken,
}

pub struct Slab {
    pub class_bytes: u64,
    regions: u64,
    /// A bit is set for each region that is free.
    free: Vec<u64>,
}

/// `edata_t`
struct Descriptor {
    bits: u64,
    address: u64,
    pages: Range<u64>,
    bitmap: u64,
}

impl Descriptor {
    /// What a leaf's entry points to.
    fn of(memory: &mut Memory, entry: u64, page_bytes: u64) -> Self {
        let [bits, address, size] = memory.words(entry & DESCRIPTOR_MASK);
        let [start, bytes] = [address, size].map(|it| it % (1 << 48) / page_bytes * page_bytes);
        Self {
            bits,
            address,
            pages: start..start + bytes,
            bitmap: (entry & DESCRIPTOR_MASK) + BITMAP,
        }
    }

    fn is_slab(&self) -> bool {
        self.bits >> 12 & 1 == 1
    }

    fn state(&self) -> u64 {
        self.bits >> 17 & 7
    }

    fn class(&self) -> u64 {
        self.bits >> 20 & 0xff
    }

    fn free_regions(&self, page_bytes: u64) -> u64 {
        (self.bits >> 28) % (page_bytes / 4)
    }

    /// A leaf's entry repeats some of an active extent's fields.
    fn is_active_as(&self, entry: u64) -> bool {
        (self.state(), entry >> 2 & 7) == (ACTIVE, ACTIVE)
            && (self.class(), self.is_slab()) == (entry >> 48, entry & 1 == 1)
            && !self.pages.is_empty()
    }
}

impl ExtentMap {
    pub fn find(memory: &mut Memory, variables: &[Range<u64>], writable: &Ranges) -> Option<Self> {
        let start_of = |memory: &mut Memory, entry, page_bytes| {
            let extent = Descriptor::of(memory, entry, page_bytes);
            (extent.is_active_as(entry) && writable.holds(extent.address, 1))
                .then_some(extent.pages.start)
        };
        Tree::find(memory, variables, writable, start_of, |memory, tree| {
            Self::of(tree, memory, writable)
        })
    }

    /// As the build under which most of its extents make sense, if they do under any.
    fn of(tree: Tree, memory: &mut Memory, writable: &Ranges) -> Option<Self> {
        let build = |quantum, padding| Self { tree, quantum, padding };
        let builds = [Quantum::Sixteen, Quantum::Eight]
            .map(|it| [build(it, tree.page_bytes()), build(it, 0)]);
        let mut windows = builds[0][0].windows(memory, writable);
        windows.truncate(TELLING_WINDOWS);
        let tried = builds.into_iter().flatten().map(|map| {
            let (mut all, mut broken) = (0, 0);
            for &window in &windows {
                for extent in map.extents(memory, writable, window) {
                    all += 1;
                    broken += usize::from(matches!(extent.usage, Usage::Broken));
                }
            }
            (map, broken, all)
        });
        let (map, broken, all) = tried.min_by_key(|&(_, broken, _)| broken)?;
        (broken * 4 < all).then_some(map)
    }

    pub fn windows(&self, memory: &mut Memory, writable: &Ranges) -> Vec<u64> {
        self.tree.windows(memory, writable)
    }

    /// Those that start in a window, in order.
    pub fn extents(&self, memory: &mut Memory, writable: &Ranges, window: u64) -> Vec<Extent> {
        let (mut extents, mut next_page) = (Vec::new(), window);
        for (page, entry) in self.tree.entries(memory, window) {
            if page < next_page {
                continue;
            }
            let extent = Descriptor::of(memory, entry, self.tree.page_bytes());
            if extent.pages.start == page && !extent.pages.is_empty() {
                let is_mapped = writable.holds(page, extent.pages.end - page);
                let usage = match extent.state() {
                    ACTIVE if is_mapped && extent.is_active_as(entry) => {
                        self.usage(memory, &extent)
                    }
                    ACTIVE => Usage::Broken,
                    DIRTY | MUZZY if is_mapped => Usage::Cached,
                    _ => Usage::Retained,
                };
                next_page = if is_mapped { extent.pages.end } else { page };
                extents.push(Extent { pages: page..next_page, usage });
            }
        }
        extents
    }

    fn usage(&self, memory: &mut Memory, extent: &Descriptor) -> Usage {
        let class_bytes = self.quantum.class_bytes(extent.class());
        let bytes = extent.pages.end - extent.pages.start;
        if extent.is_slab() {
            let (page_bytes, regions) = (self.tree.page_bytes(), bytes / class_bytes);
            let fits = class_bytes < 4 * page_bytes
                && bytes == slab_bytes(class_bytes, page_bytes)
                && extent.free_regions(page_bytes) <= regions;
            if !fits {
                return Usage::Broken;
            }
            let free =
                (0..regions.div_ceil(64)).map(|index| memory.word(extent.bitmap + 8 * index));
            return Usage::Slab(Slab { class_bytes, regions, free: free.collect() });
        }
        // Since 5.3.1 a large block is only rounded to pages, and so may fall short of its class.
        let size = bytes - self.padding;
        let fits = size <= class_bytes
            && size > self.quantum.class_bytes(extent.class().saturating_sub(1))
            && extent.address - extent.pages.start <= self.padding
            && extent.address.is_multiple_of(CACHE_LINE);
        if fits { Usage::Large(extent.address..extent.address + size) } else { Usage::Broken }
    }
}

impl Slab {
    /// By number.
    pub fn used_regions(&self) -> impl Iterator<Item = u64> {
        (0..self.regions)
            .filter(|region| self.free[*region as usize / 64] >> (region % 64) & 1 == 0)
    }
}
