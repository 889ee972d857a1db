//! Hooks: single places to stop at, a USDT note or a function's edge, with the numbers to read there.

use gcprobe_ebpf::{Register, Registers};

use crate::{
    elf::{
        Binary,
        arch::{Instruction, trace::Path},
    },
    target::Process,
};

pub const MAX_VALUES: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Edge {
    Entry,
    Exit,
}

/// Where to stop, and what to read.
#[derive(Clone, Copy, Debug)]
pub struct Hook {
    /// `provider:name`. It is preferred to the function.
    pub usdt: Option<&'static str>,
    pub function: Option<(&'static str, Edge)>,
    /// For places that only their code tells: what it does there, and how to find them.
    pub found: Option<(&'static str, FindPlaces)>,
    /// At most `MAX_VALUES`, and at most `PEEKS` of them in memory.
    pub values: &'static [Value],
    pub with_stack: bool,
    /// How the runtime's own readers tell it from its other hooks.
    pub name: &'static str,
}

/// The error says what in the binary is not as expected.
pub type FindPlaces = fn(&Binary) -> Result<Vec<Place>, &'static str>;

/// An instruction of a [`Body`](crate::elf::Body), and at most `PEEKS` words to read before it runs.
pub struct Place {
    pub instruction: Instruction,
    pub values: Vec<Path>,
}

/// A number that is read while the thread is stopped.
#[derive(Clone, Copy, Debug)]
pub enum Value {
    /// The note's, or else the C function's, counting from 0. The upper bytes of a function's
    /// narrow argument are arbitrary.
    Argument(usize),
    /// The note's first argument, or else what the function returns.
    Outcome,
    Register(Register),
    /// Start with the register; then for each offset, at most three, add it and load.
    Behind(Register, &'static [i32]),
    /// The same from the address of a symbol, by offsets that depend on the binary. 0 if they are
    /// not known.
    Field(&'static str, fn(&Binary) -> Option<Vec<i32>>),
    /// What a function such as `return old + new` would return. 0 if it is missing or does more.
    Getter(&'static str),
}

impl Hook {
    const NOWHERE: Self =
        Self { usdt: None, function: None, found: None, values: &[], with_stack: false, name: "" };

    pub const fn usdt(name: &'static str) -> Self {
        Self { usdt: Some(name), ..Self::NOWHERE }
    }

    pub const fn entry(function: &'static str) -> Self {
        Self::NOWHERE.or_entry(function)
    }

    pub const fn exits(function: &'static str) -> Self {
        Self::NOWHERE.or_exits(function)
    }

    pub const fn found(does: &'static str, find: FindPlaces) -> Self {
        Self { found: Some((does, find)), ..Self::NOWHERE }
    }

    pub const fn or_entry(self, function: &'static str) -> Self {
        Self { function: Some((function, Edge::Entry)), ..self }
    }

    /// Each `ret`, where only `Register::RESULT` and variables mean anything.
    pub const fn or_exits(self, function: &'static str) -> Self {
        Self { function: Some((function, Edge::Exit)), ..self }
    }

    pub const fn reading(self, values: &'static [Value]) -> Self {
        Self { values, ..self }
    }

    pub const fn named(self, name: &'static str) -> Self {
        Self { name, ..self }
    }

    pub const fn with_stack(self) -> Self {
        Self { with_stack: true, ..self }
    }
}

/// One hit of a [`Hook`].
pub struct HookHit<'a> {
    /// It has run on since the hit, so only what does not change may be read from it.
    pub process: &'a Process,
    pub tid: u32,
    pub at_ns: u64,
    /// The hook's.
    pub name: &'static str,
    pub values: [u64; MAX_VALUES],
    pub registers: &'a Registers,
    /// From the stack pointer up, if the hook copies it.
    pub stack: &'a [u8],
}
