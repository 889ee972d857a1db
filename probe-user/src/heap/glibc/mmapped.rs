//! Chunks with a mapping of their own. glibc keeps only their sum, and the kernel joins their mappings.

use super::{FLAGS, IS_MMAPPED, PAYLOAD};
use crate::heap::{
    allocator::{Block, Found, Kind, Survey},
    memory::{Memory, PAGE},
    regions::Ranges,
};

const MAPPING: Kind = Kind { header_bytes: PAYLOAD as u8, ..Kind::PLAIN };

/// Looks for their headers at the start of each page, until they add up to `wanted_bytes`.
pub fn walk(
    memory: &mut Memory,
    ranges: &Ranges,
    wanted_bytes: u64,
    survey: &mut Survey,
    found: &mut Found,
) {
    let mut missing_bytes = wanted_bytes;
    for range in ranges.iter() {
        let mut at = range.start.next_multiple_of(PAGE);
        while missing_bytes > 0
            && let Some(start) = memory.next_resident(at..range.end)
        {
            let bytes = mapping_bytes(memory.words(start));
            let bytes = bytes.filter(|&bytes| bytes <= missing_bytes.min(range.end - start));
            at = start + bytes.unwrap_or(PAGE);
            if let Some(bytes) = bytes {
                found(memory, Block { start, bytes, kind: MAPPING });
                survey.claim(start..at);
                survey.used_bytes += bytes;
                missing_bytes -= bytes;
            }
        }
    }
    if missing_bytes > 0 {
        survey.count_break(missing_bytes);
    }
}

/// Since 2.43 the size leaves the header out. An aligned chunk keeps this header before its own.
fn mapping_bytes([offset, header]: [u64; 2]) -> Option<u64> {
    let size = header & !FLAGS;
    let bytes = size.checked_next_multiple_of(PAGE)?;
    (offset == 0
        && header & FLAGS == IS_MMAPPED
        && size > 0
        && [0, PAYLOAD].contains(&(bytes - size)))
    .then_some(bytes)
}
