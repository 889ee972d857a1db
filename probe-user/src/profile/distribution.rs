//! Sizes and latencies, in a form small enough to keep for every site of every tick.

use hdrhistogram::Histogram;

/// Pairs of value and count, ascending. Values keep their five leading bits (within 6%), which
/// bounds the number of pairs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Distribution(Vec<(u64, u64)>);

impl Distribution {
    const KEPT_BITS: u32 = 5;

    pub fn add(&mut self, value: u64, count: u64) {
        let value = rounded(value, Self::KEPT_BITS);
        match self.0.binary_search_by_key(&value, |&(value, _)| value) {
            Ok(at) => self.0[at].1 = self.0[at].1.saturating_add(count),
            Err(at) => self.0.insert(at, (value, count)),
        }
    }

    pub fn merge(&mut self, other: &Self) {
        if self.0.is_empty() {
            return self.0.clone_from(&other.0);
        }
        other.pairs().iter().for_each(|&(value, count)| self.add(value, count));
    }

    pub fn pairs(&self) -> &[(u64, u64)] {
        &self.0
    }

    pub(super) fn size_bytes(&self) -> usize {
        self.0.capacity() * size_of::<(u64, u64)>()
    }

    pub fn max(&self) -> u64 {
        self.0.last().map_or(0, |&(value, _)| value)
    }

    /// Each quantile is from 0 to 1.
    pub fn quantiles<const N: usize>(&self, quantiles: [f64; N]) -> [u64; N] {
        let histogram = self.histogram();
        quantiles.map(|at| histogram.lowest_equivalent(histogram.value_at_quantile(at)))
    }

    /// For percentiles and logarithmic buckets.
    pub fn histogram(&self) -> Histogram<u64> {
        histogram(self.0.iter().copied())
    }
}

impl FromIterator<(u64, u64)> for Distribution {
    fn from_iter<I: IntoIterator<Item = (u64, u64)>>(pairs: I) -> Self {
        let mut distribution = Self::default();
        pairs.into_iter().for_each(|(value, count)| distribution.add(value, count));
        distribution
    }
}

/// Down, to its leading bits.
pub(super) fn rounded(value: u64, kept_bits: u32) -> u64 {
    let dropped_bits = (u64::BITS - value.leading_zeros()).saturating_sub(kept_bits);
    value >> dropped_bits << dropped_bits
}

/// Of pairs of value and count.
pub(super) fn histogram(pairs: impl Iterator<Item = (u64, u64)>) -> Histogram<u64> {
    let mut histogram = Histogram::new(3).expect("three figures is a supported precision");
    for (value, count) in pairs {
        // A histogram grows to half of u64's range, and adds up its counts unchecked.
        let count = count.min(u64::MAX / 4 - histogram.len());
        if histogram.record_n(value.min(u64::MAX / 4), count).is_err() {
            histogram.saturating_record_n(value, count);
        }
    }
    histogram
}
