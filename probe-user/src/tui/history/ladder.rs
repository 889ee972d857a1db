//! A sequence of intervals of bounded size, in which the older an interval is, the longer.

use std::{ops::Range, sync::Arc};

/// Figures for one interval, which can take in those of the next.
pub trait Rung: Clone {
    const MOST_RUNGS: usize;
    /// Past this many rows in all, rungs merge even though there are few.
    const MOST_ROWS: usize;

    fn range_ns(&self) -> Range<u64>;
    fn rows(&self) -> usize;
    fn absorb(&mut self, next: Self);
}

/// Rungs are shared, so a clone is cheap and stays as it was.
#[derive(Clone, Default)]
pub struct Ladder<T> {
    rungs: Vec<Arc<T>>,
    rows: usize,
}

/// However many rows they have, this many rungs stay apart, so that "now" is not the whole run.
const FEWEST_RUNGS: usize = 8;
/// How much longer the rungs on either side of an edge stay apart.
const EDGE_WORTH: f64 = 1000.0;
const EDGE_TOLERANCE_NS: u64 = 250_000_000;

impl<T: Rung> Ladder<T> {
    /// `edges_ns`, ascending, are the moments at which storms began and ended.
    pub fn push(&mut self, rung: T, edges_ns: &[u64]) {
        self.rows += rung.rows();
        self.rungs.push(Arc::new(rung));
        while self.rungs.len() > T::MOST_RUNGS
            || (self.rows > T::MOST_ROWS && self.rungs.len() > FEWEST_RUNGS)
        {
            let at = self.least_missed_boundary(edges_ns);
            let next = Arc::unwrap_or_clone(self.rungs.remove(at + 1));
            let rung = Arc::make_mut(&mut self.rungs[at]);
            self.rows -= rung.rows() + next.rows();
            rung.absorb(next);
            self.rows += rung.rows();
        }
    }

    /// The first of the two neighbours that together are shortest for their age.
    fn least_missed_boundary(&self, edges_ns: &[u64]) -> usize {
        let now_ns = self.rungs.last().map_or(0, |rung| rung.range_ns().end);
        let mut best = (0, f64::INFINITY);
        for (at, pair) in self.rungs.windows(2).enumerate() {
            let (first, second) = (pair[0].range_ns(), pair[1].range_ns());
            let age_ns = now_ns.saturating_sub(second.end).max(1);
            let mut cost = second.end.saturating_sub(first.start) as f64 / age_ns as f64;
            if cost < best.1 && is_near(edges_ns, first.end) {
                cost *= EDGE_WORTH;
            }
            if cost < best.1 {
                best = (at, cost);
            }
        }
        best.0
    }

    pub fn all(&self) -> &[Arc<T>] {
        &self.rungs
    }

    /// The rungs that overlap a range.
    pub fn within(&self, range_ns: &Range<u64>) -> &[Arc<T>] {
        let first = self.rungs.partition_point(|rung| rung.range_ns().end <= range_ns.start);
        let rest = &self.rungs[first..];
        &rest[..rest.partition_point(|rung| rung.range_ns().start < range_ns.end)]
    }

    /// Cuts a range into equal columns and averages `value` over the time in each.
    /// A column that no rung reaches is `None`.
    pub fn resample(
        &self,
        range_ns: &Range<u64>,
        columns: usize,
        value: impl Fn(&T) -> f64,
    ) -> Vec<Option<f64>> {
        let column_ns = (range_ns.end - range_ns.start).max(1) as f64 / columns as f64;
        let position = |ns: u64| ns.saturating_sub(range_ns.start) as f64 / column_ns;
        let mut sums = vec![(0.0, 0.0); columns];
        for rung in self.within(range_ns) {
            let (from, to) = (position(rung.range_ns().start), position(rung.range_ns().end));
            let value = value(rung);
            let touched = sums.iter_mut().enumerate().take(to.ceil() as usize).skip(from as usize);
            for (column, (sum, covered)) in touched {
                let overlap = to.min(column as f64 + 1.0) - from.max(column as f64);
                *sum += value * overlap;
                *covered += overlap;
            }
        }
        sums.into_iter().map(|(sum, covered)| (covered > 1e-6).then(|| sum / covered)).collect()
    }
}

fn is_near(edges_ns: &[u64], at_ns: u64) -> bool {
    let first = edges_ns.partition_point(|&edge| edge < at_ns.saturating_sub(EDGE_TOLERANCE_NS));
    edges_ns.get(first).is_some_and(|edge| edge.abs_diff(at_ns) <= EDGE_TOLERANCE_NS)
}

/// Sorts rows by `key`, and folds each into the one before it that has the same key.
pub fn combine<T, K: Ord>(rows: &mut Vec<T>, key: impl Fn(&T) -> K, fold: impl Fn(&mut T, &T)) {
    rows.sort_by_key(&key);
    rows.dedup_by(|later, earlier| {
        let is_same = key(later) == key(earlier);
        if is_same {
            fold(earlier, later);
        }
        is_same
    });
    rows.shrink_to_fit();
}
