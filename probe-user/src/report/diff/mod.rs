//! What grew and what shrank between two captures.
//!
//! Figures are per second and rows are matched by name alone, so the captures may differ in
//! length, in build and in addresses.

mod flame;
mod json;
mod text;

use std::{collections::BTreeMap, io::Write};

use anyhow::{Result, bail};

use super::{Format, Report, words};
use crate::{
    profile::{Accuracy, Figures, Group, GroupBy, Metric},
    show,
};

pub struct Diff<'a> {
    /// Its options hold for both.
    pub before: Report<'a>,
    pub after: Report<'a>,
}

/// One metric on both sides: per second, except for live bytes, which are a level.
#[derive(Clone, Copy, Debug, Default)]
pub struct Change {
    before: Rate,
    after: Rate,
}

#[derive(Clone, Copy, Debug, Default)]
struct Rate {
    value: f64,
    accuracy: Accuracy,
}

struct Row {
    name: String,
    /// Innermost first; under `GroupBy::Stack` only.
    stack: Vec<String>,
    change: Change,
}

impl Change {
    fn difference(self) -> f64 {
        self.after.value - self.before.value
    }

    /// As a share of what was there before: infinite for what is new.
    pub fn growth(self) -> f64 {
        if self.difference() == 0.0 { 0.0 } else { self.difference() / self.before.value }
    }

    /// A difference of lower bounds is no bound, so it is at best an estimate.
    fn accuracy(self) -> Accuracy {
        self.before.accuracy.max(self.after.accuracy).min(Accuracy::Estimate)
    }

    /// `+12%`, `new`
    fn growth_text(self) -> String {
        match self.growth() {
            f64::INFINITY => "new".into(),
            growth => self.signed(show::percent(growth.abs())),
        }
    }

    fn signed(self, magnitude: String) -> String {
        let sign = match self.difference() {
            0.0 => "",
            ..0.0 => "-",
            _ => "+",
        };
        format!("{} {sign}{magnitude}", show::mark(self.accuracy())).trim_start().into()
    }
}

impl Rate {
    fn of(report: &Report, figures: &Figures, metric: Metric) -> Self {
        Self {
            value: rate(report, metric, figures.get(metric)),
            accuracy: figures.accuracy(metric),
        }
    }

    fn text(self, metric: Metric) -> String {
        show::marked(self.accuracy, rate_text(metric, self.value))
    }
}

fn rate(report: &Report, metric: Metric, total: u64) -> f64 {
    if metric == Metric::Live { total as f64 } else { report.totals.per_second(total) }
}

fn per_second(metric: Metric) -> &'static str {
    if metric == Metric::Live { "" } else { "/s" }
}

fn rate_text(metric: Metric, value: f64) -> String {
    show::amount(metric, value) + per_second(metric)
}

impl Diff<'_> {
    pub fn write(&self, format: Format, out: &mut dyn Write) -> Result<()> {
        match format {
            Format::Text => text::write(self, out),
            Format::Json => json::write(self, out),
            Format::Svg => flame::write(self, out),
            _ => bail!("a diff can be text, json or svg; choose one with --format"),
        }
    }

    /// The grand total of a metric.
    pub fn total(&self, metric: Metric) -> Change {
        let total = |report: &Report| {
            let mut sum = report.sum();
            // Some collections have no known trigger, and so are on no stack.
            sum.pause_ns = report.totals.gc().pause_ns;
            let accuracy = report.totals.metric_accuracy(report.catalog, metric);
            Rate { accuracy, ..Rate::of(report, &sum, metric) }
        };
        Change { before: total(&self.before), after: total(&self.after) }
    }

    /// `Bytes allocated went from 2 MiB/s to 3 MiB/s (+50%)`
    pub fn headline(&self) -> String {
        let metric = self.metric();
        let total = self.total(metric);
        let (before, after) = (total.before.text(metric), total.after.text(metric));
        let title = words::metric_title(metric);
        format!("{title} went from {before} to {after} ({})", total.growth_text())
    }

    fn metric(&self) -> Metric {
        self.before.options.metric
    }

    fn sides(&self) -> [(&'static str, &Report<'_>); 2] {
        [("before", &self.before), ("after", &self.after)]
    }

    /// What each group did itself, the largest change first.
    fn rows(&self) -> Vec<Row> {
        let metric = self.metric();
        let mut matched: BTreeMap<_, [Figures; 2]> = BTreeMap::new();
        for (side, (_, report)) in self.sides().into_iter().enumerate() {
            for group in report.groups().iter().filter(|group| group.own.get(metric) > 0) {
                matched.entry(identity(report, group)).or_default()[side].add(&group.own);
            }
        }
        // A row that one side lacks may have slipped between that side's samples.
        let total = self.total(metric);
        let side = |report, figures: &Figures, total: Rate| match figures.get(metric) {
            0 => Rate { value: 0.0, ..total },
            _ => Rate::of(report, figures, metric),
        };
        let mut rows =
            Vec::from_iter(matched.into_iter().map(|((name, stack), [before, after])| {
                let before = side(&self.before, &before, total.before);
                let after = side(&self.after, &after, total.after);
                Row { name, stack, change: Change { before, after } }
            }));
        rows.sort_by(|a, b| b.change.difference().abs().total_cmp(&a.change.difference().abs()));
        rows
    }
}

/// Leaves out what a rebuild changes: folders, and lines unless they were asked for.
fn identity(report: &Report, group: &Group) -> (String, Vec<String>) {
    let name = match report.options.group_by {
        GroupBy::Line if group.frame.line.is_some() => show::frame(&group.frame),
        GroupBy::Module => show::file_name(&group.frame.function).into(),
        _ => group.frame.function.to_string(),
    };
    let frames = group.stack.into_iter().flat_map(|stack| report.catalog.frames_of(stack));
    (name, frames.map(|frame| frame.function.to_string()).collect())
}
