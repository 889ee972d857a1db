//! Sums ticks into windows of a second, by process.

use std::{collections::BTreeMap, mem};

use rustc_hash::FxHashMap;

use super::{MIB, SECOND_NS, pauses::Pauses};
use crate::profile::{
    Accuracy, Activity, Blend, Catalog, KeyId, Live, Lookups, RuntimeId, SiteId, Tick,
};

/// A little under a second, since ticks are not punctual.
const SHORTEST_WINDOW_NS: u64 = SECOND_NS * 9 / 10;
/// For this long after a process is first seen, filling its memory is no problem.
const START_UP_NS: u64 = 10 * SECOND_NS;
const START_UP_GROWTH_PER_SECOND: f64 = 8.0 * MIB as f64;
const START_UP_KEPT_SHARE: f64 = 0.25;
/// The probes' cost is itself an estimate, so it never explains away more than this share.
const MOST_OVERHEAD: f64 = 0.75;

#[derive(Default)]
pub struct Window {
    length_ns: u64,
    processes: BTreeMap<u32, Usage>,
    /// When each process of the last window was first seen, and its RSS then.
    earlier: FxHashMap<u32, (u64, u64)>,
}

/// What one process did in one window. Sums are floats, which no recording can overflow.
#[derive(Default)]
pub struct Usage {
    pub pid: u32,
    pub first_seen_ns: u64,
    pub start_ns: u64,
    pub end_ns: u64,
    pub cpu_ns: f64,
    pub overhead_ns: f64,
    pub samples: Samples,
    pub allocations: FxHashMap<SiteId, Volume>,
    pub allocated: Volume,
    pub automatic: Pauses,
    pub explicit: Pauses,
    /// The least that a collection left in the heap.
    pub heap_floor: Option<(RuntimeId, u64)>,
    pub lookups: FxHashMap<SiteId, LookupUsage>,
    /// Calls of the loader and of `--probe` functions.
    pub timed_calls: f64,
    pub live: BTreeMap<SiteId, Live>,
    earlier_rss_bytes: u64,
    rss_bytes: u64,
}

/// Sampled CPU time.
#[derive(Clone, Copy, Default)]
pub struct Samples {
    pub allocator_ns: f64,
    pub collector_ns: f64,
    pub elsewhere_ns: f64,
}

#[derive(Clone, Copy, Default)]
pub struct Volume {
    pub calls: f64,
    pub bytes: f64,
    pub blend: Blend,
}

#[derive(Clone, Default)]
pub struct LookupUsage {
    pub calls: f64,
    pub total_ns: f64,
    pub blend: Blend,
    pub keys: BTreeMap<KeyId, f64>,
    pub more_keys: bool,
}

impl Window {
    /// Gives the window's processes when this tick completes it.
    pub fn add(&mut self, catalog: &Catalog, tick: &Tick) -> Option<BTreeMap<u32, Usage>> {
        self.add_processes(tick);
        self.add_rows(catalog, tick);
        self.length_ns = self.length_ns.saturating_add(tick.length_ns);
        if self.length_ns < SHORTEST_WINDOW_NS {
            return None;
        }
        self.length_ns = 0;
        let remembered = |usage: &Usage| (usage.pid, (usage.first_seen_ns, usage.rss_bytes));
        self.earlier = self.processes.values().map(remembered).collect();
        Some(mem::take(&mut self.processes))
    }

    fn add_processes(&mut self, tick: &Tick) {
        let all_cpu_ns: f64 = tick.processes.iter().map(|process| process.cpu_ns as f64).sum();
        for process in &tick.processes {
            let (pid, start_ns) = (process.pid, tick.start_ns);
            let usage = self.processes.entry(pid).or_insert_with(|| {
                let (first_seen_ns, earlier_rss_bytes) =
                    self.earlier.get(&pid).copied().unwrap_or((start_ns, 0));
                Usage { pid, first_seen_ns, start_ns, earlier_rss_bytes, ..Usage::default() }
            });
            usage.end_ns = tick.end_ns();
            usage.cpu_ns += process.cpu_ns as f64;
            usage.overhead_ns +=
                tick.overhead_ns as f64 * process.cpu_ns as f64 / all_cpu_ns.max(1.0);
            usage.rss_bytes = usage.rss_bytes.max(process.rss_bytes);
        }
    }

