//! Findings: a pure function of the ticks so far.
//!
//! Ticks are summed into seconds, so that their length changes nothing. Each detector
//! judges one process's second, and its symptoms add up to episodes: one for each problem, however
//! many processes have it. docs/findings.md gives the thresholds and their reasons.

mod allocation_storm;
mod concurrent;
mod copying;
mod episode;
mod explicit_collections;
mod external;
mod full_heap;
mod growth;
mod heap_growth;
mod huge_request;
mod leak;
mod levels;
mod limits;
mod long_pause;
mod lookup_storm;
mod memory_growth;
mod page_faults;
mod pressure;
mod sampled_lookups;
mod suspects;
#[cfg(test)]
mod tests;
mod thrash;
mod usage;
mod verdict;
mod words;

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use serde::Serialize;

pub use self::verdict::{Assessment, LEAST_SAMPLED_NS, Verdict};
use self::{
    episode::Episodes,
    usage::{Usage, UsageMeter},
};
use crate::profile::{Accuracy, Catalog, Name, SECOND_NS, StackId, Tick};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    GcThrash,
    AllocationStorm,
    LookupStorm,
    Leak,
    LongPause,
}

impl Kind {
    pub fn label(self) -> &'static str {
        match self {
            Self::GcThrash => "gc-thrash",
            Self::AllocationStorm => "allocation-storm",
            Self::LookupStorm => "lookup-storm",
            Self::Leak => "leak",
            Self::LongPause => "long-pause",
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
    meter: UsageMeter,
    pasts: FxHashMap<u32, Past>,
    last_id: u64,
    thrash: Episodes<thrash::Thrash>,
    explicit_collections: Episodes<explicit_collections::ExplicitCollections>,
    allocation_storms: Episodes<allocation_storm::AllocationStorm>,
    huge_requests: Episodes<huge_request::HugeRequest>,
    lookup_storms: Episodes<lookup_storm::LookupStorm>,
    leaks: Episodes<leak::Leak>,
    heap_growth: Episodes<heap_growth::HeapGrowth>,
    memory_growth: Episodes<memory_growth::MemoryGrowth>,
    long_pauses: Episodes<long_pause::LongPause>,
    page_faults: Episodes<page_faults::PageFaults>,
    sampled_lookups: Episodes<sampled_lookups::SampledLookups>,
}

/// What the detectors remember of one process, for as long as it lives.
#[derive(Default)]
struct Past {
    thrash: thrash::Detector,
    explicit_collections: explicit_collections::Detector,
    allocation_storm: allocation_storm::Detector,
    leak: leak::Detector,
    heap_growth: heap_growth::Detector,
    memory_growth: memory_growth::Detector,
    long_pause: long_pause::Detector,
    page_faults: page_faults::Detector,
    sampled_lookups: sampled_lookups::Detector,
}

impl Diagnoser {
    /// `catalog` must already have the tick's new names.
    pub fn observe(&mut self, catalog: &Catalog, tick: &Tick) {
        // One request is the whole of this problem, so it waits for no whole second.
        for symptom in huge_request::detect(catalog, tick) {
            self.huge_requests.add(symptom, &mut self.last_id);
        }
        if let Some(processes) = self.meter.add(catalog, tick) {
            self.pasts.retain(|pid, _| processes.contains_key(pid));
            processes.values().for_each(|usage| self.judge(catalog, usage));
            self.judge_allocation(catalog, processes.values());

            let (now_ns, is_alive) = (tick.end_ns(), &|pid| processes.contains_key(&pid));
            self.thrash.expire(now_ns, is_alive);
            self.explicit_collections.expire(now_ns, is_alive);
            self.allocation_storms.expire(now_ns, is_alive);
            self.huge_requests.expire(now_ns, is_alive);
            self.lookup_storms.expire(now_ns, is_alive);
            self.long_pauses.expire(now_ns, is_alive);
            self.page_faults.expire(now_ns, is_alive);
            self.sampled_lookups.expire(now_ns, is_alive);
            self.leaks.expire(now_ns, is_alive);
            self.heap_growth.expire(now_ns, is_alive);
            self.memory_growth.expire(now_ns, is_alive);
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
        let is_known = self.sampled_lookups.has(pid);
        let symptom = past.sampled_lookups.detect(catalog, usage, is_known);
        if let Some(symptom) = symptom.filter(|_| !self.lookup_storms.has(pid)) {
            self.sampled_lookups.add(symptom, ids);
        }
        // A finding on the time that collections take already names the cause of these two.
        let collects = self.thrash.has(pid) || self.explicit_collections.has(pid);
        let symptom = past.long_pause.detect(catalog, usage, self.long_pauses.has(pid));
        if collects {
            self.long_pauses.withdraw_if_new(pid, usage.start_ns);
        } else if let Some(symptom) = symptom {
            self.long_pauses.add(symptom, ids);
        }
        if let Some(symptom) = past.page_faults.detect(catalog, usage).filter(|_| !collects) {
            self.allocation_storms.withdraw_if_new(pid, usage.start_ns);
            self.page_faults.add(symptom, ids);
        }
        for verdict in past.leak.detect(catalog, usage) {
            self.leaks.apply(verdict, ids);
        }
        let verdict = past.heap_growth.detect(catalog, usage);
        let named = past.memory_growth.explains_heap(catalog);
        let is_garbage = usage.vitals().is_some_and(|vitals| vitals.grows_by_garbage);
        let withdrawn =
            (named || is_garbage).then_some(episode::Verdict::Withdrawn { pid, function: None });
        if let Some(verdict) = withdrawn.or(verdict) {
            self.heap_growth.apply(verdict, ids);
        }
        let is_explained = self.leaks.has(pid) || self.heap_growth.has(pid);
        for verdict in past.memory_growth.detect(catalog, usage, is_explained) {
            self.memory_growth.apply(verdict, ids);
        }
    }

    /// Workers share the machine, so whether a storm matters is judged on all of them together.
    fn judge_allocation<'a>(&mut self, catalog: &Catalog, all: impl Iterator<Item = &'a Usage>) {
        let symptoms = all.filter_map(|usage| {
            let pid = usage.pid;
            let detector = &mut self.pasts.entry(pid).or_default().allocation_storm;
            let symptom = detector.detect(catalog, usage, self.allocation_storms.has(pid));
            // A finding on its collections or its page faults already names the same cause.
            let collects = self.thrash.has(pid) || self.explicit_collections.has(pid);
            symptom.filter(|_| !collects && !self.page_faults.has(pid))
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
            .chain(self.long_pauses.findings(catalog))
            .chain(self.page_faults.findings(catalog))
            .chain(self.sampled_lookups.findings(catalog))
            .chain(self.leaks.findings(catalog))
            .chain(self.memory_growth.findings(catalog))
            .chain(self.heap_growth.findings(catalog))
            .collect();
        // Severity counts in whole steps, so that near equals don't keep changing places.
        all.sort_by_key(|(severity, finding)| {
            (finding.ended_ns.is_some(), Reverse((severity * 10.0) as u8), finding.id)
        });
        all.into_iter().map(|(_, finding)| finding).collect()
    }
}
