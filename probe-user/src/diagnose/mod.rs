//! Findings: a pure function of the ticks so far.
//!
//! Ticks are summed into windows of a second, so that their length changes nothing. Each detector
//! judges one process's window, and its symptoms add up to episodes: one for each problem, however
//! many processes have it. docs/findings.md gives the thresholds and their reasons.

mod allocation_storm;
mod episode;
mod explicit_collections;
mod growth;
mod heap_growth;
mod huge_request;
mod leak;
mod lookup_storm;
mod pauses;
mod suspects;
#[cfg(test)]
mod tests;
mod thrash;
mod window;
mod words;

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use serde::Serialize;

use self::{
    episode::Episodes,
    window::{Usage, Window},
};
use crate::profile::{Accuracy, Catalog, Name, SECOND_NS, StackId, Tick};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    GcThrash,
    AllocationStorm,
    LookupStorm,
    Leak,
}

impl Kind {
    pub fn label(self) -> &'static str {
        match self {
            Self::GcThrash => "gc-thrash",
            Self::AllocationStorm => "allocation-storm",
            Self::LookupStorm => "lookup-storm",
            Self::Leak => "leak",
        }
    }
}

/// Its text holds names from the target, not yet passed through `show::text`.
#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    /// The same for as long as the finding lasts; a recurrence gets a new one.
    pub id: u64,
    pub kind: Kind,
    /// Two or three words: `GC thrash`, `Explicit collections`.
    pub title: &'static str,
    pub pid: u32,
    /// The function responsible, and the stack that it is on.
    pub function: Option<Name>,
    pub stack: Option<StackId>,
    /// What is wrong, with figures.
    pub evidence: String,
    /// Who is responsible, with file and line.
    pub cause: String,
    pub advice: String,
    pub accuracy: Accuracy,
    pub began_ns: u64,
    /// `None` while it lasts.
    pub ended_ns: Option<u64>,
}

impl Finding {
    pub fn summary(&self) -> String {
        format!("{} {}", self.evidence, self.cause)
    }
}

const MIB: u64 = 1 << 20;

#[derive(Default)]
pub struct Diagnoser {
    window: Window,
    pasts: FxHashMap<u32, Past>,
    last_id: u64,
    thrash: Episodes<thrash::Thrash>,
    explicit_collections: Episodes<explicit_collections::ExplicitCollections>,
    allocation_storms: Episodes<allocation_storm::AllocationStorm>,
    huge_requests: Episodes<huge_request::HugeRequest>,
    lookup_storms: Episodes<lookup_storm::LookupStorm>,
    leaks: Episodes<leak::Leak>,
    heap_growth: Episodes<heap_growth::HeapGrowth>,
}

/// What the detectors remember of one process, for as long as it lives.
#[derive(Default)]
struct Past {
    thrash: thrash::Detector,
    explicit_collections: explicit_collections::Detector,
    allocation_storm: allocation_storm::Detector,
    leak: leak::Detector,
    heap_growth: heap_growth::Detector,
}

impl Diagnoser {
    /// `catalog` must already have the tick's new names.
    pub fn observe(&mut self, catalog: &Catalog, tick: &Tick) {
        // One request is the whole of this problem, so it waits for no window.
        for symptom in huge_request::detect(catalog, tick) {
            self.huge_requests.add(symptom, &mut self.last_id);
        }
        if let Some(processes) = self.window.add(catalog, tick) {
            self.pasts.retain(|pid, _| processes.contains_key(pid));
            processes.values().for_each(|usage| self.judge(catalog, usage));
            self.judge_allocation(catalog, processes.values());

            let (now_ns, is_alive) = (tick.end_ns(), &|pid| processes.contains_key(&pid));
            self.thrash.expire(now_ns, is_alive);
            self.explicit_collections.expire(now_ns, is_alive);
            self.allocation_storms.expire(now_ns, is_alive);
            self.huge_requests.expire(now_ns, is_alive);
            self.lookup_storms.expire(now_ns, is_alive);
            self.leaks.expire(now_ns, is_alive);
            self.heap_growth.expire(now_ns, is_alive);
        }
    }

    fn judge(&mut self, catalog: &Catalog, usage: &Usage) {
        let (pid, ids) = (usage.pid, &mut self.last_id);
        let past = self.pasts.entry(pid).or_default();
        if let Some(symptom) = past.thrash.detect(catalog, usage, self.thrash.has(pid)) {
            // The first moments of a thrash look like a mere storm.
            self.allocation_storms.withdraw_if_new(pid, usage.start_ns);
            self.thrash.add(symptom, ids);
        }
        let is_known = self.explicit_collections.has(pid);
        if let Some(symptom) = past.explicit_collections.detect(catalog, usage, is_known) {
            self.explicit_collections.add(symptom, ids);
        }
        for symptom in lookup_storm::detect(catalog, usage, self.lookup_storms.has(pid)) {
            self.lookup_storms.add(symptom, ids);
        }
        for verdict in past.leak.detect(catalog, usage) {
            self.leaks.apply(verdict, ids);
        }
        if let Some(verdict) = past.heap_growth.detect(catalog, usage) {
            self.heap_growth.apply(verdict, ids);
        }
    }

    /// Workers share the machine, so whether a storm matters is judged on all of them together.
    fn judge_allocation<'a>(&mut self, catalog: &Catalog, all: impl Iterator<Item = &'a Usage>) {
        let symptoms = all.filter_map(|usage| {
            let pid = usage.pid;
            let detector = &mut self.pasts.entry(pid).or_default().allocation_storm;
            let symptom = detector.detect(catalog, usage, self.allocation_storms.has(pid));
            // A finding on its collections already names the same cause.
            symptom.filter(|_| !self.thrash.has(pid) && !self.explicit_collections.has(pid))
        });
        for symptom in allocation_storm::that_matter(symptoms.collect()) {
            self.allocation_storms.add(symptom, &mut self.last_id);
        }
    }

    /// Present and past findings, worst first.
    pub fn findings(&self, catalog: &Catalog) -> Vec<Finding> {
        let mut all: Vec<_> = (self.thrash.findings(catalog))
            .chain(self.explicit_collections.findings(catalog))
            .chain(self.allocation_storms.findings(catalog))
            .chain(self.huge_requests.findings(catalog))
            .chain(self.lookup_storms.findings(catalog))
            .chain(self.leaks.findings(catalog))
            .chain(self.heap_growth.findings(catalog))
            .collect();
        // Severity counts in whole steps, so that near equals don't keep changing places.
        all.sort_by_key(|(severity, finding)| {
            (finding.ended_ns.is_some(), Reverse((severity * 10.0) as u8), finding.id)
        });
        all.into_iter().map(|(_, finding)| finding).collect()
    }
}
