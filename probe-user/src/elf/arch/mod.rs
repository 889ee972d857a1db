//! All that depends on the machine's architecture, beside its registers in `gcprobe_ebpf::arch`.
//!
//! gcprobe traces programs of its own architecture. Each has a folder here with the same items, and
//! the rest of gcprobe uses them without knowing whose they are.

#[cfg(target_arch = "aarch64")]
mod aarch64;
pub mod field;
mod rule;
pub mod trace;
#[cfg(target_arch = "x86_64")]
mod x86_64;

use gcprobe_ebpf::Register;

#[cfg(target_arch = "aarch64")]
pub use self::aarch64::*;
pub use self::rule::{Rule, Slot};
#[cfg(target_arch = "x86_64")]
pub use self::x86_64::*;

/// The memory at an offset from a register.
pub type Field = (Register, u64);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flow {
    Next,
    Call(Destination),
    Jump(Destination),
    Branch(u64),
    Return,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Destination {
    Address(u64),
    /// Whatever is stored at this address.
    Slot(u64),
    Unknown,
}

/// A variable that a getter adds to its result, or subtracts from it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Term {
    pub address: u64,
    pub subtracted: bool,
}

/// Where an argument of a USDT note is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ArgumentPlace<'a> {
    Constant(i64),
    Register(Register),
    Memory(Register, i32),
    #[cfg_attr(target_arch = "aarch64", expect(dead_code))]
    Variable(&'a str, i32),
}
