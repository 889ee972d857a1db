//! The names that ticks refer to by number.
//!
//! Every table only grows, and an entry refers only to earlier entries. Text comes from the
//! target and is untrusted: pass it through `show::text` or a format's own escaping.

use std::{ops::Index, sync::Arc};

use anyhow::{Result, ensure};

pub type Name = Arc<str>;

/// A runtime's frame further out than this has called back into the program.
const MOST_ALLOCATOR_FRAMES: usize = 4;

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
    /// Its timed calls search for symbols or libraries, unlike those given to `--probe`.
    pub resolves_symbols: bool,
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
    pub long_pauses: Name,
    pub page_faults: Name,
    pub fragmentation: Name,
    /// For a collector that counts what its objects hold outside the heap.
    pub external_memory: Name,
}

impl Runtime {
    /// Only collectors have advice on thrashing, and all of them do.
    pub fn collects(&self) -> bool {
        !self.advice.thrash.is_empty()
    }
}

/// A probed function.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Probe {
    pub runtime: RuntimeId,
    pub function: Name,
}

impl Probe {
    /// The function through which Python makes even its integers. Any loop calls it millions of
    /// times a second, so a high rate there is no sign of trouble.
    pub const EVERY_OBJECT: &str = "PyObject_Malloc";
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
    /// Where a function without a name begins, which tells it from the others in its file.
    pub first_line: Option<u32>,
}

/// What the frames of one function have in common: its name, its module or script, and `first_line`.
pub type FunctionKey<'a> = (&'a Name, Option<&'a Name>, Option<u32>);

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
    /// In a library that the system installed. Its caller is blamed if that has a line to show.
    Library,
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
    /// The library that has it, or else the one that was searched.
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
        let frames = self.frames_of(stack);
        // A few frames without a name, called by an allocator in their file, are more of it.
        let is_inside = |it: &&Frame| it.kind == FrameKind::Allocator || it.is_stripped();
        let module = frames.clone().next().map(|it| &it.module);
        let inner = frames.clone().take(MOST_ALLOCATOR_FRAMES).take_while(is_inside);
        let is_allocator =
            |it: &Frame| it.kind == FrameKind::Allocator && Some(&it.module) == module;
        let skipped = (1..).zip(inner).filter(|(_, it)| is_allocator(it)).last();
        let outside = frames.clone().skip(skipped.map_or(0, |(count, _)| count));
        let mut own =
            outside.filter(|it| matches!(it.kind, FrameKind::Program | FrameKind::Library));
        let with_line = own.clone().find(|it| it.kind == FrameKind::Program);
        let first = |kind| frames.clone().find(|frame| frame.kind == kind);
        (with_line.filter(|frame| frame.line.is_some()).or_else(|| own.next()))
            .or_else(|| first(FrameKind::Program))
            .or_else(|| first(FrameKind::Wrapper))
            .unwrap_or_else(|| &self[self[stack].frames[0]])
    }

    /// Makes wrappers of the frames whose function, file or module contains one of the texts.
    pub fn blame_through(&mut self, texts: &[String]) {
        for frame in &mut self.frames {
            let mut names = [&frame.function].into_iter().chain(&frame.file).chain(&frame.module);
            if matches!(frame.kind, FrameKind::Program | FrameKind::Library)
                && !frame.is_placeholder()
                && names.any(|name| texts.iter().any(|text| name.contains(text.as_str())))
            {
                frame.kind = FrameKind::Wrapper;
            }
        }
    }

    /// Whether its blocks are among those that malloc counts as in use.
    pub fn is_from_malloc(&self, site: SiteId) -> bool {
        let probe = &self[self[site].probe];
        !self[probe.runtime].collects() && !["mmap", "mremap", "brk"].contains(&&*probe.function)
    }

    /// An allocator that a process has besides the C library's is the one in use.
    pub fn fragmentation_advice(&self, runtimes: &[RuntimeId]) -> &str {
        let all = runtimes.iter().map(|&runtime| &self[runtime]);
        let advising = all.filter(|runtime| !runtime.advice.fragmentation.is_empty());
        advising.min_by_key(|it| &*it.name == "glibc").map_or("", |it| &it.advice.fragmentation)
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
    /// The function of code that was made at run time, and that nothing names.
    pub const GENERATED: &str = "(generated code)";

    pub fn function_key(&self) -> FunctionKey<'_> {
        (&self.function, self.module.as_ref().or(self.file.as_ref()), self.first_line)
    }

    pub fn is_generated(&self) -> bool {
        self.module.is_none() && &*self.function == Self::GENERATED
    }

    /// Whether it has no symbol, and is named for its place in its module.
    pub fn is_stripped(&self) -> bool {
        let file = self.function.rsplit_once("+0x").map(|(file, _)| file);
        self.module.as_ref().zip(file).is_some_and(|(path, file)| path.ends_with(file))
    }

    /// Whether this stands for many stacks, and so can't be blamed.
    pub fn is_placeholder(&self) -> bool {
        self.module.is_none() && [Self::OTHER, Self::LOST].contains(&&*self.function)
    }
}
