//! What an allocator must tell of its heap: where the blocks in use are, and what is its own.

use std::ops::Range;

use anyhow::Result;

use super::{memory::Memory, regions::Ranges};

/// Given each block in use. A walk is quickest and smallest if they mostly come in order.
pub type Found<'a> = dyn FnMut(&mut Memory, Block) + 'a;
/// Takes back the block around an address, and gives its size if there was one.
pub type Take<'a> = dyn FnMut(u64) -> Option<u64> + 'a;

pub trait Allocator {
    fn name(&self) -> &'static str;
    fn advice(&self) -> Advice;
    fn walk(&self, memory: &mut Memory, writable: &Ranges, found: &mut Found) -> Result<Survey>;

    /// Takes back the blocks that the walk could not tell from those in use.
    fn take_cached(&self, _: &mut Memory, _: &mut Survey, _: &mut Take) {}
}

/// What to do about much memory that is free but resident.
#[derive(Clone, Copy, Debug)]
pub struct Advice {
    pub holes: &'static str,
    pub spare: &'static str,
}

/// With its header, if it has one. Its start and size are multiples of 8.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Block {
    pub start: u64,
    pub bytes: u64,
    pub kind: Kind,
}

impl Block {
    pub fn end(&self) -> u64 {
        self.start + self.bytes
    }

    pub fn contents(&self) -> Range<u64> {
        self.start + u64::from(self.kind.header_bytes)..self.end()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Kind {
    pub header_bytes: u8,
    /// `None` for a block that the program frees itself.
    pub collected: Option<Collected>,
}

impl Kind {
    pub const PLAIN: Self = Self { header_bytes: 0, collected: None };
    pub const SLOT: Self = Self { header_bytes: 0, collected: Some(Collected::Slot) };

    pub fn is_opaque(self) -> bool {
        use Collected::{Atomic, AtomicSlot, AtomicUncollectable};
        matches!(self.collected, Some(Atomic | AtomicUncollectable | AtomicSlot))
    }

    pub fn is_slot(self) -> bool {
        matches!(self.collected, Some(Collected::Slot | Collected::AtomicSlot))
    }

    pub fn is_uncollectable(self) -> bool {
        matches!(self.collected, Some(Collected::Uncollectable | Collected::AtomicUncollectable))
    }
}

/// Boehm's kinds of object, and the slots of a language's own heap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Collected {
    Atomic,
    Normal,
    Uncollectable,
    AtomicUncollectable,
    /// One that the program or a library has added.
    Other(u8),
    Slot,
    /// One that has no pointers.
    AtomicSlot,
}

impl Collected {
    pub fn name(self) -> String {
        match self {
            Self::Atomic => "atomic".into(),
            Self::Normal => "normal".into(),
            Self::Uncollectable => "uncollectable".into(),
            Self::AtomicUncollectable => "atomic uncollectable".into(),
            Self::Other(number) => format!("kind {number}"),
            Self::Slot | Self::AtomicSlot => "slot".into(),
        }
    }
}

/// What a walk found besides the blocks.
#[derive(Debug, Default)]
pub struct Survey {
    pub used_bytes: u64,
    pub free_bytes: u64,
    /// Free blocks among those in use, and how much of them is resident.
    pub holes: u64,
    pub hole_bytes: u64,
    /// Free and resident, with nothing in the way of giving it back.
    pub spare_bytes: u64,
    /// Places where the allocator's structures made no sense, and what was passed over there.
    pub breaks: u64,
    pub skipped_bytes: u64,
    /// Its blocks, free or not, and its metadata. What is there holds nothing by itself.
    pub own: Vec<Range<u64>>,
    /// Where the threads' caches may be, for `take_cached`.
    pub caches: Vec<u64>,
}

impl Survey {
    pub fn claim(&mut self, range: Range<u64>) {
        match self.own.last_mut() {
            Some(last) if (last.start..=last.end).contains(&range.start) => {
                last.end = last.end.max(range.end);
            }
            _ => self.own.push(range),
        }
    }

    pub fn count_hole(&mut self, memory: &mut Memory, range: Range<u64>) {
        self.free_bytes += range.end - range.start;
        self.holes += 1;
        self.hole_bytes += memory.resident_bytes(range);
    }

    /// Free slots among those in use, which have all been written to.
    pub fn count_free_slots(&mut self, slots: u64, slot_bytes: u64) {
        self.free_bytes += slots * slot_bytes;
        self.holes += slots;
        self.hole_bytes += slots * slot_bytes;
    }

    pub fn count_spare(&mut self, memory: &mut Memory, range: Range<u64>) {
        self.free_bytes += range.end - range.start;
        self.spare_bytes += memory.resident_bytes(range);
    }

    /// A block that was counted as in use is free.
    pub fn count_cached(&mut self, bytes: u64) {
        self.used_bytes = self.used_bytes.saturating_sub(bytes);
        self.count_free_slots(1, bytes);
    }

    /// What is skipped counts as in use. It is not claimed, so what it points to stays held.
    pub fn count_break(&mut self, skipped_bytes: u64) {
        self.breaks += 1;
        self.skipped_bytes += skipped_bytes;
        self.used_bytes += skipped_bytes;
    }
}
