//! How much of its own time a thread had in a window.
//!
//! A window slows what it watches, so hits divided by its length is not the program's rate. The
//! kernel program times itself; the trap around it can only be calibrated. When the time left
//! between calls is small beside the trap, the rate can't be resolved, and gets a lower bound.

use std::ops::RangeInclusive;

use crate::capture::warden::Pace;

/// A rate is a lower bound only when calls are closer than this: 500,000 a second, with a margin.
const CLOSEST_RESOLVED_NS: f64 = 1700.0;
/// A lower bound holds even if a trap costs this much less than we think.
const TRAP_DOUBT: f64 = 0.5;
/// Gaps within this factor of the calibrated trap are taken for back-to-back calls.
const BACK_TO_BACK: f64 = 1.8;
/// A longer gap is the thread asleep, or at other work.
const LULL_NS: f64 = 100_000.0;
/// With this many calls to each lull, a window holds too few bursts to average over them.
const LONG_BURST_CALLS: f64 = 100.0;
/// Of the longest lull, from one window to the next.
const LULL_MEMORY: f64 = 0.97;
/// The kernel's account of CPU time is a scheduler tick behind.
const BUSY_MARGIN: f64 = 1.2;
/// A process that is less busy than this, and has such lulls, works in bursts and sleeps between.
const MOSTLY_BUSY: f64 = 0.7;
const LONG_LULL_NS: f64 = 2e6;
const LEAST_BUSY_SHARE: f64 = 0.01;

/// Any trap of one thread, whether or not it was a call that counts.
#[derive(Clone, Copy, Debug)]
pub struct Hit {
    pub tid: u32,
    pub at_ns: u64,
    pub run_ns: u32,
    /// As calibrated.
    pub trap_ns: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Exposure {
    pub ns: f64,
    /// It is an upper bound, and so a rate from it is a lower one.
    pub is_bound: bool,
}

/// What one thread did in a window.
pub struct Watched<'a> {
    pub window: RangeInclusive<u64>,
    /// In order.
    pub hits: &'a [Hit],
    /// How many of the hits were calls that count.
    pub calls: usize,
    /// How much of a core the process has been using, or this thread waiting for.
    pub busy_share: f64,
}

/// What earlier windows of a process have shown.
#[derive(Default)]
pub struct Rhythm {
    /// The longest recent wait for a burst, which is near the time from one burst to the next.
    longest_lull_ns: f64,
    /// Set once a window has waited for a burst and then ended in it, which sees only how bursts begin.
    pub pace: Option<Pace>,
    /// That has happened with bursts too brief for any window to fall inside them.
    pub misses_ends_of_bursts: bool,
}

impl Rhythm {
    /// Call it for every window, even an empty one. `busy_share` is since the window before.
    pub fn follow(&mut self, busy_share: f64) {
        if let Some(pace) = &mut self.pace {
            pace.busy_share += (busy_share.min(1.0) - pace.busy_share) / 32.0;
        }
        self.pace.take_if(|pace| pace.busy_share >= MOSTLY_BUSY);
    }

    pub fn exposure(&mut self, watched: &Watched) -> Exposure {
        let Watched { window, hits, busy_share, .. } = watched;
        let (length, calls) = ((window.end() - window.start()) as f64, watched.calls.max(1) as f64);
        let runs: f64 = hits.iter().map(|hit| f64::from(hit.run_ns)).sum();
        let traps =
            hits.iter().map(|hit| f64::from(hit.trap_ns)).sum::<f64>() * trap_correction(hits);
        let lulls: Vec<f64> = gaps_ns(window, hits).filter(|&gap| gap > LULL_NS).collect();
        let in_lulls: f64 = lulls.iter().sum();
        let free = (length - runs - traps).max(0.0);
        let in_bursts = (free - in_lulls).max(0.0);
        // A window ends when it has cost enough, which favours the moments that are thick with
        // calls. But a thread can't keep that pace for longer than it runs.
        let is_paced = self.pace.is_some();
        let share = if is_paced { 1.0 } else { (BUSY_MARGIN * busy_share).max(LEAST_BUSY_SHARE) };
        let least = |own_ns: f64| own_ns / share;

        let is_too_fast =
            |own_ns: f64| own_ns < CLOSEST_RESOLVED_NS * calls && own_ns < 3.0 * traps;
        let is_cut_in_a_burst = calls >= (lulls.len() + 1) as f64 * LONG_BURST_CALLS;
        if is_cut_in_a_burst && !is_paced && in_lulls > LONG_LULL_NS && *busy_share < MOSTLY_BUSY {
            let longest_ns = (length - in_lulls) as u64;
            self.misses_ends_of_bursts |= is_too_fast(in_bursts);
            self.pace =
                (!is_too_fast(in_bursts)).then_some(Pace { longest_ns, busy_share: *busy_share });
        }
        if is_too_fast(free) || (is_cut_in_a_burst && is_too_fast(in_bursts)) {
            self.longest_lull_ns = in_lulls.max(self.longest_lull_ns * LULL_MEMORY);
            let waited = if is_too_fast(free) { in_lulls } else { self.longest_lull_ns };
            let bursts = (in_bursts + TRAP_DOUBT * traps).min(CLOSEST_RESOLVED_NS * calls);
            return Exposure { ns: (bursts + waited).max(least(bursts)).max(1.0), is_bound: true };
        }
        // A thread that is busy, or inside a burst, falls behind by all that it loses. One that sleeps
        // may be keeping to a timetable and lose nothing, or may not, so take the middle.
        let delayed_share = if is_paced { 1.0 } else { (0.5 + busy_share).min(1.0) };
        let ns = (length - delayed_share * (runs + traps)).max(length / 10.0);
        Exposure {
            ns: if is_cut_in_a_burst { ns.max(least(in_bursts)) } else { ns },
            is_bound: false,
        }
    }
}

