//! Scenarios, each played with ticks of half a second and of a second.

mod allocation;
mod causes;
mod collections;
mod full_heap;
mod kept;
mod leaks;
mod lookups;
mod memory;

use std::ops::Range;

use super::*;
use crate::profile::{
    Activity, Allocations, Collection, CpuTime, Frame, Process, SiteId, Thread,
    scenario::{MAIN_THREAD, Scenario, allocations},
};

const MILLISECOND_NS: u64 = 1_000_000;
const FOREVER: Range<f64> = 0.0..1e9;

/// One tick under construction. Each method adds what happens during a span of seconds.
struct Stage<'a> {
    names: &'a mut Scenario,
    tick: Tick,
}

impl Stage<'_> {
    /// The part of this tick that lies in `span`, in nanoseconds.
    fn overlap(&self, span: &Range<f64>) -> Range<u64> {
        let clamp = |seconds: f64| {
            ((seconds * 1e9).round() as u64).clamp(self.tick.start_ns, self.tick.end_ns())
        };
        clamp(span.start)..clamp(span.end)
    }

    fn count(&self, span: &Range<f64>, per_second: u64) -> u64 {
        let Range { start, end } = self.overlap(span);
        (end - start) * per_second / SECOND_NS
    }

    fn now(&self) -> f64 {
        self.tick.end_ns() as f64 / 1e9
    }

    fn site(&mut self, stack: &str) -> SiteId {
        self.names.site("boehm", "GC_malloc", stack)
    }

    fn allocate(&mut self, span: Range<f64>, stack: &str, per_second: u64, size: u64) {
        let (site, calls) = (self.site(stack), self.count(&span, per_second));
        self.tick.allocations.extend((calls > 0).then(|| allocations(site, calls, size)));
    }

    /// Collections of `pause_ms` that end every `period_ms`.
    fn collect(&mut self, span: Range<f64>, stack: &str, period_ms: u64, pause_ms: u64) {
        let (runtime, trigger) = (self.names.runtime("boehm"), Some(self.names.stack(stack)));
        let Range { start, end } = self.overlap(&span);
        let (period_ns, pause_ns) = (period_ms * MILLISECOND_NS, pause_ms * MILLISECOND_NS);
        for n in start / period_ns + 1..=end / period_ns {
            self.tick.collections.push(Collection {
                runtime,
                thread: MAIN_THREAD,
                start_ns: n * period_ns - pause_ns,
                pause_ns,
                count: 1,
                trigger,
                ..Collection::default()
            });
        }
    }

    /// CPU samples, of which `share` are in `activity` and the rest in the program.
    fn spend(&mut self, span: Range<f64>, activity: Activity, share: f64) {
        let (stack, total_ns) = (self.names.stack("main"), self.count(&span, SECOND_NS) as f64);
        for (activity, share) in [(activity, share), (Activity::Program, 1.0 - share)] {
            let time_ns = (total_ns * share) as u64;
            self.tick.cpu.push(CpuTime { stack, thread: MAIN_THREAD, activity, time_ns });
        }
    }

    fn probes_cost(&mut self, share: f64) {
        self.tick.overhead_ns = (self.tick.length_ns as f64 * share) as u64;
    }

    /// Shares what one process did so far among `workers`, who each meet every collection.
    fn fork(&mut self, workers: u32) {
        let (one, n) = (self.tick.clone(), u64::from(workers));
        self.tick = Tick { start_ns: one.start_ns, length_ns: one.length_ns, ..Tick::default() };
        for pid in 1..=workers {
            let (tick, thread) = (&mut self.tick, Thread { pid, tid: pid });
            let process = one.processes[0].clone();
            let cpu_ns = process.cpu_ns / n;
            tick.processes.push(Process { pid, cpu_ns, ..process });
            tick.allocations.extend(one.allocations.iter().map(|row| Allocations {
                thread,
                calls: row.calls / n,
                bytes: row.bytes / n,
                ..row.clone()
            }));
            tick.cpu.extend(one.cpu.iter().map(|row| CpuTime { thread, ..row.clone() }));
            let collections = one.collections.iter().cloned();
            tick.collections.extend(collections.map(|row| Collection { thread, ..row }));
        }
    }
}

/// The findings after `seconds`, which must not depend on the length of the ticks.
fn play(seconds: f64, script: impl Fn(&mut Stage)) -> Vec<Finding> {
    let [short_ticks, long_ticks] = [SECOND_NS / 2, SECOND_NS].map(|tick_ns| {
        let (mut names, mut diagnoser) = (Scenario::default(), Diagnoser::default());
        let end_ns = (seconds * 1e9) as u64;
        for start_ns in (0..end_ns).step_by(tick_ns as usize) {
            let tick = names.tick(tick_ns.min(end_ns - start_ns));
            let mut stage = Stage { names: &mut names, tick };
            script(&mut stage);
            diagnoser.observe(&stage.names.catalog, &stage.tick);
        }
        diagnoser.findings(&names.catalog)
    });
    let said = |findings: &[Finding]| findings.iter().map(Finding::summary).collect::<Vec<_>>();
    assert_eq!(said(&short_ticks), said(&long_ticks));
    long_ticks
}

/// Each finding as `Title: function`.
fn verdicts(findings: &[Finding]) -> Vec<String> {
    let function = |finding: &Finding| finding.function.clone().unwrap_or_else(|| "nobody".into());
    findings.iter().map(|finding| format!("{}: {}", finding.title, function(finding))).collect()
}

/// A site that stands for many stacks.
fn placeholder(names: &mut Scenario) -> SiteId {
    let frame = Frame { function: Frame::LOST.into(), ..Default::default() };
    let frame = names.frame(frame);
    let stack = names.stack_of(vec![frame]);
    names.site_at("boehm", "GC_malloc", stack)
}
