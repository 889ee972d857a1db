//! A capture summed tick by tick into all that a report needs.

use super::{Options, Report};
use crate::{
    diagnose::{Diagnoser, Finding},
    profile::{Catalog, Header, History, Keep, Load, Owner, Selection, Series, Summary, Tick},
};

pub struct Run {
    pub header: Header,
    pub catalog: Catalog,
    pub totals: Summary,
    /// Why the ticks ended early.
    pub damage: Option<String>,
    selection: Selection,
    timeline: History<Load>,
    diagnoser: Diagnoser,
}

impl Run {
    pub fn new(header: Header, selection: Selection) -> Self {
        let (catalog, totals, timeline, diagnoser) = Default::default();
        Self { header, catalog, totals, damage: None, selection, timeline, diagnoser }
    }

    pub fn add(&mut self, tick: &Tick) {
        self.catalog.extend(&tick.new_names);
        let (catalog, selection) = (&self.catalog, &self.selection);
        let names = tick.new_threads().filter(|(thread, _)| selection.has_process(thread.pid));
        self.totals.thread_names.extend(names);
        if selection.to_ns.is_some_and(|to| tick.start_ns >= to) {
            return;
        }
        // Ticks before the range still count: a storm is judged against the calm before it.
        self.diagnoser.observe(catalog, tick);
        let part = Summary::of(catalog, tick, selection);
        if !selection.has_tick(tick) {
            return self.totals.carry_over(&part);
        }
        self.totals.merge(&part);
        let load = Load::of(tick.start_ns..tick.end_ns(), [(Owner::default(), &part)].into_iter());
        let live_bytes = self.totals.live.values().map(|row| row.bytes as f64).sum();
        self.timeline.push(load.with_level(Series::LiveBytes, live_bytes), Keep::EvenDetail);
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
            timeline: self.timeline.all(),
            damage: self.damage.as_deref(),
            is_filtered: self.selection.filters_stacks() || self.selection.tid.is_some(),
            options,
            ..Report::new(&self.header, &self.catalog, &self.totals, findings)
        }
    }
}
