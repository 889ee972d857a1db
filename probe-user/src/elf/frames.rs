//! `.eh_frame`: where functions begin and end, and how to find each one's caller.

use std::ops::Range;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, EhFrame, EhFrameOffset, EndianSlice, LittleEndian, Operation,
    RegisterRule, UnwindContext, UnwindExpression, UnwindSection,
};

use super::x86;

type Section<'a> = EhFrame<EndianSlice<'a, LittleEndian>>;

// An entry is read again for each address in it, and a common entry for each entry.
const MAX_FDE_BYTES: usize = 256 << 10;
const MAX_CIE_BYTES: u32 = 256;

#[derive(Default)]
pub struct CallFrames {
    bytes: Vec<u8>,
    bases: BaseAddresses,
    /// Sorted by start, and disjoint.
    entries: Vec<Entry>,
}

struct Entry {
    start: u64,
    length: u32,
    offset: u32,
}

/// How to get from a frame to its caller.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rule {
    /// There is no caller: the thread began here.
    Outermost,
    Caller {
        /// The caller's stack pointer.
        cfa: Slot,
        return_address: Slot,
        /// The values of `x86::FRAME_REGISTERS` after the stack pointer.
        saved: [Slot; 2],
        /// The caller was interrupted by a signal, so its address follows no call.
        interrupted: bool,
    },
}

impl Rule {
    /// `frame_bytes` includes the return address.
    pub fn by_stack_pointer(frame_bytes: i32, saved: [Slot; 2]) -> Self {
        let (cfa, return_address) = (Slot::Sum(0, frame_bytes), Slot::AtCfa(-8));
        Self::Caller { cfa, return_address, saved, interrupted: false }
    }
}

/// A value, in terms of `x86::FRAME_REGISTERS` by index.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Slot {
    Unchanged,
    /// `register + offset`
    Sum(u8, i32),
    /// `*(register + offset)`
    At(u8, i32),
    /// `*(cfa + offset)`
    AtCfa(i32),
}

impl CallFrames {
    pub(super) fn new(bytes: Vec<u8>, address: u64) -> Self {
        let bases = BaseAddresses::default().set_eh_frame(address);
        let section = EhFrame::new(&bytes, LittleEndian);
        let mut entries = Vec::new();
        let is_short_cie = |offset: EhFrameOffset| {
            let length = bytes.get(offset.0..).and_then(<[u8]>::first_chunk);
            length.is_some_and(|&word| u32::from_le_bytes(word) <= MAX_CIE_BYTES)
        };
        let mut all = section.entries(&bases);
        while let Ok(Some(entry)) = all.next() {
            if let CieOrFde::Fde(partial) = entry
                && is_short_cie(partial.cie_offset())
                && let Ok(fde) = partial.parse(Section::cie_from_offset)
                && fde.entry_len() <= MAX_FDE_BYTES
                && let Ok(length @ 1..) = u32::try_from(fde.len())
                && fde.initial_address() >> 48 == 0
            {
                entries.push(Entry {
                    start: fde.initial_address(),
                    length,
                    offset: fde.offset() as u32,
                });
            }
        }
        entries.sort_by_key(|entry| entry.start);
        entries.dedup_by(|next, kept| next.start < kept.start + u64::from(kept.length));
        Self { bytes, bases, entries }
    }

    fn entry(&self, address: u64) -> Option<&Entry> {
        let after = self.entries.partition_point(|entry| entry.start <= address);
        self.entries[..after].last().filter(|entry| address - entry.start < entry.length.into())
    }

    /// The function around an address.
    pub fn function(&self, address: u64) -> Option<Range<u64>> {
        self.entry(address).map(|entry| entry.start..entry.start + u64::from(entry.length))
    }

    /// `None` where there is no entry, or it uses a register or a formula that we don't follow.
    pub fn rule(&self, address: u64) -> Option<Rule> {
        let section = EhFrame::new(&self.bytes, LittleEndian);
        let offset = EhFrameOffset(self.entry(address)?.offset as usize);
        let fde = section.fde_from_offset(&self.bases, offset, Section::cie_from_offset).ok()?;
        let mut context = UnwindContext::<usize>::new();
        let row = fde.unwind_info_for_address(&section, &self.bases, &mut context, address).ok()?;
        let formula = |expression| formula(&section, expression, fde.cie().encoding());
        let slot = |register| match row.register(register) {
            None | Some(RegisterRule::SameValue | RegisterRule::Undefined) => Some(Slot::Unchanged),
            Some(RegisterRule::Offset(offset)) => Some(Slot::AtCfa(offset.try_into().ok()?)),
            Some(RegisterRule::Expression(address)) => match formula(address)? {
                Slot::Sum(register, offset) => Some(Slot::At(register, offset)),
                _ => None,
            },
            Some(_) => None,
        };
        let return_address = slot(fde.cie().return_address_register())?;
        if return_address == Slot::Unchanged {
            return Some(Rule::Outermost);
        }
        let cfa = match *row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => sum(register, offset)?,
            CfaRule::Expression(expression) => formula(expression)?,
        };
        let [_, saved @ ..] =
            x86::FRAME_REGISTERS.map(|(dwarf, _)| slot(dwarf).unwrap_or(Slot::Unchanged));
        Some(Rule::Caller { cfa, return_address, saved, interrupted: fde.is_signal_trampoline() })
    }
}

fn sum(register: gimli::Register, offset: i64) -> Option<Slot> {
    let index = x86::FRAME_REGISTERS.iter().position(|&(dwarf, _)| dwarf == register)?;
    Some(Slot::Sum(index as u8, offset.try_into().ok()?))
}

/// Compilers and libc write only three formulas: a register plus an offset, a load from there
/// (signal frames and realigned stacks), and a longer one for PLT stubs, which until their
/// first push comes to that same sum.
fn formula(
    section: &Section,
    expression: UnwindExpression<usize>,
    encoding: gimli::Encoding,
) -> Option<Slot> {
    let mut operations = expression.get(section).ok()?.operations(encoding);
    let Operation::RegisterOffset { register, offset, .. } = operations.next().ok()?? else {
        return None;
    };
    match (sum(register, offset)?, operations.next().ok()?) {
        (slot, None | Some(Operation::RegisterOffset { .. })) => Some(slot),
        (Slot::Sum(register, offset), Some(Operation::Deref { .. })) => {
            operations.next().ok()?.is_none().then_some(Slot::At(register, offset))
        }
        _ => None,
    }
}
