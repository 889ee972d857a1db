//! Timelines and histograms, as shapes for the template.

use std::{collections::BTreeMap, ops::Range};

use crate::{
    profile::{Accuracy, Distribution, Load, Metric, SECOND_NS, Selection, Series, TimeSpan},
    report::Report,
    show,
};

/// Drawn in a box of 100 by 100.
pub struct Chart {
    pub title: &'static str,
    pub peak: String,
    pub path: String,
    /// One for each span of time, and one for each finding.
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

type Plot = (&'static str, Series, Option<Metric>, fn(f64) -> String);

const PLOTS: [Plot; 7] = [
    ("Allocation", Series::BytesPerSecond, Some(Metric::Bytes), |rate| show::bytes(rate) + "/s"),
    ("Time paused", Series::PauseShare, Some(Metric::Pause), show::percent),
    ("Time in lookups", Series::LookupShare, Some(Metric::Lookup), show::percent),
    ("Live bytes", Series::LiveBytes, Some(Metric::Live), show::bytes),
    ("Heap in use", Series::UsedBytes, None, show::bytes),
    ("Heap size", Series::HeapBytes, None, show::bytes),
    ("Resident memory", Series::RssBytes, None, show::bytes),
];

/// The one of the page's metric is first. Leaves out a series that is zero throughout.
pub fn timelines(report: &Report) -> Vec<Chart> {
    let (loads, mut plots) = (evened(report), PLOTS);
    plots.sort_by_key(|&(_, _, metric, _)| metric != Some(report.options.metric));
    plots.iter().filter_map(|plot| chart(report, &loads, plot)).collect()
}

/// A capture's last tick may be a sliver that a whole pause ends in, so it joins the one before.
fn evened(report: &Report) -> Vec<Load> {
    let length_ns = |load: &Load| load.range_ns().end - load.range_ns().start;
    let mut loads = Vec::<Load>::new();
    for load in report.timeline.iter().filter(|load| !load.range_ns().is_empty()) {
        match loads.last_mut().filter(|last| length_ns(load) < length_ns(last) / 2) {
            Some(last) if length_ns(load) < SECOND_NS => last.merge((**load).clone()),
            _ => loads.push((**load).clone()),
        }
    }
    loads
}

/// Each span of time with its mean rate, or with its largest size.
fn values(loads: &[Load], series: Series) -> Vec<(Range<u64>, f64)> {
    let (all, mut last) = (Selection::default(), 0.0);
    Vec::from_iter(loads.iter().map(|load| {
        last = match series {
            // A process's heap can't be read in the tick in which it ends.
            Series::HeapBytes | Series::UsedBytes
                if load.peak(series) == 0.0 && load.peak(Series::RssBytes) > 0.0 =>
            {
                last
            }
            _ if series.is_level() => load.peak(series),
            // Processes pause side by side, and a long pause is booked where it ends.
            Series::PauseShare => load.highest_mean(series, &all).min(1.0),
            _ => load.mean(series, &all),
        };
        (load.range_ns(), last)
    }))
}

fn chart(report: &Report, loads: &[Load], &(title, series, metric, text): &Plot) -> Option<Chart> {
    let values = values(loads, series);
    let (start_ns, end_ns) = (values.first()?.0.start, values.last()?.0.end);
    let peak = values.iter().map(|&(_, value)| value).reduce(f64::max).filter(|&it| it > 0.0)?;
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
    let outline = values.iter().map(|(range_ns, value)| {
        format!("V{:.1}H{:.2}", 100.0 - 94.0 * value / ceiling, x(range_ns.end))
    });
    let steps = values.iter().map(|(range_ns, value)| {
        let text = format!("{} at {}", figure(*value), show::clock(range_ns.start));
        span(range_ns.start, range_ns.end, text)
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
        Histogram::new("Collection pauses", &pauses.collect(), gc.accuracy(), show::duration),
        Histogram::of_latencies(&latencies_ns, totals.metric_accuracy(catalog, Metric::Lookup)),
    ];
    histograms.retain(|histogram| !histogram.bars.is_empty());
    histograms
}
