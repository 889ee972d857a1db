//! Marks the blocks that roots reach, as a conservative collector would: any word that points into a
//! block holds it.
//!
//! It goes level by level, each in the order of addresses, so that a wide structure is read in a row.

mod from_names;
mod from_roots;
mod objects;

use std::ops::Range;

use rustc_hash::FxHashSet;

use super::{
    bits::Bits,
    blocks::{Blocks, Cursor},
    links::{Links, MAX_POINTERS},
    mark::{Mark, NodeId},
    paths::Paths,
    roots::Rank,
    types::Types,
};
use crate::heap::{
    allocator::Block,
    language::Object,
    memory::{Memory, PAGE},
    regions::Ranges,
};

/// A level with more than one block in this many is found by its marks, and needs no list. So
/// there are at most this many such levels.
const LISTED_SHARE: usize = 32;
const LEAST_LISTED: usize = if cfg!(test) { 4 } else { 1 << 14 };
const MAX_STRAYS: usize = 1 << 20;
/// How far beyond its ends a heap is taken to grow while it is read.
const GROWTH: u64 = 1 << 32;
/// A pass over this many pages takes as long as a few lone reads.
const PAGES_A_LONE_READ: u64 = 8;

/// Parts that several objects share, or that the walk lacks, may be read for this much beyond the heap's size.
const SPARE_PART_BYTES: u64 = 256 << 20;

/// Which walk found a block.
pub const FIRST: usize = 0;
pub const NEWER: usize = 1;

pub struct Marker<'a> {
    /// Only the first are counted, except in a traced heap. The newer are followed for what they lead to.
    pub blocks: [Blocks; 2],
    pub paths: Paths,
    pub types: Types<'a>,
    /// Pointers to where a block may have been allocated since the walk, and where each was found.
    pub strays: Vec<(u64, NodeId)>,
    /// All that could be a pointer into the heap, and the memory within that which is no heap.
    bounds: Range<u64>,
    foreign: Ranges,
    /// An address in each pending block, unless there are too many.
    level: Vec<u64>,
    has_overflowed: bool,
    links: Links,
    /// After how many lone reads the links are worth a pass, and the size of the heap.
    links_due: Option<(u64, u64)>,
    /// Blocks that a language's variables do not hold, and those of them that they have led to.
    hubs: Bits,
    hubs_met: FxHashSet<u64>,
    /// Whether the program frees any of the blocks itself.
    pub has_manual: bool,
    /// How much more may be read of parts that are not their objects' own blocks.
    shared_part_bytes: u64,
}

/// Where a pointer was found.
#[derive(Clone, Copy)]
pub struct Source {
    pub node: NodeId,
    /// Of its block, if it is in one.
    pub bytes: u64,
    /// The collector does not look at it, so it holds only what is not collected.
    pub is_opaque: bool,
}

impl Source {
    pub fn bare(node: NodeId) -> Self {
        Self { node, bytes: 0, is_opaque: false }
    }

    fn within(block: &Block, node: NodeId) -> Self {
        Self { node, bytes: block.bytes, is_opaque: block.kind.is_opaque() }
    }
}

impl<'a> Marker<'a> {
    pub fn new(blocks: Blocks, types: Types<'a>) -> Self {
        Self {
            has_manual: blocks.has_manual(),
            hubs: Bits::default(),
            hubs_met: FxHashSet::default(),
            shared_part_bytes: SPARE_PART_BYTES,
            blocks: [blocks, Blocks::default()],
            paths: Paths::default(),
            types,
            strays: Vec::new(),
            bounds: 0..0,
            foreign: Ranges::default(),
            level: Vec::new(),
            has_overflowed: false,
            links: Links::default(),
            links_due: None,
        }
    }

    /// `own` is the allocators' memory, and `foreign` what is known to be something else.
    pub fn set_bounds(&mut self, own: &Ranges, foreign: Ranges) {
        let (start, end) =
            (own.first().map_or(0, |it| it.start), own.last().map_or(0, |it| it.end));
        // Small numbers are too common to be kept as strays.
        self.bounds =
            if start > 2 * GROWTH { start - GROWTH } else { start }..end.saturating_add(GROWTH);
        self.foreign = foreign;
    }

