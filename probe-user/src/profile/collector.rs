//! Collections summed, so that their totals and percentiles outlive the list of them.

use std::collections::BTreeMap;

use super::{Accuracy, Collection, Name, distribution, grow};

/// As many leading bits of a pause as a histogram of three figures tells apart.
const KEPT_BITS: u32 = 11;

#[derive(Clone, Debug, Default)]
pub struct CollectorTotal {
    pub collections: u64,
    pub explicit: u64,
    pub pause_ns: u64,
    pub longest_pause_ns: u64,
    /// How many pauses had each length. A histogram would take 100 KB for every process.
    pub pauses_ns: BTreeMap<u64, u64>,
    pub phases_ns: BTreeMap<Name, u64>,
    /// How many pauses had each, where the runtime tells.
    pub kinds: BTreeMap<Name, u64>,
    pub causes: BTreeMap<Name, u64>,
    pub accuracy: Accuracy,
}

fn merge<Key: Ord + Clone>(sums: &mut BTreeMap<Key, u64>, parts: &BTreeMap<Key, u64>) {
    parts.iter().for_each(|(key, &part)| grow(sums.entry(key.clone()).or_default(), part));
}

impl CollectorTotal {
    pub fn of(collection: &Collection) -> Self {
        // A further pause of a counted collection has a count of 0, and still took its time.
        let weight = collection.count.max(1);
        let weighed =
            |name: &Option<Name>| name.iter().map(|name| (name.clone(), weight)).collect();
        let mut phases_ns = BTreeMap::new();
        for phase in &collection.phases {
            let phase_ns = phase.duration_ns.saturating_mul(weight);
            grow(phases_ns.entry(phase.name.clone()).or_default(), phase_ns);
        }
        Self {
            collections: collection.count,
            explicit: if collection.explicit { collection.count } else { 0 },
            pause_ns: collection.pause_ns.saturating_mul(weight),
            longest_pause_ns: collection.pause_ns,
            pauses_ns: [(distribution::rounded(collection.pause_ns, KEPT_BITS), weight)].into(),
            phases_ns,
            kinds: weighed(&collection.kind),
            causes: weighed(&collection.cause),
            accuracy: collection.accuracy,
        }
    }

    pub fn merge(&mut self, other: &Self) {
        grow(&mut self.collections, other.collections);
        grow(&mut self.explicit, other.explicit);
        grow(&mut self.pause_ns, other.pause_ns);
        self.longest_pause_ns = self.longest_pause_ns.max(other.longest_pause_ns);
        self.accuracy = self.accuracy.max(other.accuracy);
        merge(&mut self.pauses_ns, &other.pauses_ns);
        merge(&mut self.phases_ns, &other.phases_ns);
        merge(&mut self.kinds, &other.kinds);
        merge(&mut self.causes, &other.causes);
    }

    /// Pairs of length and count, ascending.
    pub fn pauses(&self) -> impl Iterator<Item = (u64, u64)> {
        self.pauses_ns.iter().map(|(&length_ns, &count)| (length_ns, count))
    }

    /// `quantile` is from 0 to 1.
    pub fn pause_at_ns(&self, quantile: f64) -> u64 {
        distribution::histogram(self.pauses())
            .value_at_quantile(quantile)
            .min(self.longest_pause_ns)
    }
}
