//! The GOT slots through which a file reaches its own variables. No symbol names them.

use object::{Object, ObjectSection, RelocationTarget};
use rustc_hash::FxHashMap;

use super::{Elf, section_bytes};

/// More than the largest programs have.
const MAX_SLOTS: usize = 1 << 18;

/// Each with the address that it will hold. That is in a relocation, unless the file can't move.
pub(super) fn own_slots(elf: &Elf) -> FxHashMap<u64, u64> {
    let Some(got) = elf.section_by_name(".got") else { return FxHashMap::default() };
    let bytes = section_bytes(elf, ".got");
    let addresses = (0..MAX_SLOTS as u64).map(|index| got.address().wrapping_add(8 * index));
    let mut slots = FxHashMap::from_iter(
        addresses.zip(bytes.as_chunks().0.iter().map(|&it| u64::from_le_bytes(it))),
    );
    for (slot, relocation) in elf.dynamic_relocations().into_iter().flatten() {
        let is_own = relocation.target() == RelocationTarget::Absolute;
        slots
            .entry(slot)
            .and_modify(|it| *it = if is_own { relocation.addend() as u64 } else { 0 });
    }
    // Slots also hold the offsets of threads' variables, which are no addresses.
    let variables =
        [".data", ".bss"].map(|name| elf.section_by_name(name).map(|it| (it.address(), it.size())));
    slots.retain(|_, address| {
        variables.iter().flatten().any(|&(start, size)| address.wrapping_sub(start) < size)
    });
    slots
}
