//! Code without unwind entries, as in musl: its extent and its frames, read from its instructions.

use rustc_hash::FxHashSet;

use super::{
    Binary, Body, Rule, Slot,
    arch::{self, Destination, FRAME_REGISTERS, Flow},
};

/// A jump that goes further leaves the function.
const MAX_GAP_BYTES: u64 = 64 << 10;
const MAX_BARE_BYTES: u64 = 8 << 10;
/// How far before and after an address the rest of a stub is looked for.
const STUB_REACH_BYTES: u64 = 24;

/// A frame at one instruction.
#[derive(Clone, Copy)]
struct Frame {
    /// From the stack pointer up to the caller's.
    bytes: i32,
    saved: [Slot; 2],
}

impl Binary {
    /// The function that a jump in known code leads to, where nothing marks its end. It ends at the
    /// first exit that no branch goes beyond, and may not run into a known function.
    pub(super) fn bare_body(&self, start: u64) -> Option<Body> {
        let bytes = self.bytes_from(start, MAX_BARE_BYTES).filter(|_| self.is_in_step(start))?;
        let (end, mut furthest) = (start + bytes.len() as u64, start);
        let is_bare = |it: &arch::Instruction| self.function(it.end() - 1).is_none();
        for instruction in arch::decode(&bytes, start).take_while(is_bare) {
            let flow = instruction.flow();
            if let Flow::Branch(target) | Flow::Jump(Destination::Address(target)) = flow
                && target < end
                && self.function(target).is_none()
            {
                furthest = furthest.max(target);
            }
            let is_exit = matches!(flow, Flow::Return | Flow::Jump(_)) || instruction.is_halt();
            if is_exit && instruction.end() > furthest {
                return self.decode(start..instruction.end());
            }
        }
        None
    }

    /// Whether whole instructions lead from the last known function up to an address.
    fn is_in_step(&self, address: u64) -> bool {
        let mut before = (address.saturating_sub(MAX_GAP_BYTES)..address).rev();
        let Some(known) = before.find_map(|address| self.function(address)) else { return false };
        let gap = self.bytes_from(known.end, address.saturating_sub(known.end)).unwrap_or_default();
        arch::decode(&gap, known.end).last().map_or(known.end, |last| last.end()) == address
    }

    pub fn derived_rule(&self, address: u64) -> Option<Rule> {
        self.stub_rule(address).or_else(|| self.by_prologue(address))
    }

    /// For code that a linker or the kernel made.
    pub fn stub_rule(&self, address: u64) -> Option<Rule> {
        let start = address.saturating_sub(STUB_REACH_BYTES) & !3;
        let around = self.bytes_from(start, 2 * STUB_REACH_BYTES).unwrap_or_default();
        arch::in_bare_stub(&around, (address - start) as usize)
    }

    /// Follows the stack pointer from the start of the function around `address`. There is no rule
    /// where a frame pointer tells the caller, since that holds whatever is pushed later.
    fn by_prologue(&self, address: u64) -> Option<Rule> {
        let code = self.body(self.function(address)?.start)?.instructions;
        let index_of = |address| code.partition_point(|it| it.end() <= address);
        let (wanted, mut seen) = (index_of(address), FxHashSet::default());
        let mut paths = vec![(0, Frame { bytes: arch::CALL_BYTES, saved: [Slot::Unchanged; 2] })];
        while let Some((index, mut frame)) = paths.pop() {
            let Some(instruction) = code.get(index).filter(|_| seen.insert(index)) else {
                continue;
            };
            if index == wanted {
                return Some(arch::by_stack_pointer(frame.bytes, frame.saved));
            }
            if arch::FRAME_POINTER_ENDS_FRAME && instruction.sets_frame_pointer() {
                continue;
            }
            let Some(bytes) = instruction.stack_growth().and_then(|by| frame.bytes.checked_add(by))
            else {
                continue;
            };
            frame.bytes = bytes;
            for (slot, (_, register)) in frame.saved.iter_mut().zip(&FRAME_REGISTERS[1..]) {
                if let (Slot::Unchanged, Some(offset)) = (*slot, instruction.saves(*register)) {
                    *slot = Slot::AtCfa(offset.wrapping_sub(bytes));
                }
            }
            let flow = instruction.flow();
            // Taken last: after a call that never returns comes code with another frame.
            if !matches!(flow, Flow::Return | Flow::Jump(_)) && !instruction.is_halt() {
                paths.insert(
                    if matches!(flow, Flow::Call(_)) { 0 } else { paths.len() },
                    (index + 1, frame),
                );
            }
            if let Flow::Branch(target) | Flow::Jump(Destination::Address(target)) = flow
                && target >= code[0].address()
            {
                paths.push((index_of(target), frame));
            }
        }
        None
    }
}
