//! The rows of the tick that is being filled.

use rustc_hash::FxHashMap;

use super::{
    Sample, What,
    volumes::{Rounding, Unit, Volumes},
};
use crate::profile::{
    Accuracy, Activity, Allocations, Call, Collection, CpuTime, KeyId, Lookups, SiteId, StackId,
    Thread, Tick,
};

/// Distinct keys that one row lists in one tick.
const MAX_KEYS: usize = 4096;
const MAX_REPEATED_PAUSES: u64 = 1000;

/// Apart by accuracy, so that a few lower bounds don't make a whole row one.
type RowKey = (SiteId, Thread, Accuracy);

#[derive(Default)]
pub struct Rows {
    /// When the capture began, on the kernel's clock.
    pub origin_ns: u64,
    pub overhead_ns: u64,
    allocations: FxHashMap<RowKey, Allocations>,
    lookups: FxHashMap<RowKey, (Lookups, FxHashMap<KeyId, u64>)>,
    collections: Vec<Collection>,
    rounding: Rounding,
    /// In the whole capture.
    seen: FxHashMap<SiteId, usize>,
    cpu: FxHashMap<(StackId, Thread, Activity), u64>,
}

impl Rows {
    /// Memory that one allocator takes from another. It has its share of that one's counter, but
    /// no row: the program's requests for it are counted instead.
    pub const BACKING: SiteId = SiteId(u32::MAX);

    pub fn times_seen(&self, site: SiteId) -> usize {
        self.seen.get(&site).copied().unwrap_or(0)
    }

    /// Keeps what a sample shows of its site, such as a size or a key, and counts nothing.
    pub fn describe(&mut self, sample: &Sample, accuracy: Accuracy) {
        let (thread, at_ns) = (sample.thread, sample.at_ns.saturating_sub(self.origin_ns));
        sample.site().into_iter().for_each(|site| *self.seen.entry(site).or_default() += 1);
        match sample.what {
            What::Allocation { site, size, .. } => {
                let row = self.add_allocations(site, thread, (0, 0), accuracy);
                row.sizes.add(size, 1);
                row.example = Some(Call { at_ns, bytes: size });
            }
            What::Lookup { site, key, .. } => {
                let (row, keys) = self.lookup_row(site, thread, accuracy);
                match key {
                    Some(Some(key)) if keys.len() < MAX_KEYS || keys.contains_key(&key) => {
                        *keys.entry(key).or_default() += 1;
                    }
                    Some(_) => row.more_keys = true,
                    None => {}
                }
            }
            What::Latency { site, ns } => {
                self.lookup_row(site, thread, accuracy).0.latencies_ns.add(ns, 1)
            }
            What::Collection(_) => {}
        }
    }

    /// Counts a sample as one call.
    pub fn count(&mut self, sample: &Sample, accuracy: Accuracy) {
        self.describe(sample, accuracy);
        let thread = sample.thread;
        match sample.what {
            What::Allocation { site, size, rounded, .. } => {
                self.add_allocations(site, thread, (1, size), accuracy).rounded |= rounded
            }
            What::Lookup { site, .. } => self.add_lookups(site, thread, (1, 0), accuracy),
            What::Latency { site, ns } => self.add_lookups(site, thread, (0, ns), accuracy),
            What::Collection(ref pause) => self.add_pauses(Collection::clone(pause), 1),
        }
    }

    /// Counts more allocations like one that has been counted.
    pub fn count_repeats(&mut self, sample: &Sample, times: u64, accuracy: Accuracy) {
        if let What::Allocation { site, size, .. } = sample.what {
            let totals = (times, size.saturating_mul(times));
            self.add_allocations(site, sample.thread, totals, accuracy).sizes.add(size, times);
        }
    }

