//! The one sum of ticks, behind findings, the TUI, reports and `serve`.
//!
//! Summing rows and merging summaries give the same counts, whatever the grouping. The size of a
//! summary follows the number of names and processes, not the length of time.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::{
    Accuracy, Activity, Basis, Blend, Catalog, CollectorTotal, Live, LookupTotal, Name, ProbeId,
    Process, Row, RuntimeId, SampledTime, Selection, SiteId, SiteTotal, StackId, Thread, Tick,
    TriggerTotal, grow, sums::merge_maps,
};

#[derive(Clone, Debug, Default)]
pub struct Summary {
    pub duration_ns: u64,
    pub lost_events: u64,
    pub overhead_ns: u64,
    pub notes: Vec<String>,
    pub thread_names: BTreeMap<Thread, Name>,
    /// Each as it was last seen, with `cpu_ns` and the counts of its vitals summed.
    pub processes: BTreeMap<u32, Process>,
    pub sites: FxHashMap<SiteId, SiteTotal>,
    pub lookups: FxHashMap<SiteId, LookupTotal>,
    pub collectors: BTreeMap<(u32, RuntimeId), CollectorTotal>,
    pub triggers: FxHashMap<StackId, TriggerTotal>,
    pub cpu_by_stack_ns: FxHashMap<StackId, u64>,
    pub cpu_by_activity_ns: BTreeMap<Activity, u64>,
    pub sampled: BTreeMap<u32, SampledTime>,
    /// The latest level of each site in each process, with its peak and its short-lived blocks.
    pub live: BTreeMap<(u32, SiteId), Live>,
    /// By probe, and by whether that times collections.
    gaps: FxHashMap<(ProbeId, bool), Blend>,
}

/// Summaries of the rows that have the same key, such as a thread. Boxed, as maps keep spare room.
pub type Breakdown<Key> = BTreeMap<Key, Box<Summary>>;

impl Summary {
    /// The selected rows of one tick, whatever its time. `catalog` must have the tick's new names.
    pub fn of(catalog: &Catalog, tick: &Tick, selection: &Selection) -> Self {
        let mut summary = Self { notes: tick.notes.clone(), ..Self::without_rows(tick) };
        summary.reserve_for(tick);
        let rows = tick.rows().filter(|row| row.is_selected(catalog, selection));
        rows.for_each(|row| summary.add(catalog, row));
        summary
    }

    pub(super) fn without_rows(tick: &Tick) -> Self {
        let &Tick { length_ns: duration_ns, lost_events, overhead_ns, .. } = tick;
        Self { duration_ns, lost_events, overhead_ns, ..Self::default() }
    }

    /// Makes room for all of a tick's rows at once, which is faster than growing row by row.
    pub fn reserve_for(&mut self, tick: &Tick) {
        self.sites.reserve(tick.allocations.len());
        self.cpu_by_stack_ns.reserve(tick.cpu.len());
    }

    pub fn add(&mut self, catalog: &Catalog, row: Row) {
        match row {
            Row::Process(process) => self.add_process(process),
            Row::Allocations(row) => self.sites.entry(row.site).or_default().add(row),
            Row::Lookups(row) => {
                self.lookups.entry(row.site).or_default().merge(&LookupTotal::of(row));
            }
            Row::Collection(row) => {
                let part = CollectorTotal::of(row);
                self.collectors.entry((row.thread.pid, row.runtime)).or_default().merge(&part);
                if let Some(stack) = row.trigger {
                    let CollectorTotal { collections, pause_ns, .. } = part;
                    let triggered = TriggerTotal { collections, pause_ns };
                    self.triggers.entry(stack).or_default().merge(&triggered);
                }
            }
            Row::Cpu(row) => {
                self.sampled
                    .entry(row.thread.pid)
                    .or_default()
                    .merge(&SampledTime::of(catalog, row));
                grow(self.cpu_by_stack_ns.entry(row.stack).or_default(), row.time_ns);
                grow(self.cpu_by_activity_ns.entry(row.activity.clone()).or_default(), row.time_ns);
            }
            Row::Live(row) => self.add_live(row),
            Row::Gap(gap) => {
                self.gaps.entry((gap.probe, gap.collections)).or_default().add(0, gap.accuracy);
                if gap.collections {
                    let collector = (gap.pid, catalog[gap.probe].runtime);
                    self.collectors.entry(collector).or_default().blend.add(0, gap.accuracy);
                }
            }
        }
    }

