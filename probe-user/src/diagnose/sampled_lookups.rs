//! `lookup-storm`, from CPU samples alone: the unwinder, which returns from no throw and so can't
//! be timed, and any other way into the loader that has no probe.

use rustc_hash::FxHashMap;

use super::{
    Kind,
    episode::{Description, Evidence, Symptom},
    suspects,
    usage::Usage,
    words,
};
use crate::{
    profile::{Accuracy, Catalog, FrameKind, Name, StackId},
    show,
};

const BEGINS_AT_SHARE: f64 = 1.0 / 3.0;
const LASTS_AT_SHARE: f64 = 0.2;
const FEWEST_BUSY_CORES: f64 = 0.2;

/// Whether the last second had the symptom too.
#[derive(Default)]
pub struct Detector(bool);

pub struct SampledLookups {
    lookup_ns: f64,
    sampled_ns: f64,
    /// The leading function's heaviest stack, and that function's time in its second.
    leader: Option<(u64, StackId)>,
}

/// The function through which the loader or the unwinder was entered.
fn entry(catalog: &Catalog, stack: StackId) -> Option<&Name> {
    let outermost = catalog.frames_of(stack).rfind(|frame| frame.kind == FrameKind::Loader);
    outermost.map(|frame| &frame.function)
}

impl Detector {
    pub fn detect(
        &mut self,
        catalog: &Catalog,
        usage: &Usage,
        is_known: bool,
    ) -> Option<Symptom<SampledLookups>> {
        let had_it = std::mem::take(&mut self.0);
        // Loading a large library is slow, and no storm. Many small ones are timed.
        let is_search = |&(&stack, _): &(&StackId, &u64)| {
            entry(catalog, stack).is_none_or(|name| !name.contains("dlopen"))
        };
        let searches = || usage.lookups_by_stack_ns.iter().filter(is_search);
        let lookup_ns: f64 = searches().map(|(_, &ns)| ns as f64).sum();
        let (own_ns, sampled_ns) = (lookup_ns - usage.overhead_ns, usage.sampled_ns().iter().sum());
        self.0 = own_ns >= FEWEST_BUSY_CORES * usage.length_ns()
            && own_ns >= sampled_ns * if is_known { LASTS_AT_SHARE } else { BEGINS_AT_SHARE };
        if !self.0 || !had_it && !is_known {
            return None;
        }
        let mut by_function = FxHashMap::<&Name, (u64, (u64, StackId))>::default();
        for (&stack, &ns) in searches() {
            let Some(function) = suspects::blamed(catalog, stack) else { continue };
            let (sum_ns, heaviest) = by_function.entry(function).or_default();
            (*sum_ns, *heaviest) = (sum_ns.saturating_add(ns), (*heaviest).max((ns, stack)));
        }
        let leader = by_function.into_values().max().map(|(ns, (_, stack))| (ns, stack));
        let function = leader.and_then(|(_, stack)| suspects::blamed(catalog, stack)).cloned();
        Some(Symptom::new(usage, function, SampledLookups { lookup_ns, sampled_ns, leader }))
    }
}

impl Evidence for SampledLookups {
    const KIND: Kind = Kind::LookupStorm;
    const TITLE: &str = "Unwinding storm";
    const ONE_PER_PROCESS: bool = true;

    fn merge(&mut self, other: Self) {
        self.lookup_ns += other.lookup_ns;
        self.sampled_ns += other.sampled_ns;
        self.leader = self.leader.max(other.leader);
    }

    fn describe(&self, catalog: &Catalog, _: f64) -> Description {
        let (share, stack) = (self.lookup_ns / self.sampled_ns, self.leader.map(|(_, it)| it));
        let cause = stack.map(|stack| {
            let entry = entry(catalog, stack).map_or("the loader", |name| name);
            format!("{} is the main way into {entry}.", words::chain(catalog, stack))
        });
        Description {
            severity: share,
            stack,
            evidence: format!(
                "~{} of the CPU goes to unwinding stacks and looking up their code.",
                show::percent(share)
            ),
            cause: cause.unwrap_or(words::NO_CULPRIT.into()),
            advice: "Throw an exception or take a stack trace only for what is rare: return \
                     expected errors as values."
                .into(),
            accuracy: Accuracy::Estimate,
        }
    }
}
