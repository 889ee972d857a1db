//! Decides which probes stay armed, and when the others get a window. Pure logic: it is told the
//! time and the costs, and answers with actions.
//!
//! The budget is an income of nanoseconds, paid into two accounts. Probes that stay armed draw on
//! the first, and the costliest is disarmed when that runs out. Windows draw on the second, and
//! open only when it holds enough. Every overshoot is a debt that delays later windows, so the
//! average holds whatever happens.

use std::collections::BTreeMap;

use super::{Pace, ProbeKey};

const MS: f64 = 1e6;
/// Of the budget. The rest covers what can't be measured, such as caches that a trap disturbs.
const SPENT_SHARE: f64 = 0.8;
/// What armed probes may take of the income while others need windows.
const CONTINUOUS_SHARE: f64 = 0.7;
/// What armed probes may cost at the start, when nothing is known; and in a burst, once saved up.
const FIRST_CREDIT_NS: f64 = 2.0 * MS;
const MAX_CREDIT_NS: f64 = 20.0 * MS;
/// After a disarming, so that the next hit of a cheap probe does not disarm that too.
const GRACE_NS: f64 = 0.5 * MS;
/// With more debt than this, new probes start in windows.
const MAX_DEBT_NS: f64 = 15.0 * MS;
/// What one window costs, which is also the stall that it causes. The kernel tells of costs in steps
/// of nearly this size, so a window closes at the first news of half of it.
const WINDOW_COST_NS: f64 = 1.0 * MS;
const LONGEST_WINDOW_NS: u64 = 50_000_000;
/// Paced windows aim to spend this share of the income, and may run up this debt by chance.
const PACED_SHARE: f64 = 0.7;
const PACED_DEBT_NS: f64 = 6.0 * MS;
/// How quickly `recent_cost_ns` forgets.
const MEMORY_NS: f64 = 100.0 * MS;
/// How much costlier than the rest a precious probe must be to go first.
const PRECIOUS_FACTOR: f64 = 8.0;
/// Doubles each time that a probe turns hot again soon after it was rearmed.
const RETRY_NS: u64 = 125_000_000;
const SETTLED_NS: u64 = 3_000_000_000;

pub type Key = (u32, ProbeKey);

#[derive(Debug, PartialEq)]
pub enum Action {
    Arm(Key),
    /// From now on it is armed only in windows.
    Disarm(Key),
    Open {
        pid: u32,
        probes: Vec<ProbeKey>,
    },
    Close,
}

#[derive(Default)]
struct Probe {
    is_precious: bool,
    is_sampled: bool,
    recent_cost_ns: f64,
    armed_ns: u64,
    strikes: u32,
    retry_ns: u64,
    /// What windows have shown since it last looked hot.
    trial: Trial,
}

#[derive(Default)]
struct Trial {
    windows: u32,
    length_ns: u64,
    cost_ns: f64,
}

struct Window {
    pid: u32,
    opened_ns: u64,
    longest_ns: u64,
    cost_ns: f64,
}

pub struct Governor {
    /// A share of one core; infinite under `--exact`.
    budget: f64,
    cores_in_use: f64,
    probes: BTreeMap<Key, Probe>,
    continuous_credit_ns: f64,
    window_credit_ns: f64,
    window: Option<Window>,
    paces: BTreeMap<u32, Pace>,
    /// The next window opens at this credit and no sooner than this time. Both are random, so
    /// that windows can't fall into step with the target.
    next_window: (f64, u64),
    last_sampled_pid: u32,
    now_ns: u64,
    random: fastrand::Rng,
    actions: Vec<Action>,
}

impl Governor {
    pub fn new(budget: Option<f64>, now_ns: u64, seed: u64) -> Self {
        Self {
            budget: budget.unwrap_or(f64::INFINITY),
            cores_in_use: 1.0,
            probes: BTreeMap::new(),
            continuous_credit_ns: FIRST_CREDIT_NS,
            window_credit_ns: WINDOW_COST_NS,
            window: None,
            paces: BTreeMap::new(),
            next_window: (0.0, now_ns),
            last_sampled_pid: 0,
            now_ns,
            random: fastrand::Rng::with_seed(seed),
            actions: Vec::new(),
        }
    }

    pub fn take_actions(&mut self) -> Vec<Action> {
        std::mem::take(&mut self.actions)
    }

    /// Nanoseconds to spend in each nanosecond.
    fn income(&self) -> f64 {
        self.budget * self.cores_in_use * SPENT_SHARE
    }

