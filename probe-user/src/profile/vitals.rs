//! What is known of a process besides its events: its memory, its limits, and what can't be watched.

use super::{Memory, Name, grow};

/// Of one process, over any length of time.
const MOST_UNSEEN: usize = 32;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Vitals {
    /// These three are counted during the tick.
    pub page_faults: Option<u64>,
    /// The part of its CPU time that was in the kernel.
    pub system_ns: u64,
    /// How long at least one thread waited for a concurrent collector to free memory.
    pub stalled_ns: u64,
    /// What the latest collection left in the heap.
    pub used_bytes: Option<u64>,
    /// A marking found that what collections have lately added to that is mostly garbage.
    pub grows_by_garbage: bool,
    /// The latest reading, and in a sum of ticks also the first that can be compared with it.
    pub memory: Option<Memory>,
    pub first_memory: Option<Memory>,
    pub limits: Vec<Limit>,
    /// Given in every tick for which it holds.
    pub unseen: Vec<Unseen>,
}

/// A setting that bounds a process's memory. It is a number, so no text of the target's is in it.
#[derive(Clone, Debug, PartialEq)]
pub struct Limit {
    /// As the user would set it: `GOMEMLIMIT`, `-Xmx`.
    pub name: Name,
    pub kind: LimitKind,
    pub value: u64,
    /// The runtime's own choice, where a lower value means more work.
    pub default: Option<u64>,
    /// The runtime's function that asks for a collection when the limit is reached.
    pub enforced_by: Option<Name>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LimitKind {
    /// Bytes of the collected heap.
    Heap,
    /// Bytes of all memory, shared with the rest of a cgroup.
    Memory,
    /// Bytes outside the heap that only a collection gives back.
    OffHeap,
    /// By how many percent the heap grows between collections.
    GrowthPercent,
    /// Bytes allocated between collections.
    Interval,
    /// Bytes from which freed memory goes back to the kernel.
    Release,
}

/// Something that could not be watched.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Unseen {
    /// A noun phrase: `the .NET heap`.
    pub what: Name,
    /// The reason and what to do about it, in whole sentences.
    pub why: Name,
}

impl Unseen {
    pub fn new(what: impl Into<Name>, why: impl Into<Name>) -> Self {
        Self { what: what.into(), why: why.into() }
    }
}

impl Vitals {
    /// Adds the counts of an earlier time, and what went unseen then.
    pub(super) fn add_earlier(&mut self, earlier: &Self) {
        self.page_faults =
            self.page_faults.into_iter().chain(earlier.page_faults).reduce(u64::saturating_add);
        self.memory = self.memory.or(earlier.memory);
        let is_comparable = |first: &Memory| self.memory.is_some_and(|it| it.is_like(first));
        let firsts = [earlier.first_memory, earlier.memory, self.first_memory];
        self.first_memory = firsts.into_iter().flatten().find(is_comparable);
        grow(&mut self.system_ns, earlier.system_ns);
        grow(&mut self.stalled_ns, earlier.stalled_ns);
        earlier.unseen.iter().for_each(|unseen| self.miss(unseen));
    }

    pub fn miss(&mut self, unseen: &Unseen) {
        if self.unseen.len() < MOST_UNSEEN && !self.unseen.contains(unseen) {
            self.unseen.push(unseen.clone());
        }
    }

    pub fn limit(&self, kind: LimitKind) -> Option<&Limit> {
        self.limits.iter().find(|limit| limit.kind == kind)
    }
}