    pub fn allow_links(&mut self, memory: &Memory, heap_bytes: u64) {
        self.shared_part_bytes += heap_bytes;
        self.links_due =
            Some((memory.lone_reads + heap_bytes / PAGE / PAGES_A_LONE_READ, heap_bytes));
    }

    pub fn forget_links(&mut self) {
        (self.links, self.links_due) = Default::default();
    }

    fn read_links(&mut self, memory: &mut Memory, heap_bytes: u64) {
        let (blocks, mut pointers) = (&self.blocks[FIRST], Vec::new());
        let (mut links, mut cursor) = (Links::new(blocks.len(), heap_bytes), Cursor::default());
        while let Some((index, block)) = blocks.step(&mut cursor).filter(|_| !links.is_full()) {
            if blocks.mark(index) == Mark::Unseen && block.bytes <= PAGE {
                let (type_id, object) = self.types.read(memory, &block);
                if object.as_ref().is_some_and(|it| it.is_hub || it.has_parts()) {
                    continue;
                }
                pointers.clear();
                for range in self.fields(&block, object.as_ref()) {
                    memory.scan(range, |_, words| {
                        let leads_on = |&&word: &&u64| {
                            self.bounds.contains(&word)
                                && !block.contents().contains(&word)
                                && self.foreign.around(word).is_none()
                        };
                        pointers.extend(words.iter().filter(leads_on).take(MAX_POINTERS + 1));
                    });
                }
                links.add(index, type_id, &pointers);
            }
        }
        self.links = links;
    }

    /// Gives the blocks that pass a test to the holder that stands for a rank.
    pub fn hold_all(
        &mut self,
        walk: usize,
        rank: Rank,
        mut test: impl FnMut(Mark, &Block) -> bool,
    ) {
        let (source, mut cursor) = (self.source_for(rank), Cursor::default());
        while let Some((index, block)) = self.blocks[walk].step(&mut cursor) {
            if test(self.blocks[walk].mark(index), &block) {
                self.claim(walk, index, block.start, source);
            }
        }
    }

    fn source_for(&mut self, rank: Rank) -> Source {
        Source::bare(self.paths.holder(&rank.name(), rank, rank != Rank::Garbage))
    }

    fn could_be_newer(&self, pointer: u64) -> bool {
        self.strays.len() < MAX_STRAYS
            && self.bounds.contains(&pointer)
            && self.foreign.around(pointer).is_none()
    }

    /// Says whether the pointer has made a block pending.
    #[inline]
    pub fn offer(&mut self, pointer: u64, source: Source) -> bool {
        let found = |walk: usize| Some((walk, self.blocks[walk].find(pointer)?));
        let Some((walk, (index, kind))) = found(NEWER).or_else(|| found(FIRST)) else {
            if self.could_be_newer(pointer)
                && self.strays.last().is_none_or(|&(last, _)| last != pointer)
            {
                self.strays.push((pointer, source.node));
            }
            return false;
        };
        !(source.is_opaque && kind.collected.is_some()) && self.claim(walk, index, pointer, source)
    }

    /// The node that has a block, and whether it needs no counting.
    #[inline]
    fn state(&self, walk: usize, index: usize) -> (Option<NodeId>, bool) {
        match self.blocks[walk].mark(index) {
            Mark::Unseen => (None, walk == NEWER && !self.types.is_traced),
            Mark::Free | Mark::Suspect { .. } => (None, true),
            Mark::Pending { from, is_counted } => (Some(from), is_counted),
            Mark::Held(node) => (Some(node), true),
        }
    }

