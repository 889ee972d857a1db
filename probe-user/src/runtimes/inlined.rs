//! An allocator that the compiler has copied into a hundred of its callers.
//!
//! Each copy is a probe of its own. So the cold ones stay armed, and a window pays for putting in
//! only the few that are hot.

use gcprobe_ebpf::{Peek, Point, Register};

use super::{
    Located, MAX_VALUES, Probe, Trap,
    locate::Locator,
    trap::{Operand, Source},
};
use crate::elf::{Binary, arch::Instruction};

#[derive(Debug)]
pub struct InlinedAllocator {
    /// None at all, unless every block passes exactly one of them.
    pub copies: fn(&Binary) -> Vec<InlinedCopy>,
    /// The size of the block at a hit, from the copy's `form`, `size` and the register that `size`
    /// starts from. `None` where those can't be right.
    pub block_bytes: fn([u64; MAX_VALUES]) -> Option<u64>,
}

pub struct InlinedCopy {
    /// It runs once for each block.
    pub instruction: Instruction,
    /// Tells the allocator's kinds of code apart.
    pub form: u64,
    /// A 32-bit number.
    pub size: Peek,
    pub largest_bytes: u64,
    /// The new block, or `Register::NONE`.
    pub block: Register,
}

impl Locator<'_> {
    /// The blocks can't be followed to their frees, so `--leaks` would pay for them in vain.
    pub(super) fn locate_copies(&self, probe: Probe, allocator: &InlinedAllocator) -> Vec<Located> {
        let locate = |copy: InlinedCopy| {
            let is_wanted = !self.wanted.frees && copy.largest_bytes >= self.wanted.min_size;
            Located {
                runtime: self.runtime,
                probe,
                address: copy.instruction.address(),
                method: "by the shape of its code".into(),
                traps: Vec::from_iter(trap(self.binary, &copy).filter(|_| is_wanted)),
                refusal: None,
                extent: Vec::new(),
            }
        };
        (allocator.copies)(self.binary).into_iter().map(locate).collect()
    }
}

fn trap(binary: &Binary, copy: &InlinedCopy) -> Option<Trap> {
    let flags = Point::COPY_STACK | Point::COPY_PREVIOUS_BLOCK;
    let mut point = Point { flags, text: copy.block, ..Point::EMPTY };
    point.peeks[0] = copy.size;
    let operands = vec![
        Operand { source: Source::Constant(copy.form), bytes: 8 },
        Operand { source: Source::Peeks(vec![(0, false)]), bytes: 4 },
        Operand { source: Source::Register(copy.size.base), bytes: 8 },
    ];
    Some(Trap { operands, ..Trap::at(binary, copy.instruction, point)? })
}