    pub fn set_cores_in_use(&mut self, cores: f64) {
        self.cores_in_use = cores.max(1.0);
    }

    pub fn set_pace(&mut self, pid: u32, pace: Option<Pace>) {
        self.paces.remove(&pid);
        self.paces.extend(pace.map(|pace| (pid, pace)));
    }

    pub fn add(&mut self, key: Key, is_precious: bool) {
        let is_sampled = self.window_credit_ns < -MAX_DEBT_NS && !is_precious;
        if is_sampled {
            self.close_window_of(key.0);
        }
        self.probes.insert(
            key,
            Probe { is_precious, is_sampled, armed_ns: self.now_ns, ..Probe::default() },
        );
        self.actions.push(if is_sampled { Action::Disarm(key) } else { Action::Arm(key) });
    }

    /// The caller removes their links.
    pub fn remove(&mut self, is_gone: impl Fn(Key) -> bool) {
        let pids: Vec<u32> =
            self.probes.keys().filter(|&&key| is_gone(key)).map(|key| key.0).collect();
        pids.into_iter().for_each(|pid| self.close_window_of(pid));
        self.probes.retain(|&key, _| !is_gone(key));
    }

    /// A cost that no probe can be disarmed for: arming itself, CPU samples, hits while a link closes.
    pub fn overhead(&mut self, cost_ns: u64) {
        if self.budget.is_finite() {
            self.window_credit_ns -= cost_ns as f64;
        }
    }

    pub fn charge(&mut self, key: Key, in_window: bool, cost_ns: u64) {
        let cost = cost_ns as f64;
        let window = self.window.as_mut().filter(|window| window.pid == key.0);
        match (self.probes.get_mut(&key), in_window, window) {
            (Some(probe), false, _) if !probe.is_sampled && self.budget.is_finite() => {
                probe.recent_cost_ns += cost;
                self.continuous_credit_ns -= cost;
                if self.continuous_credit_ns < 0.0 {
                    self.disarm_costliest();
                }
            }
            (Some(probe), true, Some(window)) => {
                probe.trial.cost_ns += cost;
                window.cost_ns += cost;
                self.window_credit_ns -= cost;
                if window.cost_ns >= WINDOW_COST_NS / 2.0 {
                    self.close_window();
                }
            }
            _ => self.overhead(cost_ns),
        }
    }

    fn disarm_costliest(&mut self) {
        let blame = |probe: &Probe| {
            probe.recent_cost_ns / if probe.is_precious { PRECIOUS_FACTOR } else { 1.0 }
        };
        let armed = self.probes.iter().filter(|(_, probe)| !probe.is_sampled);
        let Some((&key, _)) = armed.max_by(|a, b| blame(a.1).total_cmp(&blame(b.1))) else {
            return;
        };
        // A window stands for all the sampled probes of its process, and this one is not in it.
        self.close_window_of(key.0);
        let Some(probe) = self.probes.get_mut(&key) else { return };
        let had_settled = self.now_ns - probe.armed_ns > SETTLED_NS;
        let strikes = if had_settled { 0 } else { (probe.strikes + 1).min(5) };
        let retry_ns = self.now_ns + (RETRY_NS << strikes);
        *probe = Probe {
            is_precious: probe.is_precious,
            is_sampled: true,
            strikes,
            retry_ns,
            ..Probe::default()
        };
        self.window_credit_ns += self.continuous_credit_ns - GRACE_NS;
        self.continuous_credit_ns = GRACE_NS;
        self.actions.push(Action::Disarm(key));
    }

    /// Lets time pass. Call it before anything else that happened at `now_ns`.
    pub fn advance(&mut self, now_ns: u64) {
        let elapsed = now_ns.saturating_sub(self.now_ns) as f64;
        self.now_ns = self.now_ns.max(now_ns);
        if self.budget.is_infinite() {
            return;
        }
        let income = self.income() * elapsed;
        let kept_armed = match self.has_sampled() || self.window_credit_ns < 0.0 {
            true if self.continuous_credit_ns < FIRST_CREDIT_NS => CONTINUOUS_SHARE * income,
            // Enough for what they have been costing, and a little to save.
            true => {
                (self.continuous_rate() * elapsed + 0.1 * income).min(CONTINUOUS_SHARE * income)
            }
            false => income,
        };
        let kept_armed = kept_armed.min(MAX_CREDIT_NS - self.continuous_credit_ns);
        self.continuous_credit_ns += kept_armed;
        self.window_credit_ns =
            (self.window_credit_ns + income - kept_armed).min(2.0 * WINDOW_COST_NS);
        let kept = (-elapsed / MEMORY_NS).exp();
        self.probes.values_mut().for_each(|probe| probe.recent_cost_ns *= kept);

        let (credit_ns, earliest_ns) = self.next_window;
        match &self.window {
            Some(window) if now_ns >= window.opened_ns + window.longest_ns => self.close_window(),
            None if now_ns >= earliest_ns && self.window_credit_ns >= credit_ns => {
                self.open_window()
            }
            _ => {}
        }
    }

