//! One page that works offline: this folder's template, style and script around the figures.

mod charts;
mod flame;
mod grids;
mod sites;

use std::{fmt, io::Write};

use anyhow::Result;
use askama::{
    Template,
    filters::{Escaper, Html},
};

use self::{
    charts::{Chart, Histogram},
    grids::Grid,
};
use super::{
    Report,
    annotate::{self, Line, Listing},
    memory::Account,
    words::{self},
};
use crate::{profile::Metric, show};

const USUAL_FUNCTIONS: usize = 8;
/// The figures beside a line of source.
const LINE_METRICS: [(&str, Metric); 6] = [
    ("bytes", Metric::Bytes),
    ("calls", Metric::Calls),
    ("live", Metric::Live),
    ("pause", Metric::Pause),
    ("lookup", Metric::Lookup),
    ("CPU", Metric::Cpu),
];

/// Every value in the template passes through this; see `askama.toml`.
#[derive(Clone, Copy)]
struct PlainText;

impl Escaper for PlainText {
    fn write_escaped_str<W: fmt::Write>(&self, out: W, text: &str) -> fmt::Result {
        Html.write_escaped_str(out, &show::text(text))
    }
}

#[derive(Template)]
#[template(path = "page.html")]
struct Page<'a> {
    report: &'a Report<'a>,
    tiles: Vec<Tile>,
    charts: Vec<Chart>,
    /// JSON that is safe inside a script element.
    flames: Option<String>,
    accounts: Vec<Account>,
    grids: Vec<Grid>,
    histograms: Vec<Histogram>,
    listings: Vec<Listing>,
}

struct Tile {
    label: &'static str,
    figure: String,
    remark: String,
}

pub fn write(report: &Report, out: &mut dyn Write) -> Result<()> {
    let functions = annotate::heaviest(report);
    let functions = report.top(&functions, usize::MAX);
    let mut listings =
        annotate::listings(report, &functions[..functions.len().min(USUAL_FUNCTIONS)]);
    listings.retain(|listing| listing.file.is_some());
    let page = Page {
        report,
        tiles: tiles(report),
        charts: charts::timelines(report),
        flames: flame::data(report),
        accounts: report.accounts(),
        grids: grids::all(report),
        histograms: charts::histograms(report),
        listings,
    };
    Ok(out.write_all(page.render()?.as_bytes())?)
}

fn tiles(report: &Report) -> Vec<Tile> {
    let (totals, sum, gc) = (report.totals, report.sum(), report.totals.gc());
    let allocated = |figure| show::marked(sum.accuracy(Metric::Bytes), figure);
    let paused = totals.collectors.values().map(|it| grids::paused_share(report, it));
    let mut tiles = vec![
        Tile {
            label: "Allocation",
            figure: allocated(show::bytes(totals.per_second(sum.bytes)) + "/s"),
            remark: format!(
                "{} in {} calls",
                allocated(show::bytes(sum.bytes as f64)),
                allocated(show::count(sum.calls as f64))
            ),
        },
        Tile {
            label: if totals.collectors.len() > 1 { "Time paused, at most" } else { "Time paused" },
            figure: show::marked(gc.accuracy(), show::percent(paused.fold(0.0, f64::max))),
            remark: format!(
                "{}, p99 {}",
                show::marked(gc.accuracy(), show::counted(gc.collections, "collection")),
                words::percentile(gc.accuracy(), gc.pause_at_ns(0.99))
            ),
        },
        Tile {
            label: "Time in lookups",
            figure: show::marked(
                sum.accuracy(Metric::Lookup),
                words::share(sum.lookup_ns, totals.duration_ns),
            ),
            remark: show::marked(sum.accuracy(Metric::Lookup), show::counted(sum.lookups, "call")),
        },
        Tile {
            label: "Cost of tracing",
            figure: format!("~{}", show::percent(totals.overhead_share())),
            remark: format!("{} lost", show::counted(totals.lost_events, "event")),
        },
    ];
    if let Some(largest) = totals.processes.values().max_by_key(|it| words::rss_bytes(it)) {
        let figure = show::bytes(words::rss_bytes(largest) as f64);
        let remark = format!("pid {}: {}", largest.pid, report.memory(largest));
        tiles.push(Tile { label: "Largest process", figure, remark });
    }
    if report.has_live() {
        let live = |figure| show::marked(sum.accuracy(Metric::Live), figure);
        let remark = live(show::counted(sum.live_blocks, "block"));
        let figure = live(show::bytes(sum.live_bytes as f64));
        tiles.insert(1, Tile { label: "Not yet freed", figure, remark });
    }
    tiles
}

impl Page<'_> {
    const STYLE: &'static str = include_str!("page.css");
    const SCRIPT: &'static str = include_str!("page.js");

    /// Those that any listed function has, so that the listings line up.
    fn line_metrics(&self) -> Vec<(&'static str, Metric)> {
        let is_used = |metric| self.listings.iter().any(|each| each.function.total.get(metric) > 0);
        LINE_METRICS.into_iter().filter(|&(_, metric)| is_used(metric)).collect()
    }

    fn line_cells(&self, line: &Line) -> Vec<(&'static str, String)> {
        let cell = |(heading, metric)| (heading, words::figure(&line.total, metric));
        self.line_metrics().into_iter().map(cell).collect()
    }

    /// A line's share of its function.
    fn heat(&self, listing: &Listing, line: &Line) -> String {
        let metric = self.report.options.metric;
        let whole = listing.function.total.get(metric).max(1);
        format!("{:.2}", line.total.get(metric) as f64 / whole as f64)
    }
}
