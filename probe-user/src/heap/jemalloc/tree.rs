//! The radix tree from pages to extents, `arena_emap_global`. Its shape depends on the width of
//! addresses and the size of pages that jemalloc was built for.

use std::ops::Range;

use crate::heap::{
    memory::{Memory, PAGE, TABLE_BYTES},
    regions::Ranges,
};

/// The addresses whose entries are read together.
pub const WINDOW_BYTES: u64 = TABLE_BYTES;
pub const DESCRIPTOR_MASK: u64 = (1 << 48) - 128;
const MAX_CANDIDATES: usize = 1 << 14;

#[derive(Clone, Copy, Debug)]
struct Shape {
    /// For each level below the root, the logarithm of the addresses that one of its nodes covers.
    spans: &'static [u32],
    entry_bytes: u64,
    page_bytes: u64,
}

/// For 48 bits, and for 57, where an entry has no room for its class beside its pointer. A build for
/// large pages also runs on small ones, so distributions make those wherever machines differ.
const SHAPES: [Shape; 4] = [
    Shape { spans: &[30], entry_bytes: 8, page_bytes: 4 << 10 },
    Shape { spans: &[42, 27], entry_bytes: 16, page_bytes: 4 << 10 },
    Shape { spans: &[31], entry_bytes: 8, page_bytes: 16 << 10 },
    Shape { spans: &[32], entry_bytes: 8, page_bytes: 64 << 10 },
];

#[derive(Clone, Copy, Debug)]
pub struct Tree {
    root: u64,
    shape: Shape,
}

impl Shape {
    /// The logarithm of the addresses that one slot of a node covers, and the slot's size.
    fn slot(self, level: usize) -> (u32, u64) {
        self.spans
            .get(level + 1)
            .map_or((self.page_bytes.ilog2(), self.entry_bytes), |&span| (span, 8))
    }

    fn offset(self, level: usize, address: u64) -> u64 {
        let (span, bytes) = self.slot(level);
        ((address % (1 << self.spans[level])) >> span) * bytes
    }

    /// As one word, in the form that it has for 48 bits.
    fn entry(self, memory: &mut Memory, at: u64) -> u64 {
        let [pointer, rest] = memory.words(at);
        if self.entry_bytes == 8 { pointer } else { pointer | rest & 31 | (rest >> 5 & 0xff) << 48 }
    }

    /// The start of an extent that is where this would lead to, if it is a node of that level.
    fn extent_under(
        self,
        memory: &mut Memory,
        writable: &Ranges,
        (level, node): (usize, u64),
        start_of: &impl Fn(&mut Memory, u64, u64) -> Option<u64>,
    ) -> Option<u64> {
        let bytes = self.offset(level, u64::MAX) + self.slot(level).1;
        (node.is_multiple_of(64) && writable.holds(node, bytes)).then_some(())?;
        first_pointers(memory, node..node + bytes).into_iter().find_map(|(at, word)| {
            let start = if level + 1 < self.spans.len() {
                self.extent_under(memory, writable, (level + 1, word), start_of)
            } else {
                let entry = self.entry(memory, at);
                start_of(memory, entry, self.page_bytes)
            };
            start.filter(|&start| self.offset(level, start) == at - node)
        })
    }
}

impl Tree {
    /// Its root is an array among the variables, from which entries lead to extents at the very
    /// addresses that they stand for. `start_of` gives the start of an entry's extent, if it is sound
    /// with pages of that size.
    ///
    /// One extent may fit several shapes, so this gives what `confirm` makes of the first that it takes.
    pub fn find<T>(
        memory: &mut Memory,
        variables: &[Range<u64>],
        writable: &Ranges,
        start_of: impl Fn(&mut Memory, u64, u64) -> Option<u64>,
        confirm: impl Fn(&mut Memory, Self) -> Option<T>,
    ) -> Option<T> {
        let could_be_node = |_, word: u64| word.is_multiple_of(64) && writable.holds(word, PAGE);
        let nodes = memory.find(variables, MAX_CANDIDATES, could_be_node);
        SHAPES.into_iter().find_map(|shape| {
            let tree = nodes.iter().find_map(|&(slot, node)| {
                let start = shape.extent_under(memory, writable, (0, node), &start_of)?;
                Some(Self { root: slot.wrapping_sub((start >> shape.spans[0]) * 8), shape })
            })?;
            confirm(memory, tree)
        })
    }

    pub fn page_bytes(&self) -> u64 {
        self.shape.page_bytes
    }

    /// Where the entries for the pages of a window are.
    fn slots(&self, memory: &mut Memory, window: u64) -> Option<Range<u64>> {
        let mut slot = self.root.wrapping_add((window >> self.shape.spans[0]) * 8);
        for level in 0..self.shape.spans.len() {
            let node = Some(memory.word(slot) % (1 << 48)).filter(|&node| node != 0)?;
            slot = node + self.shape.offset(level, window);
        }
        Some(slot..slot + WINDOW_BYTES / self.page_bytes() * self.shape.entry_bytes)
    }

    /// The start of each window that may have extents, in order.
    pub fn windows(&self, memory: &mut Memory, writable: &Ranges) -> Vec<u64> {
        let leaf_span = 1 << self.shape.spans[self.shape.spans.len() - 1];
        let mut windows = Vec::new();
        for range in writable.iter() {
            let mut window = range.start / WINDOW_BYTES * WINDOW_BYTES;
            while window < range.end {
                let Some(slots) = self.slots(memory, window) else {
                    window = (window / leaf_span + 1) * leaf_span;
                    continue;
                };
                if windows.last() != Some(&window) && memory.next_resident(slots).is_some() {
                    windows.push(window);
                }
                window += WINDOW_BYTES;
            }
        }
        windows
    }

    /// Each page of a window that has an entry, with it.
    pub fn entries(&self, memory: &mut Memory, window: u64) -> Vec<(u64, u64)> {
        let (slots, shape) = (self.slots(memory, window).unwrap_or_default(), self.shape);
        let is_entry = |at: u64, word| at.is_multiple_of(shape.entry_bytes) && is_pointer(at, word);
        let found = memory.find(std::slice::from_ref(&slots), usize::MAX, is_entry);
        let page = |at: u64| window + (at - slots.start) / shape.entry_bytes * shape.page_bytes;
        found.into_iter().map(|(at, _)| (page(at), shape.entry(memory, at))).collect()
    }
}

fn is_pointer(_: u64, word: u64) -> bool {
    word & DESCRIPTOR_MASK >= 1 << 16
}

/// The first of what may be a node. Few pages of a real one are read before they show.
fn first_pointers(memory: &mut Memory, node: Range<u64>) -> Vec<(u64, u64)> {
    let (mut found, mut at) = (Vec::new(), node.start);
    while found.len() < 64
        && let Some(start) = memory.next_resident(at..node.end)
    {
        at = ((start / PAGE + 1) * PAGE).min(node.end);
        found.extend(memory.find(std::slice::from_ref(&(start..at)), 64, is_pointer));
    }
    found
}
