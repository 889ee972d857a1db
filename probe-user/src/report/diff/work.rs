//! Whether two captures did so unlike amounts of work that figures per second mislead.

use super::Diff;
use crate::{
    profile::{Activity, GroupBy, Metric},
    report::Report,
    show,
};

const NOTABLE_FACTOR: f64 = 1.5;
/// A fix changes a function or two, so among this many the middle one only follows the work.
const FEWEST_FUNCTIONS: usize = 3;
/// Less is too few samples to compare.
const LEAST_CPU_NS: u64 = 300_000_000;

impl Diff<'_> {
    pub fn work_warning(&self) -> Option<String> {
        // A part of the stacks says nothing of the whole's work.
        (self.work.is_none() && self.metric() != Metric::Live && !self.before.is_filtered)
            .then_some(())?;
        let is_notable = |factor: &f64| factor.max(1.0 / factor) >= NOTABLE_FACTOR;
        let (factor, sign) = match self.call_factor().filter(is_notable) {
            Some(factor) => (factor, "most functions allocate"),
            None => (self.own_cpu_factor().filter(is_notable)?, "its own code runs"),
        };
        Some(format!(
            "The captures seem to have done unlike amounts of work: {}, {sign} about {} times as much \
             in a second. Compare per request or job with --per N,M: N of them before, and M after.",
            if factor > 1.0 { "after" } else { "before" },
            show::count(factor.max(1.0 / factor).round().max(NOTABLE_FACTOR)),
        ))
    }

    /// The median, over the functions that allocate on both sides.
    fn call_factor(&self) -> Option<f64> {
        let changes =
            self.rows_by(GroupBy::Function, Metric::Calls).into_iter().map(|it| it.change);
        let factors = changes.map(|it| it.after.value / it.before.value);
        let mut factors = Vec::from_iter(factors.filter(|it| it.is_normal()));
        factors.sort_by(f64::total_cmp);
        (factors.len() >= FEWEST_FUNCTIONS).then(|| factors[factors.len() / 2])
    }

    /// Of the CPU time outside the allocator, the collector and the loader, in a process that is as
    /// busy as before. Otherwise its own code may only have got slower.
    fn own_cpu_factor(&self) -> Option<f64> {
        let own_ns = |it: &Report| it.totals.cpu_by_activity_ns.get(&Activity::Program).copied();
        let [before, after] = [&self.before, &self.after];
        let (before_ns, after_ns) = (own_ns(before)?, own_ns(after)?);
        let factor = after.totals.per_second(after_ns) / before.totals.per_second(before_ns);
        let is_as_busy = self.total(Metric::Cpu).growth().abs() < 0.25;
        (before_ns.max(after_ns) >= LEAST_CPU_NS && is_as_busy && factor.is_normal())
            .then_some(factor)
    }
}
