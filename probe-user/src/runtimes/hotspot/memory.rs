//! Reads the JVM's structures. It runs on meanwhile, so any of them may be gone or torn.

use crate::target::Process;

/// No structure or table that is needed is larger.
const MAX_BYTES: u64 = 1 << 20;

/// A copy of a structure.
pub struct Copied(pub Vec<u8>);

impl Copied {
    pub fn read(process: &Process, address: u64, bytes: u64) -> Option<Self> {
        let mut copy = vec![0; (bytes <= MAX_BYTES).then_some(bytes)? as usize];
        process.read(address, &mut copy).then_some(Self(copy))
    }

    fn field<const N: usize>(&self, offset: u64) -> Option<[u8; N]> {
        self.0.get(offset as usize..)?.first_chunk().copied()
    }

    pub fn word(&self, offset: u64) -> Option<u64> {
        self.field(offset).map(u64::from_ne_bytes)
    }

    pub fn int(&self, offset: u64) -> Option<i32> {
        self.field(offset).map(i32::from_ne_bytes)
    }

    /// An `int` that must not be negative.
    pub fn size(&self, offset: u64) -> Option<u64> {
        self.int(offset)?.try_into().ok()
    }

    pub fn short(&self, offset: u64) -> Option<u64> {
        self.field(offset).map(u16::from_ne_bytes).map(u64::from)
    }
}

pub fn word(process: &Process, structure: u64, offset: u64) -> Option<u64> {
    process.word(structure.checked_add(offset)?)
}

pub fn size(process: &Process, structure: u64, offset: u64) -> Option<u64> {
    Copied::read(process, structure.checked_add(offset)?, 4)?.size(0)
}

pub fn short(process: &Process, structure: u64, offset: u64) -> Option<u64> {
    Copied::read(process, structure.checked_add(offset)?, 2)?.short(0)
}