    fn add_rows(&mut self, catalog: &Catalog, tick: &Tick) {
        let accuracy = tick.row_accuracy(catalog);
        for row in &tick.allocations {
            let Some(usage) = self.processes.get_mut(&row.thread.pid) else { continue };
            let mut volume =
                Volume { calls: row.calls as f64, bytes: row.bytes as f64, ..Volume::default() };
            volume.blend.add(row.calls, accuracy(usage.pid, row.site, row.accuracy));
            usage.allocations.entry(row.site).or_default().merge(volume);
            usage.allocated.merge(volume);
        }
        for row in &tick.lookups {
            let Some(usage) = self.processes.get_mut(&row.thread.pid) else { continue };
            usage.timed_calls += row.calls as f64;
            if &*catalog[catalog.runtime_of(row.site)].name == "loader" {
                let accuracy = accuracy(usage.pid, row.site, row.accuracy);
                usage.lookups.entry(row.site).or_default().add(row, accuracy);
            }
        }
        for collection in &tick.collections {
            let Some(usage) = self.processes.get_mut(&collection.thread.pid) else { continue };
            if collection.explicit { &mut usage.explicit } else { &mut usage.automatic }
                .add(collection);
            if let Some(left) = collection.used_bytes.or(collection.heap_bytes)
                && usage.heap_floor.is_none_or(|(_, floor)| left < floor)
            {
                usage.heap_floor = Some((collection.runtime, left));
            }
        }
        for gap in tick.gaps.iter().filter(|gap| gap.collections) {
            let Some(usage) = self.processes.get_mut(&gap.pid) else { continue };
            for pauses in [&mut usage.automatic, &mut usage.explicit] {
                pauses.accuracy = pauses.accuracy.max(gap.accuracy);
            }
        }
        for row in &tick.cpu {
            let Some(usage) = self.processes.get_mut(&row.thread.pid) else { continue };
            *match row.activity {
                Activity::Allocator => &mut usage.samples.allocator_ns,
                Activity::Collector(_) => &mut usage.samples.collector_ns,
                Activity::Program | Activity::Lookup => &mut usage.samples.elsewhere_ns,
            } += row.time_ns as f64;
        }
        for row in &tick.live {
            let Some(usage) = self.processes.get_mut(&row.pid) else { continue };
            usage.live.insert(row.site, row.clone());
        }
    }
}

impl Usage {
    pub fn length_ns(&self) -> f64 {
        self.end_ns.saturating_sub(self.start_ns).max(1) as f64
    }

    pub fn per_second(&self, total: f64) -> f64 {
        total * SECOND_NS as f64 / self.length_ns()
    }

    /// How long the process had been watched when the window began.
    pub fn age_ns(&self) -> u64 {
        self.start_ns.saturating_sub(self.first_seen_ns)
    }

    /// The share of the window that was the process's own, and not the probes'.
    pub fn own_share(&self) -> f64 {
        1.0 - (self.overhead_ns / self.cpu_ns.max(self.length_ns())).min(MOST_OVERHEAD)
    }

    /// Whether it is a young process that keeps much of what it allocates: it is loading its data.
    pub fn is_starting_up(&self) -> bool {
        let growth = self.rss_bytes.saturating_sub(self.earlier_rss_bytes) as f64;
        self.age_ns() < START_UP_NS
            && self.per_second(growth) >= START_UP_GROWTH_PER_SECOND
            && growth >= self.allocated.bytes * START_UP_KEPT_SHARE
    }
}

impl Volume {
    pub fn merge(&mut self, other: Self) {
        self.calls += other.calls;
        self.bytes += other.bytes;
        self.blend.merge(other.blend);
    }

    pub fn mean_size(self) -> f64 {
        self.bytes / self.calls.max(1.0)
    }

    /// Roughly the allocator's work, in small calls. Memory beyond a mebibyte a call is only mapped.
    pub fn load(self) -> f64 {
        const BYTES_LIKE_A_CALL: f64 = 512.0;
        self.calls * (1.0 + self.mean_size().min(MIB as f64) / BYTES_LIKE_A_CALL)
    }
}

impl LookupUsage {
    const MOST_KEYS: usize = 256;

    fn add(&mut self, row: &Lookups, accuracy: Accuracy) {
        self.calls += row.calls as f64;
        self.total_ns += row.total_ns as f64;
        self.blend.add(row.calls, accuracy);
        self.more_keys |= row.more_keys;
        row.keys.iter().for_each(|&(key, count)| self.add_key(key, count as f64));
    }

    pub fn merge(&mut self, other: &Self) {
        self.calls += other.calls;
        self.total_ns += other.total_ns;
        self.blend.merge(other.blend);
        self.more_keys |= other.more_keys;
        other.keys.iter().for_each(|(&key, &count)| self.add_key(key, count));
    }

    fn add_key(&mut self, key: KeyId, count: f64) {
        if self.keys.len() < Self::MOST_KEYS || self.keys.contains_key(&key) {
            *self.keys.entry(key).or_default() += count;
        } else {
            self.more_keys = true;
        }
    }
}
