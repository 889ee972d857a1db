//! When the next window opens, and how long it may last. Neither may depend on what that window
//! will see, or the estimates would be biased.

use super::{ProbeKind, Window};

pub const MS: f64 = 1e6;
/// What one window costs, which is also the stall that it causes.
pub const WINDOW_COST_NS: f64 = 1.0 * MS;
/// A process that uses less of a core works in short bursts, and gets windows that can hold one.
pub const IDLE_SHARE: f64 = 0.1;
const IDLE_WINDOW_COST_NS: f64 = 3.0 * MS;
/// Probes for blocks have many traps to put in, which a shorter window would not be worth.
const BLOCKS_WINDOW_COST_NS: f64 = 2.0 * MS;
pub const LONGEST_WINDOW_NS: f64 = 50.0 * MS;
/// Between windows, on average.
const SHORTEST_WAIT_NS: f64 = 10.0 * MS;
/// Over about this many windows a debt is paid off.
const REPAYING_WINDOWS: f64 = 8.0;

pub struct Schedule {
    /// No window opens before this, whatever its kind.
    rested_ns: u64,
    /// For each `ProbeKind`, so that costly windows of one kind do not hold up the others.
    turns: [Turn; 4],
    random: fastrand::Rng,
}

#[derive(Clone, Copy)]
struct Turn {
    due_ns: u64,
    /// L.
    limit_ns: f64,
    usual_cost_ns: f64,
    /// A debt of its own, for which its waits are doubled until it is paid.
    owed_ns: f64,
}

fn cost_limit_ns(kind: ProbeKind, busy_share: f64) -> f64 {
    match kind {
        _ if busy_share < IDLE_SHARE => IDLE_WINDOW_COST_NS,
        ProbeKind::Blocks => BLOCKS_WINDOW_COST_NS,
        _ => WINDOW_COST_NS,
    }
}

/// The kernel tells of costs in steps of nearly `WINDOW_COST_NS`, so this allows for half a step.
pub fn is_spent(window: &Window, cost_ns: f64) -> bool {
    cost_ns >= cost_limit_ns(window.kind, window.busy_share) - WINDOW_COST_NS / 2.0
}

impl Schedule {
    pub fn new(seed: u64) -> Self {
        let (limit_ns, usual_cost_ns) = (LONGEST_WINDOW_NS / 4.0, WINDOW_COST_NS / 2.0);
        let turns = [Turn { due_ns: 0, limit_ns, usual_cost_ns, owed_ns: 0.0 }; 4];
        Self { rested_ns: 0, turns, random: fastrand::Rng::with_seed(seed) }
    }

    pub fn due_ns(&self, kind: ProbeKind) -> u64 {
        self.turns[kind as usize].due_ns.max(self.rested_ns)
    }

    pub fn owe(&mut self, kind: ProbeKind, cost_ns: f64) {
        self.turns[kind as usize].owed_ns += cost_ns;
    }

    pub fn owed_ns(&self, kind: ProbeKind) -> f64 {
        self.turns[kind as usize].owed_ns
    }

    /// After a disarming: a window now would fall in the very burst that caused it.
    pub fn postpone(&mut self, now_ns: u64) {
        self.rested_ns = self.rested_ns.max(now_ns + SHORTEST_WAIT_NS as u64);
    }

    /// Long enough that the target gets on, however much of it the probes take.
    pub fn limit_ns(&mut self, kind: ProbeKind, busy_share: f64) -> u64 {
        let limit_ns = &mut self.turns[kind as usize].limit_ns;
        *limit_ns = limit_ns.clamp(3.0 * cost_limit_ns(kind, busy_share), LONGEST_WINDOW_NS);
        *limit_ns as u64
    }

    /// `income` is what windows of its kind may spend in each nanosecond.
    pub fn closed(
        &mut self,
        window: &Window,
        is_spent: bool,
        cost_ns: f64,
        (credit_ns, income): (f64, f64),
    ) {
        let turn = &mut self.turns[window.kind as usize];
        // It settles where one window in three is spent, and so below the time between two bursts.
        turn.limit_ns *= if is_spent { 0.5 } else { 2f64.sqrt() };
        // The wait follows what windows usually cost. If it followed this one's cost, the next
        // would often stand for far more time than the rest. It is random, so that windows can't
        // fall into step with the target.
        turn.usual_cost_ns += (cost_ns - turn.usual_cost_ns) / 4.0;
        let repaid_ns = turn.owed_ns.min(turn.usual_cost_ns);
        turn.owed_ns -= repaid_ns;
        let spacing_ns = (turn.usual_cost_ns + repaid_ns - credit_ns / REPAYING_WINDOWS) / income;
        let wait_ns = spacing_ns - (window.closed_ns - window.opened_ns) as f64;
        let jitter = 0.25 + 1.5 * self.random.f64();
        turn.due_ns = window.closed_ns + (wait_ns.max(SHORTEST_WAIT_NS) * jitter) as u64;
        self.rested_ns = window.closed_ns + (SHORTEST_WAIT_NS * jitter) as u64;
    }
}
