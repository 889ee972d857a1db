//! What each process did in about a second: the unit that every detector judges.

use std::{collections::BTreeMap, mem};

use rustc_hash::FxHashMap;

use super::{MIB, SECOND_NS, long_pause};
use crate::profile::{
    Activity, Blend, Catalog, Collection, Row, SiteId, StackId, Summary, Tick, Vitals, grow,
};

/// A little under a second, since ticks are not punctual.
const SHORTEST_SECOND_NS: u64 = SECOND_NS * 9 / 10;
/// For this long after a process is first seen, filling its memory is no problem.
const START_UP_NS: u64 = 10 * SECOND_NS;
const START_UP_GROWTH_PER_SECOND: f64 = 8.0 * MIB as f64;
const START_UP_KEPT_SHARE: f64 = 0.25;
/// The probes' cost is itself an estimate, so it never explains away more than this share.
const MOST_OVERHEAD: f64 = 0.75;

/// Gathers ticks until they make a second.
#[derive(Default)]
pub struct UsageMeter {
    length_ns: u64,
    processes: BTreeMap<u32, Usage>,
    /// When each process of the last second was first seen, and its RSS then.
    earlier: FxHashMap<u32, (u64, u64)>,
}

#[derive(Default)]
pub struct Usage {
    pub pid: u32,
    pub first_seen_ns: u64,
    pub start_ns: u64,
    pub end_ns: u64,
    pub cpu_ns: f64,
    pub overhead_ns: f64,
    /// All but the collections that the program asked for, which are in `explicit`.
    pub summary: Summary,
    pub explicit: Summary,
    pub long_pauses: Vec<Collection>,
    /// CPU samples in the loader and the unwinder.
    pub lookups_by_stack_ns: FxHashMap<StackId, u64>,
    earlier_rss_bytes: u64,
    pub rss_bytes: u64,
}

/// Allocations as floats, for the detectors' arithmetic.
#[derive(Clone, Copy, Default)]
pub struct Volume {
    pub calls: f64,
    pub bytes: f64,
    pub blend: Blend,
}

impl UsageMeter {
    /// Gives each process's usage when this tick completes a second.
    pub fn add(&mut self, catalog: &Catalog, tick: &Tick) -> Option<BTreeMap<u32, Usage>> {
        self.add_processes(tick);
        for row in tick.rows() {
            let Some(usage) = self.processes.get_mut(&row.owner().pid) else { continue };
            match row {
                Row::Collection(it) if long_pause::is_long(it) => {
                    usage.long_pauses.push(it.clone())
                }
                Row::Cpu(it) if it.activity == Activity::Lookup => {
                    grow(usage.lookups_by_stack_ns.entry(it.stack).or_default(), it.time_ns)
                }
                _ => {}
            }
            let is_explicit = matches!(row, Row::Collection(collection) if collection.explicit);
            if is_explicit || matches!(row, Row::Gap(_)) {
                usage.explicit.add(catalog, row);
            }
            if !is_explicit {
                usage.summary.add(catalog, row);
            }
        }
        self.length_ns = self.length_ns.saturating_add(tick.length_ns);
        if self.length_ns < SHORTEST_SECOND_NS {
            return None;
        }
        self.length_ns = 0;
        let remembered = |usage: &Usage| (usage.pid, (usage.first_seen_ns, usage.rss_bytes));
        self.earlier = self.processes.values().map(remembered).collect();
        Some(mem::take(&mut self.processes))
    }

    /// The tick's overhead is shared out by CPU time.
    fn add_processes(&mut self, tick: &Tick) {
        let all_cpu_ns: f64 = tick.processes.iter().map(|process| process.cpu_ns as f64).sum();
        for process in &tick.processes {
            let (pid, start_ns) = (process.pid, tick.start_ns);
            let usage = self.processes.entry(pid).or_insert_with(|| {
                let (first_seen_ns, earlier_rss_bytes) =
                    self.earlier.get(&pid).copied().unwrap_or((start_ns, 0));
                Usage { pid, first_seen_ns, start_ns, earlier_rss_bytes, ..Usage::default() }
            });
            if tick.processes.len() == 1 {
                usage.summary.reserve_for(tick);
            }
            usage.end_ns = tick.end_ns();
            usage.cpu_ns += process.cpu_ns as f64;
            usage.overhead_ns +=
                tick.overhead_ns as f64 * process.cpu_ns as f64 / all_cpu_ns.max(1.0);
            usage.rss_bytes = usage.rss_bytes.max(process.rss_bytes);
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

    /// How long the process had been watched when this second began.
    pub fn age_ns(&self) -> u64 {
        self.start_ns.saturating_sub(self.first_seen_ns)
    }

    /// The share of the time that was the process's own, and not the probes'.
    pub fn own_share(&self) -> f64 {
        1.0 - (self.overhead_ns / self.cpu_ns.max(self.length_ns())).min(MOST_OVERHEAD)
    }

    /// Leaves out the sites that only hold live blocks.
    pub fn allocations(&self, catalog: &Catalog) -> impl Iterator<Item = (SiteId, Volume)> {
        let sites = self.summary.sites.iter();
        let only_holds = |site: SiteId| self.summary.live.contains_key(&(self.pid, site));
        sites.filter(move |&(&site, total)| total.calls > 0 || !only_holds(site)).map(
            |(&site, total)| {
                let blend = self.summary.blend(catalog, site);
                (site, Volume { calls: total.calls as f64, bytes: total.bytes as f64, blend })
            },
        )
    }

    pub fn allocated(&self, catalog: &Catalog) -> Volume {
        let mut sum = Volume::default();
        self.allocations(catalog).for_each(|(_, volume)| sum.merge(volume));
        sum
    }

    /// Sampled CPU time in the allocator, in the collector, and elsewhere.
    pub fn sampled_ns(&self) -> [f64; 3] {
        let [mut allocator, mut collector, mut elsewhere] = [0.0; 3];
        for (activity, &ns) in &self.summary.cpu_by_activity_ns {
            *match activity {
                Activity::Allocator => &mut allocator,
                Activity::Collector(_) => &mut collector,
                Activity::Program | Activity::Lookup => &mut elsewhere,
            } += ns as f64;
        }
        [allocator, collector, elsewhere]
    }

    pub fn vitals(&self) -> Option<&Vitals> {
        self.summary.processes.get(&self.pid).map(|process| &process.vitals)
    }

    /// In the first second that it is seen, all of its RSS.
    pub fn rss_growth_bytes(&self) -> f64 {
        self.rss_bytes.saturating_sub(self.earlier_rss_bytes) as f64
    }

    /// Whether it is a young process that keeps much of what it allocates: it is loading its data.
    pub fn is_starting_up(&self, catalog: &Catalog) -> bool {
        let growth = self.rss_growth_bytes();
        self.age_ns() < START_UP_NS
            && self.per_second(growth) >= START_UP_GROWTH_PER_SECOND
            && growth >= self.allocated(catalog).bytes * START_UP_KEPT_SHARE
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
