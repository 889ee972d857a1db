//! Decides which probes stay armed, and when the others get a window. Pure logic: it is told the
//! time and the costs, and answers with actions.
//!
//! The budget is an income of nanoseconds, paid into two accounts. Armed probes draw on the first,
//! and the costliest is disarmed when that runs out. Windows draw on the second, and are spaced so
//! that they spend what it takes in. Every overshoot is a debt that delays later windows, so the
//! average holds whatever happens.

mod blocks;
mod seats;
#[cfg(test)]
mod tests;
mod windows;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    ops::{RangeBounds, RangeInclusive},
};

use super::{
    ProbeKey, ProbeKind, Window,
    population::Population,
    schedule::{MS, Schedule, WINDOW_COST_NS, is_spent},
};

/// Of the budget. The rest covers what can't be measured, such as caches that a trap disturbs.
const SPENT_SHARE: f64 = 0.8;
/// What armed probes may take of the income while others need windows.
const ARMED_SHARE: f64 = 0.7;
/// What armed probes may cost at the start, when nothing is known; and in a burst, once saved up.
const FIRST_CREDIT_NS: f64 = 2.0 * MS;
const MAX_CREDIT_NS: f64 = 20.0 * MS;
/// With more debt than the first, a probe that is hot in one process is disarmed in all. With more
/// than the second, no window opens.
const WORRYING_DEBT_NS: f64 = 4.0 * MS;
const MAX_DEBT_NS: f64 = MAX_CREDIT_NS;
/// How quickly an armed probe's cost is forgotten.
const MEMORY_NS: f64 = 100.0 * MS;
/// How much costlier than the rest a probe for collections must be to go first.
const COLLECTIONS_FACTOR: f64 = 8.0;
/// How far it may overdraw, so that chance does not disarm one that the budget just covers.
const COLLECTIONS_OVERDRAFT_NS: f64 = 8.0 * MS;
/// The copies of an allocator that cost this fraction of the costliest one go with it.
const COPIES_FACTOR: f64 = 32.0;
/// Doubles each time that a probe turns hot again soon after it was rearmed.
const RETRY_NS: u64 = 125_000_000;
const SETTLED_NS: u64 = 3_000_000_000;

pub type Key = (u32, ProbeKey);

pub fn keys_of(pid: u32) -> RangeInclusive<Key> {
    (pid, ProbeKey(0))..=(pid, ProbeKey(u16::MAX))
}

#[derive(Debug, PartialEq)]
pub enum Action {
    Arm(Key),
    /// From now on it is armed only in windows.
    Disarm(Key),
    Open {
        pid: u32,
        probes: Vec<ProbeKey>,
    },
    Close(Window),
}

struct Probe {
    kind: ProbeKind,
    /// When it was armed or disarmed, or last had a window.
    since_ns: u64,
    strikes: u32,
    retry_ns: u64,
    /// What windows have shown since it last looked hot.
    trial: Trial,
}

#[derive(Default)]
struct Trial {
    spent_windows: u32,
    length_ns: u64,
    cost_ns: f64,
}

pub struct Governor {
    /// A share of one core; infinite under `--exact`.
    budget: f64,
    pub population: Population,
    probes: BTreeMap<Key, Probe>,
    /// With what each has cost of late. The others are sampled.
    armed: BTreeMap<Key, f64>,
    /// Those that sampled probes have, as of the last disarming or the last look for a window.
    sampled_kinds: BTreeSet<ProbeKind>,
    is_crowded: bool,
    armed_credit_ns: f64,
    window_credit_ns: f64,
    blocks_credit_ns: f64,
    /// With what it has cost.
    window: Option<(Window, f64)>,
    /// Before it was armed.
    window_credit_before_ns: f64,
    schedule: Schedule,
    now_ns: u64,
    actions: VecDeque<Action>,
}

impl Governor {
    pub fn new(budget: Option<f64>, now_ns: u64, seed: u64) -> Self {
        Self {
            budget: budget.unwrap_or(f64::INFINITY),
            population: Population::default(),
            probes: BTreeMap::new(),
            armed: BTreeMap::new(),
            sampled_kinds: BTreeSet::new(),
            is_crowded: false,
            armed_credit_ns: FIRST_CREDIT_NS,
            window_credit_ns: WINDOW_COST_NS,
            blocks_credit_ns: blocks::FIRST_BLOCKS_CREDIT_NS,
            window: None,
            window_credit_before_ns: 0.0,
            schedule: Schedule::new(seed),
            now_ns,
            actions: VecDeque::new(),
        }
    }

