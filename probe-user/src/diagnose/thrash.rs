//! `gc-thrash`: allocation keeps the collector running.

use super::{
    Kind,
    episode::{Description, Evidence, Symptom},
    pauses::{Pressure, Strain},
    suspects::{Suspect, Suspects},
    window::Usage,
    words,
};
use crate::{profile::Catalog, show};

const BEGINS_AT_SHARE: f64 = 1.0 / 3.0;
const LASTS_AT_SHARE: f64 = 0.2;

#[derive(Default)]
pub struct Detector(Pressure);

pub struct Thrash {
    strain: Strain,
    suspects: Suspects,
}

impl Detector {
    pub fn detect(
        &mut self,
        catalog: &Catalog,
        usage: &Usage,
        is_known: bool,
    ) -> Option<Symptom<Thrash>> {
        if usage.is_starting_up() && !is_known {
            return None;
        }
        let limit = if is_known { LASTS_AT_SHARE } else { BEGINS_AT_SHARE };
        let symptom = self.0.judge(usage, &usage.automatic, limit)?;
        let suspects = Suspects::of(catalog, usage, &usage.automatic.triggers);
        Some(symptom.blaming(suspects.function(), |strain| Thrash { strain, suspects }))
    }
}

impl Thrash {
    fn cause(&self, catalog: &Catalog, suspect: &Suspect, seconds: f64) -> String {
        let chain = words::chain(catalog, suspect.stack);
        let triggered = (suspect.triggered > 0.0).then(|| {
            let share = show::percent(suspect.triggered / self.strain.count.max(suspect.triggered));
            let mark = show::share_mark(self.strain.accuracy);
            format!("triggered {mark}{share} of them")
        });
        let deeds: Vec<_> = suspect.takes(catalog, seconds).into_iter().chain(triggered).collect();
        format!("{chain} {}.", deeds.join(" and "))
    }
}

impl Evidence for Thrash {
    const KIND: Kind = Kind::GcThrash;
    const TITLE: &str = "GC thrash";
    const ONE_PER_PROCESS: bool = true;

    fn merge(&mut self, other: Self) {
        self.strain.merge(&other.strain);
        self.suspects.merge(other.suspects);
    }

    fn describe(&self, catalog: &Catalog, seconds: f64) -> Description {
        let suspect = self.suspects.first();
        let on_size = suspect.and_then(|suspect| suspect.advice_on_size(catalog));
        Description {
            severity: self.strain.share(),
            stack: suspect.map(|suspect| suspect.stack),
            evidence: self.strain.sentence("collecting", seconds),
            cause: suspect
                .map_or(words::NO_CULPRIT.into(), |suspect| self.cause(catalog, suspect, seconds)),
            advice: words::advice_on_allocation(
                on_size,
                &catalog[self.strain.runtime].advice.thrash,
            ),
            accuracy: self.strain.accuracy.max(suspect.map(Suspect::accuracy).unwrap_or_default()),
        }
    }
}
