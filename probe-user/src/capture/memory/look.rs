//! Reads the start of a sampled block, if that is in memory. Only its fingerprint is kept.

use gcprobe_ebpf::PAGE_BYTES;
use zerocopy::IntoBytes;

use crate::{
    capture::tally::{Fingerprint, Look, SampledBlock},
    runtimes::{ObjectReader, Sight},
    target::{Page, Pages},
};

// The low bits of the size in glibc's header.
const PREV_INUSE: u64 = 1;
const IS_MMAPPED: u64 = 2;
const SIZE_BITS: u64 = 7;

/// When its runtime has begun that many `collections`.
pub fn look_at_object(
    block: &SampledBlock,
    (reader, collections): (&dyn ObjectReader, u64),
    pages: &Pages,
) -> Look {
    match reader.look(&block.object.unwrap_or_default(), collections, pages) {
        Sight::Judged { contents: Some(it), .. } if it.address == block.address => {
            Look::Contents(Fingerprint::of(&it.words, block.address, block.size))
        }
        Sight::Judged { .. } => Look::Free,
        Sight::Unknown | Sight::Unmarked => Look::Unreadable,
    }
}

pub fn look_at(block: &SampledBlock, pages: &Pages) -> Look {
    match pages.at(block.address) {
        Some(Page::Resident) => {}
        Some(Page::Absent) => return Look::Absent,
        Some(Page::Swapped) | None => return Look::Unreadable,
    }
    if block.is_chunk && is_free_chunk(block, pages) == Some(true) {
        return Look::Free;
    }
    let mut words = [0_u64; Fingerprint::WORDS];
    let in_page = (PAGE_BYTES - block.address % PAGE_BYTES) as usize;
    let bytes = size_of_val(&words).min(in_page);
    pages.read(block.address, &mut words.as_mut_bytes()[..bytes]).map_or(Look::Unreadable, |()| {
        Look::Contents(Fingerprint::of(&words, block.address, block.size))
    })
}

/// A chunk that is merged into a free one below it keeps its contents, but the next header tells.
fn is_free_chunk(block: &SampledBlock, pages: &Pages) -> Option<bool> {
    let word = |address: u64| {
        let is_known = address / PAGE_BYTES == block.address / PAGE_BYTES;
        (is_known || pages.at(address)? == Page::Resident).then_some(())?;
        let mut word = 0_u64;
        pages.read(address, word.as_mut_bytes()).map(|()| word)
    };
    let at = block.address.checked_sub(8)?;
    let header = word(at)?;
    let size = header & !SIZE_BITS;
    Some(
        size < block.size
            || (header & IS_MMAPPED == 0 && word(at.checked_add(size)?)? & PREV_INUSE == 0),
    )
}
