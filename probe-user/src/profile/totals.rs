//! The sum of many ticks. Its size follows the number of names and processes, not the length of the capture.

use std::{cmp::Reverse, collections::BTreeMap};

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    Accuracy, Activity, Blend, Catalog, CollectorTotal, Distribution, Gap, KeyId, Name, Process,
    RuntimeId, Selection, SiteId, StackId, Thread, Tick,
};

#[derive(Clone, Debug, Default)]
pub struct Totals {
    pub duration_ns: u64,
    /// Each as it was last seen, with `cpu_ns` summed.
    pub processes: BTreeMap<u32, Process>,
    pub thread_names: BTreeMap<Thread, Name>,
    pub sites: FxHashMap<SiteId, SiteTotal>,
    pub lookups: FxHashMap<SiteId, LookupTotal>,
    pub collectors: BTreeMap<(u32, RuntimeId), CollectorTotal>,
    pub triggers: FxHashMap<StackId, TriggerTotal>,
    pub cpu_by_stack_ns: FxHashMap<StackId, u64>,
    pub cpu_by_activity_ns: BTreeMap<Activity, u64>,
    pub lost_events: u64,
    pub overhead_ns: u64,
    pub notes: Vec<String>,
    gaps: FxHashSet<Gap>,
    live_by_process: FxHashMap<(u32, SiteId), (u64, u64)>,
}

#[derive(Clone, Debug, Default)]
pub struct SiteTotal {
    pub calls: u64,
    pub bytes: u64,
    pub rounded: bool,
    pub sizes: Distribution,
    /// Its blocks were followed to their frees. Without that, the four figures below say nothing.
    pub is_followed: bool,
    pub live_bytes: u64,
    pub live_blocks: u64,
    pub peak_bytes: u64,
    pub short_lived: u64,
    blend: Blend,
}

#[derive(Clone, Debug, Default)]
pub struct LookupTotal {
    pub calls: u64,
    pub total_ns: u64,
    pub latencies_ns: Distribution,
    pub keys: FxHashMap<KeyId, u64>,
    pub more_keys: bool,
    blend: Blend,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct TriggerTotal {
    pub collections: u64,
    pub pause_ns: u64,
}

/// Figures from a file can be anything, and must not wrap.
pub fn grow(total: &mut u64, by: u64) {
    *total = total.saturating_add(by);
}

impl LookupTotal {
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

impl Totals {
    /// `catalog` must already have the tick's new names.
    pub fn add(&mut self, catalog: &Catalog, tick: &Tick, selection: &Selection) {
        for process in tick.processes.iter().filter(|process| selection.has_process(process.pid)) {
            for (tid, name) in &process.new_threads {
                self.thread_names.insert(Thread { pid: process.pid, tid: *tid }, name.clone());
            }
        }
        if !selection.has_tick(tick) {
            if selection.to_ns.is_none_or(|to| tick.start_ns < to) {
                // A note is said once, and holds from then on.
                self.notes.extend_from_slice(&tick.notes);
                self.carry_live(catalog, tick, selection);
            }
            return;
        }
        grow(&mut self.duration_ns, tick.length_ns);
        grow(&mut self.lost_events, tick.lost_events);
        grow(&mut self.overhead_ns, tick.overhead_ns);
        self.notes.extend_from_slice(&tick.notes);
        for process in tick.processes.iter().filter(|process| selection.has_process(process.pid)) {
            let mut latest = Process { new_threads: Vec::new(), ..process.clone() };
            grow(&mut latest.cpu_ns, self.processes.get(&process.pid).map_or(0, |old| old.cpu_ns));
            self.processes.insert(process.pid, latest);
        }
        let selected = |thread, stack| selection.has_row(catalog, thread, Some(stack));
        for row in tick.allocations.iter().filter(|r| selected(r.thread, catalog[r.site].stack)) {
            let total = self.sites.entry(row.site).or_default();
            grow(&mut total.calls, row.calls);
            grow(&mut total.bytes, row.bytes);
            total.rounded |= row.rounded;
            total.sizes.merge(&row.sizes);
            total.blend.add(row.calls, row.accuracy);
        }
        for row in tick.lookups.iter().filter(|r| selected(r.thread, catalog[r.site].stack)) {
            let total = self.lookups.entry(row.site).or_default();
            grow(&mut total.calls, row.calls);
            grow(&mut total.total_ns, row.total_ns);
            total.latencies_ns.merge(&row.latencies_ns);
            total.more_keys |= row.more_keys;
            total.blend.add(row.calls, row.accuracy);
            for &(key, count) in &row.keys {
                grow(total.keys.entry(key).or_default(), count);
            }
        }
        for row in tick.cpu.iter().filter(|row| selected(row.thread, row.stack)) {
            grow(self.cpu_by_stack_ns.entry(row.stack).or_default(), row.time_ns);
            grow(self.cpu_by_activity_ns.entry(row.activity.clone()).or_default(), row.time_ns);
        }
        for collection in &tick.collections {
            if selection.has_row(catalog, collection.thread, collection.trigger) {
                let collector = (collection.thread.pid, collection.runtime);
                self.add_collections(
                    collector,
                    collection.trigger,
                    &CollectorTotal::of(collection),
                );
            }
        }
        self.add_live(catalog, tick, selection);
        for gap in tick.gaps.iter().filter(|gap| selection.has_process(gap.pid)) {
            if gap.collections {
                let total =
                    self.collectors.entry((gap.pid, catalog[gap.probe].runtime)).or_default();
                total.accuracy = total.accuracy.max(gap.accuracy);
            }
            // Sites are summed over processes.
            self.gaps.insert(Gap { pid: 0, collections: false, ..*gap });
        }
    }

