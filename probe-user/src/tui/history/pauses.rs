//! The collections that one stack set off in one thread.

use crate::profile::{Collection, CollectorTotal, RuntimeId, StackId, Thread};

#[derive(Clone)]
pub struct Pauses {
    pub thread: Thread,
    pub runtime: RuntimeId,
    pub trigger: Option<StackId>,
    pub total: CollectorTotal,
}

impl Pauses {
    pub fn of(collection: &Collection) -> Self {
        let &Collection { thread, runtime, trigger, .. } = collection;
        Self { thread, runtime, trigger, total: CollectorTotal::of(collection) }
    }

    pub fn absorb(&mut self, other: &Self) {
        self.total.merge(&other.total);
    }

    /// Its size, in units of a row of allocations.
    pub fn rows(&self) -> usize {
        8 + self.total.pauses_ns.len() / 4
    }
}
