//! Finds `main_arena` and `mp_`, and from them every arena and its heaps.

use std::ops::Range;

use anyhow::{Result, bail};
use rustc_hash::FxHashSet;

use super::{ALIGNMENT, FLAGS, SIZE};
use crate::heap::memory::{ADDRESS_LIMIT, Memory, PAGE};

pub const BINS: u64 = 127;
/// `HEAP_MAX_SIZE`: a heap of any arena but the main one is aligned to it.
const HEAP_ALIGNMENT: u64 = 64 << 20;
const MAX_ARENAS: usize = 8192;
const MAX_HEAPS: usize = 1 << 16;
const MAX_CANDIDATES: usize = 1 << 16;
/// In an arena's flags: it has had to leave `brk` for `mmap`.
const NONCONTIGUOUS: u64 = 2 << 32;
/// `DEFAULT_MMAP_MAX`
const DEFAULT_MAPPINGS: u64 = 65536;

/// What comes before `top` in `struct malloc_state`. The rest is the same in every version.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub top: u64,
    pub fastbins: u64,
}

/// From 2.27 on; up to 2.26; from 2.43 on.
pub const LAYOUTS: [Layout; 3] = [
    Layout { top: 96, fastbins: 10 },
    Layout { top: 88, fastbins: 10 },
    Layout { top: 8, fastbins: 0 },
];

impl Layout {
    /// The chunk that a bin stands in for: its two links are the bin. The first is the unsorted one.
    pub fn bin(self, index: u64) -> u64 {
        self.top + 16 * index
    }

    pub fn next(self) -> u64 {
        self.top + 16 + 16 * BINS + 16
    }

    pub fn system_mem(self) -> u64 {
        self.next() + 24
    }

    pub fn bytes(self) -> u64 {
        self.system_mem() + 16
    }
}

/// Where one copy of malloc has its state.
#[derive(Clone, Debug)]
pub struct Malloc {
    pub layout: Layout,
    pub main_arena: u64,
    /// The address of `mp_.mmapped_mem`, which `max_mmapped_mem` and `sbrk_base` follow.
    pub mmapped_mem: u64,
}

#[derive(Debug)]
pub struct Arena {
    pub address: u64,
    pub system_mem: u64,
    pub top: Range<u64>,
    /// Where it keeps the address of `top`.
    pub top_field: u64,
    /// Its runs of chunks. The first ends with `top`.
    pub heaps: Vec<Range<u64>>,
    /// Whether its heaps add up to `system_mem`.
    pub is_whole: bool,
}

impl Malloc {
    /// `None` if malloc has never been called.
    pub fn find(memory: &mut Memory, variables: &[Range<u64>]) -> Result<Option<Self>> {
        // The last bin is never used, and an empty bin is linked to itself.
        let empty_bins = memory.find(variables, MAX_CANDIDATES, |at, word| word == at - 16);
        let mut candidates = empty_bins.iter().flat_map(|&(_, bin)| {
            LAYOUTS.map(|layout| (layout, bin.wrapping_sub(layout.bin(BINS - 1))))
        });
        let Some((layout, main_arena)) =
            candidates.find(|&(layout, arena)| ring(memory, layout, arena).is_some())
        else {
            // Until then `next` is the only field that is set.
            let is_unused = |at, word| LAYOUTS.iter().any(|it| at - word == it.next());
            let looks_unused = |at, word| word < at && is_unused(at, word);
            let is_untouched = memory.find(variables, 1, |_, word| word != 0).is_empty();
            if is_untouched || !memory.find(variables, 1, looks_unused).is_empty() {
                return Ok(None);
            }
            bail!("its main arena was not found: it has a layout that gcprobe does not know");
        };
        if memory.word(main_arena) & NONCONTIGUOUS != 0 {
            bail!(
                "its main arena has left the program break, because brk failed or \
                 glibc.malloc.hugetlb is set, and keeps no list of its parts"
            );
        }
        // The heap may grow between the reading of its size and that of its top.
        for _ in 0..4 {
            if let Some(mmapped_mem) = parameters(memory, variables, layout, main_arena) {
                return Ok(Some(Self { layout, main_arena, mmapped_mem }));
            }
            memory.refresh();
        }
        bail!("its parameters do not agree with its main arena, which may be corrupt")
    }

    pub fn mmapped_bytes(&self, memory: &mut Memory) -> u64 {
        memory.word(self.mmapped_mem).min(ADDRESS_LIMIT)
    }

    /// `None` if their ring is broken.
    pub fn arenas(&self, memory: &mut Memory) -> Option<Vec<Arena>> {
        let addresses = ring(memory, self.layout, self.main_arena)?;
        let mut room = MAX_HEAPS;
        let read = |address| {
            let mut arena = self.arena(memory, address, room);
            for _ in 0..3 {
                if !arena.is_whole {
                    memory.refresh();
                    arena = self.arena(memory, address, room);
                }
            }
            room = room.saturating_sub(arena.heaps.len());
            arena
        };
        Some(addresses.into_iter().map(read).collect())
    }

