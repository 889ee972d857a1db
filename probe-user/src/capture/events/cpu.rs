//! CPU samples, and what each found the thread doing.

use gcprobe_ebpf::Event;

use super::{Events, Record};
use crate::{
    capture::{
        points::Points,
        tally::{AllocatorPath, AllocatorSample},
        traced::Traced,
        warden::Coverage,
    },
    profile::Activity,
    runtimes::{Role, Work},
};

impl Events {
    pub(super) fn cpu_sample(&mut self, record: &Record, traced: &mut Traced, points: &Points) {
        let works: Vec<_> = self
            .walk
            .locations
            .iter()
            .map(|&location| self.stacks.location(location).class.work)
            .collect();
        self.walk.fold(&self.stacks, 0);
        let stack = self.stacks.stack(&self.walk.locations, false);
        self.rows.add_cpu(stack, record.thread(), activity(&works), self.rates.cpu_period_ns);
        traced.sampled_cpu_ns += self.rates.cpu_period_ns;
        traced.thread(record.event.tid);
        if !traced.estimator.is_sampling() {
            return;
        }
        if works.contains(&Some(Work::Collecting(None))) {
            let collects_here =
                |role| matches!(role, Role::Pauses(it) if it.collects_on_marker_thread);
            if let Some(probe) =
                traced.probes.values().find(|it| collects_here(it.located.probe.role))
            {
                let (tid, time_ns) = (record.event.tid, self.rates.cpu_period_ns);
                traced.estimator.sampled_pausing(probe.runtime, tid, time_ns);
            }
        } else if record.event.flags & Event::IN_KERNEL == 0 {
            self.weigh_allocator_sample(record, traced, points);
        }
    }

    fn weigh_allocator_sample(&mut self, record: &Record, traced: &mut Traced, points: &Points) {
        let class = self.stacks.location(self.walk.locations[0]).class;
        if !matches!(class.work, Some(Work::Allocating | Work::Helping)) {
            return;
        }
        let caller = self.caller(points, 0);
        let is_sampled = |key| traced.estimator.coverage(key) == Some(Coverage::Sampled);
        let path = match caller.through {
            Some(function) if !is_sampled(function.spec.key) => return,
            Some(function) if class.allocation.is_some() => {
                AllocatorPath::Fast(self.site(function, caller.stack))
            }
            Some(function) => AllocatorPath::Slow(self.site(function, caller.stack)),
            None => AllocatorPath::Free,
        };
        let fast_paths = self.rates.cpu_period_ns as f64 / points.costs.fast_path_ns;
        let at_ns = record.event.at_ns;
        traced.estimator.sampled_allocating(AllocatorSample { at_ns, path, fast_paths });
    }
}

/// `works` is innermost first.
fn activity(works: &[Option<Work>]) -> Activity {
    let all = || works.iter().flatten();
    let phase = all().find_map(|work| match work {
        Work::Collecting(phase) => Some(*phase),
        Work::CollectingOnRequest => Some(None),
        _ => None,
    });
    match phase {
        Some(phase) => Activity::Collector(phase.map(Into::into)),
        None if all().any(|&work| work == Work::LookingUp) => Activity::Lookup,
        None if all().any(|&work| work == Work::Allocating)
            || works.first() == Some(&Some(Work::Helping)) =>
        {
            Activity::Allocator
        }
        None => Activity::Program,
    }
}
