//! Completes a tick's processes with their vitals, and with what the capture missed.

use rustc_hash::FxHashMap;

use super::ProcessTable;
use crate::profile::{Tick, Unseen};

impl ProcessTable {
    /// Says a note that rules out a clear verdict: on a process from now on, or else on this tick.
    pub(super) fn miss(&mut self, pid: Option<u32>, what: &str, note: &str, cure: &str) {
        self.notes.say(note);
        let unseen = Unseen::new(what, format!("{}. {cure}", note.trim_end_matches('.')));
        match pid.and_then(|pid| self.traced.get_mut(&pid)) {
            Some(traced) => traced.vitals.miss(unseen),
            None => self.missed.miss(&unseen),
        }
    }

    /// The tick must have its collections, and its processes in the order of `ended` and `traced`.
    pub fn add_vitals(&mut self, tick: &mut Tick) {
        let left = tick.collections.iter().filter_map(|it| Some((it.thread.pid, it.used_bytes?)));
        let (left, now_ns) = (FxHashMap::from_iter(left), tick.end_ns());
        let missed = std::mem::take(&mut self.missed.unseen);
        let all = self.ended.iter_mut().chain(self.traced.values_mut());
        for (traced, process) in all.zip(&mut tick.processes) {
            let left_bytes = left.get(&process.pid).copied();
            process.vitals = traced.vitals.cut((&traced.reader, &traced.space), now_ns, left_bytes);
            missed.iter().for_each(|unseen| process.vitals.miss(unseen));
            if traced.estimator.lacks_windows() {
                let why = "The budget has not yet paid for a sample of them. Watch for longer, or \
                           raise --budget.";
                process.vitals.miss(&Unseen::new("its most frequent calls", why));
            }
            if traced.is_missing_its_allocator() {
                process.vitals.miss(&Unseen::new(
                    "its allocations",
                    "It has no allocator or collector that gcprobe knows. Install its debug \
                     symbols, or name its allocator with --probe.",
                ));
            }
        }
    }
}
