//! A capture summed tick by tick into all that a report needs.

use super::{Options, Report, Timeline};
use crate::{
    diagnose::{Diagnoser, Finding},
    profile::{Catalog, Header, Selection, Tick, Totals},
};

pub struct Run {
    pub header: Header,
    pub catalog: Catalog,
    pub totals: Totals,
    /// Why the ticks ended early.
    pub damage: Option<String>,
    selection: Selection,
    timeline: Timeline,
    diagnoser: Diagnoser,
}

impl Run {
    pub fn new(header: Header, selection: Selection) -> Self {
        let (catalog, totals, timeline, diagnoser) = Default::default();
        Self { header, catalog, totals, damage: None, selection, timeline, diagnoser }
    }

    pub fn add(&mut self, tick: &Tick) {
        self.catalog.extend(&tick.new_names);
        self.totals.add(&self.catalog, tick, &self.selection);
        self.timeline.add(&self.catalog, tick, &self.selection);
        // Ticks before the range still count: a storm is judged against the calm before it.
        if self.selection.to_ns.is_none_or(|to| tick.start_ns < to) {
            self.diagnoser.observe(&self.catalog, tick);
        }
    }

    /// Those that touch the selection, worst first.
    pub fn findings(&self) -> Vec<Finding> {
        let selection = &self.selection;
        let mut findings = self.diagnoser.findings(&self.catalog);
        findings.retain(|finding| {
            let has_stack = |stack| selection.has_stack(&self.catalog, stack);
            selection.has_process(finding.pid)
                && finding.ended_ns.zip(selection.from_ns).is_none_or(|(ended, from)| ended > from)
                && finding.stack.map_or(!selection.filters_stacks(), has_stack)
        });
        findings
    }

    pub fn report<'a>(&'a self, findings: &'a [Finding], options: Options) -> Report<'a> {
        Report {
            timeline: Some(&self.timeline),
            damage: self.damage.as_deref(),
            options,
            ..Report::new(&self.header, &self.catalog, &self.totals, findings)
        }
    }
}