    pub fn add_collections(
        &mut self,
        collector: (u32, RuntimeId),
        trigger: Option<StackId>,
        sum: &CollectorTotal,
    ) {
        self.collectors.entry(collector).or_default().merge(sum);
        if let Some(stack) = trigger {
            let trigger = self.triggers.entry(stack).or_default();
            grow(&mut trigger.collections, sum.collections);
            grow(&mut trigger.pause_ns, sum.pause_ns);
        }
    }

    fn add_live(&mut self, catalog: &Catalog, tick: &Tick, selection: &Selection) {
        for row in &tick.live {
            if !selection.has_process(row.pid)
                || !selection.has_stack(catalog, catalog[row.site].stack)
            {
                continue;
            }
            let total = self.sites.entry(row.site).or_default();
            let (old_bytes, old_blocks) = (self.live_by_process)
                .insert((row.pid, row.site), (row.bytes, row.blocks))
                .unwrap_or_default();
            total.is_followed = true;
            let in_other_processes = total.live_bytes.saturating_sub(old_bytes);
            total.live_bytes = in_other_processes.saturating_add(row.bytes);
            total.live_blocks =
                total.live_blocks.saturating_sub(old_blocks).saturating_add(row.blocks);
            total.peak_bytes =
                total.peak_bytes.max(in_other_processes.saturating_add(row.peak_bytes));
            grow(&mut total.short_lived, row.short_lived);
        }
    }

    /// For a tick before the range: what it leaves live still is when the range begins.
    fn carry_live(&mut self, catalog: &Catalog, tick: &Tick, selection: &Selection) {
        self.add_live(catalog, tick, selection);
        for row in &tick.live {
            match self.sites.get_mut(&row.site) {
                Some(total) if total.live_blocks == 0 => _ = self.sites.remove(&row.site),
                Some(total) => (total.peak_bytes, total.short_lived) = (total.live_bytes, 0),
                None => {}
            }
        }
    }

    /// The accuracy of a row of `sites` or of `lookups`.
    pub fn accuracy(&self, catalog: &Catalog, site: SiteId) -> Accuracy {
        let seen = (self.sites.get(&site).map(|total| total.blend))
            .or_else(|| self.lookups.get(&site).map(|total| total.blend))
            .unwrap_or_default();
        let probe = catalog[site].probe;
        let gap = [Accuracy::AtLeast, Accuracy::Estimate].into_iter().find(|&accuracy| {
            self.gaps.contains(&Gap { pid: 0, probe, collections: false, accuracy })
        });
        seen.accuracy().max(gap.unwrap_or_default())
    }

    /// The accuracy of a sum over several rows of `sites` or of `lookups`.
    pub fn accuracy_of_sum(
        &self,
        catalog: &Catalog,
        sites: impl IntoIterator<Item = SiteId>,
    ) -> Accuracy {
        let mut blend = Blend::default();
        for site in sites {
            let calls = (self.sites.get(&site).map(|total| total.calls))
                .or_else(|| self.lookups.get(&site).map(|total| total.calls));
            blend.add(calls.unwrap_or(0), self.accuracy(catalog, site));
        }
        blend.accuracy()
    }

    /// The collections that were set off from a site's stack.
    pub fn triggered_by(&self, catalog: &Catalog, site: SiteId) -> TriggerTotal {
        self.triggers.get(&catalog[site].stack).copied().unwrap_or_default()
    }

    /// All collectors as one.
    pub fn gc(&self) -> CollectorTotal {
        let mut sum = CollectorTotal::default();
        self.collectors.values().for_each(|total| sum.merge(total));
        sum
    }

    /// The probes' cost, as a share of one core or of the targets' CPU use where that is more.
    pub fn overhead_share(&self) -> f64 {
        let cpu_ns: f64 = self.processes.values().map(|process| process.cpu_ns as f64).sum();
        self.overhead_ns as f64 / cpu_ns.max(self.duration_ns as f64).max(1.0)
    }

    pub fn per_second(&self, total: u64) -> f64 {
        total as f64 * 1e9 / self.duration_ns.max(1) as f64
    }
}
