//! A diff for a terminal or a ticket.

use std::io::Write;

use anyhow::Result;

use super::{Change, Diff};
use crate::{
    profile::{Accuracy, Metric},
    report::{table::Table, words},
    show,
};

const USUAL_ROWS: usize = 20;

pub fn write(diff: &Diff, out: &mut dyn Write) -> Result<()> {
    for (side, report) in diff.sides() {
        let verdict = report.headline();
        writeln!(out, "{side}: {}", show::text(&report.header.target))?;
        let caveats = report.caveats().into_iter().map(|caveat| format!("note: {caveat}"));
        for line in [report.circumstances(), verdict].into_iter().chain(caveats) {
            writeln!(out, "  {}", show::text(&line))?;
        }
    }

    if let Some([before, after]) = diff.work {
        writeln!(
            out,
            "Per unit of work: {before} in all of the time before, and {after} in that after."
        )?;
    }
    diff.work_warning().iter().try_for_each(|warning| writeln!(out, "\n{warning}"))?;

    let metric = diff.metric();
    let by = diff.before.options.group_by;
    let rows = diff.rows();
    let shown = diff.before.top(&rows, USUAL_ROWS);
    writeln!(out, "\n{}, largest change first", words::ranking_title(metric, by))?;
    let mut table = new_table(&words::typed(by));
    for row in shown {
        table.row(cells(metric, row.change, &row.name));
        let is_told = row.stack.first() == Some(&row.name);
        row.stack.iter().skip(is_told.into()).for_each(|name| table.detail(format!("  < {name}")));
    }
    if rows.is_empty() {
        writeln!(out, "  none")?
    } else {
        table.write(out)?
    }
    if shown.len() < rows.len() {
        writeln!(out, "  … and {} more; --top N shows them", rows.len() - shown.len())?;
    }

    writeln!(out, "\nIn all")?;
    let mut table = new_table("metric");
    let mut is_exact = true;
    for &each in <Metric as clap::ValueEnum>::value_variants() {
        let total = diff.total(each);
        let is_measured = each != Metric::Live || (diff.before.has_live() && diff.after.has_live());
        if each == metric || (is_measured && total.before.value + total.after.value > 0.0) {
            table.row(cells(each, total, words::metric_title(each)));
            is_exact &= total.accuracy() == Accuracy::Exact;
        }
    }
    table.write(out)?;
    if !is_exact {
        writeln!(out, "\n{}", words::LEGEND)?;
    }
    Ok(())
}

pub fn new_table(name_heading: &str) -> Table {
    Table::new(["before", "after", "change", "", name_heading])
}

pub fn cells(metric: Metric, change: Change, name: &str) -> [String; 5] {
    let [before, after] = change.texts(metric);
    [
        before,
        after,
        change.signed(change.text(metric, change.difference().abs())),
        change.growth_text(),
        name.into(),
    ]
}
