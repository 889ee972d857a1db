//! The governor among many processes. `capture/simulation` tests it with the estimator.

use super::*;

const PROBES: u16 = 4;

/// Carries out its actions on a set of armed probes, and gives the pids that got a window.
fn obey(governor: &mut Governor, armed: &mut BTreeSet<Key>) -> Vec<u32> {
    let mut windows = Vec::new();
    while let Some(action) = governor.next_action() {
        match action {
            Action::Arm(key) => _ = armed.insert(key),
            Action::Disarm(key) => _ = armed.remove(&key),
            Action::Open { pid, .. } => windows.push(pid),
            Action::Close(_) => {}
        }
    }
    windows
}

/// Processes come one by one, and only `busy_pid` uses the CPU.
fn crowd(budget: Option<f64>, count: u32, busy_pid: u32, seed: u64) -> (Governor, BTreeSet<Key>) {
    let (mut governor, mut armed) = (Governor::new(budget, 0, seed), BTreeSet::new());
    for pid in 1..=count {
        governor.population.count = pid as usize;
        (0..PROBES).for_each(|probe| _ = governor.add((pid, ProbeKey(probe)), ProbeKind::Calls));
    }
    let busy_shares = (1..=count).map(|pid| (pid, f64::from(pid == busy_pid)));
    governor.population.set_busy_shares(busy_shares.collect());
    obey(&mut governor, &mut armed);
    (governor, armed)
}

#[test]
fn few_of_a_crowd_stay_armed_and_the_busy_one_gets_the_first_window_and_then_a_seat() {
    for seed in 0..4 {
        let mut random = fastrand::Rng::with_seed(seed);
        let count = random.u32(300..600);
        let busy_pid = random.u32(200..count);
        let (mut governor, mut armed) = crowd(Some(0.01), count, busy_pid, seed);
        let mut windows = Vec::new();
        for step in 1..1500 {
            governor.advance(step * 10_000_000);
            if step % 10 == 0 {
                governor.thin_out();
            }
            windows.extend(obey(&mut governor, &mut armed));
        }
        let seated = BTreeSet::from_iter(armed.iter().map(|key| key.0));
        assert_eq!(windows[0], busy_pid);
        assert!(seated.contains(&busy_pid), "{seed}");
        assert!(seated.len() <= governor.population.seats(true), "{seed}: {}", seated.len());
    }
}

#[test]
fn without_a_budget_all_of_a_crowd_are_armed() {
    let (mut governor, armed) = crowd(None, 500, 1, 0);
    assert_eq!(armed.len(), 500 * usize::from(PROBES));
    assert!(!governor.thin_out());
}
