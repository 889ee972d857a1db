//! The sums that a summary keeps for one site or one stack.

use std::{cmp::Reverse, hash::Hash};

use rustc_hash::FxHashMap;

use super::{Accuracy, Allocations, Blend, Call, Distribution, KeyId, Lookups};

/// Figures from a file can be anything, and must not wrap.
pub fn grow(total: &mut u64, by: u64) {
    *total = total.saturating_add(by);
}

pub(super) fn merge_maps<K: Copy + Hash + Eq, V: Default>(
    sums: &mut FxHashMap<K, V>,
    parts: &FxHashMap<K, V>,
    merge: impl Fn(&mut V, &V),
) {
    parts.iter().for_each(|(&key, part)| merge(sums.entry(key).or_default(), part));
}

#[derive(Clone, Debug, Default)]
pub struct SiteTotal {
    pub calls: u64,
    pub bytes: u64,
    pub rounded: bool,
    pub sizes: Distribution,
    pub latest_call: Option<Call>,
    /// Of its rows alone. `Summary::accuracy` adds the gaps of its probe.
    pub(super) blend: Blend,
    /// Its blocks were followed to their frees. Without that, the last two figures say nothing.
    pub is_followed: bool,
    /// In how many processes its live blocks are known from samples.
    pub sampled_in: u32,
    pub live_bytes: u64,
    pub live_blocks: u64,
    pub peak_bytes: u64,
    pub short_lived: u64,
}

#[derive(Clone, Debug, Default)]
pub struct LookupTotal {
    pub calls: u64,
    pub total_ns: u64,
    pub latencies_ns: Distribution,
    pub keys: FxHashMap<KeyId, u64>,
    pub more_keys: bool,
    /// Of its rows alone, as for a site.
    pub(super) blend: Blend,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct TriggerTotal {
    pub collections: u64,
    pub pause_ns: u64,
}

impl SiteTotal {
    /// Whether `live_bytes` and `live_blocks` say anything.
    pub fn has_live(&self) -> bool {
        self.is_followed || self.sampled_in > 0
    }

    pub(super) fn add(&mut self, row: &Allocations) {
        let &Allocations { calls, bytes, rounded, example: latest_call, .. } = row;
        let blend = Blend::of(calls.max(bytes), row.accuracy);
        self.merge(&Self { calls, bytes, rounded, latest_call, blend, ..Self::default() });
        // Apart, to spare a copy for each row.
        self.sizes.merge(&row.sizes);
    }

    /// Leaves out the live figures. They are levels of each process, which the summary follows.
    pub(super) fn merge(&mut self, later: &Self) {
        grow(&mut self.calls, later.calls);
        grow(&mut self.bytes, later.bytes);
        self.rounded |= later.rounded;
        self.sizes.merge(&later.sizes);
        self.latest_call = later.latest_call.or(self.latest_call);
        self.blend.merge(later.blend);
    }
}

impl LookupTotal {
    pub(super) fn of(row: &Lookups) -> Self {
        let &Lookups { calls, total_ns, more_keys, .. } = row;
        let mut keys = FxHashMap::default();
        row.keys.iter().for_each(|&(key, seen)| grow(keys.entry(key).or_default(), seen));
        let blend = Blend::of(calls.max(total_ns), row.accuracy);
        Self { calls, total_ns, latencies_ns: row.latencies_ns.clone(), keys, more_keys, blend }
    }

    pub fn merge(&mut self, other: &Self) {
        grow(&mut self.calls, other.calls);
        grow(&mut self.total_ns, other.total_ns);
        self.latencies_ns.merge(&other.latencies_ns);
        merge_maps(&mut self.keys, &other.keys, |sum, &seen| grow(sum, seen));
        self.more_keys |= other.more_keys;
        self.blend.merge(other.blend);
    }

    /// Of the number of distinct keys. Those that were missed, or had no room, may have been new.
    pub fn keys_accuracy(&self, calls: Accuracy) -> Accuracy {
        if calls == Accuracy::Exact && !self.more_keys {
            Accuracy::Exact
        } else {
            Accuracy::AtLeast
        }
    }

    /// The commonest first, each with how often it was seen.
    pub fn ranked_keys(&self) -> Vec<(KeyId, u64)> {
        let mut keys = Vec::from_iter(self.keys.iter().map(|(&key, &seen)| (key, seen)));
        keys.sort_unstable_by_key(|&(key, seen)| (Reverse(seen), key));
        keys
    }
}

impl TriggerTotal {
    pub(super) fn merge(&mut self, other: &Self) {
        grow(&mut self.collections, other.collections);
        grow(&mut self.pause_ns, other.pause_ns);
    }
}
