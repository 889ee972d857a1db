//! `gc-thrash`: allocation keeps the collector running, in pauses or beside the program.

use super::{
    Kind,
    concurrent::{self, ConcurrentWork},
    episode::{Description, Evidence, Symptom},
    external,
    full_heap::{Keeper, Keepers},
    limits::Binding,
    pressure::{Pressure, Strain},
    suspects::{Suspect, Suspects},
    usage::Usage,
    words,
};
use crate::profile::{Accuracy, Catalog, RuntimeId};

const BEGINS_AT_SHARE: f64 = 1.0 / 3.0;
const LASTS_AT_SHARE: f64 = 0.2;

#[derive(Default)]
pub struct Detector(Pressure, concurrent::Detector, Keepers);

/// It has one of the first two, or both.
pub struct Thrash {
    strain: Option<Strain>,
    concurrent: Option<ConcurrentWork>,
    limit: Option<Binding>,
    /// The collector, if memory outside its heap is what sets it off.
    external: Option<RuntimeId>,
    suspects: Suspects,
    pid: u32,
    /// Only in a full heap.
    keeper: Option<Keeper>,
}

impl Detector {
    pub fn detect(
        &mut self,
        catalog: &Catalog,
        usage: &Usage,
        is_known: bool,
    ) -> Option<Symptom<Thrash>> {
        self.2.remember(catalog, usage);
        let concurrent = self.1.detect(usage, is_known);
        if usage.is_starting_up(catalog) && !is_known {
            return None;
        }
        let bar = if is_known { LASTS_AT_SHARE } else { BEGINS_AT_SHARE };
        let paused = self.0.judge(usage, &usage.summary, bar);
        if paused.is_none() && concurrent.is_none() {
            return None;
        }
        let external = external::driven_collector(catalog, usage);
        // Such a collection starts wherever the program next looks for interrupts.
        let no_triggers = Default::default();
        let triggers = if external.is_some() { &no_triggers } else { &usage.summary.triggers };
        let suspects = Suspects::of(catalog, usage, triggers);
        let (pid, limit) = (usage.pid, Binding::on_collector(usage));
        let full_heap = limit.as_ref().filter(|limit| limit.is_full_heap());
        let keeper = full_heap.and_then(|_| self.2.first(catalog, usage));
        let function = keeper.as_ref().map(|it| it.function.clone()).or(suspects.function());
        let thrash = |strain| Thrash { strain, concurrent, limit, external, suspects, pid, keeper };
        Some(match paused {
            Some(symptom) => symptom.blaming(function, |strain| thrash(Some(strain))),
            None => Symptom::new(usage, function, thrash(None)),
        })
    }
}

impl Thrash {
    fn cause(&self, catalog: &Catalog, suspect: &Suspect, seconds: f64) -> String {
        let chain = words::chain(catalog, suspect.stack);
        let triggered = self.strain.as_ref().filter(|_| suspect.triggered > 0.0).map(|strain| {
            format!("triggered {} of them", strain.share_of_collections(suspect.triggered))
        });
        let deeds: Vec<_> = suspect.takes(catalog, seconds).into_iter().chain(triggered).collect();
        match deeds[..] {
            [] => format!("{chain} triggers the collections."),
            _ => format!("{chain} {}.", deeds.join(" and ")),
        }
    }

    /// The cause and the advice. `churn` says who makes the garbage.
    fn in_full_heap(
        &self,
        catalog: &Catalog,
        limit: &Binding,
        churn: Option<String>,
    ) -> (String, String) {
        let kept = self.keeper.as_ref().map_or_else(
            || "What is kept fills the heap, and no site was seen to add to that.".into(),
            |keeper| keeper.tell(catalog),
        );
        let churn = churn.map(|churn| format!("The churn is a symptom: {churn}"));
        let holders = words::heap_command(self.pid);
        (
            words::joined([Some(limit.cause()), Some(kept), churn]),
            words::joined([Some(limit.advice()), Some(holders)]),
        )
    }
}

fn merge<T>(sum: &mut Option<T>, part: Option<T>, add: fn(&mut T, &T)) {
    match (sum.as_mut(), part) {
        (Some(sum), Some(part)) => add(sum, &part),
        (None, part) => *sum = part,
        (Some(_), None) => {}
    }
}

impl Evidence for Thrash {
    const KIND: Kind = Kind::GcThrash;
    const TITLE: &str = "GC thrash";
    const ONE_PER_PROCESS: bool = true;

    fn merge(&mut self, other: Self) {
        merge(&mut self.strain, other.strain, Strain::merge);
        merge(&mut self.concurrent, other.concurrent, ConcurrentWork::merge);
        self.limit = other.limit.or(self.limit.take());
        self.external = other.external.or(self.external);
        if other.keeper.is_some() || self.keeper.is_none() {
            (self.pid, self.keeper) = (other.pid, other.keeper);
        }
        self.suspects.merge(other.suspects);
    }

    fn describe(&self, catalog: &Catalog, seconds: f64) -> Description {
        let (suspect, strain) = (self.suspects.first(), self.strain.as_ref());
        let paused =
            strain.map(|it| (it.share(), it.sentence("collecting", seconds), it.accuracy()));
        let concurrent = self.concurrent.as_ref();
        // The one that held for longer tells the story.
        let beside = concurrent
            .filter(|work| strain.is_none_or(|strain| work.watched_ns > 1.5 * strain.watched_ns))
            .map(|work| (work.severity(), work.sentence(), Accuracy::Estimate));
        let (severity, evidence, accuracy) = beside.or(paused).unwrap_or_default();
        let runtime = strain.map(|it| it.runtime).or_else(|| concurrent?.runtime);
        let culprit = suspect.map(|suspect| self.cause(catalog, suspect, seconds));
        let (cause, advice) = match (&self.limit, self.external) {
            (Some(limit), _) if limit.is_full_heap() => self.in_full_heap(catalog, limit, culprit),
            (Some(limit), _) => (words::joined([Some(limit.cause()), culprit]), limit.advice()),
            (None, Some(collector)) => (
                words::joined([Some(external::CAUSE.into()), culprit]),
                catalog[collector].advice.external_memory.to_string(),
            ),
            (None, None) => (
                culprit.unwrap_or(words::NO_CULPRIT.into()),
                words::advice_on_allocation(
                    suspect.and_then(|suspect| suspect.advice_on_size(catalog)),
                    runtime.map_or("", |runtime| &catalog[runtime].advice.thrash),
                ),
            ),
        };
        let is_full = self.limit.as_ref().is_some_and(Binding::is_full_heap);
        let keeper = self.keeper.as_ref().filter(|_| is_full);
        let accuracy = keeper.map_or(accuracy, |_| Accuracy::Estimate);
        Description {
            severity,
            stack: keeper.map(|it| catalog[it.site].stack).or(suspect.map(|it| it.stack)),
            evidence,
            cause,
            advice,
            accuracy: Accuracy::common(
                suspect.map(Suspect::accuracy).into_iter().chain([accuracy]),
            ),
        }
    }
}
