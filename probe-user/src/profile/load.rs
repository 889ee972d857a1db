//! The few figures of a summary that charts need. Being small, they keep their detail in time.

use std::{collections::BTreeMap, ops::Range};

use super::{
    Accuracy, Blend, Owner, Selection, Summary, TimeSpan, owner::fold_quiet_owners,
    summary::tree_bytes,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Series {
    BytesPerSecond,
    /// Of the time.
    PauseShare,
    /// Of one core.
    LookupShare,
    CpuShare,
    /// What a collected heap has room for, and what collections left in it.
    HeapBytes,
    UsedBytes,
    RssBytes,
    /// A tick has only their changes, so they are added with `with_level`.
    LiveBytes,
}

impl Series {
    pub fn is_level(self) -> bool {
        matches!(self, Self::HeapBytes | Self::UsedBytes | Self::RssBytes | Self::LiveBytes)
    }
}

/// For each series, its value times the seconds for which it held, so that they add up.
type Areas = [f64; 8];

#[derive(Clone, Default)]
pub struct Load {
    range_ns: Range<u64>,
    areas: BTreeMap<Owner, Areas>,
    /// For each series, the most that all owners together had before any merging.
    peaks: Areas,
    /// For the first three series; the others are the kernel's or the runtime's own account.
    blends: [Blend; 3],
}

impl Load {
    pub fn of<'a>(range_ns: Range<u64>, parts: impl Iterator<Item = (Owner, &'a Summary)>) -> Self {
        let mut load = Self { range_ns, ..Self::default() };
        let seconds = load.seconds();
        for (owner, part) in parts {
            let mut areas = Areas::default();
            let [bytes, pause, lookup, cpu, heap, used, rss, _] = &mut areas;
            let [of_bytes, of_pauses, of_lookups] = &mut load.blends;
            for total in part.sites.values() {
                *bytes += total.bytes as f64;
                of_bytes.merge(total.blend);
            }
            for total in part.collectors.values() {
                *pause += total.pause_ns as f64 / 1e9;
                of_pauses.merge(total.blend);
            }
            for total in part.lookups.values() {
                *lookup += total.total_ns as f64 / 1e9;
                of_lookups.merge(total.blend);
            }
            for process in part.processes.values() {
                *cpu += process.cpu_ns as f64 / 1e9;
                *heap += process.heap_bytes.unwrap_or(0) as f64 * seconds;
                *used += process.vitals.used_bytes.unwrap_or(0) as f64 * seconds;
                *rss += process.rss_bytes as f64 * seconds;
            }
            of_bytes.merge(part.missed_calls());
            of_lookups.merge(part.missed_calls());
            add(&mut load.peaks, areas.map(|area| area / seconds));
            load.areas.insert(owner, areas);
        }
        load
    }

    pub fn with_level(mut self, series: Series, level: f64) -> Self {
        self.peaks[series as usize] = level;
        self
    }

    fn seconds(&self) -> f64 {
        self.range_ns.end.saturating_sub(self.range_ns.start).max(1) as f64 / 1e9
    }

    pub fn accuracy(&self, series: Series) -> Accuracy {
        self.blends.get(series as usize).copied().unwrap_or_default().accuracy()
    }

    pub fn peak(&self, series: Series) -> f64 {
        self.peaks[series as usize]
    }

    /// The mean over its time, summed over the selected threads.
    pub fn mean(&self, series: Series, who: &Selection) -> f64 {
        self.means(series, who).fold(0.0, |sum, (_, mean)| sum + mean)
    }

    /// The same, in the one process where it is highest.
    pub fn highest_mean(&self, series: Series, who: &Selection) -> f64 {
        let means = Vec::from_iter(self.means(series, who));
        let processes = means.chunk_by(|a, b| a.0 == b.0);
        processes.map(|threads| threads.iter().map(|&(_, mean)| mean).sum()).fold(0.0, f64::max)
    }

    /// Each with its pid, in order of that.
    fn means(&self, series: Series, who: &Selection) -> impl Iterator<Item = (u32, f64)> {
        let selected = self.areas.iter().filter(|&(&owner, _)| who.has_owner(owner));
        selected.map(move |(owner, areas)| (owner.pid, areas[series as usize] / self.seconds()))
    }
}

fn add(sums: &mut Areas, parts: Areas) {
    sums.iter_mut().zip(parts).for_each(|(sum, part)| *sum += part);
}

impl TimeSpan for Load {
    const MOST_SPANS: usize = 480;
    const MOST_BYTES: usize = 8 << 20;

    fn range_ns(&self) -> Range<u64> {
        self.range_ns.clone()
    }

    fn size_bytes(&self) -> usize {
        size_of::<Self>() + tree_bytes(&self.areas)
    }

    fn merge(&mut self, next: Self) {
        self.range_ns.end = self.range_ns.end.max(next.range_ns.end);
        self.peaks.iter_mut().zip(next.peaks).for_each(|(peak, next)| *peak = peak.max(next));
        self.blends.iter_mut().zip(next.blends).for_each(|(blend, next)| blend.merge(next));
        for (owner, areas) in next.areas {
            add(self.areas.entry(owner).or_default(), areas);
        }
        let activity = |areas: &Areas| areas.iter().sum::<f64>() as u64;
        fold_quiet_owners(&mut self.areas, activity, |others, areas, _| add(others, areas));
    }
}