/// The times from the opening to the first hit, from each to the next, and from the last to the close.
fn gaps_ns(window: &RangeInclusive<u64>, hits: &[Hit]) -> impl Iterator<Item = f64> {
    let starts = std::iter::once(*window.start())
        .chain(hits.iter().map(|hit| hit.at_ns + u64::from(hit.run_ns)));
    let ends = hits.iter().map(|hit| hit.at_ns).chain([*window.end()]);
    starts.zip(ends).map(|(start, end)| end.saturating_sub(start) as f64)
}

/// A machine's speed drifts from its calibration. Calls that come back to back show the trap's
/// present cost, in the target itself.
fn trap_correction(hits: &[Hit]) -> f64 {
    let mut ratios: Vec<f64> = (hits.array_windows())
        .map(|[first, next]| {
            let gap_ns = next.at_ns.saturating_sub(first.at_ns + u64::from(first.run_ns));
            gap_ns as f64 / f64::from(first.trap_ns.max(1))
        })
        .filter(|&ratio| ratio < BACK_TO_BACK)
        .collect();
    if ratios.len() < 8.max(hits.len() / 4) {
        return 1.0;
    }
    let middle = ratios.len() / 2;
    *ratios.select_nth_unstable_by(middle, f64::total_cmp).1
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Calls in groups of `burst`, seen through a trap that really costs `trap_ns`.
    fn measured_rate(rate: f64, burst: u64, trap_ns: u64) -> (f64, bool) {
        let (mut hits, mut at_ns) = (Vec::new(), 0);
        for call in 0..burst * (600 / burst) {
            hits.push(Hit { tid: 1, at_ns, run_ns: 400, trap_ns: 800 });
            let own_ns = if (call + 1) % burst == 0 { burst as f64 * 1e9 / rate } else { 0.0 };
            at_ns += 400 + trap_ns + own_ns as u64;
        }
        let watched =
            Watched { window: 0..=at_ns, hits: &hits, calls: hits.len(), busy_share: 1.0 };
        let exposure = Rhythm::default().exposure(&watched);
        (hits.len() as f64 * 1e9 / exposure.ns, exposure.is_bound)
    }

    /// A service that wakes every 10 ms for `burst` calls, in windows that end after 450 hits.
    fn bursty_rate(burst: u64, gap_ns: u64, seed: u64) -> (f64, bool) {
        const WINDOWS: u32 = 3000;
        const PERIOD_NS: u64 = 10_000_000;
        let (mut rhythm, mut random) = (Rhythm::default(), fastrand::Rng::with_seed(seed));
        let busy_share = (burst * gap_ns) as f64 / PERIOD_NS as f64;
        let (mut sum, mut is_bound) = (0.0, false);
        for _ in 0..WINDOWS {
            let opened_ns = random.u64(..PERIOD_NS);
            let own_times = (0..).map(|call| call / burst * PERIOD_NS + call % burst * gap_ns);
            let hits: Vec<_> = (own_times.skip_while(|&at_ns| at_ns < opened_ns).zip(0..450))
                .map(|(own_ns, seen)| Hit {
                    tid: 1,
                    at_ns: own_ns + seen * 1200,
                    run_ns: 400,
                    trap_ns: 800,
                })
                .collect();
            let longest_ns = rhythm.pace.map_or(u64::MAX / 2, |pace| pace.longest_ns);
            let window = opened_ns..=(hits[449].at_ns + 1200).min(opened_ns + longest_ns);
            let hits = &hits[..hits.partition_point(|hit| window.contains(&hit.at_ns))];
            if hits.is_empty() {
                continue;
            }
            let exposure =
                rhythm.exposure(&Watched { window, hits, calls: hits.len(), busy_share });
            sum += hits.len() as f64 * 1e9 / exposure.ns;
            is_bound |= exposure.is_bound;
        }
        (sum / f64::from(WINDOWS), is_bound)
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(24))]

        #[test]
        fn bursts_longer_than_a_window_do_not_inflate_the_rate(
            seed: u64, burst in 500..2000u64, gap_ns in 20..4000u64,
        ) {
            let rate = burst as f64 * 100.0;
            match bursty_rate(burst, gap_ns, seed) {
                (bound, true) => prop_assert!(bound <= rate * 1.25, "{bound}"),
                (estimate, false) => prop_assert!((estimate / rate - 1.0).abs() < 0.25, "{estimate}"),
            }
        }

        #[test]
        fn a_rate_is_near_the_truth_or_a_true_bound(
            exponent in 3.0..8.0f64, burst in 1..20u64, trap_ns in 600..1100u64,
        ) {
            let rate = 10f64.powf(exponent);
            match measured_rate(rate, burst, trap_ns) {
                (bound, true) => prop_assert!(rate > 5e5 && bound >= 5e5 && bound <= rate * 1.15, "{bound}"),
                (estimate, false) => prop_assert!((estimate / rate - 1.0).abs() < 0.25, "{estimate}"),
            }
        }
    }
}
