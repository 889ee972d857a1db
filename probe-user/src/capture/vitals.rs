//! Keeps what a tick says of a process besides its events.

use rustc_hash::FxHashMap;

use super::traced::ProcessReader;
use crate::{
    profile::{Limit, SECOND_NS, Unseen, Vitals},
    runtimes,
    stacks::AddressSpace,
    target::{KernelCounts, Process},
};

/// Limits are read in every tick while a runtime may be setting itself up, and seldom after that.
const SETTLED_AFTER_NS: u64 = 2 * SECOND_NS;
const LIMITS_HOLD_NS: u64 = 10 * SECOND_NS;

#[derive(Default)]
pub struct VitalsMeter {
    counts: KernelCounts,
    /// When each thread that is waiting for memory began to.
    stalled_since_ns: FxHashMap<u32, u64>,
    stalled_until_ns: u64,
    stalled_ns: u64,
    used_bytes: Option<u64>,
    limits: Vec<Limit>,
    limits_read_ns: u64,
    /// How many runtimes it has, and since when.
    runtimes: (usize, u64),
    /// Probes and files that failed.
    failures: Vitals,
}

impl VitalsMeter {
    /// Counts from now on.
    pub fn begin(&mut self, process: &Process) {
        (self.counts, self.stalled_ns) = (process.kernel_counts().unwrap_or_default(), 0);
    }

    pub fn exec(&mut self) {
        *self = Self { counts: self.counts, ..Self::default() };
    }

    /// It holds for the rest of the program's run.
    pub fn miss(&mut self, unseen: Unseen) {
        self.failures.miss(&unseen);
    }

    /// The edges that windows see may be of different stalls, so they time nothing.
    pub fn stall_edge(&mut self, tid: u32, at_ns: u64, is_entry: bool, in_window: bool) {
        if in_window {
            self.stalled_since_ns.clear();
        } else if is_entry {
            self.stalled_since_ns.insert(tid, at_ns);
        } else if let Some(since_ns) = self.stalled_since_ns.remove(&tid) {
            // Threads that wait together count once.
            self.stalled_ns += at_ns.saturating_sub(since_ns.max(self.stalled_until_ns));
            self.stalled_until_ns = at_ns;
        }
    }

    /// `left_bytes` is what the tick's last collection left, if it told.
    pub fn cut(
        &mut self,
        (reader, space): (&ProcessReader, &AddressSpace),
        now_ns: u64,
        left_bytes: Option<u64>,
    ) -> Vitals {
        if self.runtimes.0 != reader.runtimes.len() {
            self.runtimes = (reader.runtimes.len(), now_ns);
        }
        let is_due = now_ns < self.runtimes.1 + SETTLED_AFTER_NS
            || now_ns >= self.limits_read_ns + LIMITS_HOLD_NS;
        if is_due && reader.is_alive() {
            self.limits = runtimes::limits(&reader.process, space.modules());
            self.limits_read_ns = now_ns;
        }
        let counts = reader.is_alive().then(|| reader.process.kernel_counts()).flatten();
        let before = self.counts;
        self.counts = counts.unwrap_or(before);
        let readers = || reader.inspectors().filter_map(|inspector| inspector.pauses.as_ref());
        let told = || readers().find_map(|pauses| pauses.borrow().used_bytes());
        self.used_bytes = left_bytes.or_else(told).or(self.used_bytes);
        let mut vitals = Vitals {
            page_faults: counts.map(|now| now.page_faults.saturating_sub(before.page_faults)),
            system_ns: self.counts.system_ns.saturating_sub(before.system_ns),
            stalled_ns: std::mem::take(&mut self.stalled_ns),
            used_bytes: self.used_bytes,
            limits: self.limits.clone(),
            unseen: self.failures.unseen.clone(),
            ..Vitals::default()
        };
        let sources = reader.inspectors().filter_map(|inspector| inspector.notes.as_ref());
        let versions = sources.filter_map(|source| source.borrow().unsupported()).map(|reason| {
            let cure = "Run a supported version, or use the runtime's own GC log.";
            Unseen::new("part of a runtime", format!("{reason} {cure}"))
        });
        versions.for_each(|unseen| vitals.miss(&unseen));
        space.modules().flat_map(|(module, _)| &module.unseen).for_each(|it| vitals.miss(it));
        vitals
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stalls_that_overlap_count_once_and_a_lone_end_not_at_all() {
        let mut meter = VitalsMeter::default();
        for (tid, at_ns, is_entry) in
            [(3, 5, false), (1, 10, true), (2, 20, true), (1, 50, false), (2, 60, false)]
        {
            meter.stall_edge(tid, at_ns, is_entry, false);
        }
        assert_eq!(meter.stalled_ns, 50);
    }
}