    pub fn next_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    /// Nanoseconds to spend in each nanosecond.
    fn income(&self) -> f64 {
        self.budget * self.population.cores() * SPENT_SHARE
    }

    fn is_in_debt(&self) -> bool {
        self.window_credit_ns < -WORRYING_DEBT_NS
    }

    fn is_short_for(&self, kind: ProbeKind) -> bool {
        self.is_in_debt() || self.schedule.owed_ns(kind) > WORRYING_DEBT_NS
    }

    fn sampled(&self) -> impl Iterator<Item = (&Key, &Probe)> {
        self.probes.iter().filter(|(key, _)| !self.armed.contains_key(key))
    }

    /// Says whether it starts armed.
    pub fn add(&mut self, key: Key, kind: ProbeKind) -> bool {
        let is_hot_elsewhere = || self.sampled().any(|(other, _)| other.1 == key.1);
        let has_seat = self.has_seat(key.0, false);
        let is_armed = has_seat && !(self.is_short_for(kind) && is_hot_elsewhere());
        self.is_crowded |= !has_seat;
        let (since_ns, trial) = (self.now_ns, Trial::default());
        self.probes.insert(key, Probe { kind, since_ns, strikes: 0, retry_ns: 0, trial });
        if is_armed {
            self.armed.insert(key, 0.0);
        } else {
            self.sampled_kinds.insert(kind);
            self.close_window_of(key.0);
        }
        self.actions.push_back(if is_armed { Action::Arm(key) } else { Action::Disarm(key) });
        is_armed
    }

    /// The caller removes their links.
    pub fn remove(&mut self, keys: impl RangeBounds<Key> + Clone) {
        let gone = self.probes.extract_if(keys.clone(), |_, _| true);
        let pids = BTreeSet::from_iter(gone.map(|(key, _)| key.0));
        self.armed.extract_if(keys.clone(), |_, _| true).for_each(drop);
        pids.into_iter().for_each(|pid| self.close_window_of(pid));
        self.actions.retain(
            |it| !matches!(it, Action::Arm(key) | Action::Disarm(key) if keys.contains(key)),
        );
    }

    /// A cost that no probe can be disarmed for: arming itself, CPU samples, hits while a link closes.
    pub fn overhead(&mut self, cost_ns: u64) {
        if self.budget.is_finite() {
            self.window_credit_ns -= cost_ns as f64;
        }
    }

    pub fn charge(&mut self, key: Key, in_window: bool, cost_ns: u64) {
        let cost = cost_ns as f64;
        if !in_window && self.follows_blocks(&key) && self.armed.contains_key(&key) {
            return self.charge_blocks(key, cost);
        }
        let window = self.window.as_mut().filter(|(window, _)| window.pid == key.0);
        match (self.probes.get_mut(&key), in_window, window) {
            (_, false, _)
                if self.budget.is_finite()
                    && let Some(recent_cost_ns) = self.armed.get_mut(&key) =>
            {
                *recent_cost_ns += cost;
                self.armed_credit_ns -= cost;
                if self.armed_credit_ns < 0.0 {
                    self.disarm_costliest();
                }
            }
            (Some(probe), true, Some((window, spent_ns))) => {
                probe.trial.cost_ns += cost;
                *spent_ns += cost;
                self.window_credit_ns -= cost;
                if is_spent(window, *spent_ns) {
                    self.close_window();
                }
            }
            _ => self.overhead(cost_ns),
        }
    }

