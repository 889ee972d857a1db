//! Processes that have only just begun. Putting probes in and taking them out costs more than a
//! short command's whole run, so where such commands come and go, a new process has to wait.

use rustc_hash::FxHashMap;

/// A process that ends sooner is short-lived.
pub const SHORT_LIFE_NS: u64 = 100_000_000;
/// For how long after the end of such a process the new ones wait.
const WARY_NS: u64 = 10_000_000_000;

#[derive(Default)]
pub struct Young {
    /// Without a budget nobody waits.
    has_budget: bool,
    wary_until_ns: u64,
    processes: FxHashMap<u32, Newborn>,
}

pub struct Newborn {
    pub born_ns: u64,
    /// All its code was mapped during the capture.
    pub has_new_program: bool,
    is_waiting: bool,
    threads: Vec<u32>,
}

impl Young {
    pub fn new(has_budget: bool) -> Self {
        Self { has_budget, ..Self::default() }
    }

    /// Notes a new process, and says whether it has to wait.
    pub fn add(&mut self, pid: u32, born_ns: u64, has_new_program: bool) -> bool {
        let is_waiting = self.has_budget && born_ns < self.wary_until_ns;
        self.processes
            .insert(pid, Newborn { born_ns, has_new_program, is_waiting, threads: vec![pid] });
        is_waiting
    }

    pub fn is_waiting(&self, pid: u32) -> bool {
        self.processes.get(&pid).is_some_and(|newborn| newborn.is_waiting)
    }

    /// With the times of their births.
    pub fn waiting(&self) -> impl Iterator<Item = (u32, u64)> {
        self.processes.iter().filter(|(_, it)| it.is_waiting).map(|(&pid, it)| (pid, it.born_ns))
    }

    pub fn exec(&mut self, pid: u32) {
        self.processes
            .entry(pid)
            .and_modify(|it| (it.has_new_program, it.threads) = (true, vec![pid]));
    }

    pub fn start_thread(&mut self, pid: u32, tid: u32) {
        self.processes.entry(pid).and_modify(|newborn| newborn.threads.push(tid));
    }

    /// Says whether a process has ended with it that was still waiting.
    pub fn end_thread(&mut self, pid: u32, tid: u32, at_ns: u64) -> bool {
        let Some(newborn) = self.processes.get_mut(&pid) else { return false };
        newborn.threads.retain(|&other| other != tid);
        if !newborn.threads.is_empty() {
            return false;
        }
        if at_ns < newborn.born_ns + SHORT_LIFE_NS {
            self.wary_until_ns = at_ns + WARY_NS;
        }
        self.processes.remove(&pid).is_some_and(|newborn| newborn.is_waiting)
    }

    /// Forgets those that have lived long enough by `now_ns`, and gives the ones that have waited.
    pub fn take_grown(&mut self, now_ns: u64) -> Vec<(u32, Newborn)> {
        let grown = self.processes.extract_if(|_, it| it.born_ns + SHORT_LIFE_NS <= now_ns);
        grown.filter(|(_, newborn)| newborn.is_waiting).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_waits_only_under_a_budget_and_soon_after_a_short_life() {
        for has_budget in [false, true] {
            let mut young = Young::new(has_budget);
            assert!(!young.add(1, 0, false) && !young.end_thread(1, 1, 5));
            assert_eq!(young.add(2, 10, false), has_budget);
            young.start_thread(2, 9);
            assert!(!young.end_thread(2, 2, 20) && young.take_grown(SHORT_LIFE_NS).is_empty());
            assert_eq!(young.take_grown(10 + SHORT_LIFE_NS).len(), usize::from(has_budget));
            assert!(!young.add(3, 5 + WARY_NS, false));
        }
    }
}
