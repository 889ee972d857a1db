//! The governor against simulated targets, with seeded randomness.

use std::collections::BTreeSet;

use proptest::prelude::*;

use super::{
    ProbeKey,
    governor::{Action, Governor, Key},
};
use crate::profile::SECOND_NS;

const STEP_NS: u64 = 50_000;
const HIT_NS: f64 = 2500.0;
const CHARGE_NS: f64 = gcprobe_ebpf::CHARGE_NS as f64;
const BUDGET: f64 = 0.02;
const HOTTEST: f64 = 6e7;

const MALLOC: Key = (1, ProbeKey(0));
const CALLOC: Key = (1, ProbeKey(1));
const COLLECT: Key = (1, ProbeKey(2));

struct World {
    governor: Governor,
    now_ns: u64,
    armed: BTreeSet<Key>,
    window: Vec<Key>,
    windows: usize,
    lost_ns: f64,
    stall_ns: f64,
    longest_stall_ns: f64,
    unreported_ns: f64,
    random: fastrand::Rng,
}

impl World {
    fn new(budget: Option<f64>, keys: &[Key], seed: u64) -> Self {
        let mut governor = Governor::new(budget, 0, seed);
        keys.iter().for_each(|&key| governor.add(key, key == COLLECT));
        Self {
            governor,
            now_ns: 0,
            armed: BTreeSet::new(),
            window: Vec::new(),
            windows: 0,
            lost_ns: 0.0,
            stall_ns: 0.0,
            longest_stall_ns: 0.0,
            unreported_ns: 0.0,
            random: fastrand::Rng::with_seed(seed),
        }
    }

    /// Returns the share of one core that was lost. `rate` is calls a second.
    fn run(&mut self, length_ns: u64, rate: impl Fn(Key) -> f64) -> f64 {
        let lost_before_ns = self.lost_ns;
        for _ in 0..length_ns / STEP_NS {
            self.obey();
            let in_window = self.window.iter().map(|&key| (key, true));
            let traps = self.armed.iter().map(|&key| (key, false)).chain(in_window);
            let demands: Vec<_> = traps.map(|trap| (trap, rate(trap.0) * HIT_NS / 1e9)).collect();
            let demand: f64 = demands.iter().map(|(_, demand)| demand).sum();
            // The program runs only in the time that its traps leave it.
            let lost_ns = STEP_NS as f64 * demand / (1.0 + demand);
            self.stall_ns = if demand > 1.0 { self.stall_ns + lost_ns } else { 0.0 };
            self.longest_stall_ns = self.longest_stall_ns.max(self.stall_ns);
            self.lost_ns += lost_ns;
            self.unreported_ns += lost_ns;
            self.now_ns += STEP_NS;
            self.governor.advance(self.now_ns);
            let mut pick = self.random.f64() * demand;
            let blamed = demands.iter().find(|(_, demand)| {
                pick -= demand;
                pick <= 0.0
            });
            if let Some(&((key, in_window), _)) = blamed.filter(|_| self.unreported_ns >= CHARGE_NS)
            {
                self.governor.charge(
                    key,
                    in_window,
                    std::mem::take(&mut self.unreported_ns) as u64,
                );
            }
        }
        (self.lost_ns - lost_before_ns) / length_ns as f64
    }

    fn obey(&mut self) {
        for action in self.governor.take_actions() {
            match action {
                Action::Arm(key) => _ = self.armed.insert(key),
                Action::Disarm(key) => _ = self.armed.remove(&key),
                Action::Open { pid, probes } => {
                    self.window = probes.into_iter().map(|probe| (pid, probe)).collect();
                    self.windows += 1;
                }
                Action::Close => self.window.clear(),
            }
        }
    }
}

fn service(malloc: f64) -> impl Fn(Key) -> f64 {
    move |key| match key {
        MALLOC => malloc,
        COLLECT => 1500.0,
        _ => 20.0,
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(24))]

    #[test]
    fn the_budget_holds_at_any_rate(seed: u64, exponents in prop::collection::vec(2.0..8.0f64, 1..8)) {
        let mut world = World::new(Some(BUDGET), &[MALLOC, CALLOC, COLLECT], seed);
        for exponent in &exponents {
            world.run(5 * SECOND_NS / exponents.len() as u64, service(10f64.powf(*exponent)));
        }
        prop_assert!(world.lost_ns / world.now_ns as f64 <= BUDGET, "{}", world.lost_ns);
    }

    #[test]
    fn only_the_hot_probe_is_sampled_and_stalls_are_short(seed: u64) {
        let mut world = World::new(Some(BUDGET), &[MALLOC, CALLOC, COLLECT], seed);
        world.run(3 * SECOND_NS, service(HOTTEST));
        prop_assert_eq!(&world.armed, &BTreeSet::from([CALLOC, COLLECT]));
        prop_assert!(world.longest_stall_ns < 4e6 && world.windows > 20, "{}", world.windows);
    }

    #[test]
    fn a_storm_is_caught_quickly_and_exactness_returns_after_it(seed: u64) {
        let mut world = World::new(Some(BUDGET), &[MALLOC, CALLOC, COLLECT], seed);
        world.run(4 * SECOND_NS, service(1000.0));
        prop_assert_eq!(world.windows, 0);
        world.run(SECOND_NS, service(HOTTEST));
        prop_assert!(world.longest_stall_ns < 30e6);
        world.run(SECOND_NS, service(1000.0));
        prop_assert_eq!(world.armed.len(), 3);
    }
}

#[test]
fn many_hot_workers_share_one_budget() {
    let workers: Vec<Key> = (1..=64).map(|pid| (pid, ProbeKey(0))).collect();
    let mut world = World::new(Some(BUDGET), &workers, 7);
    assert!(world.run(10 * SECOND_NS, |_| HOTTEST) <= BUDGET);
    assert!(world.armed.is_empty() && world.windows >= 64);
}

#[test]
fn without_a_budget_nothing_is_disarmed() {
    let mut world = World::new(None, &[MALLOC], 7);
    assert!(world.run(SECOND_NS, service(HOTTEST)) > 0.9);
    assert_eq!(world.windows, 0);
}
