//! Code that makes room for an object does not record its place in the source as other code does.
//! The instructions that follow tell it.

use gcprobe_ebpf::Register;

use super::objects::Memory;
pub use crate::elf::arch::runtimes::V8_BYTECODE_OFFSET as BYTECODE_OFFSET;
use crate::elf::arch::{self, Destination, Flow, Instruction, runtimes::V8_ROOT};

/// The shortest instruction that stores the top, which is in the `Isolate`.
const TOP_WRITE_BYTES: u64 = 4;
/// The slow path restores registers before it jumps back.
const MAX_INSTRUCTIONS: usize = 40;
const READ_BYTES: u64 = 256;

/// Where the new object is first written to, if a thread that goes on at `ip` is making one. In
/// V8 11, optimised code has no position at the move of the top or the call of the slow path.
pub fn first_write(memory: Memory, ip: u64, is_return: bool) -> Option<u64> {
    let start = if is_return { ip } else { ip.checked_sub(TOP_WRITE_BYTES)? };
    let mut ahead = straight_on(memory, start).into_iter();
    let top_write = ahead.find(|it| it.writes_through() == Some(V8_ROOT))?;
    (is_return || top_write.end() == ip).then_some(())?;
    let is_to_object = |it: &Instruction| {
        it.writes_through()
            .is_some_and(|base| ![V8_ROOT, Register::FRAME_POINTER, Register::SP].contains(&base))
    };
    Some(ahead.find(is_to_object)?.address())
}

/// Where a bytecode's handler keeps `BYTECODE_OFFSET` during the call that returns to `ip`, from its
/// frame pointer. It updates the interpreted frame before any call but that of the slow path.
pub fn spilled_offset(memory: Memory, ip: u64) -> Option<i64> {
    let mut ahead = straight_on(memory, ip).into_iter();
    let reload = ahead.find(|it| it.bytes_used_of(BYTECODE_OFFSET).is_some())?;
    Some(reload.field_of(Register::FRAME_POINTER).filter(|_| reload.writes_through().is_none())?
        as i64)
}

/// What runs from an address on, up to the first branch or call.
fn straight_on(memory: Memory, mut address: u64) -> Vec<Instruction> {
    let mut code = Vec::new();
    while code.len() < MAX_INSTRUCTIONS {
        let bytes = memory.bytes(address, READ_BYTES).unwrap_or_default();
        let mut next =
            arch::decode(&bytes, address).take(MAX_INSTRUCTIONS).inspect(|&it| code.push(it));
        match next.find(|it| it.flow() != Flow::Next).map(|it| it.flow()) {
            Some(Flow::Jump(Destination::Address(target))) => address = target,
            _ => break,
        }
    }
    code
}