    /// In whole calls. Gives the part of a runtime's count of bytes that they take.
    pub fn add_estimate(&mut self, pid: u32, estimate: &Volumes) -> f64 {
        let mut counted_bytes = 0.0;
        for (source, volume) in &estimate.sites {
            let (site, thread) = (source.site, Thread { pid, tid: source.tid });
            let calls = self.rounding.round(volume.calls);
            if source.unit == Unit::LookupNs {
                self.add_lookups(site, thread, (calls, volume.amount as u64), Accuracy::Estimate);
            } else if calls > 0 && volume.calls > 0.0 {
                let share = calls as f64 / volume.calls;
                counted_bytes += volume.counted_bytes * share;
                let totals = (calls, (volume.amount * share).round() as u64);
                self.add_allocations(site, thread, totals, Accuracy::Estimate).rounded |=
                    source.unit == Unit::HeapBytes;
            }
        }
        counted_bytes
    }

    /// More of a call's site was missed than was counted. Estimates for it may yet follow.
    pub fn admit_missed_calls(&mut self, call: &Sample) {
        match call.what {
            What::Allocation { site, .. } => {
                self.add_allocations(site, call.thread, (0, 0), Accuracy::AtLeast);
            }
            What::Lookup { site, .. } => {
                self.add_lookups(site, call.thread, (0, 0), Accuracy::AtLeast)
            }
            What::Latency { .. } | What::Collection(_) => {}
        }
    }

    /// `start_ns` is on the kernel's clock.
    pub fn add_pauses(&mut self, mut pause: Collection, times: u64) {
        pause.start_ns = pause.start_ns.saturating_sub(self.origin_ns);
        // A further pause of a collection has no count to multiply.
        let rows = times.min(if pause.count == 0 { MAX_REPEATED_PAUSES } else { 1 });
        pause.count = pause.count.saturating_mul(times);
        self.collections.extend(std::iter::repeat_n(pause, rows as usize));
    }

    fn add_lookups(
        &mut self,
        site: SiteId,
        thread: Thread,
        (calls, total_ns): (u64, u64),
        accuracy: Accuracy,
    ) {
        let (row, _) = self.lookup_row(site, thread, accuracy);
        row.calls = row.calls.saturating_add(calls);
        row.total_ns = row.total_ns.saturating_add(total_ns);
    }

    pub fn add_allocations(
        &mut self,
        site: SiteId,
        thread: Thread,
        (calls, bytes): (u64, u64),
        accuracy: Accuracy,
    ) -> &mut Allocations {
        let new = || Allocations { site, thread, accuracy, ..Allocations::default() };
        let row = self.allocations.entry((site, thread, accuracy)).or_insert_with(new);
        row.calls = row.calls.saturating_add(calls);
        row.bytes = row.bytes.saturating_add(bytes);
        row
    }

    fn lookup_row(
        &mut self,
        site: SiteId,
        thread: Thread,
        accuracy: Accuracy,
    ) -> &mut (Lookups, FxHashMap<KeyId, u64>) {
        let new =
            || (Lookups { site, thread, accuracy, ..Lookups::default() }, FxHashMap::default());
        self.lookups.entry((site, thread, accuracy)).or_insert_with(new)
    }

    pub fn add_cpu(&mut self, stack: StackId, thread: Thread, activity: Activity, time_ns: u64) {
        *self.cpu.entry((stack, thread, activity)).or_default() += time_ns;
    }

    /// What came while the probes were going in is no part of the capture.
    pub fn begin(&mut self, origin_ns: u64) {
        *self = Self { origin_ns, seen: std::mem::take(&mut self.seen), ..Self::default() };
    }

    /// Moves the rows into a tick.
    pub fn cut(&mut self, tick: &mut Tick) {
        tick.overhead_ns = std::mem::take(&mut self.overhead_ns);
        self.allocations.retain(|&(site, ..), _| site != Self::BACKING);
        tick.allocations = self.allocations.drain().map(|(_, row)| row).collect();
        let with_keys =
            |(row, keys): (Lookups, FxHashMap<_, _>)| Lookups { keys: Vec::from_iter(keys), ..row };
        tick.lookups = self.lookups.drain().map(|(_, entry)| with_keys(entry)).collect();
        tick.collections = std::mem::take(&mut self.collections);
        tick.collections.sort_by_key(|collection| collection.start_ns);
        tick.cpu = (self.cpu.drain())
            .map(|((stack, thread, activity), time_ns)| CpuTime {
                stack,
                thread,
                activity,
                time_ns,
            })
            .collect();
    }
}
