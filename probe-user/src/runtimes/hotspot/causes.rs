//! The causes of collections, whose numbers differ between versions.

use crate::{
    elf::{Binary, arch::Instruction},
    profile::Name,
};

pub const EXPLICIT: &str = "System.gc()";

/// Reads the JVM's own words out of `GCCause::to_string`, which is a switch: it compares with the
/// last case, and jumps through a table of offsets to code that loads a string.
pub fn causes(binary: &Binary) -> Option<Vec<Name>> {
    let function = binary.symbols.matching("_ZN7GCCause9to_stringE*").next()?;
    let code = binary.body(function.addresses.start)?.instructions;
    let mut constants = code.iter().filter_map(Instruction::data_address);
    let (last, table) = (constants.next().filter(|&last| last < 256)?, constants.next()?);
    let offsets = binary.bytes(table..table.checked_add(4 * (last + 1))?)?;
    let name = |offset: &[u8; 4]| {
        let case = table.wrapping_add_signed(i32::from_le_bytes(*offset).into());
        let string = code.iter().find(|it| it.address() == case)?.data_address()?;
        let bytes = binary.bytes(string..string.checked_add(64)?)?;
        Some(Name::from(std::ffi::CStr::from_bytes_until_nul(&bytes).ok()?.to_string_lossy()))
    };
    let names: Vec<_> = offsets.as_chunks().0.iter().map(name).collect::<Option<_>>()?;
    names.iter().any(|name| &**name == EXPLICIT).then_some(names)
}
