//! When a heap is marked, and what the markings say of its growth.
//!
//! An old generation grows just the same whether its objects stay alive or are replaced, until it
//! is collected, which may be hours away. Only what is reachable tells the two apart.

use crate::{profile::SECOND_NS, show::ratio};

/// A heap is marked again once collections leave this much more.
const LEAST_RISE_BYTES: u64 = 1 << 20;
/// Between markings: this long, and this part of the capture so far.
const SHORTEST_GAP_NS: u64 = 2 * SECOND_NS;
const GAP_DIVISOR: u64 = 6;
/// Requests that are under way make what is reachable waver, so two markings are compared
/// over a rise of this much, and of this part of the heap, if there has been one.
const CLEAR_RISE_BYTES: u64 = 6 << 20;
const CLEAR_RISE_DIVISOR: u64 = 50;
const LONGER_FACTOR: u64 = 4;
/// A level that has risen by this many times as much as what is reachable is mostly garbage.
const GARBAGE_FACTOR: u64 = 4;
const LEAST_CORRECTION: f64 = 0.4;
const MOST_MARKINGS: usize = 64;
/// After so many have failed in a row, the earlier ones are out of date.
const MOST_FAILURES: u32 = 3;

#[derive(Default)]
pub struct Markings {
    used_bytes: Option<u64>,
    now: Levels,
    /// As they were when the latest was asked for.
    asked: Levels,
    unanswered: u32,
    done: Vec<Levels>,
}

#[derive(Clone, Copy, Default)]
struct Levels {
    /// Since the capture began.
    at_ns: u64,
    /// The sum of all rises in what collections leave.
    risen_bytes: u64,
    /// The live bytes of all sites.
    kept_bytes: u64,
    reachable_bytes: u64,
}

impl Markings {
    /// Says whether a marking is due. That is only just after a collection, when the levels agree.
    /// `now_ns` is since the capture began.
    pub fn observe(&mut self, used_bytes: Option<u64>, kept_bytes: u64, now_ns: u64) -> bool {
        let before = std::mem::replace(&mut self.used_bytes, used_bytes);
        let rise = used_bytes.zip(before).map_or(0, |(now, before)| now.saturating_sub(before));
        self.now.risen_bytes = self.now.risen_bytes.saturating_add(rise);
        (self.now.kept_bytes, self.now.at_ns) = (kept_bytes, now_ns);
        let latest_ns = self.asked.at_ns;
        let has_waited =
            latest_ns == 0 || now_ns >= latest_ns + SHORTEST_GAP_NS.max(latest_ns / GAP_DIVISOR);
        rise > 0 && has_waited && self.now.risen_bytes - self.asked.risen_bytes >= LEAST_RISE_BYTES
    }

    pub fn ask(&mut self) {
        if self.keep_failing() {
            self.forget();
        }
        (self.asked, self.unanswered) = (self.now, self.unanswered.saturating_add(1));
    }

    pub fn add(&mut self, reachable_bytes: u64) {
        self.unanswered = 0;
        if self.done.len() == MOST_MARKINGS {
            self.done.remove(0);
        }
        self.done.push(Levels { reachable_bytes, ..self.asked });
    }

    pub fn keep_failing(&self) -> bool {
        self.unanswered >= MOST_FAILURES
    }

    /// What they said can't be checked any more.
    pub fn forget(&mut self) {
        self.done.clear();
    }

    pub fn reachable_bytes(&self) -> Option<u64> {
        self.done.last().map(|latest| latest.reachable_bytes)
    }

    /// By what the sites' live bytes are too high, as a factor up to 1. A long, regular loop can
    /// give a site twice its share of the refills.
    pub fn correction(&self) -> Option<f64> {
        let (first, latest) = self.done.first().zip(self.done.last())?;
        let gained = latest.reachable_bytes.saturating_sub(first.reachable_bytes);
        (gained >= CLEAR_RISE_BYTES).then_some(())?;
        let rate = |bytes: u64, length_ns: u64| bytes.max(1) as f64 / length_ns.max(1) as f64;
        let factor =
            rate(gained, latest.at_ns - first.at_ns) / rate(latest.kept_bytes, latest.at_ns);
        Some(factor.clamp(LEAST_CORRECTION, 1.0))
    }

