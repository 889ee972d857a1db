//! Tells what a language's collector has yet to free from what has leaked.

use super::{
    mark::Mark,
    marker::{FIRST, Marker, NEWER},
    roots::Rank,
    suspects::Suspects,
};
use crate::{heap::memory::Memory, show};

const NOTABLE_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub struct Garbage {
    /// Of a traced heap, with the buffers that it has from malloc. It is in no type.
    dead_bytes: u64,
    /// Malloc's blocks that not even garbage leads to, while a collector frees such blocks.
    doubtful_bytes: u64,
    /// Where references are counted. It is in its types, as the runtime's own lists have it.
    cycle_bytes: u64,
    /// Live blocks of a traced heap that are newer than the first walk. They stand in for the live
    /// ones that they have replaced.
    pub newer_bytes: u64,
}

/// At rest it leaves as suspects the blocks of malloc that have leaked.
pub fn of_traced_heap(memory: &mut Memory, marker: &mut Marker, has_run: bool) -> Garbage {
    let newer_bytes = bytes_of(marker, NEWER, |mark| mark != Mark::Unseen);
    let mut dead_bytes = bytes_of(marker, FIRST, |mark| mark == Mark::Unseen);
    let mut unclaimed_bytes = 0;
    if marker.has_manual {
        for walk in [FIRST, NEWER] {
            marker.hold_all(walk, Rank::Garbage, |mark, it| {
                mark == Mark::Unseen && it.kind.is_slot()
            });
        }
        marker.drain(memory);
        unclaimed_bytes = bytes_of(marker, FIRST, |mark| mark == Mark::Unseen);
        dead_bytes -= unclaimed_bytes;
        if !has_run {
            Suspects::among(memory, &mut marker.blocks[FIRST], &mut marker.types);
        }
    }
    let doubtful_bytes = if has_run { unclaimed_bytes } else { 0 };
    Garbage { dead_bytes, doubtful_bytes, newer_bytes, cycle_bytes: 0 }
}

pub fn in_cycles(memory: &mut Memory, marker: &mut Marker) -> Garbage {
    if marker.types.language.is_none() {
        return Garbage::default();
    }
    marker.hold_cycles(memory);
    let is_garbage =
        |mark| matches!(mark, Mark::Held(it) if marker.paths.rank(it) == Rank::Garbage);
    Garbage { cycle_bytes: bytes_of(marker, FIRST, is_garbage), ..Garbage::default() }
}

fn bytes_of(marker: &Marker, walk: usize, test: impl Fn(Mark) -> bool) -> u64 {
    marker.blocks[walk].iter().filter(|&(mark, _)| test(mark)).map(|(_, block)| block.bytes).sum()
}

impl Garbage {
    pub fn untyped_bytes(&self) -> u64 {
        self.dead_bytes + self.doubtful_bytes
    }

    pub fn notes(&self) -> impl Iterator<Item = String> {
        let notes = [
            (
                self.dead_bytes,
                "is garbage that awaits collection. It is in no type, and has no holder.",
            ),
            (
                self.doubtful_bytes,
                "of malloc's blocks is in no type, as nothing was seen to point to it. It was freed \
                 meanwhile, or else native code has leaked it, and then this figure grows.",
            ),
            (
                self.cycle_bytes,
                "is in unreachable objects: cycles that await collection or, if they outlast a full \
                 one, references that an extension module never gave back.",
            ),
        ];
        let notable = notes.into_iter().filter(|&(bytes, _)| bytes >= NOTABLE_BYTES);
        notable.map(|(bytes, rest)| format!("About {} {rest}", show::bytes(bytes as f64)))
    }
}