    /// `later` is of a later time, or of other threads.
    pub fn merge(&mut self, later: &Self) {
        grow(&mut self.duration_ns, later.duration_ns);
        grow(&mut self.lost_events, later.lost_events);
        grow(&mut self.overhead_ns, later.overhead_ns);
        self.notes.extend_from_slice(&later.notes);
        self.thread_names.extend(later.thread_names.clone());
        later.processes.values().for_each(|process| self.add_process(process));
        merge_maps(&mut self.sites, &later.sites, SiteTotal::merge);
        merge_maps(&mut self.lookups, &later.lookups, LookupTotal::merge);
        merge_maps(&mut self.triggers, &later.triggers, TriggerTotal::merge);
        merge_maps(&mut self.cpu_by_stack_ns, &later.cpu_by_stack_ns, |sum, &ns| grow(sum, ns));
        merge_maps(&mut self.gaps, &later.gaps, |sum, &gap| sum.merge(gap));
        for (&collector, part) in &later.collectors {
            self.collectors.entry(collector).or_default().merge(part);
        }
        for (activity, &ns) in &later.cpu_by_activity_ns {
            grow(self.cpu_by_activity_ns.entry(activity.clone()).or_default(), ns);
        }
        later
            .sampled
            .iter()
            .for_each(|(&pid, time)| self.sampled.entry(pid).or_default().merge(time));
        later.live.values().for_each(|row| self.add_live(row));
    }

    /// Takes in what still holds of a time before this summary's: its notes and its live blocks.
    /// Call it before any `merge`.
    pub fn carry_over(&mut self, earlier: &Self) {
        self.notes.extend_from_slice(&earlier.notes);
        for row in earlier.live.values() {
            self.add_live(&Live { peak_bytes: row.bytes, short_lived: 0, ..*row });
            match self.sites.get_mut(&row.site) {
                Some(total) if total.live_blocks > 0 => total.peak_bytes = total.live_bytes,
                _ => {
                    self.sites.remove(&row.site);
                    self.live.remove(&(row.pid, row.site));
                }
            }
        }
    }

    fn add_process(&mut self, process: &Process) {
        let mut latest = Process { new_threads: Vec::new(), ..process.clone() };
        if let Some(earlier) = self.processes.get(&process.pid) {
            grow(&mut latest.cpu_ns, earlier.cpu_ns);
            latest.root = latest.root.or_else(|| earlier.root.clone());
            latest.vitals.add_earlier(&earlier.vitals);
        }
        self.processes.insert(process.pid, latest);
    }

    fn add_live(&mut self, row: &Live) {
        let level = self.live.entry((row.pid, row.site)).or_default();
        let total = self.sites.entry(row.site).or_default();
        let in_other_processes = total.live_bytes.saturating_sub(level.bytes);
        total.is_followed |= row.basis == Basis::Frees;
        total.sampled_in = total.sampled_in.saturating_sub((level.basis == Basis::Samples).into())
            + u32::from(row.basis == Basis::Samples);
        total.live_bytes = in_other_processes.saturating_add(row.bytes);
        total.live_blocks =
            total.live_blocks.saturating_sub(level.blocks).saturating_add(row.blocks);
        total.peak_bytes = total.peak_bytes.max(in_other_processes.saturating_add(row.peak_bytes));
        grow(&mut total.short_lived, row.short_lived);
        let peak_bytes = level.peak_bytes.max(row.peak_bytes);
        let short_lived = level.short_lived.saturating_add(row.short_lived);
        *level = Live { peak_bytes, short_lived, ..*row };
    }