    /// `rise` is given two markings, the earlier first.
    fn outpaces_reachable(&self, rise: fn(&Levels, &Levels) -> u64) -> Option<bool> {
        let (latest, earlier) = self.done.split_last()?;
        let clear_bytes = CLEAR_RISE_BYTES.max(latest.reachable_bytes / CLEAR_RISE_DIVISOR);
        let outpaces_over = |rise_bytes: u64| {
            let is_clear = |it: &&Levels| latest.risen_bytes - it.risen_bytes >= rise_bytes;
            earlier.iter().rfind(is_clear).or(earlier.first()).is_some_and(|base| {
                let gained = latest.reachable_bytes.saturating_sub(base.reachable_bytes);
                rise(base, latest) > gained.saturating_mul(GARBAGE_FACTOR)
            })
        };
        // The shorter span soon shows a cache that has filled, and the longer one does not waver.
        Some(outpaces_over(clear_bytes) || outpaces_over(LONGER_FACTOR * clear_bytes))
    }

    /// Whether what collections have lately added is mostly garbage.
    pub fn grows_by_garbage(&self) -> bool {
        self.outpaces_reachable(|base, latest| latest.risen_bytes - base.risen_bytes) == Some(true)
    }

    /// Whether what the sites seem to keep only takes the place of older objects, or dies unseen.
    pub fn refute_sites(&self) -> bool {
        // Their level wavers as samples die, so its mean rate counts too.
        let kept = |base: &Levels, latest: &Levels| {
            let share = ratio(latest.at_ns - base.at_ns, latest.at_ns);
            let by_mean = (share * latest.kept_bytes as f64) as u64;
            latest.kept_bytes.saturating_sub(base.kept_bytes).max(by_mean)
        };
        self.grows_by_garbage() && self.outpaces_reachable(kept) == Some(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each level is in MiB at a second, with a collection in each.
    fn judge([used, kept, reachable]: [fn(u64) -> u64; 3]) -> (usize, bool, bool) {
        let mut markings = Markings::default();
        for second in 0..30 {
            let now_ns = second * SECOND_NS;
            if markings.observe(Some(used(second) << 20), kept(second) << 20, now_ns) {
                markings.ask();
                markings.add(reachable(second) << 20);
            }
        }
        (markings.done.len(), markings.grows_by_garbage(), markings.refute_sites())
    }

    #[test]
    fn live_bytes_are_corrected_downwards_and_only_so_far() {
        let correction = |kept_mib: u64| {
            let mut markings = Markings::default();
            for second in [2, 10] {
                markings.observe(None, (kept_mib * second) << 20, second * SECOND_NS);
                markings.ask();
                markings.add((50 + 2 * second) << 20);
            }
            (markings.correction().unwrap() * 100.0).round()
        };
        assert_eq!([1, 2, 4, 100].map(correction), [100.0, 100.0, 50.0, 40.0]);
    }

    #[test]
    fn only_growth_that_is_not_reachable_is_garbage_and_a_steady_heap_is_never_marked() {
        let (fast, slow, flat) = (|it| 5 * it, |it| it, |_| 50);
        assert_eq!(judge([flat, flat, flat]), (0, false, false));
        assert!(matches!(judge([fast, fast, fast]), (5..15, false, false)));
        assert!(matches!(judge([fast, fast, flat]), (_, true, true)));
        assert!(matches!(judge([fast, fast, |it| 5 * it.min(20)]), (_, true, true)));
        assert!(matches!(judge([fast, |_| 20, flat]), (_, true, true)));
        assert!(matches!(judge([fast, slow, slow]), (_, true, false)));
    }
}
