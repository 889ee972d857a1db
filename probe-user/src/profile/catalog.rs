//! The names that ticks refer to by number.
//!
//! Every table only grows, and an entry refers only to earlier entries. Text comes from the
//! target and is untrusted: pass it through `show::text` or a format's own escaping.

use std::{ops::Index, sync::Arc};

use anyhow::{Result, ensure};

pub type Name = Arc<str>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Catalog {
    pub runtimes: Vec<Runtime>,
    pub probes: Vec<Probe>,
    pub frames: Vec<Frame>,
    pub stacks: Vec<Stack>,
    pub sites: Vec<Site>,
    pub keys: Vec<Key>,
}

macro_rules! table {
    ($id:ident, $entry:ty, $field:ident) => {
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $id(pub u32);

        impl Index<$id> for Catalog {
            type Output = $entry;
            fn index(&self, id: $id) -> &$entry {
                &self.$field[id.0 as usize]
            }
        }

        impl $id {
            pub(super) fn is_in(self, catalog: &Catalog) -> bool {
                (self.0 as usize) < catalog.$field.len()
            }
        }
    };
}

table!(RuntimeId, Runtime, runtimes);
table!(ProbeId, Probe, probes);
table!(FrameId, Frame, frames);
table!(StackId, Stack, stacks);
table!(SiteId, Site, sites);
table!(KeyId, Key, keys);

/// An allocator, a collector or the loader.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Runtime {
    /// Short and lower case: `boehm`, `glibc`, `loader`.
    pub name: Name,
    pub advice: Advice,
}

/// What to try in one runtime, each a sentence or empty. It travels with the ticks so that
/// the findings need to know no runtime.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Advice {
    pub thrash: Name,
    pub explicit_collections: Name,
    pub allocation: Name,
    pub large_objects: Name,
    /// Objects under this size are not large in that sense.
    pub large_from_bytes: u64,
    pub leak: Name,
}

/// A probed function.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Probe {
    pub runtime: RuntimeId,
    pub function: Name,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Frame {
    /// Demangled; `libfoo.so+0x1a2b` where the code has no symbol.
    pub function: Name,
    pub file: Option<Name>,
    pub line: Option<u32>,
    /// The path of the executable or library.
    pub module: Option<Name>,
    /// The compiler merged this function into the next frame out.
    pub inlined: bool,
    pub kind: FrameKind,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum FrameKind {
    #[default]
    Program,
    /// Generic code between the program and its allocator, such as `operator new`, or an
    /// interpreter's own native frames. Never blamed while the stack has a `Program` frame.
    Wrapper,
    Allocator,
    Collector,
    Loader,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Stack {
    /// Innermost first, and never empty. A site's stack and a collection's trigger start at the
    /// caller of the allocator; a CPU sample's starts wherever the thread was.
    pub frames: Vec<FrameId>,
    /// The outermost frames are missing.
    pub truncated: bool,
}

/// One distinct call stack that allocates or looks something up.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Site {
    pub stack: StackId,
    pub probe: ProbeId,
    /// The function that the program called: `GC_malloc_atomic`, `dladdr`.
    pub api: Name,
    /// The allocated class, in runtimes that have one.
    pub type_name: Option<Name>,
}

/// What a lookup asked for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    pub name: Name,
    /// The library that was searched.
    pub library: Option<Name>,
}

impl Catalog {
    /// Adds the entries that a tick introduces. Call it before reading that tick.
    pub fn extend(&mut self, new: &Catalog) {
        self.runtimes.extend_from_slice(&new.runtimes);
        self.probes.extend_from_slice(&new.probes);
        self.frames.extend_from_slice(&new.frames);
        self.stacks.extend_from_slice(&new.stacks);
        self.sites.extend_from_slice(&new.sites);
        self.keys.extend_from_slice(&new.keys);
    }

    /// Checks that entries just added by `extend` refer only to entries that exist.
    pub fn check(&self, new: &Catalog) -> Result<()> {
        let stack_is_whole = |stack: &Stack| {
            !stack.frames.is_empty() && stack.frames.iter().all(|frame| frame.is_in(self))
        };
        ensure!(
            new.probes.iter().all(|probe| probe.runtime.is_in(self))
                && new.stacks.iter().all(stack_is_whole)
                && new.sites.iter().all(|site| site.stack.is_in(self) && site.probe.is_in(self)),
            "a name refers to one that was never given"
        );
        Ok(())
    }

    /// The frames of a stack, innermost first.
    pub fn frames_of(&self, stack: StackId) -> impl DoubleEndedIterator<Item = &Frame> + Clone {
        self[stack].frames.iter().map(|&frame| &self[frame])
    }

    /// The frame to blame: the first outside the allocator, the collector and generic wrappers.
    pub fn culprit(&self, stack: StackId) -> &Frame {
        let first = |kind| self.frames_of(stack).find(|frame| frame.kind == kind);
        first(FrameKind::Program)
            .or_else(|| first(FrameKind::Wrapper))
            .unwrap_or_else(|| &self[self[stack].frames[0]])
    }

    pub fn runtime_of(&self, site: SiteId) -> RuntimeId {
        self[self[site].probe].runtime
    }
}

impl Frame {
    /// The function of the row that takes whatever a bounded table has no room for, and calls
    /// seen too rarely in samples to be placed.
    pub const OTHER: &str = "(other)";
    /// The function of the row that takes calls whose events a full ring dropped.
    pub const LOST: &str = "(lost)";

    /// Whether this stands for many stacks, and so can't be blamed.
    pub fn is_placeholder(&self) -> bool {
        self.module.is_none() && [Self::OTHER, Self::LOST].contains(&&*self.function)
    }
}
