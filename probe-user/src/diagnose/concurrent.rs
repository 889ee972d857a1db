//! What a collector costs outside its pauses: CPU time beside the program, and threads that wait
//! for it to free memory.

use super::{SECOND_NS, usage::Usage, words};
use crate::{profile::RuntimeId, show};

const BEGINS_AT_CPU_SHARE: f64 = 0.5;
const BEGINS_AT_STALLED_SHARE: f64 = 0.1;
/// Of each of those, once the finding is raised.
const LASTS_AT: f64 = 0.6;
const FEWEST_BUSY_CORES: f64 = 0.25;
/// One cycle may keep a quiet service's collector busy for seconds. It takes this many in a row,
const FEWEST_COLLECTIONS: u64 = 3;
/// or this long without a rest.
const LONGEST_CYCLE_NS: u64 = 4 * SECOND_NS;

/// When the seconds that were all busy began, and their collections.
#[derive(Default)]
pub struct Detector(Option<(u64, u64)>);

#[derive(Default)]
pub struct ConcurrentWork {
    pub runtime: Option<RuntimeId>,
    collector_ns: f64,
    sampled_ns: f64,
    stalled_ns: f64,
    pub watched_ns: f64,
    collections: f64,
}

impl Detector {
    /// Gives the second's work if that is too much.
    pub fn detect(&mut self, usage: &Usage, is_known: bool) -> Option<ConcurrentWork> {
        let (gc, explicit) = (usage.summary.gc(), usage.explicit.gc());
        let [allocator_ns, collector_ns, elsewhere_ns] = usage.sampled_ns();
        let work = ConcurrentWork {
            runtime: usage.summary.collectors.keys().next().map(|&(_, runtime)| runtime),
            collector_ns,
            sampled_ns: allocator_ns + collector_ns + elsewhere_ns,
            stalled_ns: usage.vitals().map_or(0.0, |vitals| vitals.stalled_ns as f64),
            watched_ns: usage.length_ns(),
            collections: gc.collections as f64,
        };
        let slack = if is_known { LASTS_AT } else { 1.0 };
        let unpaused_ns = collector_ns - gc.pause_ns as f64 - explicit.pause_ns as f64;
        let is_busy = work.cpu_share() >= BEGINS_AT_CPU_SHARE * slack
            && unpaused_ns >= FEWEST_BUSY_CORES * slack * work.watched_ns
            && explicit.collections <= gc.collections;
        if !is_busy && work.stalled_share() < BEGINS_AT_STALLED_SHARE * slack {
            self.0 = None;
            return None;
        }
        let (since_ns, collections) = self.0.get_or_insert((usage.start_ns, 0));
        *collections = collections.saturating_add(gc.collections);
        // A long pause looks the same in the second before the one in which it ends.
        let is_pattern = *collections >= FEWEST_COLLECTIONS && *since_ns < usage.start_ns
            || usage.end_ns.saturating_sub(*since_ns) >= LONGEST_CYCLE_NS;
        (is_known || is_pattern).then_some(work)
    }
}

impl ConcurrentWork {
    pub fn merge(&mut self, other: &Self) {
        self.runtime = self.runtime.or(other.runtime);
        self.collector_ns += other.collector_ns;
        self.sampled_ns += other.sampled_ns;
        self.stalled_ns += other.stalled_ns;
        self.watched_ns += other.watched_ns;
        self.collections += other.collections;
    }

    fn cpu_share(&self) -> f64 {
        self.collector_ns / self.sampled_ns.max(1.0)
    }

    fn stalled_share(&self) -> f64 {
        (self.stalled_ns / self.watched_ns).min(1.0)
    }

    pub fn severity(&self) -> f64 {
        self.cpu_share().max(self.stalled_share())
    }

    /// `The collector takes ~92% of the CPU: ~5 collections/s.`, and any stalls.
    pub fn sentence(&self) -> String {
        let mut text =
            format!("The collector takes ~{} of the CPU", show::percent(self.cpu_share()));
        if self.collections > 0.0 {
            let rate = self.collections * SECOND_NS as f64 / self.watched_ns;
            text += &format!(": ~{} collections/s", words::rate(rate));
        }
        if self.stalled_ns > 0.0 {
            let share = show::percent(self.stalled_share());
            text += &format!(". Threads are stalled, waiting for memory, ≥{share} of the time");
        }
        text + "."
    }
}
