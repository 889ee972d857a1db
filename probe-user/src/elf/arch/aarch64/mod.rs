//! aarch64's instructions: what each does, and which may be probed.

mod encoding;
mod field;
mod frames;
mod machine;
mod notes;
mod operation;
pub mod runtimes;
#[cfg(test)]
mod tests;
mod trace;
mod values;
mod variables;

use std::ops::Range;

use gcprobe_ebpf::Register;

pub use self::{frames::*, machine::*, notes::*, trace::*, variables::*};
use self::{
    operation::{Kind, Operation, Purpose, ZERO},
    values::{Context, Values},
};
use super::{Destination, Flow};

pub const LONGEST_INSTRUCTION_BYTES: usize = 4;
const INSTRUCTION_BYTES: u64 = LONGEST_INSTRUCTION_BYTES as u64;
pub const CALL_LENGTHS: [u64; 1] = [INSTRUCTION_BYTES];
/// A stub of the PLT has four instructions, and may have a landing pad and a check of a signature.
pub const STUB_BYTES: u64 = 6 * INSTRUCTION_BYTES;
/// The architecture promises progress only to exclusive accesses that are at most this far apart.
const LONGEST_EXCLUSIVE_BYTES: u64 = 128;
const PAGE_BYTES: u64 = 4096;
// Conditions on unsigned numbers.
const HIGHER: u32 = 8;
const LOWER_OR_SAME: u32 = 9;

#[derive(Clone, Copy, Debug)]
pub struct Instruction {
    address: u64,
    operation: Operation,
    context: Context,
    /// It lies between an exclusive load and its store.
    is_in_exclusive: bool,
    /// It is no instruction, but a constant that one before it loads.
    is_data: bool,
}

fn operations(bytes: &[u8], address: u64) -> impl Iterator<Item = (u64, Operation)> {
    let words =
        bytes.as_chunks().0.iter().filter(move |_| address.is_multiple_of(INSTRUCTION_BYTES));
    (0..).zip(words).map(move |(index, &word): (u64, _)| {
        let here = address.wrapping_add(index * INSTRUCTION_BYTES);
        (here, encoding::operation(u32::from_le_bytes(word), here))
    })
}

/// Decodes until the bytes end. Every word means something.
pub fn decode(bytes: &[u8], address: u64) -> impl Iterator<Item = Instruction> {
    let (mut values, mut exclusive_until) = (Values::default(), 0);
    let mut literals = std::collections::BTreeSet::new();
    operations(bytes, address).map(move |(address, mut operation)| {
        let (is_data, is_in_exclusive) = (literals.remove(&address), address < exclusive_until);
        match operation.kind {
            _ if is_data => operation = Operation::new(Kind::Halt),
            Kind::Literal { address: start, bytes } => literals
                .extend((start..start.saturating_add(bytes)).step_by(LONGEST_INSTRUCTION_BYTES)),
            Kind::Exclusive { is_load: true } => {
                exclusive_until = address.saturating_add(LONGEST_EXCLUSIVE_BYTES)
            }
            Kind::Exclusive { is_load: false } => exclusive_until = 0,
            _ => {}
        }
        let context = values.step(&operation, address);
        Instruction { address, operation, context, is_in_exclusive, is_data }
    })
}

/// The GOT slot that code jumps through, if it is a stub of the PLT.
pub fn stub_slot(bytes: &[u8], address: u64) -> Option<u64> {
    // The two registers that linkers may use between a call and its function.
    let is_linkers = |it: &Instruction| {
        it.operation.writes.iter().all(|Register(number)| matches!(number, 16 | 17))
    };
    match decode(bytes, address).find(|it| it.flow() != Flow::Next || !is_linkers(it))?.flow() {
        Flow::Jump(Destination::Slot(slot)) => Some(slot),
        _ => None,
    }
}

/// The places in code that may lead to one of `targets`, or use it.
pub fn mentions(bytes: &[u8], address: u64, targets: &Range<u64>) -> impl Iterator<Item = u64> {
    let pages = targets.start / PAGE_BYTES * PAGE_BYTES..targets.end;
    let mentions = move |kind| match kind {
        Kind::Address { address, is_page: true, .. } => pages.contains(&address),
        Kind::AddConstant { to: ZERO, amount, .. } => targets.contains(&amount.unsigned_abs()),
        Kind::Call(number)
        | Kind::Jump(number)
        | Kind::Address { address: number, .. }
        | Kind::Constant { value: number, .. }
        | Kind::Other { constant: Some(number) } => targets.contains(&number),
        _ => false,
    };
    operations(bytes, address).filter(move |(_, it)| mentions(it.kind)).map(|(here, _)| here)
}

/// The bytes of `mov x3, number`, which a jump follows.
pub fn jump_with_fourth_argument(number: u32) -> Vec<u8> {
    (0xd280_0003 | number << 5).to_le_bytes().into()
}

impl Instruction {
    pub fn address(&self) -> u64 {
        self.address
    }

