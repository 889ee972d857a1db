use proptest::{prelude::*, test_runner::RngSeed};

use super::*;
use crate::profile::Blend;

const MS: u64 = 1_000_000;
const FLAT_OUT_NS: u64 = 16;

impl World {
    /// The calls that ticks give a site, with their label as a report has it.
    fn figure(&self, site: u32) -> (f64, Accuracy) {
        let (mut calls, mut blend) = (0, Blend::default());
        for tick in &self.ticks {
            for row in tick.allocations.iter().filter(|row| row.site == SiteId(site)) {
                calls += row.calls;
                blend.add(row.calls, row.accuracy);
            }
            tick.gaps.iter().for_each(|gap| blend.add(0, gap.accuracy));
        }
        (calls as f64, blend.accuracy())
    }

    fn truth(&self, site: u32) -> f64 {
        let phases = self.processes.iter().flat_map(|it| it.program.calls_before(u64::MAX));
        phases.filter(|(phase, _)| phase.site == SiteId(site)).map(|it| it.1).sum::<u64>() as f64
    }

    fn ratio(&self, site: u32) -> f64 {
        self.figure(site).0 / self.truth(site)
    }

    fn cost(&self) -> f64 {
        self.lost_ns as f64 / self.now_ns as f64
    }
}

fn alone(machine: Machine, phases: &[Phase], seed: u64) -> World {
    World::run(machine, vec![Program(phases.to_vec())], seed)
}

fn config(cases: u32) -> ProptestConfig {
    ProptestConfig {
        failure_persistence: None,
        rng_seed: RngSeed::Fixed(1),
        max_shrink_iters: 0,
        ..ProptestConfig::with_cases(cases)
    }
}

/// From flat out to a call every millisecond.
fn any_gap_ns(random: &mut fastrand::Rng) -> u64 {
    10f64.powf(1.2 + 4.8 * random.f64()) as u64
}

proptest! {
    #![proptest_config(config(12))]

    #[test]
    fn a_paced_program_is_near_the_truth(seed: u64, gap_ns in 3000..100_000u64) {
        let world = alone(USUAL, &[Phase::steady(1, 2.0, gap_ns)], seed);
        prop_assert!((world.ratio(1) - 1.0).abs() < 0.12, "{}", world.ratio(1));
        prop_assert_eq!(world.figure(1).1, Accuracy::Estimate);
    }

    #[test]
    fn a_flat_out_program_is_within_a_factor_of_two(seed: u64, exponent in 1.2..3.5f64) {
        let world = alone(USUAL, &[Phase::steady(1, 10.0, 10f64.powf(exponent) as u64)], seed);
        prop_assert!((0.5..2.0).contains(&world.ratio(1)), "{}", world.ratio(1));
        prop_assert!(world.longest_stall_ns < 4 * MS, "{}", world.longest_stall_ns);
    }

    #[test]
    fn bursts_of_any_length_are_within_a_factor_of_two(
        seed: u64, burst in 300..3000u64, exponent in 1.2..3.6f64, period_ms in 15..60u64,
    ) {
        let phase = Phase::bursty(1, 8.0, (burst, 10f64.powf(exponent) as u64), period_ms * MS);
        let world = alone(USUAL, &[phase], seed);
        prop_assert!((0.5..2.0).contains(&world.ratio(1)), "{}", world.ratio(1));
    }

    #[test]
    fn phases_keep_their_shares(seed: u64, is_paced: bool, has_counters: bool) {
        let (gap_ns, bytes) = if is_paced { (4000, 256) } else { (FLAT_OUT_NS, 4) };
        let cycle = [
            Phase { bytes: 1000, ..Phase::steady(1, 0.8, 40_000) },
            Phase { bytes, ..Phase::steady(2, 0.5, gap_ns) },
            Phase { bytes: 100_000, ..Phase::steady(3, 0.4, MS) },
        ];
        let world = alone(Machine { has_counters, ..USUAL }, &cycle.repeat(4), seed);
        let share = |calls: &dyn Fn(u32) -> f64, of: &Phase| {
            let bytes = |phase: &Phase| calls(phase.site.0) * phase.bytes as f64;
            bytes(of) / cycle.iter().map(bytes).sum::<f64>()
        };
        for phase in &cycle {
            let seen = share(&|site| world.figure(site).0, phase);
            let truth = share(&|site| world.truth(site), phase);
            prop_assert!((seen - truth).abs() < 0.1, "{phase:?}: {seen} for {truth}");
        }
    }

    #[test]
    fn a_burst_of_a_second_is_booked_whole_and_when_it_was(seed: u64, gap_ns in 3000..10_000u64) {
        let usual = Phase::steady(1, 1.3, 30_000);
        let world = alone(USUAL, &[usual, Phase::steady(2, 1.0, gap_ns), usual], seed);
        prop_assert!((world.ratio(2) - 1.0).abs() < 0.25, "{}", world.ratio(2));
        for tick in &world.ticks {
            let calls: u64 = tick.allocations.iter().map(|row| row.calls).sum();
            prop_assert!(calls as f64 <= 1.25 * (tick.length_ns / gap_ns) as f64, "{tick:?}");
        }
    }

    #[test]
    fn a_counter_gives_the_total_and_none_of_a_storm_to_the_calm_after_it(
        seed: u64, storm_s in 0.3..1.5f64,
    ) {
        let phases = [Phase::steady(1, storm_s, FLAT_OUT_NS), Phase::steady(2, 1.5, MS)];
        let world = alone(Machine { has_counters: true, ..USUAL }, &phases, seed);
        prop_assert!((world.ratio(1) - 1.0).abs() < 0.02, "{}", world.ratio(1));
        prop_assert!((0.5..2.0).contains(&world.ratio(2)), "{}", world.ratio(2));
    }

    #[test]
    fn collections_hold_at_any_rate(seed: u64, gap_ns in 20_000..2 * MS, has_counters: bool) {
        let machine = Machine { kind: ProbeKind::Collections, has_counters, trap_ns: 8000, ..USUAL };
        let world = alone(machine, &[Phase::steady(1, 3.0, gap_ns)], seed);
        let pauses = || world.ticks.iter().flat_map(|tick| &tick.collections);
        let count = pauses().map(|pause| pause.count).sum::<u64>() as f64;
        let paused = pauses().map(|it| it.count * it.pause_ns).sum::<u64>() as f64 / 3e9;
        let tolerance = if has_counters { 0.001 } else { 0.12 };
        prop_assert!((count / world.truth(1) - 1.0).abs() <= tolerance, "{count}");
        prop_assert!((paused - 0.5).abs() < 0.02 + tolerance / 2.0, "{paused}");
    }

    #[test]
    fn the_budget_holds_through_any_changes(seed: u64, phases in 1..8u32) {
        let mut random = fastrand::Rng::with_seed(seed);
        let phase = |site| Phase::steady(site, 5.0 / f64::from(phases), any_gap_ns(&mut random));
        let world = alone(USUAL, &Vec::from_iter((1..=phases).map(phase)), seed);
        prop_assert!(world.cost() <= BUDGET, "{}", world.cost());
        prop_assert!(world.longest_stall_ns < 30 * MS, "{}", world.longest_stall_ns);
    }

    #[test]
    fn figures_are_exact_before_a_storm_and_soon_after_it(seed: u64) {
        let calm = Phase::steady(1, 2.0, MS);
        let world = alone(USUAL, &[calm, Phase::steady(2, 1.0, FLAT_OUT_NS), calm], seed);
        let gaps = world.ticks.iter().filter(|tick| !tick.gaps.is_empty());
        prop_assert!(gaps.into_iter().all(|tick| (1500 * MS..4000 * MS).contains(&tick.start_ns)));
    }
}

