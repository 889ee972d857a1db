//! Reads the JVM's structures. It runs on meanwhile, so any of them may be gone or torn.

use crate::target::Process;

/// No structure or table that is needed is larger.
const MAX_BYTES: u64 = 1 << 20;

/// A copy of a structure.
pub struct Copied(pub Vec<u8>);

/// An integer or an address in a structure.
#[derive(Clone, Copy)]
pub struct Field {
    pub offset: u64,
    pub bytes: usize,
}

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

    pub fn unsigned(&self, Field { offset, bytes }: Field) -> Option<u64> {
        match bytes {
            2 => self.short(offset),
            4 => self.size(offset),
            _ => self.word(offset),
        }
    }

    pub fn signed(&self, Field { offset, bytes }: Field) -> Option<i32> {
        if bytes == 2 { self.short(offset).map(|it| (it as i16).into()) } else { self.int(offset) }
    }
}

pub fn words(process: &Process, array: u64, count: u64) -> Option<Vec<u64>> {
    let Copied(bytes) = Copied::read(process, array, count.checked_mul(8)?)?;
    Some(bytes.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word)).collect())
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
