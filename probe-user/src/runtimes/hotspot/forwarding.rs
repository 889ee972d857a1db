//! Where a young collection has put an object.
//!
//! G1, Parallel, Serial and ParNew copy what survives, and write the copy's address over the old
//! header. It stays there until the program fills that place again. Garbage is left untouched.

use std::sync::Arc;

use super::{
    counters::{CollectionCounts, OwnCounters},
    memory,
    tables::{Library, Tables},
};
use crate::{runtimes::Module, target::Process};

/// By the symbols of their virtual tables.
const COPYING_HEAPS: &[&str] = &[
    G1_HEAP,
    "_ZTV20ParallelScavengeHeap",
    "_ZTV10SerialHeap",
    "_ZTV16GenCollectedHeap",
    "_ZTV7CMSHeap",
];
const G1_HEAP: &str = "_ZTV15G1CollectedHeap";

// The low bits of the mark word, which no version has moved.
const LOCK_BITS: u64 = 0b11;
const UNLOCKED: u64 = 0b01;
const FORWARDED: u64 = 0b11;
const FLAG_BITS: u64 = 0b111;
const AGE_SHIFT: u32 = 3;
const AGE_BITS: u64 = 0b1111;

/// What it takes to follow objects from another thread.
#[derive(Clone)]
pub struct CopyingHeap {
    /// With its load bias.
    pub library: (Arc<Module>, u64),
    counts: CollectionCounts,
    safepoint_state: u64,
    /// Where a compact header has its class.
    class_shift: Option<u32>,
    /// G1 never copies a larger object.
    pub largest_copied_bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Header {
    /// `age` is the number of times that it was copied within the young generation. A lock hides it.
    InPlace {
        class: u32,
        age: Option<u8>,
    },
    Forwarded(u64),
}

impl CopyingHeap {
    /// `None` for any other collector.
    pub(super) fn of(
        module: Arc<Module>,
        library: Library,
        counters: &OwnCounters,
    ) -> Option<Self> {
        let heap = counters.heap_class(&library).filter(|it| COPYING_HEAPS.contains(it))?;
        let (process, tables) = (library.process, Tables::read(library)?);
        let class_shift = match library.is_on("UseCompactObjectHeaders") {
            true => Some(tables.value(&["markWord::klass_shift"]).ok()? as u32),
            false => None,
        };
        let region_bytes = tables.value(&["G1HeapRegion::GrainBytes", "HeapRegion::GrainBytes"]);
        Some(Self {
            library: (module, library.bias),
            counts: counters.young_and_full(process)?,
            safepoint_state: library.address("_ZN20SafepointSynchronize6_stateE")?,
            class_shift,
            largest_copied_bytes: match heap {
                G1_HEAP => process.word(region_bytes.ok()?)? / 2,
                _ => u64::MAX,
            },
        })
    }

    /// The young and the full collections so far. `None` while one may be under way.
    pub fn collections(&self, process: &Process) -> Option<[u64; 2]> {
        let counts = self.counts.read(process)?;
        (memory::size(process, self.safepoint_state, 0)? == 0).then_some(counts)
    }

    /// From an object's first two words.
    pub fn header(&self, [mark, next]: [u64; 2]) -> Header {
        if mark & LOCK_BITS == FORWARDED {
            return Header::Forwarded(mark & !FLAG_BITS);
        }
        let class = self.class_shift.and_then(|shift| mark.checked_shr(shift)).unwrap_or(next);
        let age = (mark & LOCK_BITS == UNLOCKED).then_some((mark >> AGE_SHIFT & AGE_BITS) as u8);
        Header::InPlace { class: class as u32, age }
    }
}
