//! Marks from a language's globals and locals.
//!
//! A program has far more of those than there is room for holders. So a short look first weighs each
//! by what it leads to, and the heaviest keep their names.

use std::{cmp::Reverse, ops::Range};

use super::{FIRST, Marker};
use crate::heap::{
    language::Variable,
    memory::Memory,
    native::{
        bits::Bits,
        roots::{Rank, Root},
    },
};

const MAX_NAMED: usize = 3000;
const MAX_WITH_PATHS: usize = 256;
/// The look at one variable ends at this weight.
const ENOUGH_BYTES: u64 = 256 << 10;
/// The weight of a pointer to what may be newer than the walk, such as a table that has just grown.
const STRAY_BYTES: u64 = 32 << 10;

impl Marker<'_> {
    pub fn set_hubs(&mut self, hubs: &[u64]) {
        for (index, _) in hubs.iter().filter_map(|&hub| self.blocks[FIRST].find(hub)) {
            self.hubs.insert(index);
        }
    }

    pub fn mark_from_names(
        &mut self,
        memory: &mut Memory,
        globals: Vec<Variable>,
        locals: Vec<Variable>,
    ) {
        let ranked = |rank, all: Vec<Variable>| all.into_iter().map(move |it| Root::of(rank, it));
        let mut roots =
            Vec::from_iter(ranked(Rank::Global, globals).chain(ranked(Rank::Local, locals)));
        if roots.len() > MAX_WITH_PATHS {
            let weights = self.weigh(memory, &roots);
            let mut order = Vec::from_iter(0..roots.len());
            order.sort_by_key(|&place| Reverse(weights[place]));
            for (lighter, &place) in order.iter().enumerate().skip(MAX_WITH_PATHS) {
                roots[place].has_path = false;
                if lighter >= MAX_NAMED {
                    roots[place].forget_name();
                }
            }
            memory.refresh();
        }
        self.mark_from(memory, &roots);
    }

    /// The bytes that each root is the nearest to, up to about `ENOUGH_BYTES`.
    fn weigh(&mut self, memory: &mut Memory, roots: &[Root]) -> Vec<u64> {
        let mut scales = Scales { weights: vec![0; roots.len()], ..Scales::default() };
        for (place, root) in roots.iter().enumerate() {
            root.registers.iter().for_each(|&pointer| scales.meet(self, place, pointer));
            for range in &root.ranges {
                scales.scan(self, memory, place, range.clone());
            }
        }
        while !scales.level.is_empty() {
            let mut level = std::mem::take(&mut scales.level);
            level.sort_unstable();
            for (address, place) in level {
                let Some((_, block)) = self.blocks[FIRST].around(address) else { continue };
                scales.weights[place] += block.bytes;
                if scales.weights[place] >= ENOUGH_BYTES {
                    continue;
                }
                let object = self.types.object(memory, &block);
                if object.as_ref().is_some_and(|it| it.is_hub) {
                    continue;
                }
                for range in self.fields(&block, object.as_ref()) {
                    scales.scan(self, memory, place, range);
                }
                for part in object.into_iter().flat_map(|it| it.parts).flatten() {
                    let (block, range) =
                        (self.block_of(&part).map(|(.., block)| block), part.pointers);
                    let bytes = block.map_or(0, |it| it.bytes).max(range.end - range.start);
                    scales.weights[place] += bytes.min(ENOUGH_BYTES);
                    scales.scan(self, memory, place, range);
                }
            }
        }
        scales.weights
    }
}

#[derive(Default)]
struct Scales {
    weights: Vec<u64>,
    seen: Bits,
    /// An address in each block that is still to be read, and its root.
    level: Vec<(u64, usize)>,
}

impl Scales {
    fn scan(&mut self, marker: &Marker, memory: &mut Memory, root: usize, range: Range<u64>) {
        if self.weights[root] < ENOUGH_BYTES {
            memory.scan(range, |_, words| words.iter().for_each(|&it| self.meet(marker, root, it)));
        }
    }

    fn meet(&mut self, marker: &Marker, root: usize, pointer: u64) {
        match marker.blocks[FIRST].find(pointer) {
            Some((index, _)) if !marker.hubs.has(index) && self.seen.insert(index) => {
                self.level.push((pointer, root));
            }
            None if marker.could_be_newer(pointer) => {
                self.weights[root] = self.weights[root].max(STRAY_BYTES);
            }
            _ => {}
        }
    }
}
