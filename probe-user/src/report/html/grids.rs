//! The page's sortable tables.

use std::collections::BTreeMap;

use super::{
    charts::Histogram,
    sites::{Twins, twins},
};
use crate::{
    profile::{
        Accuracy, CollectorTotal, Distribution, Figures, Frame, GroupBy, LookupTotal, Metric,
        SiteTotal,
    },
    report::{
        Report,
        words::{self, Fold},
    },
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
    pub details: Vec<Fold>,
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
    let mut grids = vec![
        keepers(report, &sum),
        sites(report, &sum),
        groups(report, &sum),
        collectors(report),
        lookups(report, &sum),
    ];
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

/// What its sites add up to.
fn sum_of(report: &Report, twins: &Twins, figure: fn(&SiteTotal) -> u64) -> u64 {
    twins.sites.iter().map(|site| figure(&report.totals.sites[site])).fold(0, u64::saturating_add)
}

fn live_accuracy(Report { catalog, totals, .. }: &Report, twins: &Twins) -> Accuracy {
    Accuracy::common(twins.sites.iter().filter_map(|&site| totals.live_accuracy(catalog, site)))
}

fn site_row(report: &Report, twins: &Twins, suffix: &str) -> Row {
    let (catalog, stack) = (report.catalog, report.catalog[twins.sites[0]].stack);
    Row {
        details: words::folded_lines(catalog, stack).collect(),
        ..named(catalog.culprit(stack), Some(twins.remark.clone() + suffix))
    }
}

fn sites(report: &Report, sum: &Figures) -> Grid {
    let Report { catalog, totals, .. } = report;
    let gc_accuracy = totals.metric_accuracy(catalog, Metric::Pause);
    let rows = twins(catalog, report.sites().into_iter().map(|(site, _)| site));
    grid(report, ["sites", "Allocation sites", "site"], &rows, |twins| {
        let accuracy = totals.accuracy_of_sum(catalog, twins.sites.iter().copied());
        let total = |figure| sum_of(report, twins, figure);
        let (allocated, calls) = (total(|it| it.bytes), total(|it| it.calls));
        let stacks = BTreeMap::from_iter(twins.sites.iter().map(|&it| (catalog[it].stack, it)));
        let triggered = stacks.values().map(|&it| totals.triggered_by(catalog, it).collections);
        let mut cells = vec![
            Cell::new("bytes", accuracy, allocated, bytes),
            Cell::new("per second", accuracy, totals.per_second(allocated) as u64, bytes),
            Cell::new("calls", accuracy, calls, show::whole),
            Cell::new("mean size", Accuracy::derived([accuracy]), allocated / calls.max(1), bytes),
            Cell::new(
                "collections",
                gc_accuracy,
                triggered.fold(0, u64::saturating_add),
                show::whole,
            ),
        ];
        if report.has_live() {
            cells.push(Cell::new(
                "live",
                live_accuracy(report, twins),
                total(|it| it.live_bytes),
                bytes,
            ));
        }
        if report.header.leaks {
            // Two sites need not peak at once.
            let peaks = twins.sites.iter().map(|site| totals.sites[site].peak_bytes);
            let of_peak =
                if twins.sites.len() > 1 { Accuracy::Estimate } else { accuracy.of_live_bytes() };
            cells.push(Cell::new("peak", of_peak, peaks.fold(0, u64::saturating_add), bytes));
            cells.push(Cell::new("short-lived", accuracy, total(|it| it.short_lived), show::whole));
        }
        let mut sizes = Distribution::default();
        twins.sites.iter().for_each(|site| sizes.merge(&totals.sites[site].sizes));
        let rounded = if total(|it| it.rounded.into()) > 0 { ", in heap bytes" } else { "" };
        Row {
            share: share(allocated, sum.bytes),
            cells,
            histogram: Some(Histogram::of_sizes(&sizes, accuracy)),
            ..site_row(report, twins, rounded)
        }
    })
}

fn keepers(report: &Report, sum: &Figures) -> Grid {
    let Report { catalog, totals, .. } = report;
    let rows = twins(catalog, report.keepers().into_iter().map(|(site, ..)| site));
    grid(
        report,
        ["live", "Allocated during the capture, and still there", "site"],
        &rows,
        |twins| {
            let (total, accuracy) =
                (|figure| sum_of(report, twins, figure), live_accuracy(report, twins));
            let of_bytes = totals.accuracy_of_sum(catalog, twins.sites.iter().copied());
            Row {
                share: share(total(|it| it.live_bytes), sum.live_bytes),
                cells: vec![
                    Cell::new("live", accuracy, total(|it| it.live_bytes), bytes),
                    Cell::new("blocks", accuracy, total(|it| it.live_blocks), show::whole),
                    Cell::new("allocated", of_bytes, total(|it| it.bytes), bytes),
                ],
                ..site_row(report, twins, "")
            }
        },
    )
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

pub fn paused_share(report: &Report, total: &CollectorTotal) -> f64 {
    show::ratio(total.pause_ns, report.totals.duration_ns).min(1.0)
}

fn collectors(report: &Report) -> Grid {
    let catalog = report.catalog;
    let names = ["collections", "Collections", "collector"];
    grid(report, names, &report.collectors(), |&(pid, runtime, total)| Row {
        name: catalog[runtime].name.to_string(),
        remark: format!("pid {pid}"),
        share: paused_share(report, total) as f32,
        cells: vec![
            Cell::new("count", total.accuracy(), total.collections, show::whole),
            Cell::new("paused", total.accuracy(), total.pause_ns, show::duration),
            Cell::new(
                "p50",
                Accuracy::derived([total.accuracy()]),
                total.pause_at_ns(0.5),
                show::duration,
            ),
            Cell::new(
                "p99",
                Accuracy::derived([total.accuracy()]),
                total.pause_at_ns(0.99),
                show::duration,
            ),
            Cell::new("longest", total.accuracy(), total.longest_pause_ns, show::duration),
        ],
        details: words::collector_lines(total).map(Fold::from).collect(),
        histogram: None,
    })
}

fn lookups(report: &Report, sum: &Figures) -> Grid {
    let Report { catalog, totals, .. } = report;
    let rows = twins(catalog, report.lookups().into_iter().map(|(site, _)| site));
    grid(report, ["lookups", "Lookups", "caller"], &rows, |twins| {
        let accuracy = totals.accuracy_of_sum(catalog, twins.sites.iter().copied());
        let total = &mut LookupTotal::default();
        twins.sites.iter().for_each(|site| total.merge(&totals.lookups[site]));
        let [p50, p99] = total.latencies_ns.quantiles([0.5, 0.99]);
        let keys = words::distinct_keys(total, accuracy);
        let mut row = site_row(report, twins, "");
        row.details.extend(report.key_lines(total).iter().map(|key| format!("key {key}").into()));
        Row {
            share: share(total.total_ns, sum.lookup_ns),
            cells: vec![
                Cell::new("time", accuracy, total.total_ns, show::duration),
                Cell::new("calls", accuracy, total.calls, show::whole),
                Cell::new("p50", Accuracy::derived([accuracy]), p50, show::duration),
                Cell::new("p99", Accuracy::derived([accuracy]), p99, show::duration),
                Cell { heading: "distinct keys", text: keys, order: total.keys.len() as u64 },
            ],
            histogram: Some(Histogram::of_latencies(&total.latencies_ns, accuracy)),
            ..row
        }
    })
}
