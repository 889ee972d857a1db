//! A capture's course over time, in a bounded number of points.

use crate::profile::{Catalog, Selection, SiteId, Tick};

const MAX_POINTS: usize = 480;

#[derive(Clone, Debug, Default)]
pub struct Timeline {
    pub(super) points: Vec<Point>,
    /// How often neighbours have been merged to make room.
    halvings: u32,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Point {
    pub start_ns: u64,
    pub length_ns: f64,
    pub bytes: f64,
    pub pause_ns: f64,
    pub lookup_ns: f64,
    /// The most in any of its ticks.
    pub heap_bytes: f64,
    pub rss_bytes: f64,
    ticks: u64,
}

impl Timeline {
    pub fn add(&mut self, catalog: &Catalog, tick: &Tick, selection: &Selection) {
        if !selection.has_tick(tick) {
            return;
        }
        let mut point = Point::of(catalog, tick, selection);
        if point.heap_bytes == 0.0 && point.rss_bytes > 0.0 {
            // A process's heap can't be read in the tick in which it ends.
            point.heap_bytes = self.points.last().map_or(0.0, |last| last.heap_bytes);
        }
        match self.points.last_mut() {
            Some(last) if last.ticks < 1 << self.halvings => *last = last.joined(point),
            _ => self.points.push(point),
        }
        if self.points.len() > MAX_POINTS {
            let join = |pair: &[Point]| pair.iter().copied().reduce(Point::joined);
            self.points = self.points.chunks(2).filter_map(join).collect();
            self.halvings += 1;
        }
    }
}

impl Point {
    fn of(catalog: &Catalog, tick: &Tick, selection: &Selection) -> Self {
        let has_site =
            |thread, site: SiteId| selection.has_row(catalog, thread, Some(catalog[site].stack));
        let allocations = tick.allocations.iter().filter(|row| has_site(row.thread, row.site));
        let lookups = tick.lookups.iter().filter(|row| has_site(row.thread, row.site));
        let collections = tick
            .collections
            .iter()
            .filter(|row| selection.has_row(catalog, row.thread, row.trigger));
        let processes = || tick.processes.iter().filter(|row| selection.has_process(row.pid));
        Self {
            start_ns: tick.start_ns,
            length_ns: tick.length_ns as f64,
            bytes: allocations.map(|row| row.bytes as f64).sum(),
            pause_ns: collections.map(|row| row.pause_ns as f64 * row.count.max(1) as f64).sum(),
            lookup_ns: lookups.map(|row| row.total_ns as f64).sum(),
            heap_bytes: processes().map(|row| row.heap_bytes.unwrap_or(0) as f64).sum(),
            rss_bytes: processes().map(|row| row.rss_bytes as f64).sum(),
            ticks: 1,
        }
    }

    fn joined(self, next: Self) -> Self {
        Self {
            start_ns: self.start_ns,
            length_ns: self.length_ns + next.length_ns,
            bytes: self.bytes + next.bytes,
            pause_ns: self.pause_ns + next.pause_ns,
            lookup_ns: self.lookup_ns + next.lookup_ns,
            heap_bytes: self.heap_bytes.max(next.heap_bytes),
            rss_bytes: self.rss_bytes.max(next.rss_bytes),
            ticks: self.ticks + next.ticks,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::scenario::*;

    #[test]
    fn a_long_capture_keeps_its_sums_in_few_points() {
        let mut scenario = Scenario::default();
        let site = scenario.site("glibc", "malloc", "main");
        let mut timeline = Timeline::default();
        for _ in 0..5000 {
            let tick =
                Tick { allocations: vec![allocations(site, 1, 8)], ..scenario.tick(SECOND_NS) };
            timeline.add(&scenario.catalog, &tick, &Selection::default());
        }
        assert!((MAX_POINTS / 2..=MAX_POINTS).contains(&timeline.points.len()));
        assert_eq!(timeline.points.iter().map(|point| point.bytes).sum::<f64>(), 40_000.0);
    }
}