    /// How long the caller may sleep if no charge comes.
    pub fn idle_ns(&self) -> u64 {
        let (credit_ns, earliest_ns) = self.next_window;
        match &self.window {
            Some(window) => (window.opened_ns + window.longest_ns).saturating_sub(self.now_ns),
            None if self.has_sampled() => {
                let saving_ns = (credit_ns - self.window_credit_ns) / self.income();
                earliest_ns.saturating_sub(self.now_ns).max(saving_ns as u64).max(1_000_000)
            }
            None => u64::MAX,
        }
    }

    /// The window that was asked for has its probes in place only now.
    pub fn opened(&mut self, now_ns: u64) {
        if let Some(window) = &mut self.window {
            window.opened_ns = now_ns;
        }
    }

    fn has_sampled(&self) -> bool {
        self.probes.values().any(|probe| probe.is_sampled)
    }

    fn continuous_rate(&self) -> f64 {
        self.probes.values().map(|probe| probe.recent_cost_ns).sum::<f64>() / MEMORY_NS
    }

    /// Processes take turns.
    fn open_window(&mut self) {
        let sampled =
            || self.probes.iter().filter(|(_, probe)| probe.is_sampled).map(|(&key, _)| key);
        let next = sampled().find(|key| key.0 > self.last_sampled_pid).or_else(|| sampled().next());
        let Some((pid, _)) = next else { return };
        let probes = sampled().filter(|key| key.0 == pid).map(|key| key.1).collect();
        self.actions.push(Action::Open { pid, probes });
        let longest_ns = self.paces.get(&pid).map_or(LONGEST_WINDOW_NS, |pace| pace.longest_ns);
        self.window = Some(Window { pid, opened_ns: self.now_ns, longest_ns, cost_ns: 0.0 });
        self.last_sampled_pid = pid;
    }

    fn close_window_of(&mut self, pid: u32) {
        if self.window.as_ref().is_some_and(|window| window.pid == pid) {
            self.close_window();
        }
    }

    fn close_window(&mut self) {
        let Some(window) = self.window.take() else { return };
        self.actions.push(Action::Close);
        self.next_window = match self.paces.get(&window.pid) {
            Some(pace) => {
                let mean_ns =
                    (pace.busy_share + 0.05) * WINDOW_COST_NS / (PACED_SHARE * self.income());
                (
                    -PACED_DEBT_NS,
                    self.now_ns + (mean_ns.max(10.0 * MS) * 2.0 * self.random.f64()) as u64,
                )
            }
            None => (
                WINDOW_COST_NS * self.random.f64(),
                self.now_ns + self.random.u64(2_000_000..20_000_000),
            ),
        };
        let mut room = 0.6 * (CONTINUOUS_SHARE * self.income() - self.continuous_rate()).max(0.0);
        let length_ns = self.now_ns.saturating_sub(window.opened_ns).max(1);
        let is_spent = window.cost_ns >= WINDOW_COST_NS / 2.0;
        let is_solvent = self.window_credit_ns > -MAX_DEBT_NS;
        for (&key, probe) in &mut self.probes {
            if key.0 != window.pid || !probe.is_sampled {
                continue;
            }
            probe.trial.windows += u32::from(is_spent);
            probe.trial.length_ns += length_ns;
            let rate = probe.trial.cost_ns / probe.trial.length_ns as f64;
            // Beside a hot probe windows are short, so many must agree.
            let is_proven =
                probe.trial.length_ns >= 2 * LONGEST_WINDOW_NS || probe.trial.windows >= 12;
            if rate > room {
                probe.trial = Trial::default();
            } else if is_proven && is_solvent && self.now_ns >= probe.retry_ns {
                room -= rate;
                (probe.is_sampled, probe.armed_ns) = (false, self.now_ns);
                self.actions.push(Action::Arm(key));
            }
        }
    }
}
