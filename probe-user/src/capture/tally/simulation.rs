//! The estimator against simulated programs, with seeded randomness.

use std::{cell::Cell, collections::BTreeMap};

use proptest::prelude::*;

use super::*;
use crate::{
    capture::warden::{Coverage, ProbeKey},
    profile::{Accuracy, Blend, RuntimeId, SiteId, Thread, Tick},
};

const PROBE: ProbeKey = ProbeKey(0);
const OTHER: SiteId = SiteId(99);
const TRAP_NS: u32 = 1300;
const RUN_NS: u32 = 700;
const HITS_IN_A_WINDOW: usize = 500;

/// For `length_ns` of its own time, the program calls one site at one rate.
#[derive(Clone, Copy)]
struct Phase {
    site: SiteId,
    rate: f64,
    size: u64,
    length_ns: u64,
}

struct Program {
    allocated: Cell<u64>,
    has_counter: bool,
}

impl Outside for Program {
    fn counter(&self, _: RuntimeId) -> Option<u64> {
        self.has_counter.then(|| self.allocated.get())
    }

    fn busy_share(&self) -> f64 {
        1.0
    }

    fn waiting_share(&self, _: u32) -> f64 {
        0.0
    }
}

fn call(phase: &Phase, at_ns: u64, has_counter: bool) -> Sample {
    let heap_bytes = has_counter.then_some(phase.size);
    let (site, size) = (phase.site, phase.size);
    let what =
        What::Allocation { site, other: OTHER, size, rounded: false, heap_bytes, batch: None };
    Sample { probe: PROBE, runtime: RuntimeId(0), thread: Thread { pid: 1, tid: 1 }, at_ns, what }
}

/// Calls and accuracy by site, when a window opens about every 60 ms.
fn estimate(phases: &[Phase], has_counter: bool, seed: u64) -> BTreeMap<SiteId, (u64, Accuracy)> {
    let program = Program { allocated: Cell::new(0), has_counter };
    let (mut estimator, mut rows) = (Estimator::default(), Rows::default());
    let mut random = fastrand::Rng::with_seed(seed);
    if has_counter {
        estimator.has_counter(RuntimeId(0), &program);
    }
    estimator.set_coverage(PROBE, Coverage::Sampled, 0);
    let mut now_ns = 0;
    for phase in phases {
        let pass = |own_ns: u64| {
            let bytes = own_ns as f64 * phase.rate / 1e9 * phase.size as f64;
            program.allocated.set(program.allocated.get() + bytes as u64);
            own_ns
        };
        let mut own_ns = 0;
        while own_ns < phase.length_ns {
            let blind_ns = pass(random.u64(30_000_000..90_000_000).min(phase.length_ns - own_ns));
            (now_ns, own_ns) = (now_ns + blind_ns, own_ns + blind_ns);
            let opened_ns = now_ns;
            for _ in 0..HITS_IN_A_WINDOW {
                let gap_ns = pass((2e9 * random.f64() / phase.rate) as u64);
                (now_ns, own_ns) = (now_ns + gap_ns, own_ns + gap_ns);
                estimator
                    .hit(Hit { tid: 1, at_ns: now_ns, run_ns: RUN_NS, trap_ns: TRAP_NS }, true);
                estimator.observe(
                    call(phase, now_ns, has_counter),
                    true,
                    Accuracy::Exact,
                    &mut rows,
                );
                now_ns += u64::from(RUN_NS + TRAP_NS);
            }
            estimator.close_window(opened_ns, now_ns, &program, &mut rows);
        }
    }
    by_site(rows)
}

fn by_site(mut rows: Rows) -> BTreeMap<SiteId, (u64, Accuracy)> {
    let mut tick = Tick::default();
    rows.cut(&mut tick);
    let mut sites = BTreeMap::<SiteId, (u64, Blend)>::new();
    for row in tick.allocations {
        let (calls, blend) = sites.entry(row.site).or_default();
        *calls += row.calls;
        blend.add(row.calls, row.accuracy);
    }
    sites.into_iter().map(|(site, (calls, blend))| (site, (calls, blend.accuracy()))).collect()
}