    fn disarm_costliest(&mut self) {
        let blame = |&(key, cost_ns): &(&Key, &f64)| match self.probes[key].kind {
            ProbeKind::Calls | ProbeKind::Copies => *cost_ns,
            ProbeKind::Blocks => 0.0,
            ProbeKind::Collections => cost_ns / COLLECTIONS_FACTOR,
        };
        let costliest = self.armed.iter().max_by(|a, b| blame(a).total_cmp(&blame(b)));
        let Some((&costliest, &most_ns)) = costliest else { return };
        if self.probes[&costliest].kind == ProbeKind::Collections
            && self.armed_credit_ns > -COLLECTIONS_OVERDRAFT_NS
        {
            return;
        }
        // Dozens of copies turn hot together, and each round of this runs up a debt.
        let is_copy =
            |key: &Key| key.0 == costliest.0 && self.probes[key].kind == ProbeKind::Copies;
        let is_hot_copy = |key: &Key| is_copy(key) && self.armed[key] > most_ns / COPIES_FACTOR;
        let goes = |key: &Key| {
            *key == costliest
                || (key.1 == costliest.1 && self.is_short_for(self.probes[key].kind))
                || (is_copy(&costliest) && is_hot_copy(key))
        };
        let keys = Vec::from_iter(self.armed.keys().copied().filter(goes));
        let was_copy = is_copy(&costliest);
        keys.into_iter().for_each(|key| self.disarm(key));
        // A little is left, so that the next hit of a cheap probe does not disarm that too.
        let grace_ns = WINDOW_COST_NS / 2.0;
        let debt_ns = grace_ns - std::mem::replace(&mut self.armed_credit_ns, grace_ns);
        // What dozens of copies run up would keep all other windows shut for seconds.
        if was_copy {
            self.schedule.owe(ProbeKind::Copies, debt_ns);
        } else {
            self.window_credit_ns -= debt_ns;
        }
    }

    fn disarm(&mut self, key: Key) {
        // A window stands for all the sampled probes of its kind, and this one is not in it.
        self.close_window_of(key.0);
        let Some(probe) = self.probes.get_mut(&key) else { return };
        let had_settled = self.now_ns - probe.since_ns > SETTLED_NS;
        probe.strikes = if had_settled { 0 } else { (probe.strikes + 1).min(5) };
        probe.retry_ns = self.now_ns + (RETRY_NS << probe.strikes);
        (probe.since_ns, probe.trial) = (self.now_ns, Trial::default());
        self.armed.remove(&key);
        self.sampled_kinds.insert(probe.kind);
        self.schedule.postpone(self.now_ns);
        self.actions.push_back(Action::Disarm(key));
    }

    /// Lets time pass. Call it before anything else that happened at `now_ns`.
    pub fn advance(&mut self, now_ns: u64) {
        let elapsed = now_ns.saturating_sub(self.now_ns) as f64;
        self.now_ns = self.now_ns.max(now_ns);
        if self.budget.is_infinite() {
            return;
        }
        let income = self.income() * elapsed;
        self.pay_blocks(income);
        let for_armed = match self.has_sampled() || self.window_credit_ns < 0.0 {
            true if self.armed_credit_ns < FIRST_CREDIT_NS => ARMED_SHARE * income,
            // Enough for what they have been costing, and a little to save.
            true => (self.armed_rate() * elapsed + 0.1 * income).min(ARMED_SHARE * income),
            false => income,
        };
        let for_armed = for_armed.min(MAX_CREDIT_NS - self.armed_credit_ns);
        self.armed_credit_ns += for_armed;
        self.window_credit_ns = (self.window_credit_ns + income - for_armed).min(FIRST_CREDIT_NS);
        let kept = (-elapsed / MEMORY_NS).exp();
        self.armed.values_mut().for_each(|cost_ns| *cost_ns *= kept);
        match &self.window {
            Some((window, _)) if now_ns >= window.opened_ns + window.limit_ns => {
                self.close_window()
            }
            None if self.has_sampled()
                && now_ns >= self.next_window_ns()
                && self.window_credit_ns >= -MAX_DEBT_NS =>
            {
                self.open_window()
            }
            _ => {}
        }
    }

    /// How long the caller may sleep if no charge comes.
    pub fn idle_ns(&self) -> u64 {
        match &self.window {
            Some((it, _)) => (it.opened_ns + it.limit_ns).saturating_sub(self.now_ns),
            None if self.has_sampled() => {
                let saving_ns = (-MAX_DEBT_NS - self.window_credit_ns) / self.income();
                self.next_window_ns().saturating_sub(self.now_ns).max(saving_ns.max(MS) as u64)
            }
            None => u64::MAX,
        }
    }

    fn has_sampled(&self) -> bool {
        self.probes.len() > self.armed.len()
    }

    fn armed_rate(&self) -> f64 {
        self.armed.values().sum::<f64>() / MEMORY_NS
    }
}
