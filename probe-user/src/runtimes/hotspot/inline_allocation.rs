//! Finds where the compiler recorded an allocation that it inlined.
//!
//! The fast path has no record. But it compares the new top with the buffer's end just before it
//! stores it, and branches to a slow path, whose call has one.

use super::{layout::Layout, memory::Copied};
use crate::{
    elf::arch::{Destination, Flow, Instruction, decode, runtimes::HOTSPOT_THREAD},
    target::Process,
};

/// How far before the store the comparison is looked for, and how long a slow path may be.
const FAST_PATH_BYTES: u64 = 96;
const SLOW_PATH_BYTES: u64 = 512;
const MAX_JUMPS: usize = 4;

/// The return address of that call, if the instruction before `ip` stores a thread's top.
pub fn slow_path_of(process: &Process, layout: &Layout, ip: u64) -> Option<u64> {
    let start = ip.checked_sub(FAST_PATH_BYTES)?;
    let Copied(code) = Copied::read(process, start, FAST_PATH_BYTES)?;
    let uses = |instruction: &Instruction, field| instruction.uses_field((HOTSPOT_THREAD, field));
    // Code can't be decoded backwards, so each byte is tried as the comparison's first.
    let branch = (0..code.len()).rev().find_map(|offset| {
        let mut rest = decode(&code[offset..], start + offset as u64);
        rest.next().filter(|first| uses(first, layout.thread_buffer_end))?;
        let rest: Vec<_> = rest.collect();
        rest.last().filter(|last| last.end() == ip && uses(last, layout.thread_buffer_top))?;
        rest.into_iter().find(|instruction| instruction.flow() != Flow::Next)
    })?;
    let Flow::Branch(mut address) = branch.flow() else { return None };
    // Where the slow path comes first, the branch is the one to the fast path.
    if (branch.end()..ip).contains(&address) {
        address = branch.end();
    }
    for _ in 0..MAX_JUMPS {
        let Copied(code) = Copied::read(process, address, SLOW_PATH_BYTES)?;
        let turn = decode(&code, address).find(|instruction| instruction.flow() != Flow::Next)?;
        match turn.flow() {
            Flow::Call(_) => return Some(turn.end()),
            Flow::Jump(Destination::Address(next)) => address = next,
            _ => break,
        }
    }
    None
}
