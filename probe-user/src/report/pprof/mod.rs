//! Google's profile.proto, gzipped, as `go tool pprof` and continuous profilers read it.

mod document;
mod proto;

use std::{cmp::Reverse, io::Write};

use anyhow::Result;

pub use self::document::*;
use super::Report;
use crate::profile::{Accuracy, Figures, Frame, GroupBy, Metric};

/// One value of every sample, and the metric that it is the default for.
type Column = (Quantity, Option<Metric>, fn(&Figures) -> u64);

const ALLOCATED_COLUMNS: [Column; 2] = [
    (ALLOCATED[0], Some(Metric::Calls), |figures| figures.calls),
    (ALLOCATED[1], Some(Metric::Bytes), |figures| figures.bytes),
];
const IN_USE_COLUMNS: [Column; 2] = [
    (IN_USE[0], None, |figures| figures.live_blocks),
    (IN_USE[1], Some(Metric::Live), |figures| figures.live_bytes),
];
const TIME_COLUMNS: [Column; 3] = [
    (("pause", "nanoseconds"), Some(Metric::Pause), |figures| figures.pause_ns),
    (("lookup", "nanoseconds"), Some(Metric::Lookup), |figures| figures.lookup_ns),
    (CPU, Some(Metric::Cpu), |figures| figures.cpu_ns),
];

pub(super) fn write(report: &Report, out: &mut dyn Write) -> Result<()> {
    let Report { header, catalog, options, .. } = report;
    let alone = |frame| Sample { frames: vec![frame], ..Sample::default() };
    let other = Frame { function: Frame::OTHER.into(), ..Frame::default() };
    let groups = if options.group_by == GroupBy::Stack { Vec::new() } else { report.groups() };
    let mut rows = Vec::from_iter(groups.iter().map(|group| (alone(&group.frame), group.own)));
    if options.group_by == GroupBy::Stack {
        let entries = report.totals.entries(catalog).into_iter();
        rows.extend(entries.map(|it| (Sample::at(catalog, it.stack, it.site), it.figures)));
    }
    rows.sort_by_key(|(_, figures)| Reverse(figures.get(options.metric)));
    let mut rest = Figures::default();
    rows.drain(report.top(&rows, usize::MAX).len()..).for_each(|(_, figures)| rest.add(&figures));
    rows.push((alone(&other), rest));

    let in_use = if report.has_live() { &IN_USE_COLUMNS[..] } else { &[] };
    let columns = [&ALLOCATED_COLUMNS, in_use, &TIME_COLUMNS].concat();
    let shown_first = columns.iter().find(|column| column.1 == Some(options.metric));
    let document = Document {
        quantities: columns.iter().map(|column| column.0).collect(),
        shown_first: shown_first.map_or("", |((name, _), ..)| name),
        period: None,
        started: header.started,
        duration_ns: report.totals.duration_ns,
        comments: [vec![header.target.clone(), report.circumstances()], report.caveats()].concat(),
        samples: rows.into_iter().filter_map(|row| filled(row, &columns)).collect(),
    };
    Ok(document.write(out)?)
}

/// `None` for a row with no figures.
fn filled<'a>(row: (Sample<'a>, Figures), columns: &[Column]) -> Option<Sample<'a>> {
    let (mut sample, figures) = row;
    let present = columns.iter().filter(|column| column.2(&figures) > 0);
    let mut labels =
        present.map(|column| figures.accuracy(column.1.unwrap_or_default())).peekable();
    labels.peek()?;
    let accuracy = Accuracy::common(labels);
    sample.labels.push(("accuracy", accuracy.label()));
    sample.values = columns.iter().map(|column| column.2(&figures)).collect();
    Some(sample)
}