    pub fn end(&self) -> u64 {
        self.address.wrapping_add(INSTRUCTION_BYTES)
    }

    /// Whether a branch may lead to an address within it.
    pub fn can_be_entered_at(&self, address: u64) -> bool {
        address == self.address && !self.is_data
    }

    pub fn flow(&self) -> Flow {
        let indirect = self.context.fixed.map_or(Destination::Unknown, Destination::Slot);
        match self.operation.kind {
            Kind::Call(target) => Flow::Call(Destination::Address(target)),
            Kind::Jump(target) => Flow::Jump(Destination::Address(target)),
            Kind::Branch { target, .. } => Flow::Branch(target),
            Kind::Indirect { purpose: Purpose::Call, .. } => Flow::Call(indirect),
            Kind::Indirect { purpose: Purpose::Jump, .. } => Flow::Jump(indirect),
            Kind::Indirect { purpose: Purpose::Return, .. } => Flow::Return,
            _ => Flow::Next,
        }
    }

    /// The fixed address that it completes, or loads from; or the constant that it uses.
    pub fn data_address(&self) -> Option<u64> {
        self.context.fixed
    }

    pub fn is_nop(&self) -> bool {
        self.operation.kind == Kind::Nop
    }

    pub fn is_halt(&self) -> bool {
        self.operation.kind == Kind::Halt
    }

    pub fn is_exchange(&self) -> bool {
        matches!(self.operation.kind, Kind::Atomic { adds: false, .. })
    }

    pub fn moves_to(&self, target: Register) -> bool {
        matches!(self.operation.kind, Kind::Copy { to, .. } | Kind::Constant { to, .. } if to == target)
    }

    /// The register whose whole word it moves to `target`.
    pub fn copied_to(&self, target: Register) -> Option<Register> {
        match self.operation.kind {
            Kind::Copy { to, from, is_wide: true } if to == target && from != ZERO => Some(from),
            _ => None,
        }
    }

    /// The whole register that it compares with that number.
    pub fn compares_with(&self, number: u64) -> Option<Register> {
        self.context.bound.filter(|&(_, bound)| bound == number).map(|(register, _)| register)
    }

    /// Where a branch goes after a comparison has found an unsigned number to be greater.
    pub fn successor_if_above(&self) -> Option<u64> {
        match self.operation.kind {
            Kind::Branch { target, condition: Some(HIGHER), .. } => Some(target),
            Kind::Branch { condition: Some(LOWER_OR_SAME), .. } => Some(self.end()),
            _ => None,
        }
    }

    /// Whether it goes on to the next instruction with the flags and that register as they were.
    pub fn keeps(&self, kept: Register) -> bool {
        self.flow() == Flow::Next && !self.operation.sets_flags && !self.overwrites(kept)
    }

    pub fn overwrites(&self, kept: Register) -> bool {
        self.operation.writes.has(kept)
    }

    /// How much of a register it reads or writes, if any.
    pub fn bytes_used_of(&self, wanted: Register) -> Option<usize> {
        let Operation { reads, reads_narrow, writes, .. } = self.operation;
        (reads.has(wanted) || writes.has(wanted)).then_some(if reads_narrow.has(wanted) {
            4
        } else {
            8
        })
    }

    /// Why no uprobe may be put on it, if none may. See the kernel's arch/arm64/kernel/probes.
    pub fn refusal(&self) -> Option<&'static str> {
        Some(match self.operation.kind {
            _ if matches!(self.flow(), Flow::Call(_)) => {
                "a call, which the kernel would make without the shadow stack"
            }
            // A trap makes the store fail, so the loop around it would never end.
            _ if self.is_in_exclusive => "an instruction between an exclusive load and its store",
            Kind::Exclusive { .. } => "an exclusive access, which the kernel's uprobes can't step",
            // Before Linux 6.12 the kernel makes it with its own rights, and oopses.
            Kind::Literal { .. } => "a load of a literal, which the kernel's uprobes get wrong",
            Kind::Indirect { purpose: Purpose::Return, is_plain: false, .. } => {
                "`retaa`, which the kernel's uprobes refuse, and which a build for Armv8.2 or earlier lacks"
            }
            Kind::Branch { is_plain: false, .. } | Kind::Indirect { is_plain: false, .. } => {
                "a branch of a kind that the kernel's uprobes do not know"
            }
            Kind::Hint => "a landing pad or a check of a signature, which must stay as it is",
            Kind::Halt | Kind::System => {
                "a system instruction, which the kernel's uprobes can't step"
            }
            _ => return None,
        })
    }

    /// Whether the kernel emulates it. Any other is single-stepped, at a second trap.
    pub fn is_emulated(&self) -> bool {
        self.flow() != Flow::Next || matches!(self.operation.kind, Kind::Address { .. })
    }

    /// No epilogue is followed here, since its `ret` is emulated.
    pub fn stack_release_keeping(&self, _registers: &[Register]) -> Option<u64> {
        None
    }
}