    #[inline]
    fn claim(&mut self, walk: usize, index: usize, address: u64, source: Source) -> bool {
        let (owner, is_counted) = self.state(walk, index);
        if let Some(owner) = owner.filter(|&it| self.paths.rank(it) <= self.paths.rank(source.node))
        {
            if walk == FIRST {
                self.paths.meet(source.node, source.bytes, owner, index);
            }
            return false;
        }
        if walk == FIRST && self.hubs.has(index) && self.paths.rank(source.node) < Rank::Runtime {
            self.hubs_met.insert(address);
            return false;
        }
        self.blocks[walk].set(index, Mark::Pending { from: source.node, is_counted });
        if self.level.len() < LEAST_LISTED.max(self.blocks[FIRST].len() / LISTED_SHARE) {
            self.level.push(address);
        } else {
            self.has_overflowed = true;
        }
        true
    }

    /// Reads the pending blocks, and those that they lead to.
    pub fn drain(&mut self, memory: &mut Memory) {
        let mut level = Vec::new();
        while !self.level.is_empty() {
            if let Some((_, bytes)) = self.links_due.take_if(|(due, _)| memory.lone_reads > *due) {
                self.read_links(memory, bytes);
            }
            level.clear();
            std::mem::swap(&mut level, &mut self.level);
            if std::mem::take(&mut self.has_overflowed) {
                for walk in [FIRST, NEWER] {
                    let mut cursor = Cursor::default();
                    while let Some((index, block)) = self.blocks[walk].step(&mut cursor) {
                        self.visit(memory, walk, index, &block);
                    }
                }
                continue;
            }
            level.sort_unstable();
            for &address in &level {
                for walk in [FIRST, NEWER] {
                    if let Some((index, block)) = self.blocks[walk].around(address) {
                        self.visit(memory, walk, index, &block);
                    }
                }
            }
        }
    }

    #[inline]
    fn visit(&mut self, memory: &mut Memory, walk: usize, index: usize, block: &Block) {
        let Mark::Pending { from, is_counted } = self.blocks[walk].mark(index) else { return };
        let known = self.links.of(index);
        let (type_id, object) =
            known.map_or_else(|| self.types.read(memory, block), |(type_id, _)| (type_id, None));
        if walk == FIRST && object.as_ref().is_some_and(|it| it.is_hub) {
            self.hubs.insert(index);
            if !is_counted && self.paths.rank(from) < Rank::Runtime {
                self.hubs_met.insert(block.start);
                return self.blocks[walk].set(index, Mark::Unseen);
            }
        }
        if !is_counted && self.paths.rank(from) != Rank::Garbage {
            self.types.count(type_id, block);
        }
        let node = self.paths.child(from, type_id, self.types.is_class(type_id));
        self.blocks[walk].set(index, Mark::Held(node));
        let source = Source::within(block, node);
        if let Some((_, pointers)) = known {
            for pointer in pointers.into_iter().take_while(|&pointer| pointer != 0) {
                self.offer(pointer, source);
            }
            return;
        }
        let fields = self.fields(block, object.as_ref());
        if let Some(object) = object.filter(Object::has_parts) {
            self.take_parts(memory, (block, type_id, node), object.parts);
        }
        fields.into_iter().for_each(|range| self.scan(memory, range, source, |_| true));
    }

    #[inline]
    pub fn scan_block(
        &mut self,
        memory: &mut Memory,
        block: &Block,
        node: NodeId,
        is_wanted: impl Fn(u64) -> bool,
    ) {
        let object = self.types.object(memory, block);
        for range in self.fields(block, object.as_ref()) {
            self.scan(memory, range, Source::within(block, node), &is_wanted);
        }
    }

    #[inline]
    fn scan(
        &mut self,
        memory: &mut Memory,
        range: Range<u64>,
        source: Source,
        is_wanted: impl Fn(u64) -> bool,
    ) {
        let (start, span) = (self.bounds.start, self.bounds.end - self.bounds.start);
        memory.scan(range, |_, words| {
            for &word in
                words.iter().filter(|&&word| word.wrapping_sub(start) < span && is_wanted(word))
            {
                self.offer(word, source);
            }
        });
    }
}
