//! The page's sortable tables.

use super::charts::Histogram;
use crate::{
    profile::{Accuracy, Figures, Frame, GroupBy, Metric},
    report::{Report, words},
    show,
};

const USUAL_ROWS: usize = 500;

pub struct Grid {
    pub id: &'static str,
    pub title: String,
    /// The first column holds the rows' names.
    pub name_heading: String,
    pub rows: Vec<Row>,
    pub left_out: usize,
}

#[derive(Default)]
pub struct Row {
    pub name: String,
    pub remark: String,
    /// Of the whole table, by what ranks it.
    pub share: f32,
    /// Every row has the same columns.
    pub cells: Vec<Cell>,
    /// What opens under the row.
    pub details: Vec<String>,
    pub histogram: Option<Histogram>,
}

pub struct Cell {
    pub heading: &'static str,
    pub text: String,
    pub order: u64,
}

impl Cell {
    fn new(heading: &'static str, accuracy: Accuracy, value: u64, text: fn(u64) -> String) -> Self {
        let text = if value == 0 { String::new() } else { show::marked(accuracy, text(value)) };
        Self { heading, text, order: value }
    }
}

fn bytes(value: u64) -> String {
    show::bytes(value as f64)
}

fn share(part: u64, whole: u64) -> f32 {
    show::ratio(part, whole) as f32
}

fn named(frame: &Frame, call: Option<String>) -> Row {
    let remark = Vec::from_iter(show::place(frame).into_iter().chain(call)).join(" · ");
    Row { name: frame.function.to_string(), remark, ..Row::default() }
}

pub fn all(report: &Report) -> Vec<Grid> {
    let sum = report.sum();
    let mut grids =
        vec![sites(report, &sum), groups(report, &sum), collectors(report), lookups(report, &sum)];
    grids.retain(|grid| !grid.rows.is_empty());
    grids
}

fn grid<T>(
    report: &Report,
    [id, title, heading]: [&'static str; 3],
    ranking: &[T],
    row: impl Fn(&T) -> Row,
) -> Grid {
    let rows: Vec<_> = report.top(ranking, USUAL_ROWS).iter().map(row).collect();
    let left_out = ranking.len() - rows.len();
    Grid { id, title: title.into(), name_heading: heading.into(), rows, left_out }
}

fn sites(report: &Report, sum: &Figures) -> Grid {
    let Report { catalog, totals, .. } = report;
    let gc_accuracy = totals.metric_accuracy(catalog, Metric::Pause);
    grid(report, ["sites", "Allocation sites", "site"], &report.sites(), |&(site, total)| {
        let (stack, accuracy) = (catalog[site].stack, totals.accuracy(catalog, site));
        let triggered = totals.triggered_by(catalog, site).collections;
        let mut cells = vec![
            Cell::new("bytes", accuracy, total.bytes, bytes),
            Cell::new("per second", accuracy, totals.per_second(total.bytes) as u64, bytes),
            Cell::new("calls", accuracy, total.calls, show::whole),
            Cell::new(
                "mean size",
                accuracy.min(Accuracy::Estimate),
                total.bytes / total.calls.max(1),
                bytes,
            ),
            Cell::new("collections", gc_accuracy, triggered, show::whole),
        ];
        if report.header.leaks {
            cells.push(Cell::new("live", accuracy, total.live_bytes, bytes));
            cells.push(Cell::new("peak", accuracy, total.peak_bytes, bytes));
            cells.push(Cell::new("short-lived", accuracy, total.short_lived, show::whole));
        }
        let rounded = if total.rounded { ", in heap bytes" } else { "" };
        Row {
            share: share(total.bytes, sum.bytes),
            cells,
            details: words::stack_lines(catalog, stack).collect(),
            histogram: Some(Histogram::of_sizes(&total.sizes, accuracy)),
            ..named(catalog.culprit(stack), Some(words::call(catalog, site) + rounded))
        }
    })
}

/// By function unless another grouping was chosen, since the sites are the stacks already.
fn groups(report: &Report, sum: &Figures) -> Grid {
    let metric = report.options.metric;
    let by = Some(report.options.group_by)
        .filter(|&by| by != GroupBy::Stack)
        .unwrap_or(GroupBy::Function);
    let mut groups = report.totals.grouped(report.catalog, by, metric);
    groups.retain(|group| group.total.get(metric) > 0);
    let cell = |heading, figures: &Figures| Cell {
        heading,
        text: words::figure(figures, metric),
        order: figures.get(metric),
    };
    let grid = grid(report, ["groups", "", ""], &groups, |group| Row {
        share: share(group.own.get(metric), sum.get(metric)),
        cells: vec![cell("self", &group.own), cell("total", &group.total)],
        ..named(&group.frame, None)
    });
    Grid { title: words::ranking_title(metric, by), name_heading: words::typed(by), ..grid }
}

fn collectors(report: &Report) -> Grid {
    let Report { catalog, totals, .. } = report;
    let names = ["collections", "Collections", "collector"];
    grid(report, names, &report.collectors(), |&(pid, runtime, total)| Row {
        name: catalog[runtime].name.to_string(),
        remark: format!("pid {pid}"),
        share: share(total.pause_ns, totals.duration_ns).min(1.0),
        cells: vec![
            Cell::new("count", total.accuracy, total.collections, show::whole),
            Cell::new("paused", total.accuracy, total.pause_ns, show::duration),
            Cell::new("p50", Accuracy::Exact, total.pause_at_ns(0.5), show::duration),
            Cell::new("p99", Accuracy::Exact, total.pause_at_ns(0.99), show::duration),
            Cell::new("longest", Accuracy::Exact, total.longest_pause_ns, show::duration),
        ],
        details: words::collector_lines(total).collect(),
        histogram: None,
    })
}

fn lookups(report: &Report, sum: &Figures) -> Grid {
    let Report { catalog, totals, .. } = report;
    grid(report, ["lookups", "Lookups", "caller"], &report.lookups(), |&(site, total)| {
        let (stack, accuracy) = (catalog[site].stack, totals.accuracy(catalog, site));
        let [p50, p99] = total.latencies_ns.quantiles([0.5, 0.99]);
        let keys = words::distinct_keys(total, accuracy);
        let key_lines = report.key_lines(total).into_iter().map(|key| format!("key {key}"));
        Row {
            share: share(total.total_ns, sum.lookup_ns),
            cells: vec![
                Cell::new("time", accuracy, total.total_ns, show::duration),
                Cell::new("calls", accuracy, total.calls, show::whole),
                Cell::new("p50", Accuracy::Exact, p50, show::duration),
                Cell::new("p99", Accuracy::Exact, p99, show::duration),
                Cell { heading: "distinct keys", text: keys, order: total.keys.len() as u64 },
            ],
            details: words::stack_lines(catalog, stack).chain(key_lines).collect(),
            histogram: Some(Histogram::of_latencies(&total.latencies_ns, accuracy)),
            ..named(catalog.culprit(stack), Some(words::call(catalog, site)))
        }
    })
}
