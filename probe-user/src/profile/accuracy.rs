//! How far a figure can be trusted, and the one rule for the figures made from it.

use serde::{Deserialize, Serialize};

/// The order is only for sorting. A sum gets its label from [`Blend`], never from `max`.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "kebab-case")]
pub enum Accuracy {
    /// Every call was seen.
    #[default]
    Exact,
    /// Scaled up from samples, so it may be above or below the truth.
    Estimate,
    /// Never above the truth: some calls were missed, and nothing stands in for them.
    AtLeast,
}

impl Accuracy {
    pub fn label(self) -> &'static str {
        match self {
            Self::Exact => "exact",
            Self::Estimate => "estimate",
            Self::AtLeast => "at-least",
        }
    }

    /// The label of a mean, share, percentile or difference of figures with these labels.
    /// What was missed can move it either way, so it is never a lower bound.
    pub fn derived(inputs: impl IntoIterator<Item = Self>) -> Self {
        let is_exact = inputs.into_iter().all(|input| input == Self::Exact);
        if is_exact { Self::Exact } else { Self::Estimate }
    }

    /// The label of live bytes, from that of their allocations. They are a difference: where
    /// allocations were missed, frees may have been too.
    pub fn of_live_bytes(self) -> Self {
        Self::derived([self])
    }

    /// The one label of figures that are shown together: it must hold for each of them.
    pub fn common(labels: impl IntoIterator<Item = Self>) -> Self {
        labels.into_iter().map(|label| Blend::of(1, label)).collect::<Blend>().accuracy()
    }
}

/// The accuracy of a sum, kept as its parts are added in any order.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Blend {
    has_estimate: bool,
    has_lower_bound: bool,
    /// An estimate of 0 is not exact, but it can't be above the truth.
    may_be_too_high: bool,
}

impl Blend {
    /// One part. A probe's gap is a part whose amount is 0.
    pub fn of(amount: u64, accuracy: Accuracy) -> Self {
        let has_estimate = accuracy == Accuracy::Estimate;
        let has_lower_bound = accuracy == Accuracy::AtLeast;
        Self { has_estimate, has_lower_bound, may_be_too_high: has_estimate && amount > 0 }
    }

    pub fn add(&mut self, amount: u64, accuracy: Accuracy) {
        self.merge(Self::of(amount, accuracy));
    }

    pub fn merge(&mut self, other: Self) {
        self.has_estimate |= other.has_estimate;
        self.has_lower_bound |= other.has_lower_bound;
        self.may_be_too_high |= other.may_be_too_high;
    }

    /// Exact if every part is. A lower bound if one part is, and no part may be too high.
    /// Otherwise an estimate.
    pub fn accuracy(self) -> Accuracy {
        match self {
            Self { has_lower_bound: true, may_be_too_high: false, .. } => Accuracy::AtLeast,
            Self { has_estimate: true, .. } => Accuracy::Estimate,
            _ => Accuracy::Exact,
        }
    }
}

impl FromIterator<Self> for Blend {
    fn from_iter<I: IntoIterator<Item = Self>>(parts: I) -> Self {
        let mut sum = Self::default();
        parts.into_iter().for_each(|part| sum.merge(part));
        sum
    }
}

#[cfg(test)]
mod tests {
    use super::{Accuracy::*, *};

    fn blend(parts: &[(u64, Accuracy)]) -> Blend {
        parts.iter().map(|&(amount, accuracy)| Blend::of(amount, accuracy)).collect()
    }

    #[test]
    fn a_sum_is_exact_only_when_every_part_is() {
        let label = |parts| blend(parts).accuracy();
        assert_eq!(label(&[(5, Exact), (7, Exact)]), Exact);
        assert_eq!(label(&[(5000, Exact), (0, Estimate)]), Estimate);
        assert_eq!(label(&[(5000, Exact), (1, AtLeast)]), AtLeast);
        assert_eq!(label(&[(5000, Estimate), (1000, AtLeast)]), Estimate);
        assert_eq!(label(&[(5000, Exact), (0, AtLeast)]), AtLeast);
        assert_eq!(label(&[(0, Estimate), (1000, AtLeast)]), AtLeast);
    }

    #[test]
    fn the_label_of_any_sum_is_true_however_it_is_grouped() {
        let mut random = fastrand::Rng::with_seed(12);
        for _ in 0..20_000 {
            let truths = Vec::from_iter((0..random.usize(..6)).map(|_| random.u64(..4)));
            let parts = Vec::from_iter(truths.iter().map(|&truth| match random.u8(..3) {
                0 => (truth, Exact),
                1 => (random.u64(..=truth), AtLeast),
                _ => (random.u64(..8), Estimate),
            }));
            let (sum, truth) = (parts.iter().map(|part| part.0).sum::<u64>(), truths.iter().sum());
            let whole = blend(&parts);
            match whole.accuracy() {
                Exact => assert!(sum == truth && parts.iter().all(|part| part.1 == Exact)),
                AtLeast => assert!(sum <= truth, "{parts:?} of {truths:?}"),
                Estimate => assert!(parts.iter().any(|part| part.1 == Estimate), "{parts:?}"),
            }
            let (left, right) = parts.split_at(random.usize(..=parts.len()));
            assert_eq!(Blend::from_iter([blend(right), blend(left)]), whole);
        }
    }

    #[test]
    fn a_ratio_of_lower_bounds_is_an_estimate() {
        assert_eq!(Accuracy::derived([AtLeast, AtLeast]), Estimate);
        assert_eq!(Accuracy::derived([Exact, Exact]), Exact);
    }
}
