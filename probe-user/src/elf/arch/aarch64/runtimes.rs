//! The conventions of code that a runtime's own compiler makes.

use gcprobe_ebpf::Register;

use crate::elf::arch::{Rule, Slot, by_stack_pointer};

/// The runtimes that can't be watched on this architecture: each one's name, and the reason.
pub const UNWATCHED: &[(&str, &str)] = &[
    ("hotspot", "its frames and its inline allocation are known only for x86-64"),
    ("node", "its frames and its inline allocation are known only for x86-64"),
];

pub const GO_ARGUMENTS: [Register; 6] = Register::ARGUMENTS;
/// Go code keeps its goroutine here.
pub const GO_GOROUTINE: Register = Register(28);
/// The unit in which Go's tables count code.
pub const GO_QUANTUM: u8 = 4;
/// `ldr x16, [x28, #32]`, which loads the goroutine's panic.
pub const GO_PANIC_LOAD: [u8; 4] = 0xf940_1390_u32.to_le_bytes();

pub const HOTSPOT_THREAD: Register = Register(28);
/// It has the interpreter's place in the bytecode.
pub const HOTSPOT_BYTECODE: Register = Register(22);
pub const HOTSPOT_POLL_BYTES: u64 = 0;

/// It points into the `Isolate`.
pub const V8_ROOT: Register = Register(26);
/// It has the interpreter's offset in the bytecode.
pub const V8_BYTECODE_OFFSET: Register = Register(19);

/// For a frame of the size that Go's table gives. Its lowest word is the return address.
pub fn go_frame(bytes: i32) -> Option<Rule> {
    let link = if bytes > 0 { Slot::AtCfa(-bytes) } else { Slot::Unchanged };
    Some(by_stack_pointer(bytes, [Slot::Unchanged, link]))
}

/// An epilogue takes the return address off the stack with the rest of the frame, so no part is left.
pub fn left_in_hotspot_epilogue(_code: &[u8]) -> Option<u64> {
    None
}
