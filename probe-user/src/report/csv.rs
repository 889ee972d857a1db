//! One table for spreadsheets: a row for each site, or for each group.

use std::{cmp::Reverse, io::Write};

use anyhow::Result;

use super::{Report, words};
use crate::{
    profile::{Entry, Figures, Frame, Group, GroupBy, Metric},
    show,
};

/// Each cell with its column's name.
type Row = Vec<(String, String)>;

pub fn write(report: &Report, out: &mut dyn Write) -> Result<()> {
    let metric = report.options.metric;
    if report.options.group_by == GroupBy::Stack {
        let mut entries = report.totals.entries(report.catalog);
        entries.sort_by_key(|entry| Reverse(entry.figures.get(metric)));
        let rows = report.top(&entries, usize::MAX).iter().map(|row| entry(report, Some(row)));
        write_rows(entry(report, None), rows, out)
    } else {
        let groups = report.groups();
        let rows = report.top(&groups, usize::MAX).iter().map(|row| group(report, Some(row)));
        write_rows(group(report, None), rows, out)
    }
}

fn write_rows(blank: Row, rows: impl Iterator<Item = Row>, out: &mut dyn Write) -> Result<()> {
    let mut writer = csv::Writer::from_writer(out);
    let headings = blank.into_iter().map(|(name, _)| name).collect();
    let rows = rows.map(|row| row.into_iter().map(|(_, cell)| cell).collect::<Vec<_>>());
    for record in std::iter::once(headings).chain(rows) {
        writer.write_record(record).map_err(|error| match error.into_kind() {
            csv::ErrorKind::Io(error) => error.into(),
            other => anyhow::anyhow!("{other:?}"),
        })?;
    }
    Ok(writer.flush()?)
}

/// An apostrophe keeps a spreadsheet from running a name as a formula.
fn text(name: Option<&str>) -> String {
    let name = show::text(name.unwrap_or_default());
    let is_formula = name.trim_start().starts_with(['=', '+', '-', '@']);
    format!("{}{name}", if is_formula { "'" } else { "" })
}

fn cells<const N: usize>(cells: [(&str, String); N]) -> Row {
    cells.into_iter().map(|(name, cell)| (name.into(), cell)).collect()
}

fn place(name_column: &str, frame: Option<&Frame>) -> Row {
    let blank = Frame::default();
    let frame = frame.unwrap_or(&blank);
    cells([
        (name_column, text(Some(&frame.function))),
        ("file", text(frame.file.as_deref())),
        ("line", frame.line.map(|line| line.to_string()).unwrap_or_default()),
        ("module", text(frame.module.as_deref())),
    ])
}

fn figures(report: &Report, prefix: &str, figures: &Figures) -> Row {
    let metrics = [Metric::Bytes, Metric::Pause, Metric::Lookup];
    let [accuracy, pause_accuracy, lookup_accuracy] =
        metrics.map(|metric| figures.accuracy(metric).label().to_string());
    let mut row = cells([
        ("bytes", figures.bytes.to_string()),
        ("calls", figures.calls.to_string()),
        ("accuracy", accuracy),
        ("collections_triggered", figures.collections.to_string()),
        ("pause_ns", figures.pause_ns.to_string()),
        ("pause_accuracy", pause_accuracy),
        ("lookups", figures.lookups.to_string()),
        ("lookup_ns", figures.lookup_ns.to_string()),
        ("lookup_accuracy", lookup_accuracy),
        ("estimated_cpu_ns", figures.cpu_ns.to_string()),
    ]);
    if report.header.leaks {
        row.push(("live_bytes".into(), figures.live_bytes.to_string()));
        row.push(("short_lived".into(), figures.short_lived.to_string()));
    }
    if !report.header.leaks && report.header.budget.is_some() {
        let live = figures.has_sampled_live.then(|| figures.live_bytes.to_string());
        row.push(("estimated_live_bytes".into(), live.unwrap_or_default()));
    }
    row.into_iter().map(|(name, cell)| (format!("{prefix}{name}"), cell)).collect()
}

/// `None` gives a blank row, for its names.
fn entry(report: &Report, entry: Option<&Entry>) -> Row {
    let catalog = report.catalog;
    let site_id = entry.and_then(|entry| entry.site);
    let site = site_id.map(|site| &catalog[site]);
    let total = site_id.and_then(|site| report.totals.sites.get(&site));
    let stack = entry.map(|entry| Vec::from_iter(words::stack_lines(catalog, entry.stack)));
    let mut row = place("function", entry.map(|entry| entry.frame(catalog)));
    row.extend(cells([
        ("api", text(site.map(|site| &*site.api))),
        ("type", text(site.and_then(|site| site.type_name.as_deref()))),
        ("rounded", total.is_some_and(|total| total.rounded).to_string()),
    ]));
    row.extend(figures(report, "", &entry.map(|entry| entry.figures).unwrap_or_default()));
    if report.header.leaks {
        row.push(("peak_bytes".into(), total.map_or(0, |total| total.peak_bytes).to_string()));
    }
    row.push(("stack".into(), text(stack.map(|lines| lines.join(" < ")).as_deref())));
    row
}

fn group(report: &Report, group: Option<&Group>) -> Row {
    let (own, total) = group.map(|group| (group.own, group.total)).unwrap_or_default();
    let mut row = place("name", group.map(|group| &group.frame));
    row.extend(figures(report, "self_", &own));
    row.extend(figures(report, "total_", &total));
    row
}
