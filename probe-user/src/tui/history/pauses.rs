//! Collections summed, so that their totals and percentiles outlive the log of them.

use std::collections::BTreeMap;

use super::grow;
use crate::profile::{Accuracy, Collection, Name, RuntimeId, StackId, Thread, Totals};

/// As many leading bits as the histogram in `Totals` tells apart.
const KEPT_BITS: u32 = 11;

#[derive(Clone)]
pub struct Pauses {
    pub thread: Thread,
    pub runtime: RuntimeId,
    pub trigger: Option<StackId>,
    pub collections: u64,
    pub total_ns: u64,
    explicit: u64,
    longest_ns: u64,
    count_by_length_ns: BTreeMap<u64, u64>,
    phases_ns: BTreeMap<Name, u64>,
    accuracy: Accuracy,
}

impl Pauses {
    pub fn of(collection: &Collection) -> Self {
        let weight = collection.count.max(1);
        let length_ns = collection.pause_ns.min(u64::MAX / 4);
        let dropped_bits = (u64::BITS - length_ns.leading_zeros()).saturating_sub(KEPT_BITS);
        let mut phases_ns = BTreeMap::new();
        for phase in &collection.phases {
            let phase_ns = phase.duration_ns.saturating_mul(weight);
            grow(phases_ns.entry(phase.name.clone()).or_default(), phase_ns);
        }
        Self {
            thread: collection.thread,
            runtime: collection.runtime,
            trigger: collection.trigger,
            collections: collection.count,
            total_ns: collection.pause_ns.saturating_mul(weight),
            explicit: if collection.explicit { collection.count } else { 0 },
            longest_ns: collection.pause_ns,
            count_by_length_ns: [(length_ns >> dropped_bits << dropped_bits, weight)].into(),
            phases_ns,
            accuracy: collection.accuracy,
        }
    }

    pub fn absorb(&mut self, other: &Self) {
        grow(&mut self.collections, other.collections);
        grow(&mut self.total_ns, other.total_ns);
        grow(&mut self.explicit, other.explicit);
        self.longest_ns = self.longest_ns.max(other.longest_ns);
        self.accuracy = self.accuracy.max(other.accuracy);
        for (&length_ns, &count) in &other.count_by_length_ns {
            grow(self.count_by_length_ns.entry(length_ns).or_default(), count);
        }
        for (name, &ns) in &other.phases_ns {
            grow(self.phases_ns.entry(name.clone()).or_default(), ns);
        }
    }

    /// Its size, in units of a row of allocations.
    pub fn rows(&self) -> usize {
        4 + self.count_by_length_ns.len() / 4
    }

    pub fn add_to(&self, totals: &mut Totals) {
        let total = totals.collectors.entry((self.thread.pid, self.runtime)).or_default();
        grow(&mut total.collections, self.collections);
        grow(&mut total.explicit, self.explicit);
        grow(&mut total.pause_ns, self.total_ns);
        total.longest_pause_ns = total.longest_pause_ns.max(self.longest_ns);
        total.accuracy = total.accuracy.max(self.accuracy);
        for (&length_ns, &count) in &self.count_by_length_ns {
            total.record_pauses(length_ns, count);
        }
        for (name, &ns) in &self.phases_ns {
            grow(total.phases_ns.entry(name.clone()).or_default(), ns);
        }
        if let Some(stack) = self.trigger {
            let trigger = totals.triggers.entry(stack).or_default();
            grow(&mut trigger.collections, self.collections);
            grow(&mut trigger.pause_ns, self.total_ns);
        }
    }
}
