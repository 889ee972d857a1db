//! Collections summed, so that their totals and percentiles outlive the list of them.

use std::collections::BTreeMap;

use super::{Accuracy, Blend, Collection, Name, distribution, grow, summary::tree_bytes};

/// As many leading bits of a pause as a histogram of three figures tells apart.
const KEPT_BITS: u32 = 11;

#[derive(Clone, Debug, Default)]
pub struct CollectorTotal {
    pub collections: u64,
    pub explicit: u64,
    /// Estimated ones without a trigger, as when only the runtime's counter showed them.
    pub only_counted: u64,
    pub pause_ns: u64,
    pub longest_pause_ns: u64,
    /// How many pauses had each length. A histogram would take 100 KB for every process.
    pub pauses_ns: BTreeMap<u64, u64>,
    pub phases_ns: BTreeMap<Name, u64>,
    /// How many pauses had each, where the runtime tells.
    pub kinds: BTreeMap<Name, u64>,
    pub causes: BTreeMap<Name, u64>,
    pub first_start_ns: Option<u64>,
    /// The least that a collection left in the heap.
    pub least_left_bytes: Option<u64>,
    pub blend: Blend,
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
        let is_only_counted =
            collection.accuracy == Accuracy::Estimate && collection.trigger.is_none();
        Self {
            collections: collection.count,
            explicit: if collection.explicit { collection.count } else { 0 },
            only_counted: if is_only_counted { collection.count } else { 0 },
            pause_ns: collection.pause_ns.saturating_mul(weight),
            longest_pause_ns: collection.pause_ns,
            pauses_ns: [(distribution::rounded(collection.pause_ns, KEPT_BITS), weight)].into(),
            phases_ns,
            kinds: weighed(&collection.kind),
            causes: weighed(&collection.cause),
            first_start_ns: Some(collection.start_ns),
            least_left_bytes: collection.used_bytes.or(collection.heap_bytes),
            blend: Blend::of(weight, collection.accuracy),
        }
    }

    pub fn merge(&mut self, other: &Self) {
        grow(&mut self.collections, other.collections);
        grow(&mut self.explicit, other.explicit);
        grow(&mut self.pause_ns, other.pause_ns);
        self.longest_pause_ns = self.longest_pause_ns.max(other.longest_pause_ns);
        grow(&mut self.only_counted, other.only_counted);
        let least = |a: Option<u64>, b: Option<u64>| a.into_iter().chain(b).min();
        self.first_start_ns = least(self.first_start_ns, other.first_start_ns);
        self.least_left_bytes = least(self.least_left_bytes, other.least_left_bytes);
        self.blend.merge(other.blend);
        merge(&mut self.pauses_ns, &other.pauses_ns);
        merge(&mut self.phases_ns, &other.phases_ns);
        merge(&mut self.kinds, &other.kinds);
        merge(&mut self.causes, &other.causes);
    }

    pub fn accuracy(&self) -> Accuracy {
        self.blend.accuracy()
    }

    pub(super) fn size_bytes(&self) -> usize {
        let named = [&self.phases_ns, &self.kinds, &self.causes].map(tree_bytes);
        tree_bytes(&self.pauses_ns) + named.iter().sum::<usize>()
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
