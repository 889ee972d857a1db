//! What is known of the present capture.

use super::recent::Recent;
use crate::{
    diagnose::{Assessment, Diagnoser, Finding},
    profile::{Accuracy, Breakdown, Catalog, Header, Row, SECOND_NS, Selection, Summary, Tick},
};

const ASSESSED_NS: u64 = 5 * SECOND_NS;

pub struct Watch {
    pub header: Header,
    pub catalog: Catalog,
    /// Present and past, worst first.
    pub findings: Vec<Finding>,
    pub recent: Recent,
    /// Since the capture began. Apart by accuracy, so that no sum ever falls or changes its label.
    pub allocated: Breakdown<Accuracy>,
    diagnoser: Diagnoser,
}

pub struct Changes {
    pub began: Vec<Finding>,
    pub ended: Vec<Finding>,
}

pub fn add_allocations(sums: &mut Breakdown<Accuracy>, catalog: &Catalog, tick: &Tick) {
    let accuracy = tick.row_accuracy(catalog);
    for row in &tick.allocations {
        let sum = sums.entry(accuracy(row.thread.pid, row.site, row.accuracy)).or_default();
        sum.add(catalog, Row::Allocations(row));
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
        add_allocations(&mut self.allocated, &self.catalog, &tick);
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

    /// On the last few seconds.
    pub fn assessment(&self) -> Assessment {
        let mut totals = Summary::default();
        for tick in self.recent.since(self.recent.now_ns().saturating_sub(ASSESSED_NS)) {
            totals.merge(&Summary::of(&self.catalog, tick, &Selection::default()));
        }
        let findings = Vec::from_iter(self.active_findings().cloned());
        Assessment::of(&self.header, &totals, &findings, false)
    }

    pub fn active_findings(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(|finding| finding.ended_ns.is_none())
    }
}
