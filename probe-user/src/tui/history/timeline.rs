//! The few figures that the charts need. Being small, they keep their detail longer than sites do.

use std::ops::Range;

use super::{
    crowd::Crowd,
    ladder::{Rung, combine},
    period::Period,
};
use crate::profile::{Accuracy, Gap, Selection, Thread};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Series {
    BytesPerSecond,
    /// Of the time, in the process that pauses most.
    PauseShare,
    /// Of one core.
    LookupShare,
    CpuShare,
    HeapBytes,
    RssBytes,
}

/// For each series, its value times the seconds for which it held, so that loads add up.
type Load = [f64; 6];

#[derive(Clone, Default)]
pub struct Point {
    range_ns: Range<u64>,
    /// In order of thread. A process's own figures are under its thread 0.
    loads: Vec<(Thread, Load)>,
    /// For each series, whether some of its events were not counted one by one.
    is_sampled: [bool; 6],
}

impl Point {
    pub fn of(period: &Period) -> Self {
        let tick = &period.tick;
        let seconds = |ns: u64| ns as f64 / 1e9;
        let mut loads = std::collections::BTreeMap::<Thread, Load>::new();
        let mut add = |thread, series: Series, amount: f64| {
            loads.entry(thread).or_default()[series as usize] += amount;
        };
        tick.allocations.iter().for_each(|r| add(r.thread, Series::BytesPerSecond, r.bytes as f64));
        tick.lookups.iter().for_each(|r| add(r.thread, Series::LookupShare, seconds(r.total_ns)));
        period
            .pauses
            .iter()
            .for_each(|r| add(r.thread, Series::PauseShare, seconds(r.total.pause_ns)));
        for process in &tick.processes {
            let whole = Thread { pid: process.pid, tid: 0 };
            let held = |bytes: u64| bytes as f64 * seconds(tick.length_ns);
            add(whole, Series::CpuShare, seconds(process.cpu_ns));
            add(whole, Series::HeapBytes, held(process.heap_bytes.unwrap_or(0)));
            add(whole, Series::RssBytes, held(process.rss_bytes));
        }
        let of_gap = |gap: &Gap| match gap.collections {
            true => [Series::PauseShare; 2].map(|series| (series, gap.accuracy)),
            false => [Series::BytesPerSecond, Series::LookupShare].map(|s| (s, gap.accuracy)),
        };
        let mut is_sampled = [false; 6];
        (tick.allocations.iter().map(|row| (Series::BytesPerSecond, row.accuracy)))
            .chain(tick.lookups.iter().map(|row| (Series::LookupShare, row.accuracy)))
            .chain(period.log.iter().map(|one| (Series::PauseShare, one.accuracy)))
            .chain(tick.gaps.iter().flat_map(of_gap))
            .filter(|&(_, accuracy)| accuracy != Accuracy::Exact)
            .for_each(|(series, _)| is_sampled[series as usize] = true);
        Self { range_ns: period.range_ns(), loads: loads.into_iter().collect(), is_sampled }
    }

    pub fn is_sampled(&self, series: Series) -> bool {
        self.is_sampled[series as usize]
    }

    pub fn value(&self, series: Series, selection: &Selection) -> f64 {
        let is_selected = |thread: Thread| match series {
            Series::CpuShare | Series::HeapBytes | Series::RssBytes => {
                selection.has_process(thread.pid)
            }
            _ => selection.has_thread(thread),
        };
        let seconds = (self.range_ns.end - self.range_ns.start).max(1) as f64 / 1e9;
        let by_process = self.loads.chunk_by(|a, b| a.0.pid == b.0.pid).map(|threads| {
            let selected = threads.iter().filter(|(thread, _)| is_selected(*thread));
            selected.fold(0.0, |sum, (_, load)| sum + load[series as usize]) / seconds
        });
        match series {
            Series::PauseShare => by_process.fold(0.0, f64::max).min(1.0),
            _ => by_process.fold(0.0, |sum, value| sum + value),
        }
    }
}

impl Rung for Point {
    const MOST_RUNGS: usize = 1200;
    const MOST_ROWS: usize = 100_000;

    fn range_ns(&self) -> Range<u64> {
        self.range_ns.clone()
    }

    fn rows(&self) -> usize {
        self.loads.len()
    }

    fn absorb(&mut self, next: Self) {
        self.range_ns.end = self.range_ns.end.max(next.range_ns.end);
        self.is_sampled.iter_mut().zip(next.is_sampled).for_each(|(is, also)| *is |= also);
        self.loads.extend(next.loads);
        let activity =
            (self.loads.iter()).map(|(thread, load)| (*thread, load.iter().sum::<f64>() as u64));
        if let Some(crowd) = Crowd::of(activity) {
            self.loads.iter_mut().for_each(|(thread, _)| *thread = crowd.thread(*thread));
        }
        combine(
            &mut self.loads,
            |&(thread, _)| thread,
            |(_, sum), (_, load)| sum.iter_mut().zip(load).for_each(|(sum, part)| *sum += part),
        );
    }
}
