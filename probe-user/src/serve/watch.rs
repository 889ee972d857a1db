//! What is known of the present capture.

use rustc_hash::FxHashMap;

use super::recent::Recent;
use crate::{
    diagnose::{Diagnoser, Finding},
    profile::{Accuracy, Catalog, Header, SiteId, Tick},
};

pub struct Watch {
    pub header: Header,
    pub catalog: Catalog,
    /// Present and past, worst first.
    pub findings: Vec<Finding>,
    pub recent: Recent,
    /// Since the capture began.
    pub allocated: Allocated,
    diagnoser: Diagnoser,
}

/// Calls and bytes. They are kept apart by accuracy, so that no sum ever falls or changes its label.
#[derive(Default)]
pub struct Allocated(pub FxHashMap<(SiteId, Accuracy), [u64; 2]>);

pub struct Changes {
    pub began: Vec<Finding>,
    pub ended: Vec<Finding>,
}

impl Allocated {
    pub fn add(&mut self, catalog: &Catalog, tick: &Tick) {
        let accuracy = tick.row_accuracy(catalog);
        for row in &tick.allocations {
            let key = (row.site, accuracy(row.thread.pid, row.site, row.accuracy));
            let [calls, bytes] = self.0.entry(key).or_default();
            (*calls, *bytes) = (calls.saturating_add(row.calls), bytes.saturating_add(row.bytes));
        }
    }
}

impl Watch {
    pub fn new(header: Header) -> Self {
        let (catalog, findings, recent, allocated, diagnoser) = Default::default();
        Self { header, catalog, findings, recent, allocated, diagnoser }
    }

    pub fn add(&mut self, tick: Tick) -> Changes {
        self.catalog.extend(&tick.new_names);
        self.diagnoser.observe(&self.catalog, &tick);
        self.allocated.add(&self.catalog, &tick);
        self.recent.add(tick);
        let before = std::mem::replace(&mut self.findings, self.diagnoser.findings(&self.catalog));
        let find = |all: &[Finding], id| all.iter().find(|finding| finding.id == id).cloned();
        let began = self.findings.iter().filter(|finding| find(&before, finding.id).is_none());
        let ended = before.iter().filter(|finding| finding.ended_ns.is_none()).filter_map(|was| {
            // One that was withdrawn is gone altogether.
            find(&self.findings, was.id)
                .map_or(Some(was.clone()), |now| now.ended_ns.and(Some(now)))
        });
        Changes { began: began.cloned().collect(), ended: ended.collect() }
    }

    pub fn active_findings(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(|finding| finding.ended_ns.is_none())
    }
}
