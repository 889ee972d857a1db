//! The terms in which a runtime is described.
//!
//! A function's name here is its symbol, and may end in `*` to match any rest.

use std::collections::BTreeSet;

use gcprobe_ebpf::Register;

use super::{Hook, InlinedAllocator, Inside, Landmark, NewInspector, PauseMarkers};
use crate::{
    elf::{
        Binary,
        arch::{self, runtimes::UNWATCHED},
        matches,
    },
    profile::FrameKind,
};

pub struct Runtime {
    pub name: &'static str,
    /// A binary that has any of these holds the runtime.
    pub marks: &'static [Mark],
    /// How to find its functions where they have no symbol. Each may refer to earlier ones.
    pub hidden: &'static [Hidden],
    pub probes: &'static [Probe],
    /// Its own functions. The first part that matches counts, and code without a name that lies
    /// between the first and the last of them belongs to it too.
    pub parts: &'static [Part],
    pub inspector: Option<NewInspector>,
    pub advice: Advice,
}

impl Runtime {
    pub const EMPTY: Self = Self {
        name: "",
        marks: &[],
        hidden: &[],
        probes: &[],
        parts: &[],
        inspector: None,
        advice: Advice::NONE,
    };

    /// What one of its own functions does.
    pub fn work_of(&self, function: &str) -> Option<Work> {
        // Compilers add suffixes such as `.part.0` and `.cold`.
        let plain = function.split('.').next().unwrap_or(function);
        let is_named = |pattern: &&str| matches(pattern, function) || matches(pattern, plain);
        let part = self.parts.iter().find(|part| part.functions.iter().any(is_named));
        // An allocation function that only jumps on to another has no probe that would tell.
        let is_its_name = |probe: &Probe| match probe.role {
            Role::Allocation(_) if probe.function == "malloc" => super::malloc::is_standard(plain),
            role => matches!(role, Role::Allocation(_)) && is_named(&probe.function),
        };
        let by_probes = || self.probes.iter().any(is_its_name).then_some(Work::Allocating);
        part.map(|part| part.work).or_else(by_probes)
    }

    /// Whether it allocates or collects, rather than only having functions to time.
    pub fn manages_memory(&self) -> bool {
        self.probes.iter().any(|probe| !matches!(probe.role, Role::Lookup(_)))
    }

    pub fn collects(&self) -> bool {
        self.probes.iter().any(|probe| probe.role.times_collections())
    }

    /// Why it can't be watched on this architecture, if it can't.
    pub fn obstacle(&self) -> Option<String> {
        let (_, reason) = UNWATCHED.iter().find(|(name, _)| *name == self.name)?;
        Some(format!("\"{}\" is not supported on {}: {reason}", self.name, arch::NAME))
    }

    /// `None` also where it can't be watched.
    pub fn new_inspector(&self) -> Option<NewInspector> {
        self.inspector.filter(|_| self.obstacle().is_none())
    }

    /// Whether its blocks have glibc's headers.
    pub fn has_chunks(&self) -> bool {
        std::ptr::eq(self, &super::glibc::GLIBC)
    }

    pub fn interprets(&self) -> bool {
        self.parts.iter().any(|part| part.work == Work::Interpreting)
    }

    pub fn owns(&self, function: &str) -> bool {
        self.work_of(function).is_some_and(|work| work != Work::Interpreting)
            || super::malloc::is_standard(function)
            || self.probes.iter().any(|p| matches(p.function, function))
    }
}

