//! What grew and what shrank between two captures.
//!
//! Figures are per second or per unit of work, and rows are matched by name alone, so the captures may differ in
//! length, in build and in addresses.

mod census;
mod flame;
mod json;
mod text;
mod work;

use std::{collections::BTreeMap, io::Write};

use anyhow::{Result, bail};

pub use self::census::{CensusDiff, SavedCensus};
use super::{Format, Report, words};
use crate::{
    profile::{Accuracy, Figures, Frame, Group, GroupBy, Metric},
    show,
};

pub struct Diff<'a> {
    /// Its options hold for both.
    pub before: Report<'a>,
    pub after: Report<'a>,
    /// The units of work of each. Without them, figures are per second.
    pub work: Option<[f64; 2]>,
}

/// One metric on both sides, as a rate. Live bytes are a level.
#[derive(Clone, Copy, Debug, Default)]
pub struct Change {
    before: Rate,
    after: Rate,
    /// `/s`, `/unit`, or empty for a level.
    per: &'static str,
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
        Accuracy::derived([self.before.accuracy, self.after.accuracy])
    }

    /// `+12%`, `new`
    fn growth_text(self) -> String {
        match self.growth() {
            f64::INFINITY => "new".into(),
            // Whole percents would show a hundredfold gain and a cure alike.
            growth @ ..-0.99 if self.after.value > 0.0 => {
                self.signed(format!("{:.1}%", (-100.0 * growth).min(99.9)))
            }
            growth => self.signed(show::percent(growth.abs())),
        }
    }

    fn signed(self, magnitude: String) -> String {
        let sign = match self.difference() {
            _ if !magnitude.contains(|digit| ('1'..='9').contains(&digit)) => "",
            ..0.0 => "-",
            _ => "+",
        };
        format!("{} {sign}{magnitude}", show::mark(self.accuracy())).trim_start().into()
    }

    /// Before and after.
    fn texts(self, metric: Metric) -> [String; 2] {
        [self.before, self.after].map(|it| show::marked(it.accuracy, self.text(metric, it.value)))
    }

    fn text(self, metric: Metric, value: f64) -> String {
        show::amount(metric, value) + self.per
    }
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
        let total = |(_, report): (_, &Report)| {
            let mut sum = report.sum();
            // Some collections have no known trigger, and so are on no stack.
            sum.pause_ns = report.totals.gc().pause_ns;
            (sum.get(metric), report.totals.metric_accuracy(report.catalog, metric))
        };
        self.change(metric, self.sides().map(total))
    }

    /// Of the sums on both sides.
    fn change(&self, metric: Metric, sums: [(u64, Accuracy); 2]) -> Change {
        let seconds = self.sides().map(|(_, it)| it.totals.duration_ns.max(1) as f64 / 1e9);
        let (divisors, per) = match self.work {
            _ if metric == Metric::Live => ([1.0; 2], ""),
            Some(units) => (units, "/unit"),
            None => (seconds, "/s"),
        };
        let [before, after] = [0, 1].map(|side| Rate {
            value: sums[side].0 as f64 / divisors[side],
            accuracy: sums[side].1,
        });
        Change { before, after, per }
    }

    /// `Bytes allocated went from 2 MiB/s to 3 MiB/s (+50%)`
    pub fn headline(&self) -> String {
        let metric = self.metric();
        let total = self.total(metric);
        let [before, after] = total.texts(metric);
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
        self.rows_by(self.before.options.group_by, self.metric())
    }

    fn rows_by(&self, by: GroupBy, metric: Metric) -> Vec<Row> {
        let mut matched: BTreeMap<_, [Figures; 2]> = BTreeMap::new();
        for (side, (_, report)) in self.sides().into_iter().enumerate() {
            let groups = report.totals.grouped(report.catalog, by, metric);
            for group in groups.iter().filter(|group| group.own.get(metric) > 0) {
                matched.entry(identity(report, by, group)).or_default()[side].add(&group.own);
            }
        }
        // A row that one side lacks may have slipped between that side's samples.
        let total = self.total(metric);
        let sum = |figures: &Figures, total: Rate| match figures.get(metric) {
            0 => (0, total.accuracy),
            sum => (sum, figures.accuracy(metric)),
        };
        let mut rows =
            Vec::from_iter(matched.into_iter().map(|((name, _, stack), [before, after])| {
                let sums = [sum(&before, total.before), sum(&after, total.after)];
                Row { name, stack, change: self.change(metric, sums) }
            }));
        rows.sort_by(|a, b| b.change.difference().abs().total_cmp(&a.change.difference().abs()));
        rows
    }
}

/// The name, its script and its callers. Leaves out what a rebuild changes: folders, and lines unless
/// they were asked for or are all that a function has for a name.
fn identity(report: &Report, by: GroupBy, group: &Group) -> (String, Option<String>, Vec<String>) {
    let frame = &group.frame;
    let name = match by {
        GroupBy::Line if frame.line.is_some() => show::frame(frame),
        GroupBy::Module => show::file_name(&frame.function).into(),
        _ if frame.first_line.is_some() => {
            show::frame(&Frame { line: frame.first_line, ..frame.clone() })
        }
        _ => frame.function.to_string(),
    };
    let script = frame.file.as_deref().filter(|_| frame.module.is_none());
    let frames = group.stack.into_iter().flat_map(|stack| report.catalog.frames_of(stack));
    (
        name,
        script.map(|it| show::file_name(it).into()),
        frames.map(|it| it.function.to_string()).collect(),
    )
}
