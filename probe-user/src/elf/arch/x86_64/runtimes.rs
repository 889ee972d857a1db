//! The conventions of code that a runtime's own compiler makes.

use gcprobe_ebpf::Register;

use crate::elf::arch::{CALL_BYTES, Rule, Slot, by_stack_pointer};

/// The runtimes that can't be watched on this architecture: each one's name, and the reason.
pub const UNWATCHED: &[(&str, &str)] = &[];

pub const GO_ARGUMENTS: [Register; 6] =
    [Register::RAX, Register::RBX, Register::RCX, Register::RDI, Register::RSI, Register::R8];
/// Go code keeps its goroutine here.
pub const GO_GOROUTINE: Register = Register::R14;
/// The unit in which Go's tables count code.
pub const GO_QUANTUM: u8 = 1;
/// `mov r12, [r14 + 32]`, which loads the goroutine's panic.
pub const GO_PANIC_LOAD: [u8; 4] = [0x4d, 0x8b, 0x66, 0x20];

pub const HOTSPOT_THREAD: Register = Register::R15;
/// It has the interpreter's place in the bytecode.
pub const HOTSPOT_BYTECODE: Register = Register::R13;
pub const HOTSPOT_POLL_BYTES: u64 = 14;

/// It points into the `Isolate`.
pub const V8_ROOT: Register = Register::R13;
/// It has the interpreter's offset in the bytecode.
pub const V8_BYTECODE_OFFSET: Register = Register::R9;

/// For a frame of the size that Go's table gives.
pub fn go_frame(bytes: i32) -> Option<Rule> {
    Some(by_stack_pointer(bytes.checked_add(CALL_BYTES)?, [Slot::Unchanged; 2]))
}

/// An epilogue drops the frame, pops the frame pointer, polls for a safepoint and returns. This
/// gives the bytes that are still on the stack, if the code is in one and past the first step.
pub fn left_in_hotspot_epilogue(code: &[u8]) -> Option<u64> {
    let after_poll = match code {
        // pop rbp
        [0x5d, ..] => return Some(16),
        // cmp rsp, [r15 + poll], and the branch after it
        [0x49, 0x3b, 0x67 | 0xa7, ..] => return Some(8),
        [0x0f, 0x87, _, _, _, _, rest @ ..] => rest,
        // Up to JDK 15 it reads a page, whose address is fixed or is loaded into r10 first.
        [0x85, 0x05, _, _, _, _, rest @ ..]
        | [0x41, 0x85, 0x02, rest @ ..]
        | [0x4d, 0x8b, 0x97, _, _, _, _, 0x41, 0x85, 0x02, rest @ ..]
        | [0x49, 0xba, _, _, _, _, _, _, _, _, 0x41, 0x85, 0x02, rest @ ..] => rest,
        _ => code,
    };
    after_poll.starts_with(&[0xc3]).then_some(8)
}
