//! Objects that are marked but not yet read, and the order in which they are.
//!
//! The first are read breadth first, so that what two roots share goes to the nearer. The rest are
//! read in sweeps by address, since each page that is not at hand costs a system call.

use std::{cmp::Reverse, collections::BTreeMap, mem};

use super::paths::Step;

const BREADTH_FIRST_OBJECTS: usize = 1 << 15;
/// A quarter of the cache of pages.
const CHUNK_LOG2: u32 = 18;
/// From half as many on, large arrays wait. Beyond it the reading goes depth first.
const MAX_ENTRIES: usize = if cfg!(test) { 256 } else { 1 << 21 };

#[derive(Clone, Copy)]
pub struct Entry {
    pub address: u64,
    pub step: Step,
}

/// The elements of an array that are still to be read, by their offsets.
#[derive(Clone, Copy)]
pub struct Slice {
    pub array: u64,
    pub start: u64,
    pub end: u64,
    pub step: Step,
}

pub enum Work {
    Object(Entry),
    Slice(Slice),
}

#[derive(Default)]
pub struct Gray {
    level: Vec<Entry>,
    next_level: Vec<Entry>,
    /// How many more may go into levels.
    room: usize,
    /// The chunk that the sweep is at, and its entries.
    chunk: u64,
    stack: Vec<Entry>,
    chunks: BTreeMap<u64, Vec<Entry>>,
    in_chunks: usize,
    slices: Vec<Slice>,
}

impl Gray {
    pub fn restart_breadth_first(&mut self) {
        self.room = BREADTH_FIRST_OBJECTS;
    }

    /// Says whether there was room. An element of a large array is not near: they would crowd out all else.
    #[inline]
    pub fn push(&mut self, entry: Entry, may_be_near: bool) -> bool {
        let chunk = entry.address >> CHUNK_LOG2;
        if may_be_near && self.room > 0 {
            self.room -= 1;
            self.next_level.push(entry);
        } else if chunk != self.chunk && self.in_chunks < MAX_ENTRIES {
            self.chunks.entry(chunk).or_default().push(entry);
            self.in_chunks += 1;
        } else if self.stack.len() < MAX_ENTRIES {
            self.stack.push(entry);
        } else {
            return false;
        }
        true
    }

    pub fn push_slice(&mut self, slice: Slice) {
        self.slices.push(slice);
    }

    #[inline]
    pub fn pop(&mut self) -> Option<Work> {
        if self.in_chunks + self.stack.len() < MAX_ENTRIES / 2
            && let Some(slice) = self.slices.pop()
        {
            return Some(Work::Slice(slice));
        }
        if self.level.is_empty() && !self.next_level.is_empty() {
            self.level = descending(mem::take(&mut self.next_level));
        }
        self.level.pop().or_else(|| self.stack.pop()).or_else(|| self.sweep()).map(Work::Object)
    }

    fn sweep(&mut self) -> Option<Entry> {
        self.chunk = *self.chunks.range(self.chunk..).next().or(self.chunks.first_key_value())?.0;
        self.stack = descending(self.chunks.remove(&self.chunk)?);
        self.in_chunks -= self.stack.len();
        self.stack.pop()
    }

    /// Gives each object its new address, or drops it.
    pub fn relocate(&mut self, mut moved: impl FnMut(u64) -> Option<u64>) {
        let mut keep = |address: &mut u64| moved(*address).map(|new| *address = new).is_some();
        self.slices.retain_mut(|slice| keep(&mut slice.array));
        let lists = [&mut self.level, &mut self.next_level, &mut self.stack];
        for entries in lists.into_iter().chain(self.chunks.values_mut()) {
            entries.retain_mut(|entry| keep(&mut entry.address));
        }
        self.chunks.retain(|_, entries| !entries.is_empty());
        self.in_chunks = self.chunks.values().map(Vec::len).sum();
    }
}

fn descending(mut entries: Vec<Entry>) -> Vec<Entry> {
    entries.sort_unstable_by_key(|entry| Reverse(entry.address));
    entries
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;
    use crate::heap::model::seeded;

    proptest! {
        #![proptest_config(seeded(64))]
        #[test]
        fn what_goes_in_comes_out_once_at_its_new_address(
            pushes in vec((0..1_u64 << 22, any::<bool>()), 0..900),
        ) {
            let (mut gray, mut expected) = (Gray { room: 20, ..Gray::default() }, Vec::new());
            let moved = |address: u64| (!address.is_multiple_of(5)).then_some(address ^ 1 << 20);
            for (address, may_be_near) in pushes {
                if gray.push(Entry { address, step: Step::root(0) }, may_be_near) {
                    expected.extend(moved(address));
                }
                prop_assert!(gray.in_chunks.max(gray.stack.len()) <= MAX_ENTRIES);
            }
            gray.relocate(moved);
            let mut popped = Vec::new();
            while let Some(Work::Object(entry)) = gray.pop() {
                popped.push(entry.address);
            }
            popped.sort_unstable();
            expected.sort_unstable();
            prop_assert_eq!(popped, expected);
        }
    }
}
