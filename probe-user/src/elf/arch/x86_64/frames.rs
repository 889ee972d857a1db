//! Frames, which a call begins by pushing its return address.

use gcprobe_ebpf::Register;

use crate::elf::arch::{Rule, Slot};

/// The registers that unwinding follows: the stack pointer, the frame pointer, and the one in
/// which the loader's trampolines keep their frame.
pub const FRAME_REGISTERS: [(gimli::Register, Register); 3] = [
    (gimli::X86_64::RSP, Register::RSP),
    (gimli::X86_64::RBP, Register::RBP),
    (gimli::X86_64::RBX, Register::RBX),
];

/// Only those trampolines are unwound by it, and they call no allocator directly.
pub const SPARE_FRAME_REGISTER: Register = Register::RBX;
pub const DWARF_VENDOR: gimli::Vendor = gimli::Vendor::Default;
/// What a call puts on the stack.
pub const CALL_BYTES: i32 = 8;
/// Whether a frame pointer is always two words below the caller's stack pointer.
pub const FRAME_POINTER_ENDS_FRAME: bool = true;

/// For code without an unwind entry. JIT compilers mostly keep frame pointers.
pub const BY_FRAME_POINTER: Rule = Rule::Caller {
    cfa: Slot::Sum(1, 16),
    return_address: Slot::AtCfa(-8),
    saved: [Slot::AtCfa(-16), Slot::Unchanged],
    interrupted: false,
};

/// `frame_bytes` includes `CALL_BYTES`.
pub fn by_stack_pointer(frame_bytes: i32, saved: [Slot; 2]) -> Rule {
    let (cfa, return_address) = (Slot::Sum(0, frame_bytes), Slot::AtCfa(-CALL_BYTES));
    Rule::Caller { cfa, return_address, saved, interrupted: false }
}

/// For a trap at which the stack has grown by that much since the call. `described` is what its file says.
pub fn at_trap(stack_depth: u64, _described: Option<Rule>) -> Rule {
    by_stack_pointer(stack_depth as i32 + CALL_BYTES, [Slot::Unchanged; 2])
}

/// For the code that linkers and the kernel make. It all has unwind entries here.
pub fn in_bare_stub(_around: &[u8], _offset: usize) -> Option<Rule> {
    None
}

/// The address that a saved return address leads to.
pub fn unsigned(return_address: u64) -> u64 {
    return_address
}
