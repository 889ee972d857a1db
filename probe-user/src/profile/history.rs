//! The one bounded history: consecutive spans of time, of which neighbours merge to make room.
//!
//! It holds at most `MOST_SPANS`, and takes no more memory than that many took before any were
//! merged. So under a steady load it stops growing as soon as it has seen that many.

use std::{ops::Range, sync::Arc};

/// The figures of one span of time.
pub trait TimeSpan: Clone {
    const MOST_SPANS: usize;
    const MOST_BYTES: usize;

    fn range_ns(&self) -> Range<u64>;
    fn size_bytes(&self) -> usize;
    fn merge(&mut self, next: Self);
}

/// Which spans stay apart.
#[derive(Clone, Copy)]
pub enum Keep<'a> {
    /// The recent ones, and those on either side of these ascending times.
    RecentDetail { edges_ns: &'a [u64] },
    /// All get about the same length.
    EvenDetail,
    /// All but the oldest two.
    Latest,
}

/// Spans are shared, so a clone is cheap and stays as it was.
#[derive(Clone, Default)]
pub struct History<T> {
    spans: Vec<Arc<T>>,
    size_bytes: usize,
    /// The count and the size of the spans pushed in this round of `MOST_SPANS`.
    round: (usize, usize),
    largest_round_bytes: usize,
}

/// However large they are, this many spans stay apart, so that "now" is not the whole run.
const FEWEST_SPANS: usize = 8;
/// Up to `MOST_BYTES` this many do: ticks that share no rows get no smaller by merging.
const USUAL_FEWEST_SPANS: usize = 16;
/// A history this small is not worth any loss of detail.
const NEGLIGIBLE_BYTES: usize = 512 << 10;
/// How much longer the spans on either side of an edge stay apart.
const EDGE_WORTH: f64 = 1000.0;
const EDGE_TOLERANCE_NS: u64 = 250_000_000;

impl<T: TimeSpan> History<T> {
    pub fn push(&mut self, span: T, keep: Keep) {
        let bytes = span.size_bytes();
        let (count, round_bytes) = if self.round.0 < T::MOST_SPANS { self.round } else { (0, 0) };
        self.round = (count + 1, round_bytes + bytes);
        self.largest_round_bytes = self.largest_round_bytes.max(self.round.1);
        self.size_bytes += bytes;
        self.spans.push(Arc::new(span));
        while self.is_too_large(keep) {
            let at = self.cheapest_pair(keep);
            let next = self.spans.remove(at + 1);
            self.size_bytes -= self.spans[at].size_bytes() + next.size_bytes();
            Arc::make_mut(&mut self.spans[at]).merge(Arc::unwrap_or_clone(next));
            self.size_bytes += self.spans[at].size_bytes();
        }
    }

    fn is_too_large(&self, keep: Keep) -> bool {
        // Spans that are never merged into longer ones don't grow with time.
        let has_grown = !matches!(keep, Keep::Latest)
            && self.size_bytes > self.largest_round_bytes.max(NEGLIGIBLE_BYTES);
        self.spans.len() > T::MOST_SPANS
            || self.spans.len() > USUAL_FEWEST_SPANS && has_grown
            || self.spans.len() > FEWEST_SPANS && self.size_bytes > T::MOST_BYTES
    }

    /// The index of the first of the two neighbours whose merging loses least.
    fn cheapest_pair(&self, keep: Keep) -> usize {
        let now_ns = self.now_ns();
        let cost = |pair: &[Arc<T>]| {
            let (first, second) = (pair[0].range_ns(), pair[1].range_ns());
            let length_ns = second.end.saturating_sub(first.start) as f64;
            match keep {
                Keep::Latest => 0.0,
                Keep::EvenDetail => length_ns,
                Keep::RecentDetail { edges_ns } => {
                    let worth = if is_near(edges_ns, first.end) { EDGE_WORTH } else { 1.0 };
                    worth * length_ns / now_ns.saturating_sub(second.end).max(1) as f64
                }
            }
        };
        let costs = self.spans.windows(2).map(cost).enumerate();
        costs.min_by(|a, b| a.1.total_cmp(&b.1)).map_or(0, |(at, _)| at)
    }

    pub fn all(&self) -> &[Arc<T>] {
        &self.spans
    }

    pub fn now_ns(&self) -> u64 {
        self.spans.last().map_or(0, |span| span.range_ns().end)
    }

    /// The spans that end at or before a time.
    pub fn before(&self, at_ns: u64) -> &[Arc<T>] {
        &self.spans[..self.spans.partition_point(|span| span.range_ns().end <= at_ns)]
    }

    /// The spans that overlap a range.
    pub fn within(&self, range_ns: &Range<u64>) -> &[Arc<T>] {
        let rest = &self.spans[self.before(range_ns.start).len()..];
        &rest[..rest.partition_point(|span| span.range_ns().start < range_ns.end)]
    }

    /// Cuts a range into equal columns and averages `value` over the time in each.
    /// A column that no span reaches is `None`.
    pub fn resample(
        &self,
        range_ns: &Range<u64>,
        columns: usize,
        value: impl Fn(&T) -> f64,
    ) -> Vec<Option<f64>> {
        let column_ns = (range_ns.end - range_ns.start).max(1) as f64 / columns as f64;
        let position = |ns: u64| ns.saturating_sub(range_ns.start) as f64 / column_ns;
        let mut sums = vec![(0.0, 0.0); columns];
        for span in self.within(range_ns) {
            let (from, to) = (position(span.range_ns().start), position(span.range_ns().end));
            let value = value(span);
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
