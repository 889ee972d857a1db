//! What a language's runtime adds to its allocator's blocks: their classes, and roots with names.

use std::ops::Range;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::{allocator::Block, memory::Memory};

pub type ClassId = u32;
/// The block in use around an address.
pub type BlockAt<'a> = dyn Fn(u64) -> Option<Block> + 'a;

pub trait Language {
    /// Whether dead objects stay until a collection. Otherwise most are freed at once.
    fn is_traced(&self) -> bool;

    /// Read before the heap's walk, which so has their objects. By its end a variable may point to
    /// a newer one, such as the head of a list, and other holders may get to the rest first.
    fn early_globals(&mut self, _: &mut Memory) -> Vec<Variable> {
        Vec::new()
    }

    /// Read after the heap's walk.
    fn roots(&mut self, memory: &mut Memory, block_at: &BlockAt) -> Result<Roots>;

    /// `None` for a block of no known class. Any of its words may be a pointer.
    fn object(&mut self, _: &mut Memory, _: &Block) -> Option<Object> {
        None
    }

    fn class_name(&self, _: ClassId) -> &str {
        ""
    }

    /// What makes the reading less sure, once it is over.
    fn doubts(&self, _: &mut Memory) -> Vec<String> {
        Vec::new()
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Object {
    pub class: ClassId,
    /// Where its own block may have pointers that keep something alive.
    pub fields: [Range<u64>; 2],
    pub parts: [Option<Part>; 3],
    /// It may be in a cycle, and so be garbage although nothing has freed it.
    pub is_container: bool,
    /// As for [`Roots::hubs`].
    pub is_hub: bool,
}

impl Object {
    pub fn has_parts(&self) -> bool {
        self.parts.iter().any(Option::is_some)
    }
}

/// A buffer of one object, such as a list's items. Its bytes count for that object's class.
#[derive(Clone, Debug, PartialEq)]
pub struct Part {
    /// As the allocator returned it.
    pub start: u64,
    pub pointers: Range<u64>,
}

impl Part {
    /// It begins with this many words that may be pointers.
    pub fn words(start: u64, count: u64) -> Option<Self> {
        let end = start.checked_add(count.checked_mul(8)?)?;
        (start != 0).then_some(Self { start, pointers: start..end })
    }
}

#[derive(Default)]
pub struct Roots {
    /// Of two that point to one object, the first holds it.
    pub globals: Vec<Variable>,
    pub locals: Vec<Variable>,
    /// What the runtime keeps for itself. It needs no name.
    pub runtime: Variable,
    /// Blocks from which nearly everything can be reached, such as modules and classes. Globals and
    /// locals do not hold them, or one holder would get the whole heap through a pointer back.
    pub hubs: Vec<u64>,
    /// A block of malloc that the runtime has set aside for buffers. It counts as free, and holds nothing.
    pub scratch: Option<u64>,
    /// No other memory keeps a collected object alive.
    pub are_all: bool,
}

#[derive(Clone, Default)]
pub struct Variable {
    pub name: String,
    pub pointers: Vec<u64>,
    /// Memory in which any word may be a pointer.
    pub ranges: Vec<Range<u64>>,
}

/// Beyond this many, a runtime's variables go without names.
pub const MAX_VARIABLES: usize = 1 << 19;

impl Roots {
    /// Has each global hold what it pointed to earlier too.
    pub fn add_earlier(&mut self, globals: &[Variable]) {
        let earlier = FxHashMap::from_iter(globals.iter().map(|it| (&it.name, &it.pointers)));
        for global in &mut self.globals {
            let pointers = earlier.get(&global.name).filter(|&&it| *it != global.pointers);
            global.pointers.extend(pointers.into_iter().copied().flatten());
        }
    }
}

impl Variable {
    pub fn new(name: String, pointer: u64) -> Self {
        Self { name, pointers: vec![pointer], ranges: Vec::new() }
    }
}

/// What else a table of names has may be a user's data.
pub fn is_identifier(name: &str) -> bool {
    name.starts_with(|it: char| !it.is_numeric())
        && name.chars().all(|it| it.is_alphanumeric() || it == '_')
}
