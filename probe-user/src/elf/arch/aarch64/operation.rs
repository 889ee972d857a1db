//! What one instruction does, as far as gcprobe needs to know.

use gcprobe_ebpf::Register;

/// The register that reads as zero. Most encodings give it the stack pointer's number.
pub const ZERO: Register = Register(64);
/// Any vector register.
pub const VECTOR: Register = Register(65);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Operation {
    pub kind: Kind,
    pub reads: RegisterSet,
    /// Those of `reads` whose upper half it ignores.
    pub reads_narrow: RegisterSet,
    pub writes: RegisterSet,
    pub sets_flags: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Call(u64),
    Jump(u64),
    /// `condition` is `None` where it tests a register. One that is hinted, `bc`, is not `is_plain`.
    Branch {
        target: u64,
        condition: Option<u32>,
        is_plain: bool,
    },
    /// One that checks the address's signature is not `is_plain`.
    Indirect {
        purpose: Purpose,
        through: Register,
        is_plain: bool,
    },
    /// `adr`, or `adrp` for the start of a page.
    Address {
        to: Register,
        address: u64,
        is_page: bool,
    },
    Constant {
        to: Register,
        value: u64,
    },
    /// `movk`, which replaces 16 bits.
    Insert {
        to: Register,
        bits: u64,
        shift: u32,
    },
    Copy {
        to: Register,
        from: Register,
        is_wide: bool,
    },
    ShiftRight {
        to: Register,
        from: Register,
        bits: u32,
    },
    /// With `ZERO` as `to`, these two are comparisons.
    AddConstant {
        to: Register,
        from: Register,
        amount: i64,
        is_wide: bool,
    },
    AddRegister {
        to: Register,
        from: Register,
        other: Register,
        subtracts: bool,
        is_wide: bool,
    },
    /// `madd`, whose factors are of no interest.
    AddProduct {
        to: Register,
        from: Register,
    },
    Transfer(Transfer),
    /// A load from an address that is relative to the instruction's own.
    Literal {
        address: u64,
        bytes: u64,
    },
    /// It changes memory in one step.
    Atomic {
        adds: bool,
        base: Register,
        bytes: u8,
    },
    /// `ldxr` or `stxr`, which do that together, and fail if anything comes between them.
    Exclusive {
        is_load: bool,
    },
    Nop,
    /// Any other that older processors take for a `nop`: a landing pad, or a pointer's signing.
    Hint,
    Halt,
    /// Also whatever is not known here.
    System,
    Other {
        constant: Option<u64>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    Call,
    Jump,
    Return,
}

/// A load or a store.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Transfer {
    pub is_load: bool,
    pub first: Register,
    /// Of a pair, which is next in memory.
    pub second: Option<Register>,
    /// Of each.
    pub bytes: u8,
    pub base: Register,
    /// `None` where a register gives it.
    pub offset: Option<i64>,
    /// What is added to `base` for good.
    pub step: i64,
}

impl Transfer {
    /// Each register with its offset from `base`.
    pub fn parts(&self) -> impl Iterator<Item = (Register, i64)> {
        let offsets = self.offset.map(|first| [first, first + i64::from(self.bytes)]);
        [self.first].into_iter().chain(self.second).zip(offsets.into_iter().flatten())
    }
}

/// Of the general registers and the stack pointer.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RegisterSet(u32);

impl RegisterSet {
    pub fn has(self, register: Register) -> bool {
        self.0 & bit(register) != 0
    }

    pub fn iter(self) -> impl Iterator<Item = Register> {
        (0..=Register::SP.0).map(Register).filter(move |&register| self.has(register))
    }
}

fn bit(register: Register) -> u32 {
    1_u32.checked_shl(register.0.into()).unwrap_or(0)
}

pub fn is_general(register: Register) -> bool {
    bit(register) != 0
}

impl Operation {
    pub fn new(kind: Kind) -> Self {
        let [reads, reads_narrow, writes] = Default::default();
        Self { kind, reads, reads_narrow, writes, sets_flags: false }
    }

    pub fn reading(mut self, register: Register, is_wide: bool) -> Self {
        self.reads.0 |= bit(register);
        self.reads_narrow.0 |= if is_wide { 0 } else { bit(register) };
        self
    }

    pub fn writing(mut self, register: Register) -> Self {
        self.writes.0 |= bit(register);
        self
    }

    pub fn setting_flags(self, sets_flags: bool) -> Self {
        Self { sets_flags, ..self }
    }
}
