//! CPU samples, and what each found the thread doing.

use super::{Events, Record};
use crate::{capture::traced::Traced, profile::Activity, runtimes::Work};

impl Events {
    pub(super) fn cpu_sample(&mut self, record: &Record, traced: &mut Traced) {
        let works: Vec<_> =
            self.walk.spots.iter().map(|&spot| self.stacks.spot(spot).class.work).collect();
        self.walk.fold(&self.stacks, 0);
        let stack = self.stacks.stack(&self.walk.spots, false);
        self.rows.add_cpu(stack, record.thread(), activity(&works), self.rates.cpu_period_ns);
        traced.sampled_cpu_ns += self.rates.cpu_period_ns;
        traced.thread(record.event.tid);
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