    fn arena(&self, memory: &mut Memory, address: u64, max_heaps: usize) -> Arena {
        let (top, system_mem) = top_and_size(memory, self.layout, address);
        let mut arena = Arena {
            address,
            system_mem,
            top,
            top_field: address + self.layout.top,
            heaps: Vec::new(),
            is_whole: true,
        };
        if system_mem == 0 {
            arena.top = 0..0;
        } else if address == self.main_arena {
            let base = memory.word(self.mmapped_mem + 16).min(ADDRESS_LIMIT);
            arena.heaps.push(base.next_multiple_of(ALIGNMENT)..base + system_mem);
            arena.is_whole = arena.top.end.abs_diff(base + system_mem) < ALIGNMENT;
        } else {
            // The first heap has the arena right after its header.
            let header_bytes = address % HEAP_ALIGNMENT;
            let (mut heap, mut bytes) = (arena.top.start / HEAP_ALIGNMENT * HEAP_ALIGNMENT, 0);
            let mut seen = FxHashSet::default();
            while heap != 0 && seen.insert(heap) && arena.heaps.len() < max_heaps {
                let [owner, previous, size] = memory.words(heap);
                if owner != address || size > HEAP_ALIGNMENT || heap % HEAP_ALIGNMENT != 0 {
                    break;
                }
                let own = if previous == 0 { self.layout.bytes() } else { 0 };
                let start = (heap + header_bytes + own).next_multiple_of(ALIGNMENT);
                arena.heaps.push(start..heap + size);
                (heap, bytes) = (previous, bytes + size);
            }
            let ends_with_top = arena.heaps.first().is_some_and(|it| it.end == arena.top.end);
            arena.is_whole = bytes == system_mem && ends_with_top;
        }
        arena
    }
}

fn top_and_size(memory: &mut Memory, layout: Layout, arena: u64) -> (Range<u64>, u64) {
    let system_mem = memory.word(arena + layout.system_mem()).min(ADDRESS_LIMIT >> 8);
    let top = memory.word(arena + layout.top).min(ADDRESS_LIMIT);
    (top..top + (memory.word(top + SIZE) & !FLAGS).min(system_mem), system_mem)
}

/// Every arena, if `next` leads from this one through arenas of its kind and back.
fn ring(memory: &mut Memory, layout: Layout, main_arena: u64) -> Option<Vec<u64>> {
    let (mut arenas, mut arena) = (Vec::new(), main_arena);
    while arenas.len() < MAX_ARENAS && arena < ADDRESS_LIMIT {
        let last_bin = arena + layout.bin(BINS - 1);
        let is_owner = |memory: &mut Memory| memory.word(arena - arena % HEAP_ALIGNMENT) == arena;
        if memory.words(last_bin + 16) != [last_bin; 2] || arena != main_arena && !is_owner(memory)
        {
            return None;
        }
        arenas.push(arena);
        arena = memory.word(arena + layout.next());
        if arena == main_arena {
            return Some(arenas);
        }
    }
    None
}

/// `mp_` has the address at which the main heap starts.
fn parameters(
    memory: &mut Memory,
    variables: &[Range<u64>],
    layout: Layout,
    main_arena: u64,
) -> Option<u64> {
    let (top, system_mem) = top_and_size(memory, layout, main_arena);
    let is_fitting = |memory: &mut Memory, mmapped_mem: u64| {
        let [bytes, most] = memory.words(mmapped_mem);
        bytes <= most && most < ADDRESS_LIMIT && (bytes | most) % PAGE == 0
    };
    if system_mem > 0 {
        let base = top.end.checked_sub(system_mem)?;
        let bases = memory.find(variables, MAX_CANDIDATES, |_, it| it.abs_diff(base) < ALIGNMENT);
        let mut places = bases.into_iter().map(|(at, _)| at - 16);
        // Four counts come before, of which one is the limit on mappings.
        return places.find(|&at| is_fitting(memory, at) && memory.words(at - 24) != [0; 3]);
    }
    // Without a main heap, only that limit marks it. Since 2.35 it is the lower half of its word.
    let is_limit =
        |word: u64| word >> 32 == DEFAULT_MAPPINGS || word as u32 as u64 == DEFAULT_MAPPINGS;
    let limits = memory.find(variables, MAX_CANDIDATES, |_, word| is_limit(word));
    limits.into_iter().map(|(at, _)| at + 16).find(|&at| {
        let [base, tcache_bins] = memory.words(at + 16);
        is_fitting(memory, at) && base == 0 && (1..=128).contains(&tcache_bins)
    })
}
