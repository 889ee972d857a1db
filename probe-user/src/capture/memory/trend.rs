//! Whether a process's memory is growing, which is when its blocks are worth sampling.

use crate::profile::SECOND_NS;

/// Breakpoints add a few pages of their own.
const LEAST_RISE_BYTES: u64 = 64 << 10;
/// Two rises within this time are growth, which lasts for as long after the last.
const PATIENCE_NS: u64 = 15 * SECOND_NS;
/// A high is forgotten after this long, or it would hide a leak that begins below it.
const HIGH_HOLDS_NS: u64 = 60 * SECOND_NS;

#[derive(Default)]
pub struct Trend {
    /// With when it was reached.
    high: Option<(u64, u64)>,
    last_rise_ns: Option<u64>,
    growing_until_ns: u64,
}

impl Trend {
    pub fn observe(&mut self, bytes: u64, now_ns: u64) {
        let (high, since_ns) = self.high.get_or_insert((bytes, now_ns));
        if bytes >= high.saturating_add(LEAST_RISE_BYTES) {
            (*high, *since_ns) = (bytes, now_ns);
            if self.last_rise_ns.replace(now_ns).is_some_and(|it| now_ns <= it + PATIENCE_NS) {
                self.growing_until_ns = now_ns + PATIENCE_NS;
            }
        } else if now_ns > *since_ns + HIGH_HOLDS_NS {
            (*high, *since_ns) = (bytes.min(*high), now_ns);
        }
    }

    pub fn has_risen(&self) -> bool {
        self.last_rise_ns.is_some()
    }

    pub fn is_growing(&self, now_ns: u64) -> bool {
        now_ns < self.growing_until_ns
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_step_is_no_growth_and_growth_ends_after_the_last_rise() {
        let growing_seconds = |bytes_at: fn(u64) -> u64| {
            let mut trend = Trend::default();
            let is_growing = |&second: &u64| {
                trend.observe(bytes_at(second), second * SECOND_NS);
                trend.is_growing(second * SECOND_NS)
            };
            Vec::from_iter((0..100).filter(is_growing))
        };
        assert_eq!(growing_seconds(|second| second.min(1) << 30), [0; 0]);
        assert_eq!(growing_seconds(|second| second.min(5) << 20), Vec::from_iter(2..20));
    }
}
