//! How much of its own time a thread had in a window.
//!
//! A window slows what it watches, so hits divided by its length is not the program's rate. The
//! kernel program times itself; the trap around it can only be calibrated. When the time left
//! between calls is small beside the trap, the rate can't be resolved, and gets a lower bound.

/// A rate is a lower bound only when calls are closer than this: 500,000 a second, with a margin.
const CLOSEST_RESOLVED_NS: f64 = 1700.0;
/// A lower bound holds even if a trap costs this much less than we think.
const TRAP_DOUBT: f64 = 0.5;
/// Gaps within this factor of the calibrated trap are taken for back-to-back calls.
const BACK_TO_BACK: f64 = 1.8;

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

/// `hits` are one thread's, in order, and `calls` of them count. `busy_share` is how much of a
/// core the process has been using.
pub fn exposure(window_ns: u64, hits: &[Hit], calls: usize, busy_share: f64) -> Exposure {
    let (window, calls) = (window_ns as f64, calls.max(1) as f64);
    let runs: f64 = hits.iter().map(|hit| f64::from(hit.run_ns)).sum();
    let traps = hits.iter().map(|hit| f64::from(hit.trap_ns)).sum::<f64>() * trap_correction(hits);
    let free = (window - runs - traps).max(0.0);
    if free < CLOSEST_RESOLVED_NS * calls && free < 3.0 * traps {
        let ns = (free + TRAP_DOUBT * traps).min(CLOSEST_RESOLVED_NS * calls).max(1.0);
        return Exposure { ns, is_bound: true };
    }
    // A busy thread falls behind by all that it loses. One that sleeps may be keeping to a
    // timetable and lose nothing, or may not, so take the middle.
    let delayed_share = (0.5 + busy_share).min(1.0);
    Exposure { ns: (window - delayed_share * (runs + traps)).max(window / 10.0), is_bound: false }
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
        let exposure = exposure(at_ns, &hits, hits.len(), 1.0);
        (hits.len() as f64 * 1e9 / exposure.ns, exposure.is_bound)
    }

    proptest! {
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
