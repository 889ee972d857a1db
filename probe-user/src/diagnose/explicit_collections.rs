//! `gc-thrash`: the program itself keeps asking for collections.

use super::{
    Kind, SECOND_NS,
    episode::{Description, Evidence, Symptom},
    pauses::{Pressure, Strain},
    suspects::Suspects,
    window::Usage,
    words,
};
use crate::{profile::Catalog, show};

/// Lower than for thrash: this time buys nothing, and one line of code wins it back.
const BEGINS_AT_SHARE: f64 = 0.1;
const LASTS_AT_SHARE: f64 = 0.05;

#[derive(Default)]
pub struct Detector(Pressure);

pub struct ExplicitCollections {
    strain: Strain,
    callers: Suspects,
    /// Sampled CPU time in the collector, where these collections are its only work.
    collector_ns: f64,
}

impl Detector {
    pub fn detect(
        &mut self,
        catalog: &Catalog,
        usage: &Usage,
        is_known: bool,
    ) -> Option<Symptom<ExplicitCollections>> {
        let limit = if is_known { LASTS_AT_SHARE } else { BEGINS_AT_SHARE };
        // A concurrent collector hardly pauses, and takes CPU time instead.
        let collector_ns =
            if usage.automatic.is_empty() { usage.samples.collector_ns } else { 0.0 };
        let is_costly = collector_ns >= limit * (usage.end_ns - usage.start_ns) as f64;
        let symptom = self.0.judge(usage, &usage.explicit, if is_costly { 0.0 } else { limit })?;
        let callers = Suspects::new(catalog, [], &usage.explicit.triggers);
        Some(symptom.blaming(callers.function(), |strain| ExplicitCollections {
            strain,
            callers,
            collector_ns,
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
    }

    fn describe(&self, catalog: &Catalog, seconds: f64) -> Description {
        let caller = self.callers.first();
        let mut evidence =
            self.strain.sentence("in collections that the program asks for", seconds);
        let cores = self.collector_ns / SECOND_NS as f64 / seconds;
        if self.strain.share() < BEGINS_AT_SHARE && cores > self.strain.share() {
            evidence += &format!(" The collector takes ~{} of a core.", show::percent(cores));
        }
        Description {
            severity: self.strain.share(),
            stack: caller.map(|caller| caller.stack),
            evidence,
            cause: caller.map_or(words::NO_CULPRIT.into(), |caller| {
                format!(
                    "{} asked for {}{} of them.",
                    words::chain(catalog, caller.stack),
                    show::share_mark(self.strain.accuracy),
                    show::percent(caller.triggered / self.strain.count.max(1.0)),
                )
            }),
            advice: words::advice(
                &catalog[self.strain.runtime].advice.explicit_collections,
                "Remove the call, and let the collector decide when to run.",
            ),
            accuracy: self.strain.accuracy,
        }
    }
}
