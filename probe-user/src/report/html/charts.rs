//! Timelines and histograms, as shapes for the template.

use std::collections::BTreeMap;

use crate::{
    profile::{Accuracy, Distribution, Metric},
    report::{Report, timeline::Point},
    show,
};

/// Drawn in a box of 100 by 100.
pub struct Chart {
    pub title: &'static str,
    pub peak: String,
    pub path: String,
    /// One for each point, and one for each finding.
    pub steps: Vec<Span>,
    pub storms: Vec<Span>,
    pub start: String,
    pub end: String,
}

pub struct Span {
    pub x: f32,
    pub width: f32,
    pub text: String,
}

type Series = (&'static str, Option<Metric>, fn(&Point) -> f64, fn(f64) -> String);

const SERIES: [Series; 5] = [
    (
        "Allocation",
        Some(Metric::Bytes),
        |at| at.bytes * 1e9 / at.length_ns,
        |rate| show::bytes(rate) + "/s",
    ),
    ("Time collecting", Some(Metric::Pause), |at| at.pause_ns / at.length_ns, show::percent),
    ("Time in lookups", Some(Metric::Lookup), |at| at.lookup_ns / at.length_ns, show::percent),
    ("Collected heap", None, |at| at.heap_bytes, show::bytes),
    ("Resident memory", None, |at| at.rss_bytes, show::bytes),
];

/// Leaves out a series that is zero throughout.
pub fn timelines(report: &Report) -> Vec<Chart> {
    let points = report.timeline.iter().flat_map(|timeline| &timeline.points);
    let points: Vec<_> = points.filter(|point| point.length_ns > 0.0).collect();
    SERIES.iter().filter_map(|series| chart(report, &points, series)).collect()
}

fn chart(
    report: &Report,
    points: &[&Point],
    &(title, metric, value, text): &Series,
) -> Option<Chart> {
    let end_of = |point: &Point| point.start_ns.saturating_add(point.length_ns as u64);
    let (start_ns, end_ns) = (points.first()?.start_ns, end_of(points.last()?));
    let peak =
        points.iter().map(|point| value(point)).reduce(f64::max).filter(|&peak| peak > 0.0)?;
    let is_share = matches!(metric, Some(Metric::Pause | Metric::Lookup));
    let ceiling = if is_share { peak.max(1.0) } else { peak };
    let accuracy = metric.map(|metric| report.totals.metric_accuracy(report.catalog, metric));
    let figure = |value| show::marked(accuracy.unwrap_or_default(), text(value));
    let x = |ns: u64| {
        let share =
            ns.saturating_sub(start_ns) as f32 / end_ns.saturating_sub(start_ns).max(1) as f32;
        share.min(1.0) * 100.0
    };
    let span = |from, to, text| Span { x: x(from), width: (x(to) - x(from)).max(0.0), text };
    let outline = points.iter().map(|point| {
        format!("V{:.1}H{:.2}", 100.0 - 94.0 * value(point) / ceiling, x(end_of(point)))
    });
    let steps = points.iter().map(|point| {
        let text = format!("{} at {}", figure(value(point)), show::clock(point.start_ns));
        span(point.start_ns, end_of(point), text)
    });
    let storms = (report.findings.iter())
        .map(|found| span(found.began_ns, found.ended_ns.unwrap_or(end_ns), found.title.into()));
    Some(Chart {
        title,
        peak: figure(peak),
        path: format!("M0 100{}V100", outline.collect::<String>()),
        steps: steps.collect(),
        storms: storms.collect(),
        start: show::clock(start_ns),
        end: show::clock(end_ns),
    })
}

pub struct Histogram {
    pub title: String,
    pub bars: Vec<Bar>,
}

pub struct Bar {
    pub range: String,
    pub count: String,
    /// Of the longest bar.
    pub percent: u32,
}

impl Histogram {
    pub fn of_sizes(sizes: &Distribution, accuracy: Accuracy) -> Self {
        Self::new("Request sizes", sizes, accuracy, |bytes| show::bytes(bytes as f64))
    }

    pub fn of_latencies(latencies_ns: &Distribution, accuracy: Accuracy) -> Self {
        Self::new("Lookup latencies", latencies_ns, accuracy, show::duration)
    }

    /// A bar for each power of two that has any values, or for each quarter of one in a narrow range.
    fn new(
        title: &str,
        values: &Distribution,
        accuracy: Accuracy,
        text: fn(u64) -> String,
    ) -> Self {
        let is_narrow = values.pairs().first().is_some_and(|&(least, _)| least >= values.max() / 8);
        let width =
            |value: u64| 1u64 << value.max(1).ilog2().saturating_sub(if is_narrow { 2 } else { 0 });
        let mut counts: BTreeMap<u64, f64> = BTreeMap::new();
        for &(value, count) in values.pairs() {
            *counts.entry(value - value % width(value)).or_default() += count as f64;
        }
        let most = counts.values().copied().fold(1.0, f64::max);
        let bars = counts.into_iter().map(|(floor, count)| Bar {
            range: format!("{} – {}", text(floor), text(floor.saturating_add(width(floor)))),
            count: show::count(count),
            percent: (count / most * 100.0).ceil() as u32,
        });
        let sampled = if accuracy == Accuracy::Exact { "" } else { ", as sampled" };
        Self { title: format!("{title}{sampled}"), bars: bars.collect() }
    }
}

pub fn histograms(report: &Report) -> Vec<Histogram> {
    let Report { catalog, totals, .. } = report;
    let (mut sizes, mut latencies_ns) = (Distribution::default(), Distribution::default());
    totals.sites.values().for_each(|site| sizes.merge(&site.sizes));
    totals.lookups.values().for_each(|site| latencies_ns.merge(&site.latencies_ns));
    let gc = totals.gc();
    let pauses = gc.pauses();
    let mut histograms = vec![
        Histogram::of_sizes(&sizes, totals.metric_accuracy(catalog, Metric::Calls)),
        Histogram::new("Collection pauses", &pauses.collect(), gc.accuracy, show::duration),
        Histogram::of_latencies(&latencies_ns, totals.metric_accuracy(catalog, Metric::Lookup)),
    ];
    histograms.retain(|histogram| !histogram.bars.is_empty());
    histograms
}
