//! From 3.2 on, an object's shape tells the names of its variables: each shape adds one to its parent's.

use super::symbols::Symbols;
use crate::heap::memory::Memory;

const NO_PARENT: u64 = 0xffff_ffff;
/// The higher bits of an object's shape are flags.
const INDEX_MASK: u64 = (1 << 19) - 1;
/// Ruby makes more than this many as it starts.
const SAMPLED_SHAPES: u64 = 32;
const MAX_VARIABLES: usize = 4096;

#[derive(Clone, Copy)]
pub struct Shapes {
    list: u64,
    version: [u32; 2],
}

struct Shape {
    id: u64,
    parent: u64,
    /// With its own.
    variables: u64,
}

impl Shapes {
    /// Among addresses that may be the list's.
    pub fn find(memory: &mut Memory, symbols: &Symbols, candidates: &[u64]) -> Option<Self> {
        let mut lists = candidates.iter().map(|&list| Self { list, version: symbols.forms.0 });
        lists.find(|shapes| {
            if shapes.shape(memory, 0).parent != NO_PARENT {
                return false;
            }
            let adds_one = |&index: &u64| {
                let shape = shapes.shape(memory, index);
                shape.parent < index
                    && shapes.shape(memory, shape.parent).variables + 1 == shape.variables
                    && symbols.name_of_id(memory, shape.id).is_some()
            };
            (1..SAMPLED_SHAPES).filter(adds_one).count() >= 4
        })
    }

    fn shape(&self, memory: &mut Memory, index: u64) -> Shape {
        let bytes = if self.version < [3, 3] { 32 } else { 40 };
        let [_, id, third, fourth] = memory.words(self.list.wrapping_add(bytes * index));
        match self.version < [4, 0] {
            true => Shape { id, parent: fourth >> 32, variables: third & 0xffff_ffff },
            false => Shape { id, parent: fourth & 0xffff_ffff, variables: fourth >> 32 & 0xffff },
        }
    }

    /// How many variables an object with these flags has.
    pub fn count(&self, memory: &mut Memory, flags: u64) -> u64 {
        self.shape(memory, flags >> 32 & INDEX_MASK).variables
    }

    /// The ID and the place of each variable of an object with these flags.
    pub fn variables(&self, memory: &mut Memory, flags: u64) -> Vec<(u64, u64)> {
        let (mut index, mut variables) = (flags >> 32 & INDEX_MASK, Vec::new());
        for _ in 0..MAX_VARIABLES {
            let shape = self.shape(memory, index);
            if shape.parent >= index {
                break;
            }
            if self.shape(memory, shape.parent).variables + 1 == shape.variables {
                variables.push((shape.id, shape.variables - 1));
            }
            index = shape.parent;
        }
        variables
    }
}
