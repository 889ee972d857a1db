//! x86-64, whose registers are in the order of `struct pt_regs`.

use crate::{Register, Registers};

pub const REGISTERS: usize = 21;
/// A thread's registers are saved this far before the end of its kernel stack.
pub const SAVED_REGISTERS_BYTES: u64 = size_of::<Registers>() as u64;
/// A stack can depend on these, as well as on its own words.
pub const PATH_REGISTERS: [Register; 2] = [Register::RBP, Register::RBX];

/// The index of the code segment, and its value in a 64-bit program.
const SEGMENT: usize = 17;
const USER_SEGMENT: u16 = 0x33;

impl Register {
    pub const R15: Self = Self(0);
    pub const R14: Self = Self(1);
    pub const R13: Self = Self(2);
    pub const R12: Self = Self(3);
    pub const RBP: Self = Self(4);
    pub const RBX: Self = Self(5);
    pub const R11: Self = Self(6);
    pub const R10: Self = Self(7);
    pub const R9: Self = Self(8);
    pub const R8: Self = Self(9);
    pub const RAX: Self = Self(10);
    pub const RCX: Self = Self(11);
    pub const RDX: Self = Self(12);
    pub const RSI: Self = Self(13);
    pub const RDI: Self = Self(14);
    pub const RIP: Self = Self(16);
    pub const RSP: Self = Self(19);

    pub const IP: Self = Self::RIP;
    pub const SP: Self = Self::RSP;
    pub const FRAME_POINTER: Self = Self::RBP;
    /// The integer arguments of the C calling convention.
    pub const ARGUMENTS: [Self; 6] =
        [Self::RDI, Self::RSI, Self::RDX, Self::RCX, Self::R8, Self::R9];
    pub const RESULT: Self = Self::RAX;
    /// Two slots that mean nothing to us otherwise, for a [`Cookie::BUMP`](crate::Cookie::BUMP).
    pub const TOP: Self = Self(15);
    pub const PREVIOUS_OBJECT: Self = Self(17);
}

/// Zeros are not a program's.
#[inline(always)]
pub fn are_in_kernel(registers: &Registers) -> bool {
    registers.0[SEGMENT] as u16 != USER_SEGMENT
}
