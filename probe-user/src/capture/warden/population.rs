//! What the governor knows of the processes: how many, how busy, and what CPU time they may use.

use rustc_hash::FxHashMap;

use super::IDLE_SHARE;

/// For each breakpoint that goes in or comes out, the kernel visits every process that maps the
/// file. This bounds the armed processes times all processes, and so the time to attach and leave.
const MOST_VISITS: usize = 8192;

pub struct Population {
    pub count: usize,
    /// As shares of one core.
    busy_shares: FxHashMap<u32, f64>,
    busy_cores: f64,
    /// The lowest CPU quota of any, if that is under one core.
    pub allowed_cores: f64,
}

impl Default for Population {
    fn default() -> Self {
        Self { count: 1, busy_shares: FxHashMap::default(), busy_cores: 0.0, allowed_cores: 1.0 }
    }
}

impl Population {
    pub fn set_busy_shares(&mut self, by_pid: FxHashMap<u32, f64>) {
        self.busy_cores = by_pid.values().sum();
        self.busy_shares = by_pid;
    }

    /// Until that is known, its part of one core.
    pub fn busy_share(&self, pid: u32) -> f64 {
        self.busy_shares.get(&pid).copied().unwrap_or(1.0 / self.count.max(1) as f64)
    }

    /// What the budget is a share of.
    pub fn cores(&self) -> f64 {
        self.busy_cores.max(self.allowed_cores)
    }

    /// Its claim to windows. However many are idle, together they count as one busy process.
    pub fn weight(&self, pid: u32) -> f64 {
        self.busy_share(pid) + IDLE_SHARE.min(1.0 / self.count as f64)
    }

    /// How many processes may have armed probes. Busy ones may take as many seats again.
    pub fn seats(&self, is_busy: bool) -> usize {
        (1 + usize::from(is_busy)) * MOST_VISITS / self.count.max(1)
    }
}
