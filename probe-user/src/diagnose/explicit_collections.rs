//! `gc-thrash`: the program itself keeps asking for collections.

use super::{
    Kind, SECOND_NS,
    episode::{Description, Evidence, Symptom},
    limits::Binding,
    pressure::{Pressure, Strain},
    suspects::Suspects,
    usage::Usage,
    words,
};
use crate::{profile::Catalog, show};

/// Lower than for thrash: this time buys nothing, and one line of code wins it back.
const BEGINS_AT_SHARE: f64 = 0.1;
const LASTS_AT_SHARE: f64 = 0.05;
/// A program that needs collections to stay under a limit is close to failing.
const AT_LIMIT_SHARE: f64 = 0.02;

#[derive(Default)]
pub struct Detector(Pressure);

pub struct ExplicitCollections {
    strain: Strain,
    callers: Suspects,
    /// Sampled CPU time in the collector, where these collections are its only work.
    collector_ns: f64,
    /// The runtime itself asks for them, when this is reached.
    limit: Option<Binding>,
}

impl Detector {
    pub fn detect(
        &mut self,
        catalog: &Catalog,
        usage: &Usage,
        is_known: bool,
    ) -> Option<Symptom<ExplicitCollections>> {
        let callers = Suspects::new(catalog, [], &usage.explicit.triggers);
        let frames = || callers.first().into_iter().flat_map(|it| catalog.frames_of(it.stack));
        let limit = Binding::first(usage, |limit| {
            frames().any(|frame| limit.enforced_by.as_ref() == Some(&frame.function))
        });
        let bar = match limit {
            Some(_) => AT_LIMIT_SHARE,
            None if is_known => LASTS_AT_SHARE,
            None => BEGINS_AT_SHARE,
        };
        // A concurrent collector hardly pauses, and takes CPU time instead.
        let [_, sampled_ns, _] = usage.sampled_ns();
        let has_automatic = usage.summary.collectors.values().any(|it| it.first_start_ns.is_some());
        let collector_ns = if has_automatic { 0.0 } else { sampled_ns };
        let is_costly = collector_ns >= bar * (usage.end_ns - usage.start_ns) as f64;
        let symptom = self.0.judge(usage, &usage.explicit, if is_costly { 0.0 } else { bar })?;
        Some(symptom.blaming(callers.function(), |strain| ExplicitCollections {
            strain,
            callers,
            collector_ns,
            limit,
        }))
    }
}

impl Evidence for ExplicitCollections {
    const KIND: Kind = Kind::GcThrash;
    const TITLE: &str = "Explicit collections";
    const ONE_PER_PROCESS: bool = true;

    fn merge(&mut self, other: Self) {
        self.strain.merge(&other.strain);
        self.callers.merge(other.callers);
        self.collector_ns += other.collector_ns;
        self.limit = other.limit.or(self.limit.take());
    }

    fn describe(&self, catalog: &Catalog, seconds: f64) -> Description {
        let caller = self.callers.first();
        let mut evidence =
            self.strain.sentence("in collections that the program asks for", seconds);
        let cores = self.collector_ns / SECOND_NS as f64 / seconds;
        if self.strain.share() < BEGINS_AT_SHARE && cores > self.strain.share() {
            evidence += &format!(" The collector takes ~{} of a core.", show::percent(cores));
        }
        let culprit = caller.map_or(words::NO_CULPRIT.into(), |caller| {
            let deed = if self.limit.is_some() { "ran into it and set off" } else { "asked for" };
            let share = self.strain.share_of_collections(caller.triggered);
            format!("{} {deed} {share} of them.", words::chain(catalog, caller.stack))
        });
        let own = &catalog[self.strain.runtime].advice.explicit_collections;
        Description {
            severity: self.strain.share(),
            stack: caller.map(|caller| caller.stack),
            evidence,
            cause: words::joined([self.limit.as_ref().map(Binding::cause), Some(culprit)]),
            advice: self.limit.as_ref().map_or_else(
                || words::advice(own, "Remove the call, and let the collector decide when to run."),
                Binding::advice,
            ),
            accuracy: self.strain.accuracy(),
        }
    }
}
