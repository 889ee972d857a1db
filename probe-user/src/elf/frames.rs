//! `.eh_frame`: where functions begin and end, and how to find each one's caller.

use std::ops::Range;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, EhFrame, EhFrameOffset, EndianSlice, LittleEndian, Operation,
    RegisterRule, UnwindContext, UnwindExpression, UnwindSection,
};

use super::arch::{self, Rule, Slot};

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

impl CallFrames {
    pub(super) fn new(mut bytes: Vec<u8>, address: u64) -> Self {
        drop_idle_augmentations(&mut bytes);
        let bases = BaseAddresses::default().set_eh_frame(address);
        let section = section(&bytes);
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

    pub fn function_starts(&self) -> impl Iterator<Item = u64> {
        self.entries.iter().map(|entry| entry.start)
    }

    /// The function around an address.
    pub fn function(&self, address: u64) -> Option<Range<u64>> {
        self.entry(address).map(|entry| entry.start..entry.start + u64::from(entry.length))
    }

    /// `None` where there is no entry, or it uses a register or a formula that we don't follow.
    pub fn rule(&self, address: u64) -> Option<Rule> {
        let section = section(&self.bytes);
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
        let link = fde.cie().return_address_register();
        let return_address = match (row.register(link), sum(link, 0)) {
            (None | Some(RegisterRule::SameValue), Some(in_register)) => in_register,
            (None | Some(RegisterRule::SameValue | RegisterRule::Undefined), _) => {
                return Some(Rule::Outermost);
            }
            _ => slot(link)?,
        };
        let cfa = match *row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => sum(register, offset)?,
            CfaRule::Expression(expression) => formula(expression)?,
        };
        let [_, saved @ ..] =
            arch::FRAME_REGISTERS.map(|(dwarf, _)| slot(dwarf).unwrap_or(Slot::Unchanged));
        Some(Rule::Caller { cfa, return_address, saved, interrupted: fde.is_signal_trampoline() })
    }
}

/// gimli stops reading a section at a common entry with a letter that it does not know. `B` and `G`
/// say how pointers are signed and tagged, have no data, and mean nothing to us.
fn drop_idle_augmentations(mut rest: &mut [u8]) {
    while let Some((length, after)) = rest.split_first_chunk_mut()
        && let Some((entry, after)) =
            after.split_at_mut_checked(u32::from_le_bytes(*length) as usize)
    {
        if let [0, 0, 0, 0, _version, text @ ..] = entry
            && text.len() <= MAX_CIE_BYTES as usize
        {
            while let Some(at) =
                text.iter().take_while(|&&it| it != 0).position(|it| b"BG".contains(it))
            {
                // It ends up as the last instruction, a `DW_CFA_nop`.
                text[at] = 0;
                text[at..].rotate_left(1);
            }
        }
        rest = after;
    }
}

fn section(bytes: &[u8]) -> Section<'_> {
    let mut section = EhFrame::new(bytes, LittleEndian);
    section.set_vendor(arch::DWARF_VENDOR);
    section
}

fn sum(register: gimli::Register, offset: i64) -> Option<Slot> {
    let index = arch::FRAME_REGISTERS.iter().position(|&(dwarf, _)| dwarf == register)?;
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

#[cfg(test)]
mod tests {
    #[test]
    fn a_function_that_signs_with_the_other_key_has_its_entry() {
        let common =
            [&[20, 0, 0, 0, 0, 0, 0, 0, 1][..], b"zRB\0", &[4, 0x78, 30, 1, 3], &[0; 6]].concat();
        let function = [16, 28, 0x1000, 0x40, 0].map(u32::to_le_bytes).concat();
        let frames = super::CallFrames::new([common, function].concat(), 0);
        assert_eq!(frames.function(0x1010), Some(0x1000..0x1040));
    }
}
