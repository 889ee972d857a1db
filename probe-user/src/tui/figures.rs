//! The sums for one scope, which every view starts from.

use std::{collections::BTreeMap, ops::Range};

use clap::ValueEnum;

use super::{query::Scope, store::Store};
use crate::profile::{
    Accuracy, Catalog, CollectorTotal, Metric, Name, Process, SiteId, StackId, Summary,
};
use crate::show;

/// Each with its column's title, the more useful first.
pub const METRICS: [(Metric, &str); 6] = [
    (Metric::Bytes, "Bytes"),
    (Metric::Calls, "Calls"),
    (Metric::Cpu, "CPU"),
    (Metric::Live, "Live"),
    (Metric::Pause, "GC pause"),
    (Metric::Lookup, "Lookups"),
];

pub struct Figures {
    pub range_ns: Range<u64>,
    /// Only the stacks that pass the filter. All other fields ignore it, so that a share stays
    /// a share of everything.
    pub totals: Summary,
    pub gc: CollectorTotal,
    /// Of the time, in the process that pauses most.
    pub pause_share: f64,
    /// By metric.
    wholes: Vec<(u64, Accuracy)>,
    /// By frame; `None` without a filter.
    matching_frames: Option<Vec<bool>>,
}

impl Figures {
    pub fn new(catalog: &Catalog, store: &Store, scope: &Scope) -> Self {
        let range_ns = scope.period.range_ns(store);
        let totals = store.intervals.sum(&range_ns, &scope.who());
        let whole = |&metric: &Metric| {
            let weights = totals.weighed(catalog, metric).into_iter().map(|(_, weight)| weight);
            (weights.fold(0, u64::saturating_add), totals.metric_accuracy(catalog, metric))
        };
        let mut pauses_ns = BTreeMap::new();
        for (&(pid, _), collector) in &totals.collectors {
            crate::profile::grow(pauses_ns.entry(pid).or_default(), collector.pause_ns);
        }
        let most_pause_ns = pauses_ns.into_values().max().unwrap_or(0);
        let mut figures = Self {
            range_ns,
            gc: totals.gc(),
            pause_share: show::ratio(most_pause_ns, totals.duration_ns).min(1.0),
            wholes: Metric::value_variants().iter().map(whole).collect(),
            matching_frames: None,
            totals,
        };
        if !scope.filter.trim().is_empty() {
            figures.filter(catalog, &scope.filter);
        }
        figures
    }

    /// `RSS 71 MiB  in use 54 MiB  faults 310/s`, of all processes together.
    pub fn memory(&self) -> String {
        let sum = |figure: fn(&Process) -> Option<u64>| {
            self.totals.processes.values().filter_map(figure).reduce(u64::saturating_add)
        };
        let figures = [
            sum(|it| Some(it.rss_bytes)).map(|it| format!("RSS {}", show::bytes(it as f64))),
            sum(|it| it.vitals.used_bytes).map(|it| format!("in use {}", show::bytes(it as f64))),
            sum(|it| it.vitals.page_faults)
                .map(|it| format!("faults {}/s", show::count(self.totals.per_second(it)))),
        ];
        Vec::from_iter(figures.into_iter().flatten()).join("  ")
    }

    fn filter(&mut self, catalog: &Catalog, filter: &str) {
        let wanted = filter.trim().to_lowercase();
        let matches = |name: &Name| name.to_lowercase().contains(&wanted);
        let frames = catalog.frames.iter().map(|frame| {
            matches(&frame.function) || frame.file.iter().chain(&frame.module).any(matches)
        });
        self.matching_frames = Some(frames.collect());
        let mut totals = std::mem::take(&mut self.totals);
        let has_site = |site: SiteId| {
            let site = &catalog[site];
            self.has_stack(catalog, site.stack)
                || site.type_name.iter().chain([&site.api]).any(matches)
        };
        totals.sites.retain(|&site, _| has_site(site));
        totals.lookups.retain(|&site, total| {
            has_site(site) || total.keys.keys().any(|&key| matches(&catalog[key].name))
        });
        let site_stacks: rustc_hash::FxHashSet<StackId> =
            totals.sites.keys().map(|&site| catalog[site].stack).collect();
        (totals.triggers)
            .retain(|&stack, _| site_stacks.contains(&stack) || self.has_stack(catalog, stack));
        totals.cpu_by_stack_ns.retain(|&stack, _| self.has_stack(catalog, stack));
        self.totals = totals;
    }

    pub fn is_filtered(&self) -> bool {
        self.matching_frames.is_some()
    }

    fn has_stack(&self, catalog: &Catalog, stack: StackId) -> bool {
        let frames = &catalog[stack].frames;
        (self.matching_frames.as_ref())
            .is_none_or(|matching| frames.iter().any(|frame| matching[frame.0 as usize]))
    }

    pub fn whole(&self, metric: Metric) -> u64 {
        self.wholes[metric as usize].0
    }

    pub fn accuracy(&self, metric: Metric) -> Accuracy {
        self.wholes[metric as usize].1
    }

    pub fn share(&self, metric: Metric, part: u64) -> f64 {
        show::ratio(part, self.whole(metric))
    }

    /// The next metric after `metric` that has anything to show.
    pub fn metric_after(&self, metric: Metric) -> Metric {
        let later = METRICS.iter().cycle().skip_while(|known| known.0 != metric).skip(1);
        let mut later = later.take(METRICS.len()).map(|known| known.0);
        later.find(|&next| self.whole(next) > 0).unwrap_or(metric)
    }
}
