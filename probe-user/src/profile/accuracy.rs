//! How far a figure can be trusted.

use serde::Serialize;

/// Ordered from best to worst, so `max` combines two figures.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Accuracy {
    /// Every call was seen.
    #[default]
    Exact,
    /// Scaled up from samples.
    Estimate,
    /// A lower bound: calls came too fast to time, or events were lost.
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
}

/// The accuracy of a sum whose parts differ in theirs.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Blend {
    calls: u64,
    bounded_calls: u64,
    worst: Accuracy,
    /// A part was known to miss calls, with no telling how many.
    is_open_ended: bool,
}

impl Blend {
    /// A sum is a lower bound once one call in this many comes from lower bounds.
    /// Below that, they are within an estimate's error.
    const BOUND_DOMINATES: u64 = 10;

    /// A lower bound of no calls says that an unknown number were missed.
    pub fn add(&mut self, calls: u64, accuracy: Accuracy) {
        let bounded_calls = if accuracy == Accuracy::AtLeast { calls } else { 0 };
        let is_open_ended = accuracy == Accuracy::AtLeast && calls == 0;
        self.merge(Self { calls, bounded_calls, worst: accuracy, is_open_ended });
    }

    pub fn merge(&mut self, other: Self) {
        self.calls = self.calls.saturating_add(other.calls);
        self.bounded_calls = self.bounded_calls.saturating_add(other.bounded_calls);
        self.worst = self.worst.max(other.worst);
        self.is_open_ended |= other.is_open_ended;
    }

    pub fn accuracy(self) -> Accuracy {
        let bounds_are_minor =
            self.bounded_calls.saturating_mul(Self::BOUND_DOMINATES) < self.calls;
        if bounds_are_minor && !self.is_open_ended {
            self.worst.min(Accuracy::Estimate)
        } else {
            self.worst
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Accuracy::*, *};

    fn blend(parts: &[(u64, Accuracy)]) -> Accuracy {
        let mut blend = Blend::default();
        parts.iter().for_each(|&(calls, accuracy)| blend.add(calls, accuracy));
        blend.accuracy()
    }

    #[test]
    fn a_sum_is_exact_only_when_every_part_is() {
        assert_eq!(blend(&[(5, Exact), (7, Exact)]), Exact);
        assert_eq!(blend(&[(5000, Exact), (0, Estimate)]), Estimate);
        assert_eq!(blend(&[(5000, Exact), (1, AtLeast)]), Estimate);
        assert_eq!(blend(&[(5000, Estimate), (1000, AtLeast)]), AtLeast);
        assert_eq!(blend(&[(5000, Exact), (0, AtLeast)]), AtLeast);
    }
}
