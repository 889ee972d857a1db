//! aarch64, whose registers are in the order of `struct user_pt_regs`: x0 to x30, sp and pc.

use crate::{Register, Registers};

/// With the next, pstate, the programs would need more stack than the verifier allows.
pub const REGISTERS: usize = 33;
/// A thread's registers are saved this far before the end of its kernel stack, in Linux 5.10 to 5.14.
pub const SAVED_REGISTERS_BYTES: u64 = 336;
/// A stack can depend on these, as well as on its own words.
pub const PATH_REGISTERS: [Register; 2] = [Register::FRAME_POINTER, Register::LINK];

impl Register {
    pub const IP: Self = Self(32);
    pub const SP: Self = Self(31);
    /// A call leaves its return address here, and not on the stack.
    pub const LINK: Self = Self(30);
    pub const FRAME_POINTER: Self = Self(29);
    /// The first integer arguments of the C calling convention.
    pub const ARGUMENTS: [Self; 6] = [Self(0), Self(1), Self(2), Self(3), Self(4), Self(5)];
    pub const RESULT: Self = Self(0);
    /// Two slots that mean nothing to us otherwise, for a [`Cookie::BUMP`](crate::Cookie::BUMP).
    pub const TOP: Self = Self(16);
    pub const PREVIOUS_OBJECT: Self = Self(17);
}

/// Zeros are not a program's. The kernel has the upper half of all addresses.
#[inline(always)]
pub fn are_in_kernel(registers: &Registers) -> bool {
    registers.ip() as i64 <= 0 || registers.sp() as i64 <= 0
}
