//! What the descriptions of interpreters share: a function's source lines, and checks that a
//! table of offsets fits a binary.

use std::ops::RangeInclusive;

use super::{Module, wrappers::is_installed_source};
use crate::{
    profile::{Frame, FrameKind, Name},
    target::Process,
};

/// A longer name or path is no real one.
pub(super) const MAX_TEXT_BYTES: u64 = 4096;
/// Of a function's bytecode, and of its table of lines.
pub(super) const MAX_CODE_BYTES: u64 = 16 << 20;

/// One function of an interpreted program.
pub struct SourceCode {
    pub function: Name,
    pub file: Name,
    /// The positions that a frame of it can have.
    pub positions: RangeInclusive<u64>,
    /// Each line with the position from which it holds, in the order of those.
    pub lines: Vec<(u64, Option<u32>)>,
}

impl SourceCode {
    pub fn frame_at(&self, position: u64) -> Option<Frame> {
        let after = self.lines.partition_point(|&(from, _)| from <= position);
        self.positions.contains(&position).then(|| Frame {
            function: self.function.clone(),
            file: Some(self.file.clone()),
            line: self.lines.get(after.saturating_sub(1)).and_then(|&(_, line)| line),
            kind: if is_installed_source(&self.file) {
                FrameKind::Library
            } else {
                FrameKind::Program
            },
            ..Frame::default()
        })
    }
}

/// A structure in a process. Every address and length that is read from one is untrusted.
#[derive(Clone, Copy)]
pub struct Remote<'a>(pub &'a Process, pub u64);

impl Remote<'_> {
    pub fn word(self, offset: u16) -> Option<u64> {
        self.0.word(self.1.wrapping_add(offset.into()))
    }

    pub fn half_word(self, offset: u16) -> Option<u32> {
        Some(self.word(offset)? as u32)
    }

    pub fn follow(self, offset: u16) -> Option<Self> {
        Some(Self(self.0, self.word(offset)?))
    }

    /// `None` for a length over `limit`.
    pub fn bytes(self, offset: u16, length: u64, limit: u64) -> Option<Vec<u8>> {
        let mut bytes = vec![0; (length <= limit).then_some(length)? as usize];
        self.0.read(self.1.wrapping_add(offset.into()), &mut bytes).then_some(bytes)
    }
}

impl Module {
    /// In the file's own terms.
    pub(super) fn address_of(&self, symbol: &str) -> Option<u64> {
        Some(self.binary.symbols.matching(symbol).next()?.addresses.start)
    }

    /// The 32-bit numbers that a variable starts out with.
    pub(super) fn numbers<const COUNT: usize>(&self, symbol: &str) -> Option<[u32; COUNT]> {
        let start = self.address_of(symbol)?;
        let bytes = self.binary.bytes(start..start + 4 * COUNT as u64)?;
        Some(std::array::from_fn(|index| u32::from_le_bytes(bytes.as_chunks().0[index])))
    }

    /// Whether each function's code has all of its offsets, as it must if a layout is right.
    pub(super) fn confirms(&self, evidence: &[(&str, &[u16])]) -> bool {
        evidence.iter().all(|&(function, offsets)| {
            let bodies = self.starts(function).into_iter().filter_map(|at| self.binary.body(at));
            let code = Vec::from_iter(bodies.flat_map(|body| body.instructions));
            offsets.iter().all(|&offset| code.iter().any(|it| it.uses_offset(offset.into())))
        })
    }
}