pub enum Mark {
    Symbol(&'static str),
    /// A symbol, in a file that lacks the second: that of a runtime with a private copy of this one.
    SymbolWithout(&'static str, &'static str),
    /// For a runtime that may be linked into a stripped executable.
    Text(&'static str),
    /// A symbol, in a file where no runtime before this one has an allocation function.
    Unclaimed(&'static str),
    /// A section, in a file whose code is described by a table. Without that nothing is probed.
    Table {
        section: &'static str,
        read: super::ReadCodeTable,
    },
}

/// A function is recovered when exactly one fits all of its clues. Of several ways to one function,
/// the first that does so counts.
pub struct Hidden {
    pub function: &'static str,
    pub clues: &'static [Clue],
}

pub enum Clue {
    /// It uses a string that holds one of these, which differ between versions.
    Says(&'static [&'static str]),
    /// It calls that function at least so many times.
    Calls(&'static str, usize),
    /// That function calls it at least so many times.
    CalledBy(&'static str, usize),
    /// It has the USDT note of that name.
    Holds(&'static str),
    /// Another function only jumps to it, after setting its fourth argument to `argument`. It
    /// uses `constant`.
    GivenDefault { argument: u32, constant: u64 },
    /// For a function without strings: it uses the constant again and again, begins by reading
    /// these fields behind an argument, and has many callers.
    Shaped { constant: u64, pointer: Register, fields: &'static [u64] },
    /// The runtime's own search, with what it looks for in words. It may find a function that has
    /// another name in this version.
    Found(fn(&Binary) -> BTreeSet<u64>, &'static str),
}

/// A function to probe. The governor arms each on its own.
#[derive(Clone, Copy, Debug)]
pub struct Probe {
    pub function: &'static str,
    pub role: Role,
    /// Without it something can't be seen, which `gcprobe probes` and the notes then say.
    pub needed_for: Option<&'static str>,
    /// Left out where this other function is found: the one that it only passes its calls to.
    pub unless: Option<&'static str>,
    /// An allocation is seen there, with the size that is there, and not at the function's start.
    pub inside: Option<Inside>,
}

impl Probe {
    pub const fn new(function: &'static str, role: Role) -> Self {
        Self { function, role, needed_for: None, unless: None, inside: None }
    }

    pub const fn allocation(function: &'static str, allocation: Allocation) -> Self {
        Self::new(function, Role::Allocation(allocation))
    }

    pub const fn needed_for(self, purpose: &'static str) -> Self {
        Self { needed_for: Some(purpose), ..self }
    }

    pub const fn at(self, landmark: Landmark) -> Self {
        Self { inside: Some(Inside { saying: None, landmark }), ..self }
    }

    /// The same in every function that uses a string, for when a compiler may have made copies.
    pub const fn at_saying(self, text: &'static str, landmark: Landmark) -> Self {
        Self { inside: Some(Inside { saying: Some(text), landmark }), ..self }
    }

    pub const fn unless(self, function: &'static str) -> Self {
        Self { unless: Some(function), ..self }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Role {
    Allocation(Allocation),
    /// Probed only under `--leaks`. It holds the block's address.
    Free(Register),
    Lookup(Key),
    /// A thread waits in it until a concurrent collector has freed memory.
    Stall,
    /// Hooks say where these two are, so the probe's `function` is only a name to show.
    Pauses(&'static PauseMarkers),
    /// A slow path whose hit also stands for what was allocated inline since the last one. The
    /// runtime's `RefillReader` says how much. Hits within a pause are the collector's, and ignored.
    Refill(&'static Hook),
    /// An allocator with copies all over the binary. The probe's `function` is only a name to show.
    Inlined(&'static InlinedAllocator),
}

impl Role {
    pub fn times_collections(self) -> bool {
        matches!(self, Self::Pauses(_))
    }

    /// Why a hook that is found by its code is not in this binary.
    pub fn misfit(self, binary: &Binary) -> Option<&'static str> {
        let misfit = |hook: &Hook| hook.found?.1(binary).err();
        match self {
            Self::Pauses(pauses) => pauses.markers.iter().find_map(|marker| misfit(&marker.hook)),
            Self::Refill(hook) => misfit(hook),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Allocation {
    pub size: Register,
    /// It is an `int`, and the upper half of its register is arbitrary.
    pub is_narrow: bool,
    /// What `size` is multiplied by.
    pub count: Register,
    /// A function may pass a call on only to one in a deeper layer. That is how a call that
    /// crosses several probes is counted once.
    pub layer: u8,
    pub path: Path,
    pub block: Block,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Path {
    /// Programs call it, and it sees every such call.
    Entry,
    /// Only some calls get here. It can stay armed when the entries can't.
    Slow,
    /// A slow path that sees the request rounded up. Requests under this size are left out.
    Rounded { from_bytes: u64 },
    /// It hands out a batch of objects of the size asked for, this many bytes as a first guess.
    Refill { guessed_bytes: u64 },
}

/// Where the new block's address is, for live bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Block {
    Unfollowed,
    /// Returned, but of no use to `--leaks`: a collector frees it, or an outer layer is followed.
    Sampled,
    Returned,
    /// Returned, in place of the block in this register.
    Replacing(Register),
    /// Stored through the first argument, when the call returns 0.
    Stored,
}

impl Allocation {
    /// `argument` counts from 0.
    pub const fn of(argument: usize) -> Self {
        let size = Register::ARGUMENTS[argument];
        Self {
            size,
            is_narrow: false,
            count: Register::NONE,
            layer: 0,
            path: Path::Entry,
            block: Block::Unfollowed,
        }
    }

    pub const fn times(self, argument: usize) -> Self {
        Self { count: Register::ARGUMENTS[argument], ..self }
    }

    pub const fn layer(self, layer: u8) -> Self {
        Self { layer, ..self }
    }

    pub const fn path(self, path: Path) -> Self {
        Self { path, ..self }
    }

    pub const fn block(self, block: Block) -> Self {
        Self { block, ..self }
    }
}

/// What a timed function is asked for.
#[derive(Clone, Copy, Debug)]
pub enum Key {
    None,
    /// An address of code or data.
    Address(Register),
    /// The path of a library.
    Library(Register),
    /// A name, in the library whose `link_map` is `handle`.
    Symbol {
        handle: Register,
        name: Register,
    },
}

pub struct Part {
    pub functions: &'static [&'static str],
    pub work: Work,
}

/// What a stack with such a frame on it is doing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Work {
    Allocating,
    Collecting(Option<&'static str>),
    /// Collecting because the program asked.
    CollectingOnRequest,
    LookingUp,
    /// Any other function of the runtime. It counts as allocating only when it is innermost, since
    /// some of them call back into the program.
    Helping,
    /// The rest of a virtual machine, which neither allocates for the program nor collects.
    Hosting,
    /// Generic code that is not to be blamed.
    Wrapping,
    /// Running the program's own code. It is left out of a stack that has frames of that code.
    /// In a binary that has any, so is all code without a name.
    Interpreting,
}

impl Work {
    pub fn frame_kind(self) -> FrameKind {
        match self {
            Self::Allocating | Self::Helping => FrameKind::Allocator,
            Self::Collecting(_) | Self::CollectingOnRequest => FrameKind::Collector,
            Self::LookingUp => FrameKind::Loader,
            Self::Hosting | Self::Wrapping => FrameKind::Wrapper,
            Self::Interpreting => FrameKind::Program,
        }
    }
}

/// See `profile::Advice`.
pub struct Advice {
    pub thrash: &'static str,
    pub explicit_collections: &'static str,
    pub allocation: &'static str,
    pub large_objects: &'static str,
    pub large_from_bytes: u64,
    pub leak: &'static str,
    pub long_pauses: &'static str,
    pub page_faults: &'static str,
    pub fragmentation: &'static str,
    pub external_memory: &'static str,
}

impl Advice {
    pub const NONE: Self = Self {
        thrash: "",
        explicit_collections: "",
        allocation: "",
        large_objects: "",
        large_from_bytes: 0,
        leak: "",
        long_pauses: "",
        page_faults: "",
        fragmentation: "",
        external_memory: "",
    };
}
