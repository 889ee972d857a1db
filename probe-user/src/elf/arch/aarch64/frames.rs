//! Frames. A call leaves its return address in the link register, and a function that calls others
//! saves that, perhaps with a signature in its upper bits.

use gcprobe_ebpf::Register;

use super::{INSTRUCTION_BYTES, Instruction, operation::Kind, stub_slot};
use crate::elf::arch::{Rule, Slot};

/// The registers that unwinding follows.
pub const FRAME_REGISTERS: [(gimli::Register, Register); 3] = [
    (gimli::AArch64::SP, Register::SP),
    (gimli::AArch64::X29, Register::FRAME_POINTER),
    (gimli::AArch64::X30, Register::LINK),
];
const IN_LINK_REGISTER: Slot = Slot::Sum(2, 0);
/// All three are needed.
pub const SPARE_FRAME_REGISTER: Register = Register::NONE;
/// It has an instruction for where a return address is signed.
pub const DWARF_VENDOR: gimli::Vendor = gimli::Vendor::AArch64;
/// What a call puts on the stack.
pub const CALL_BYTES: i32 = 0;
/// Whether a frame pointer is always two words below the caller's stack pointer.
pub const FRAME_POINTER_ENDS_FRAME: bool = false;

/// For code without an unwind entry. JIT compilers keep frame pointers, at the top of their frames.
pub const BY_FRAME_POINTER: Rule = Rule::Caller {
    cfa: Slot::Sum(1, 16),
    return_address: Slot::AtCfa(-8),
    saved: [Slot::AtCfa(-16), Slot::AtCfa(-8)],
    interrupted: false,
};

/// `mov x8, #139; svc 0`, to which a signal's handler returns.
const SIGNAL_RETURN: [u8; 8] = 0xd400_0001_d280_1168_u64.to_le_bytes();
/// By the kernel's `struct rt_sigframe`.
const FROM_SIGNAL: Rule = Rule::Caller {
    cfa: Slot::At(0, 560),
    return_address: Slot::At(0, 568),
    saved: [Slot::At(0, 544), Slot::At(0, 552)],
    interrupted: true,
};

pub fn by_stack_pointer(frame_bytes: i32, saved: [Slot; 2]) -> Rule {
    let return_address = match saved[1] {
        // Once the stack pointer has passed it, it has been loaded again.
        Slot::AtCfa(offset) if offset.saturating_add(frame_bytes) >= 0 => saved[1],
        _ => IN_LINK_REGISTER,
    };
    Rule::Caller { cfa: Slot::Sum(0, frame_bytes), return_address, saved, interrupted: false }
}

/// For a trap at which the stack has grown by that much since the call. `described` is what its file
/// says, and alone knows whether the link register has been saved.
pub fn at_trap(stack_depth: u64, described: Option<Rule>) -> Rule {
    described.unwrap_or(by_stack_pointer(stack_depth as i32, [Slot::Unchanged; 2]))
}

/// For the code that linkers and the kernel make, which has no unwind entries: a stub of the PLT, or
/// the return from a signal. `around` is aligned, and has the address in question at `offset`.
pub fn in_bare_stub(around: &[u8], offset: usize) -> Option<Rule> {
    const STEP: usize = INSTRUCTION_BYTES as usize;
    let own = offset / STEP * STEP;
    let from = |start: usize| around.get(start..).unwrap_or_default();
    // A return address is looked up by the byte before it.
    if [own + STEP, own, own.wrapping_sub(STEP)]
        .map(from)
        .iter()
        .any(|it| it.starts_with(&SIGNAL_RETURN))
    {
        return Some(FROM_SIGNAL);
    }
    let is_in_stub = |start: usize| {
        stub_slot(from(start), 0).is_some()
            && stub_slot(around.get(start..own).unwrap_or_default(), 0).is_none()
    };
    (0..=own.min(around.len()))
        .step_by(STEP)
        .any(is_in_stub)
        .then(|| by_stack_pointer(0, [Slot::Unchanged; 2]))
}

/// The address that a saved return address leads to.
pub fn unsigned(mut return_address: u64) -> u64 {
    // SAFETY: `xpaclri` only takes the signature off the link register, and is a `nop` on a processor
    // that makes none. All processes have addresses of the same width.
    unsafe {
        std::arch::asm!("hint #7", inout("lr") return_address, options(pure, nomem, nostack))
    };
    return_address
}

impl Instruction {
    /// Where it saves that register, from the stack pointer after it.
    pub fn saves(&self, saved: Register) -> Option<i32> {
        let store = self.transfer().filter(|it| !it.is_load && it.base == Register::SP)?;
        let (_, offset) = store.parts().find(|&(register, _)| register == saved)?;
        Some((offset - store.step) as i32)
    }

    pub fn sets_frame_pointer(&self) -> bool {
        matches!(
            self.operation.kind,
            Kind::AddConstant { to: Register::FRAME_POINTER, from: Register::SP, .. }
        )
    }

    /// How far it moves the stack pointer down, or `None` when that depends on other values.
    pub fn stack_growth(&self) -> Option<i32> {
        match self.self_addition() {
            Some((Register::SP, amount)) => Some(-amount as i32),
            _ => (!self.overwrites(Register::SP)).then_some(0),
        }
    }

    /// How far it moves the stack pointer down, or `None` when it changes one of `registers`, loses
    /// the caller, or moves the stack pointer in some other way.
    pub fn stack_growth_keeping(&self, registers: &[Register]) -> Option<u64> {
        let loses_caller = self.overwrites(Register::LINK)
            || (self.overwrites(Register::FRAME_POINTER) && !self.sets_frame_pointer());
        let keeps = !loses_caller && !registers.iter().any(|&it| self.overwrites(it));
        self.stack_growth().filter(|_| keeps)?.try_into().ok()
    }
}