    /// Says that rows of any kind may be missing.
    pub(super) fn mark_incomplete(&mut self) {
        (self.sites.values_mut().map(|total| &mut total.blend))
            .chain(self.lookups.values_mut().map(|total| &mut total.blend))
            .chain(self.collectors.values_mut().map(|total| &mut total.blend))
            .for_each(|blend| blend.add(0, Accuracy::AtLeast));
    }

    /// Of a row of `sites` or of `lookups`, with the gaps of its probe.
    pub fn blend(&self, catalog: &Catalog, site: SiteId) -> Blend {
        let rows = (self.sites.get(&site).map(|total| total.blend))
            .or_else(|| self.lookups.get(&site).map(|total| total.blend));
        let gap = |collections| self.gaps.get(&(catalog[site].probe, collections)).copied();
        [rows, gap(false), gap(true)].into_iter().flatten().collect()
    }

    pub fn accuracy(&self, catalog: &Catalog, site: SiteId) -> Accuracy {
        self.blend(catalog, site).accuracy()
    }

    /// `None` where its live bytes are not known.
    pub fn live_accuracy(&self, catalog: &Catalog, site: SiteId) -> Option<Accuracy> {
        let total = self.sites.get(&site).filter(|total| total.has_live())?;
        let followed = self.accuracy(catalog, site).of_live_bytes();
        Some(if total.sampled_in > 0 { Accuracy::Estimate } else { followed })
    }

    pub fn has_sampled_live(&self) -> bool {
        self.live.values().any(|row| row.basis == Basis::Samples)
    }

    pub fn accuracy_of_sum(
        &self,
        catalog: &Catalog,
        sites: impl IntoIterator<Item = SiteId>,
    ) -> Accuracy {
        Blend::from_iter(sites.into_iter().map(|site| self.blend(catalog, site))).accuracy()
    }

    /// What the probes of allocations and lookups missed, whichever sites that was at.
    pub fn missed_calls(&self) -> Blend {
        let of_calls = self.gaps.iter().filter(|((_, collections), _)| !collections);
        of_calls.map(|(_, &gap)| gap).collect()
    }

    /// The same for the loader's probes, or for all others. One may have missed every call at a site.
    pub(super) fn missed_by(&self, catalog: &Catalog, is_loader: bool) -> Blend {
        let gaps = self.gaps.iter().filter(|&(&(probe, collections), _)| {
            !collections && catalog[catalog[probe].runtime].resolves_symbols == is_loader
        });
        gaps.map(|(_, &gap)| gap).collect()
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

    /// About the memory that its rows take.
    pub(super) fn size_bytes(&self) -> usize {
        fn hashed<K, V>(map: &FxHashMap<K, V>) -> usize {
            map.capacity() * (size_of::<(K, V)>() + 1) * 8 / 7
        }
        let sizes = self.sites.values().map(|total| total.sizes.size_bytes());
        let keys = self.lookups.values().map(|it| it.latencies_ns.size_bytes() + hashed(&it.keys));
        let pauses = self.collectors.values().map(CollectorTotal::size_bytes);
        let tables = [
            hashed(&self.sites) + hashed(&self.lookups) + hashed(&self.triggers),
            hashed(&self.cpu_by_stack_ns) + hashed(&self.gaps),
            tree_bytes(&self.processes) + tree_bytes(&self.collectors),
            tree_bytes(&self.cpu_by_activity_ns)
                + tree_bytes(&self.live)
                + tree_bytes(&self.sampled),
        ];
        size_of::<Self>() + sizes.chain(keys).chain(pauses).chain(tables).sum::<usize>()
    }
}

/// A node of a B-tree has room for 11 entries, and holds about 7.
pub(super) fn tree_bytes<K, V>(map: &BTreeMap<K, V>) -> usize {
    map.len().div_ceil(7) * 11 * size_of::<(K, V)>()
}