fn error(phase: &Phase, calls: u64) -> f64 {
    calls as f64 / (phase.rate * phase.length_ns as f64 / 1e9) - 1.0
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(32))]

    #[test]
    fn a_brief_fast_phase_is_not_outranked_by_a_long_slow_one(
        seed: u64, fast in 1e5..4e5f64, slow in 1e4..2e4f64,
    ) {
        let phases = [
            Phase { site: SiteId(1), rate: slow, size: 100, length_ns: 4_000_000_000 },
            Phase { site: SiteId(2), rate: fast, size: 100, length_ns: 1_000_000_000 },
        ];
        let sites = estimate(&phases, false, seed);
        for phase in &phases {
            let (calls, accuracy) = sites[&phase.site];
            prop_assert!(accuracy == Accuracy::Estimate && error(phase, calls).abs() < 0.1, "{calls}");
        }
    }

    #[test]
    fn the_hottest_loop_gets_a_true_bound_or_its_counters_total(seed: u64, rate in 2e6..8e7f64) {
        let phase = Phase { site: SiteId(1), rate, size: 64, length_ns: 2_000_000_000 };
        let (calls, accuracy) = estimate(&[phase], false, seed)[&phase.site];
        prop_assert!(accuracy == Accuracy::AtLeast && calls > 1_000_000 && error(&phase, calls) < 0.0);
        let (calls, _) = estimate(&[phase], true, seed)[&phase.site];
        prop_assert!(error(&phase, calls).abs() < 0.02, "{calls}");
    }
}

#[test]
fn the_end_of_a_burst_is_not_put_down_to_the_calm_after_it() {
    let program = Program { allocated: Cell::new(0), has_counter: true };
    let (mut estimator, mut rows) = (Estimator::default(), Rows::default());
    estimator.has_counter(RuntimeId(0), &program);
    estimator.set_coverage(PROBE, Coverage::Sampled, 0);
    // A site, its calls in a window and the time between them, and all calls by the window's end.
    let mut now_ns = 0;
    for (site, seen, gap_ns, total) in [(1, 400, 2000, 100_000), (2, 50, 1_000_000, 400_100)] {
        let phase = Phase { site: SiteId(site), rate: 0.0, size: 32, length_ns: 0 };
        let opened_ns = now_ns + 50_000_000;
        for at_ns in (1..=seen).map(|call| opened_ns + call * gap_ns) {
            estimator.hit(Hit { tid: 1, at_ns, run_ns: RUN_NS, trap_ns: TRAP_NS }, true);
            estimator.observe(call(&phase, at_ns, true), true, Accuracy::Exact, &mut rows);
            now_ns = at_ns;
        }
        program.allocated.set(total * 32);
        estimator.close_window(opened_ns, now_ns, &program, &mut rows);
    }
    let sites = by_site(rows);
    assert!(sites[&SiteId(1)].0.abs_diff(400_000) < 20 && sites[&SiteId(2)].0 < 120, "{sites:?}");
}

#[test]
fn a_call_seen_once_in_a_window_is_not_multiplied() {
    let program = Program { allocated: Cell::new(0), has_counter: false };
    let (mut estimator, mut rows) = (Estimator::default(), Rows::default());
    let once = Phase { site: SiteId(1), rate: 0.0, size: 8, length_ns: 0 };
    estimator.set_coverage(PROBE, Coverage::Sampled, 0);
    estimator.hit(Hit { tid: 1, at_ns: 99_500_000, run_ns: RUN_NS, trap_ns: TRAP_NS }, true);
    estimator.observe(call(&once, 99_500_000, false), true, Accuracy::Exact, &mut rows);
    estimator.close_window(99_000_000, 100_000_000, &program, &mut rows);
    assert_eq!(by_site(rows)[&once.site], (1, Accuracy::Estimate));
}

#[test]
fn a_burst_that_ends_unseen_is_a_lower_bound() {
    let program = Program { allocated: Cell::new(0), has_counter: false };
    let (mut estimator, mut rows) = (Estimator::default(), Rows::default());
    let burst = Phase { site: SiteId(1), rate: 0.0, size: 8, length_ns: 0 };
    estimator.set_coverage(PROBE, Coverage::Continuous, 0);
    (0..900).for_each(|at| {
        estimator.observe(call(&burst, at, false), false, Accuracy::Exact, &mut rows)
    });
    estimator.set_coverage(PROBE, Coverage::Sampled, 1000);
    estimator.close_window(50_000_000, 100_000_000, &program, &mut rows);
    assert_eq!(by_site(rows)[&burst.site], (900, Accuracy::AtLeast));
}
