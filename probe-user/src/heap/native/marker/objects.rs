//! Reads blocks whose language knows where they have pointers, and which buffers are theirs.

use std::ops::Range;

use super::{FIRST, Marker, NEWER, Source};
use crate::heap::{
    allocator::Block,
    language::{Object, Part},
    memory::Memory,
    native::{
        blocks::Cursor,
        mark::{Mark, NodeId},
        roots::Rank,
        types::TypeId,
    },
};

/// A table of this size takes long enough to read that it may be replaced meanwhile.
const LARGE_PART_BYTES: u64 = 64 << 10;
const MAX_TRIES: usize = 3;

impl Marker<'_> {
    #[inline]
    pub(super) fn fields(&self, block: &Block, object: Option<&Object>) -> [Range<u64>; 2] {
        match object {
            Some(object) => object.fields.clone(),
            None if block.kind.is_opaque() && !self.has_manual => [0..0, 0..0],
            None => [block.contents(), 0..0],
        }
    }

    /// With its walk and its index.
    pub(super) fn block_of(&self, part: &Part) -> Option<(usize, usize, Block)> {
        [NEWER, FIRST].into_iter().find_map(|walk| {
            let (index, block) = self.blocks[walk].around(part.start)?;
            (block.contents().start == part.start).then_some((walk, index, block))
        })
    }

    pub(super) fn take_parts(
        &mut self,
        memory: &mut Memory,
        (block, type_id, node): (&Block, TypeId, NodeId),
        mut parts: [Option<Part>; 3],
    ) {
        for _ in 0..MAX_TRIES {
            let sizes = parts.iter().flatten().map(|it| self.take_part(memory, it, type_id, node));
            if sizes.max().unwrap_or(0) < LARGE_PART_BYTES {
                return;
            }
            memory.refresh();
            let Some(now) = self.types.object(memory, block) else { return };
            let starts = |parts: &[Option<Part>; 3]| {
                parts.each_ref().map(|part| part.as_ref().map(|it| it.start))
            };
            if starts(&now.parts) == starts(&parts) {
                return;
            }
            parts = now.parts;
        }
    }

    /// Gives how many bytes it has read. The walk need not have seen the part.
    fn take_part(&mut self, memory: &mut Memory, part: &Part, owner: TypeId, node: NodeId) -> u64 {
        let (found, source) = (self.block_of(part), Source::bare(node));
        let mut taken = 0..0;
        if let Some((walk, index, block)) = found {
            let (holder, is_counted) = self.state(walk, index);
            // A stale pointer may have come first.
            let is_pending = matches!(self.blocks[walk].mark(index), Mark::Pending { .. });
            let yields = |holder| match self.paths.rank(holder).cmp(&self.paths.rank(node)) {
                std::cmp::Ordering::Equal => is_pending,
                order => order.is_gt(),
            };
            if holder.is_none_or(yields) {
                self.blocks[walk].set(index, Mark::Held(node));
                if !is_counted && self.paths.rank(node) != Rank::Garbage {
                    self.types.count_part(owner, &block);
                }
                taken = block.contents();
            }
        } else if self.blocks[FIRST].find(part.start).is_none() {
            self.offer(part.start, source);
        }
        let range = part.pointers.clone();
        let bytes = range.end - range.start;
        if range.start < taken.start || range.end > taken.end {
            let Some(left) = self.shared_part_bytes.checked_sub(bytes) else { return 0 };
            self.shared_part_bytes = left;
        }
        self.scan(memory, range, source, |_| true);
        bytes
    }

    /// Containers that nothing reaches are in cycles, or are kept by those.
    pub fn hold_cycles(&mut self, memory: &mut Memory) {
        let (source, mut cursor) = (self.source_for(Rank::Garbage), Cursor::default());
        while let Some((index, block)) = self.blocks[FIRST].step(&mut cursor) {
            if matches!(self.blocks[FIRST].mark(index), Mark::Suspect { .. })
                && self.types.object(memory, &block).is_some_and(|it| it.is_container)
            {
                self.claim(FIRST, index, block.start, source);
            }
        }
        self.drain(memory);
    }

    /// A pointer to a new block may have led to an old one of another size, whose place it has taken.
    /// So what holds the old one holds the new ones that overlap it.
    pub fn hold_successors(&mut self) {
        let mut cursor = Cursor::default();
        while let Some((index, old)) = self.blocks[FIRST].step(&mut cursor) {
            let Mark::Held(node) = self.blocks[FIRST].mark(index) else { continue };
            let mut at = old.start;
            if [at, old.end() - 1].iter().all(|&end| self.blocks[NEWER].find(end).is_none()) {
                continue;
            }
            // A large block was not mistaken for one of the many that fit in it.
            while at < old.end().min(old.start + LARGE_PART_BYTES) {
                let new = self.blocks[NEWER].around(at);
                if let Some((index, _)) = new {
                    self.claim(NEWER, index, at, Source::bare(node));
                }
                at = new.map_or(at + 8, |(_, block)| block.end());
            }
        }
    }
}
