//! Fits one runtime's sampled pauses to its own counts, and books them.

use rustc_hash::FxHashMap;

use super::{Rows, counter::Counter, probe_rates::TickEnd, volumes::Rounding};
use crate::profile::{Accuracy, Collection, RuntimeId, Thread};

#[derive(Default)]
pub struct SampledPauses {
    pub count: Counter,
    pub clock_ns: Counter,
    /// By thread: the CPU samples of this tick that found it within a pause.
    paused_cpu_ns: FxHashMap<u32, u64>,
    /// The number and the length of this tick's pauses at armed probes.
    seen: (u64, u64),
    /// The latest mean, for collections of which nothing else is known.
    usual_ns: u64,
    cross_check: CrossCheck,
    rounding: Rounding,
}

/// Weighs two estimates of the time paused, over the last seconds: by timed pauses and by CPU samples.
#[derive(Default)]
struct CrossCheck {
    /// What one CPU sample stands for.
    sample_ns: f64,
    timed_ns: f64,
    shown_ns: f64,
    corrected_ns: f64,
}

impl CrossCheck {
    const MEMORY_NS: f64 = 4e9;

    /// Where the two agree to within chance, their mean is better than either. Beyond that the larger
    /// is right: a pause that outlasts its window is never timed, and one that waits gets no samples.
    fn estimate_ns(&mut self, timed_ns: f64, shown_ns: f64, span_ns: f64) -> f64 {
        let kept = (-span_ns / Self::MEMORY_NS).exp();
        self.timed_ns = kept * self.timed_ns + timed_ns;
        self.shown_ns = kept * self.shown_ns + shown_ns;
        let chance_ns = (self.timed_ns.min(self.shown_ns).max(0.0) * self.sample_ns).sqrt();
        self.timed_ns = self.timed_ns.min(self.shown_ns.max(0.0) + 2.0 * chance_ns);
        let surplus_ns = self.shown_ns.max(0.0) - self.timed_ns;
        let due_ns = (surplus_ns / 2.0).max(surplus_ns - chance_ns);
        let correction_ns = (due_ns - kept * self.corrected_ns).max(-timed_ns / 2.0);
        self.corrected_ns = kept * self.corrected_ns + correction_ns;
        timed_ns + correction_ns
    }
}

/// Makes a pause and its phases longer or shorter.
pub fn stretch(pause: &mut Collection, factor: f64) {
    let phases = pause.phases.iter_mut().map(|phase| &mut phase.duration_ns);
    for ns in phases.chain([&mut pause.pause_ns]) {
        *ns = (*ns as f64 * factor) as u64;
    }
}

impl SampledPauses {
    /// One pause at an armed probe.
    pub fn count(&mut self, pause: &Collection) {
        self.count.book(pause.count as f64);
        self.clock_ns.book(pause.pause_ns as f64);
        self.seen = (self.seen.0 + pause.count, self.seen.1.saturating_add(pause.pause_ns));
    }

    pub fn add_cpu_sample(&mut self, tid: u32, time_ns: u64) {
        *self.paused_cpu_ns.entry(tid).or_default() += time_ns;
        self.cross_check.sample_ns = time_ns as f64;
    }

    /// Ends a tick. `sampled` is `None` if every pause was seen. Otherwise, where the runtime counts
    /// its collections, this gives the accuracy that the count lends.
    pub fn cut(
        &mut self,
        sampled: Option<Vec<(Collection, f64)>>,
        runtime: RuntimeId,
        TickEnd { pid, span, .. }: &TickEnd,
        rows: &mut Rows,
    ) -> Option<Accuracy> {
        let (seen, seen_ns) = std::mem::take(&mut self.seen);
        let mut paused_cpu_ns = std::mem::take(&mut self.paused_cpu_ns);
        self.usual_ns = seen_ns.checked_div(seen).unwrap_or(self.usual_ns);
        let Some(mut pauses) = sampled else {
            self.count.settle(span.end);
            self.clock_ns.settle(span.end);
            return None;
        };
        let sum = |pauses: &[(Collection, f64)], figure: fn(&Collection) -> u64| -> f64 {
            pauses.iter().map(|(pause, times)| figure(pause) as f64 * times).sum()
        };
        let missed = self.count.unbooked(span.end);
        if let Some(missed) = missed {
            if sum(&pauses, |it| it.count) == 0.0 {
                let (thread, pause_ns) = (Thread { pid: *pid, tid: 0 }, self.usual_ns.max(1));
                let unseen = Collection { runtime, thread, count: 1, pause_ns, ..<_>::default() };
                pauses = vec![(unseen, 1.0)];
            }
            let factor = missed / sum(&pauses, |it| it.count);
            pauses.iter_mut().for_each(|(_, times)| *times *= factor);
        }
        let timed_ns = sum(&pauses, |it| it.pause_ns);
        // Where none was timed, it is not known which threads pause, so all count.
        let is_untimed = pauses.iter().all(|(pause, _)| pause.thread.tid == 0);
        paused_cpu_ns
            .retain(|&tid, _| is_untimed || pauses.iter().any(|it| it.0.thread.tid == tid));
        let shown_ns = paused_cpu_ns.values().sum::<u64>() as f64 - seen_ns as f64;
        let span_ns = (span.end - span.start) as f64;
        // This tick's samples say more than pauses that were timed in an earlier one.
        let is_stale =
            shown_ns > 0.0 && pauses.iter().all(|(it, _)| it.start_ns < span.start.max(1));
        let estimate_ns = match is_stale {
            true => shown_ns,
            false => self.cross_check.estimate_ns(timed_ns, shown_ns, span_ns),
        };
        let total_ns = self.clock_ns.unbooked(span.end).unwrap_or(estimate_ns.min(span_ns));
        let is_exact = is_untimed && self.count.is_all_booked(span.end);
        for (mut pause, times) in pauses {
            stretch(&mut pause, total_ns / timed_ns.max(1.0));
            pause.start_ns = pause.start_ns.clamp(span.start, span.end);
            pause.accuracy = Accuracy::Estimate;
            let times = self.rounding.round(times);
            self.count.book(pause.count as f64 * times as f64);
            self.clock_ns.book(pause.pause_ns as f64 * times as f64);
            rows.add_pauses(pause, times);
        }
        missed.map(|_| if is_exact { Accuracy::Exact } else { Accuracy::Estimate })
    }
}