#[test]
fn many_workers_share_one_budget_and_are_within_a_factor_of_two() {
    for (seed, (count, batch)) in (0..).zip([(50, 1000), (50, 10_000), (200, 5), (8, 400)]) {
        let program = Program(vec![Phase::bursty(1, 8.0, (batch, FLAT_OUT_NS), 50 * MS)]);
        let world = World::run(USUAL, vec![program; count], seed);
        assert!((0.5..2.0).contains(&world.ratio(1)), "{count} x {batch}: {}", world.ratio(1));
        assert!(world.cost() <= BUDGET, "{count} x {batch}: {}", world.cost());
    }
}

#[test]
fn in_a_thousand_runs_no_lower_bound_is_above_the_truth_and_exact_is_exact() {
    let mut bounds = 0;
    for seed in 0..1000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let phase = |site| {
            let (gap_ns, burst) = (any_gap_ns(&mut random), 1 << random.u32(..14));
            let period_ns = burst * gap_ns + u64::from(random.bool()) * random.u64(..50 * MS);
            Phase::bursty(site, 0.002 * 200f64.powf(random.f64()), (burst, gap_ns), period_ns)
        };
        let program = Program((1..=3).map(phase).collect());
        let machine =
            Machine { trap_ns: random.u32(2000..8000), has_counters: random.bool(), ..USUAL };
        let world = World::run(machine, vec![program; random.usize(1..4)], seed);
        for site in 1..=3 {
            match world.figure(site) {
                (calls, Accuracy::Exact) => assert_eq!(calls, world.truth(site), "seed {seed}"),
                (calls, Accuracy::AtLeast) => assert!(calls <= world.truth(site), "seed {seed}"),
                (_, Accuracy::Estimate) => {}
            }
            bounds += u32::from(world.figure(site).1 == Accuracy::AtLeast);
        }
    }
    assert!(bounds > 100, "only {bounds} lower bounds were given");
}

#[test]
fn without_a_budget_every_call_is_counted() {
    let world = alone(Machine { budget: None, ..USUAL }, &[Phase::steady(1, 1e-3, 20)], 7);
    assert_eq!(world.figure(1), (50_000.0, Accuracy::Exact));
}

#[test]
fn a_burst_that_ends_unseen_is_a_lower_bound() {
    let world = alone(USUAL, &[Phase::steady(1, 2e-4, 20), Phase::steady(2, 1.0, MS)], 7);
    assert_eq!(world.figure(1).1, Accuracy::AtLeast);
}

#[test]
fn a_call_seen_once_in_a_window_is_not_multiplied() {
    let once = |site| Phase::bursty(site, 0.002, (1, 1), 2 * MS);
    let phases = (2..500).flat_map(|site| [Phase::steady(1, 0.002, 10_000), once(site)]);
    let world = alone(USUAL, &Vec::from_iter(phases), 7);
    let figures = Vec::from_iter((2..500).map(|site| world.figure(site).0));
    assert!(figures.iter().all(|&calls| calls <= 1.0) && figures.contains(&1.0), "{figures:?}");
}
