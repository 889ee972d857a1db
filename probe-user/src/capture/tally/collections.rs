//! Pairs the beginnings of collections and their phases with their ends.
//!
//! An end belongs to the beginning with the same stack pointer, so a `ret` that other callers
//! share does no harm, and either may be missing.

use rustc_hash::FxHashMap;

use crate::{
    profile::{self, Collection, Name},
    runtimes::Phase,
};

/// The moment at which a function was entered.
#[derive(Clone, Copy)]
pub struct Opening {
    pub tid: u32,
    pub at_ns: u64,
    /// Where its return address is.
    pub frame: u64,
}

#[derive(Clone, Copy, Default)]
pub struct HeapAfter {
    pub bytes: Option<u64>,
    pub used_bytes: Option<u64>,
}

#[derive(Default)]
pub struct Collections {
    open: FxHashMap<u32, (Opening, Collection)>,
    open_phases: FxHashMap<(u32, &'static str), Opening>,
    /// The runtime's counter when the last collection began.
    allocated: Option<u64>,
    /// Until then, a phase on its own may be the rest of a collection that began before we looked.
    has_seen_a_whole_step: bool,
}

impl Collections {
    pub fn begin(&mut self, opening: Opening, mut collection: Collection, allocated: Option<u64>) {
        let before = std::mem::replace(&mut self.allocated, allocated);
        collection.allocated_since_last =
            allocated.zip(before).and_then(|(now, then)| now.checked_sub(then));
        self.open.insert(opening.tid, (opening, collection));
        self.has_seen_a_whole_step = true;
    }

    /// `start_ns` is on the kernel's clock. Where a collector has phases and none ran, it
    /// declined to collect.
    pub fn end(
        &mut self,
        closing: Opening,
        has_phases: bool,
        heap: HeapAfter,
    ) -> Option<Collection> {
        self.open.get(&closing.tid).filter(|(opening, _)| opening.frame == closing.frame)?;
        let (opening, collection) = self.open.remove(&closing.tid)?;
        (!has_phases || !collection.phases.is_empty()).then_some(Collection {
            start_ns: opening.at_ns,
            pause_ns: closing.at_ns.saturating_sub(opening.at_ns),
            heap_bytes: heap.bytes,
            used_bytes: heap.used_bytes,
            ..collection
        })
    }

    pub fn begin_phase(&mut self, opening: Opening, phase: &'static Phase) {
        self.open_phases.insert((opening.tid, phase.function), opening);
    }

    /// A phase outside any collection is a pause of its own, made from `blank`.
    pub fn end_phase(
        &mut self,
        closing: Opening,
        phase: &'static Phase,
        blank: Collection,
    ) -> Option<Collection> {
        let key = (closing.tid, phase.function);
        self.open_phases.get(&key).filter(|opening| opening.frame == closing.frame)?;
        let start_ns = self.open_phases.remove(&key)?.at_ns;
        let duration_ns = closing.at_ns.saturating_sub(start_ns);
        let timed = profile::Phase { name: Name::from(phase.name), duration_ns };
        let kind = self.has_seen_a_whole_step.then(|| "incremental".into());
        self.has_seen_a_whole_step |= phase.counts_alone;
        match self.open.get_mut(&closing.tid).filter(|(opening, _)| opening.frame >= closing.frame)
        {
            Some((_, collection)) => {
                collection.phases.push(timed);
                None
            }
            None => Some(Collection {
                start_ns,
                pause_ns: duration_ns,
                count: phase.counts_alone.into(),
                kind,
                phases: vec![timed],
                ..blank
            }),
        }
    }

    pub fn end_thread(&mut self, tid: u32) {
        self.open.remove(&tid);
        self.open_phases.retain(|&(of, _), _| of != tid);
    }

    /// Their ends will not be seen.
    pub fn abandon(&mut self) {
        *self = Self::default();
    }
}
