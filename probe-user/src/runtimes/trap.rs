//! A probe as it was found in one binary: the instructions to trap, and what to read at each.

use std::ops::Range;

use gcprobe_ebpf::{Event, Point, Register};

use super::{Edge, MAX_VALUES, Marker, Probe, Runtime};
use crate::elf::{Binary, arch::Instruction};

/// A probe in one binary. Its traps are armed together.
pub struct Located {
    pub runtime: &'static Runtime,
    pub probe: Probe,
    pub address: u64,
    /// How the function was found, in words.
    pub method: String,
    pub traps: Vec<Trap>,
    /// Why it has no traps, if one of them would be on an instruction that may have none.
    pub refusal: Option<String>,
    /// Its code, with the functions that it jumps on to. Empty for a probe made of `Hook`s.
    pub extent: Vec<Range<u64>>,
}

pub struct Trap {
    pub edge: Edge,
    pub file_offset: u64,
    pub is_emulated: bool,
    /// How far the stack has grown since the call. Unknown in the middle of a function.
    pub stack_depth: Option<u64>,
    pub point: Point,
    /// Of a USDT semaphore in the file; 0 for none.
    pub semaphore_offset: u64,
    pub marker: Option<&'static Marker>,
    pub(super) operands: Vec<Operand>,
}

/// Where in an event one of a hook's values arrives.
pub(super) struct Operand {
    pub source: Source,
    /// Its width, negative for a signed number.
    pub bytes: i8,
}

pub(super) enum Source {
    Constant(u64),
    Register(Register),
    /// The sum of these peeks. Those marked `true` are subtracted.
    Peeks(Vec<(usize, bool)>),
}

impl Trap {
    /// Every trap is made here, so none is on an instruction that has a `refusal`.
    pub(super) fn at(binary: &Binary, instruction: Instruction, point: Point) -> Option<Self> {
        if instruction.refusal().is_some() {
            return None;
        }
        Some(Self {
            edge: Edge::Entry,
            file_offset: binary.code_offset(instruction.address())?,
            is_emulated: instruction.is_emulated(),
            stack_depth: None,
            point,
            semaphore_offset: 0,
            marker: None,
            operands: Vec::new(),
        })
    }

    /// In the order of `Hook::values`, and then zeros.
    pub fn values(&self, event: &Event) -> [u64; MAX_VALUES] {
        let value = |operand: &Operand| {
            let word = match &operand.source {
                Source::Constant(word) => *word,
                Source::Register(register) => event.registers.get(*register).unwrap_or(0),
                Source::Peeks(peeks) => {
                    signed_sum(peeks.iter().map(|&(index, minus)| (event.peeks[index], minus)))
                }
            };
            let unused = 64 - 8 * operand.bytes.unsigned_abs();
            match operand.bytes < 0 {
                true => ((word << unused) as i64 >> unused) as u64,
                false => word << unused >> unused,
            }
        };
        std::array::from_fn(|index| self.operands.get(index).map_or(0, value))
    }
}

/// Words that are marked `true` are subtracted.
pub(super) fn signed_sum(words: impl IntoIterator<Item = (u64, bool)>) -> u64 {
    let signed = |(word, minus): (u64, bool)| if minus { word.wrapping_neg() } else { word };
    words.into_iter().map(signed).fold(0, u64::wrapping_add)
}
