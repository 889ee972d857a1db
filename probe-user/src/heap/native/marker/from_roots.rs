//! Finds the pointers in roots, and gives each to a holder by name.

use super::{FIRST, Marker, Source};
use crate::heap::{
    allocator::Block,
    memory::{Memory, PAGE},
    native::{
        mark::NodeId,
        roots::{Name, Rank, Root, variable_at},
    },
};

/// Words without a symbol are one array while they are this close, and point to blocks of one size.
const ARRAY_GAP: u64 = 4096;
/// After this many holders without a symbol in one file, sizes no longer keep words apart.
const MAX_UNNAMED: usize = 1024;

impl Marker<'_> {
    /// Marks all that the roots reach.
    pub fn mark_from(&mut self, memory: &mut Memory, roots: &[Root]) {
        for rank in Rank::ALL {
            roots
                .iter()
                .filter(|root| root.rank == rank)
                .for_each(|root| self.scan_root(memory, root));
            if rank == Rank::Uncollectable && self.blocks[FIRST].has_uncollectable() {
                self.hold_all(FIRST, rank, |_, block| block.kind.is_uncollectable());
            }
            if rank == Rank::Runtime {
                for hub in std::mem::take(&mut self.hubs_met) {
                    let source = self.source_for(rank);
                    self.offer(hub, source);
                }
            }
            self.drain(memory);
        }
    }

    fn scan_root(&mut self, memory: &mut Memory, root: &Root) {
        // The holder of the last pointer: its node, where it ends, and for an array its blocks' size.
        let mut last: Option<(NodeId, u64, Option<u64>)> = None;
        let mut unnamed = 0;
        let mut offer = |marker: &mut Self, address: u64, pointer: u64| {
            let target = marker.blocks.iter().rev().find_map(|blocks| blocks.around(pointer));
            if target.is_none() && !marker.could_be_newer(pointer) {
                return;
            }
            if root.rank == Rank::Anonymous
                && target.is_some_and(|(_, it)| starts_section(&it, pointer))
            {
                return;
            }
            let bytes = target.map_or(0, |(_, block)| block.bytes);
            let (node, end, size) = match (last, &root.name) {
                (Some(last @ (_, end, None)), _) if address < end => last,
                (Some((node, end, Some(size))), _)
                    if address < end && (size == bytes || unnamed > MAX_UNNAMED) =>
                {
                    (node, address + ARRAY_GAP, Some(size))
                }
                (_, Name::Fixed(name)) => {
                    (marker.paths.holder(name, root.rank, root.has_path), u64::MAX, None)
                }
                (_, Name::Variables(image)) => {
                    let (name, end) = variable_at(image, address);
                    let node = marker.paths.holder(&name, root.rank, true);
                    unnamed += usize::from(end.is_none());
                    // An array starts with two pointers side by side.
                    end.map_or((node, address + 16, Some(bytes)), |end| (node, end, None))
                }
            };
            last = Some((node, end, size));
            // A language's containers are all of one size, so one inside another would pass for a cursor.
            if marker.offer(pointer, Source { is_opaque: root.is_opaque, ..Source::bare(node) })
                && root.rank > Rank::Runtime
                && let Some((index, _)) = target
            {
                marker.paths.enter(node, index, bytes);
            }
        };
        let bounds = self.bounds.clone();
        root.registers.iter().for_each(|&register| offer(self, 0, register));
        for range in &root.ranges {
            memory.scan(range.clone(), |start, words| {
                let words =
                    (start..).step_by(8).zip(words).filter(|(_, word)| bounds.contains(word));
                words.for_each(|(address, &word)| offer(self, address, word));
            });
        }
    }
}

/// Boehm lists the sections of its heap in anonymous memory, which does not hold their first objects.
fn starts_section(block: &Block, pointer: u64) -> bool {
    block.kind.collected.is_some()
        && !block.kind.is_slot()
        && block.bytes < PAGE
        && pointer.is_multiple_of(PAGE)
}
