//! Charts over one time axis, with storms marked.

use std::ops::Range;

use ratatui::{buffer::Buffer, layout::Rect, style::Color, text::Line};

use super::Scene;
use crate::{
    diagnose::{Finding, Kind},
    profile::{Accuracy, Metric, Series},
    show,
    tui::{
        theme,
        widgets::{self, chart, text},
    },
};

const LABEL_WIDTH: u16 = 24;
const PEAK_WIDTH: u16 = 18;
/// A share below this is not drawn at full height, however small its peak.
const LEAST_TOP_SHARE: f64 = 0.25;

struct Strip {
    series: Series,
    label: &'static str,
    colour: Color,
    /// The findings during which it turns red.
    storm: Option<Kind>,
}

const fn strip(series: Series, label: &'static str, colour: Color, storm: Option<Kind>) -> Strip {
    Strip { series, label, colour, storm }
}

/// The more telling first: the last are dropped on a low screen.
const STRIPS: [Strip; 7] = [
    strip(Series::BytesPerSecond, "Allocation", theme::BLUE, Some(Kind::AllocationStorm)),
    strip(Series::PauseShare, "Collecting", theme::AMBER, Some(Kind::GcThrash)),
    strip(Series::LookupShare, "Lookups", theme::PURPLE, Some(Kind::LookupStorm)),
    strip(Series::UsedBytes, "Heap in use", theme::GREEN, Some(Kind::Leak)),
    strip(Series::HeapBytes, "Heap size", theme::GREEN, Some(Kind::Leak)),
    strip(Series::RssBytes, "RSS", theme::TEAL, Some(Kind::Leak)),
    strip(Series::CpuShare, "CPU", theme::GREY, None),
];

pub fn draw(buffer: &mut Buffer, area: Rect, scene: &Scene, findings: &[Finding]) {
    let inside = widgets::titled(buffer, area, "Timeline", "");
    let peak_width = if inside.width >= 100 { PEAK_WIDTH } else { 0 };
    let width = inside.width.saturating_sub(LABEL_WIDTH + peak_width);
    if width == 0 || inside.is_empty() {
        return;
    }
    let plot = Rect { x: inside.x + LABEL_WIDTH, width, ..inside };
    let (scope, timeline) = (&scene.query.scope, &scene.store.timeline);
    let (range_ns, who) = (scope.period.chart_range_ns(scene.store), scope.who());
    let values = |strip: &Strip| {
        timeline.resample(&range_ns, width.into(), |load| match strip.series {
            // Processes pause side by side, so their shares of the time don't add up.
            Series::PauseShare => load.highest_mean(strip.series, &who).min(1.0),
            series => load.mean(series, &who),
        })
    };
    let strips: Vec<_> = (STRIPS.iter().map(|strip| (strip, values(strip))))
        .filter(|(strip, values)| is_worth_a_row(scene, strip.series, chart::peak(values)))
        .take(inside.height.into())
        .collect();
    let storms: Vec<_> = findings.iter().map(|f| (f, columns_of(f, &range_ns, width))).collect();
    let weights: Vec<u16> = strips.iter().map(|(strip, _)| weight(strip, findings)).collect();
    let mut y = inside.y;
    for ((strip, values), height) in strips.iter().zip(heights(&weights, inside.height)) {
        let is_stormy = |column: usize| {
            (storms.iter())
                .any(|(f, at)| Some(f.kind) == strip.storm && at.contains(&(column as u16)))
        };
        let peak = chart::peak(values);
        let colour = |column| if is_stormy(column) { theme::RED } else { strip.colour };
        // The room above the peak keeps neighbouring strips apart.
        let top = top_of(strip.series, peak) / (1.0 - 0.25 / f64::from(height).sqrt());
        chart::area(buffer, Rect { y, height, ..plot }, values, top, colour);
        let row = Rect { y: y + height - 1, height: 1, ..inside };
        let name = text::styled(strip.label, theme::STRONG.fg(strip.colour)).into();
        let label =
            text::spread(name, text::strong(now(scene, strip.series)).into(), LABEL_WIDTH - 1);
        widgets::lines(buffer, row, [label]);
        let loads = timeline.within(&range_ns).iter();
        let accuracy = Accuracy::derived(loads.map(|load| load.accuracy(strip.series)));
        let peak = format!(" peak {}", figure(strip.series, accuracy, peak));
        let beside = Rect { x: plot.right(), width: peak_width, ..row };
        widgets::lines(buffer, beside, [text::faint(peak).into()]);
        y += height;
    }
    mark_storms(buffer, Rect { y: area.y, height: 1, ..plot }, &storms);
    mark_times(buffer, Rect { y: area.bottom() - 1, height: 1, ..plot }, &range_ns);
}

/// Levels hardly move, and need less height than rates unless they are the problem.
fn weight(strip: &Strip, findings: &[Finding]) -> u16 {
    match strip.series {
        Series::BytesPerSecond | Series::PauseShare | Series::LookupShare => 3,
        _ if findings.iter().any(|finding| Some(finding.kind) == strip.storm) => 3,
        _ => 1,
    }
}

/// One row each, and the rest in proportion to the weights.
fn heights(weights: &[u16], rows: u16) -> Vec<u16> {
    let mut heights = vec![1; weights.len()];
    for _ in weights.len() as u16..rows {
        let neediest = (0..weights.len()).min_by_key(|&at| (heights[at] + 1) * 6 / weights[at]);
        neediest.into_iter().for_each(|at| heights[at] += 1);
    }
    heights
}

fn is_worth_a_row(scene: &Scene, series: Series, peak: f64) -> bool {
    match series {
        Series::PauseShare => peak > 0.0 || !scene.figures.totals.collectors.is_empty(),
        Series::LookupShare => peak >= 0.005,
        Series::HeapBytes | Series::UsedBytes => peak > 0.0,
        _ => true,
    }
}

fn top_of(series: Series, peak: f64) -> f64 {
    match series {
        Series::PauseShare | Series::LookupShare => peak.max(LEAST_TOP_SHARE),
        Series::CpuShare => peak.max(1.0),
        _ => peak,
    }
}

/// Sizes and CPU time are the kernel's or the runtime's own account, and never sampled.
fn figure(series: Series, accuracy: Accuracy, value: f64) -> String {
    match series {
        Series::BytesPerSecond => show::marked(accuracy, show::bytes(value) + "/s"),
        Series::PauseShare | Series::LookupShare => text::share(accuracy, value),
        Series::CpuShare => show::percent(value),
        Series::HeapBytes | Series::UsedBytes | Series::RssBytes | Series::LiveBytes => {
            show::bytes(value)
        }
    }
}

/// Rates are averages over the period, and sizes are as they were at its end.
fn now(scene: &Scene, series: Series) -> String {
    let (figures, totals) = (scene.figures, &scene.figures.totals);
    let rate = |metric| scene.per_second(figures.whole(metric));
    let (accuracy, value) = match series {
        Series::BytesPerSecond => (figures.accuracy(Metric::Bytes), rate(Metric::Bytes)),
        Series::PauseShare => (figures.gc.accuracy(), figures.pause_share),
        Series::LookupShare => (figures.accuracy(Metric::Lookup), rate(Metric::Lookup) / 1e9),
        Series::CpuShare => {
            let by_process = totals.processes.values().map(|p| scene.per_second(p.cpu_ns) / 1e9);
            (Accuracy::Exact, by_process.fold(0.0, |sum, share| sum + share))
        }
        Series::HeapBytes | Series::UsedBytes | Series::RssBytes | Series::LiveBytes => {
            let loads = scene.store.timeline.within(&figures.range_ns).iter().rev();
            let mut sizes = loads.map(|load| load.mean(series, &scene.query.scope.who()));
            (Accuracy::Exact, sizes.find(|&size| size > 0.0).unwrap_or(0.0))
        }
    };
    show::marked(accuracy, figure(series, Accuracy::Exact, value))
}

fn column_at(ns: u64, range_ns: &Range<u64>, width: u16) -> f64 {
    let since_ns = ns.clamp(range_ns.start, range_ns.end) - range_ns.start;
    show::ratio(since_ns, range_ns.end - range_ns.start) * f64::from(width)
}

fn columns_of(finding: &Finding, range_ns: &Range<u64>, width: u16) -> Range<u16> {
    let end = column_at(finding.ended_ns.unwrap_or(u64::MAX), range_ns, width);
    column_at(finding.began_ns, range_ns, width) as u16..end.ceil() as u16
}

/// The worst is drawn last, over the others.
fn mark_storms(buffer: &mut Buffer, border: Rect, storms: &[(&Finding, Range<u16>)]) {
    for (finding, columns) in storms.iter().rev() {
        let (length, title) = (columns.len(), format!(" {} ", finding.title));
        let title = if title.len() + 2 <= length { &title } else { "" };
        let band = text::styled(format!("{title:━^length$}"), theme::STRONG.fg(theme::RED));
        let place = Rect { x: border.x + columns.start, width: length as u16, ..border };
        widgets::lines(buffer, place.intersection(border), [band.into()]);
    }
}

/// Round times, each after a mark at its column.
fn mark_times(buffer: &mut Buffer, border: Rect, range_ns: &Range<u64>) {
    const STEPS_S: [u64; 14] = [1, 2, 5, 10, 15, 30, 60, 120, 300, 900, 1800, 3600, 21_600, 86_400];
    let least_ns = (range_ns.end - range_ns.start) / u64::from(border.width / 12).max(1);
    let mut steps_ns = STEPS_S.iter().map(|seconds| seconds * 1_000_000_000);
    let step_ns = steps_ns.find(|&step_ns| step_ns >= least_ns).unwrap_or(least_ns);
    for step in range_ns.start.div_ceil(step_ns)..=range_ns.end / step_ns {
        let label = Line::from(text::faint(format!("┴ {} ", show::clock(step * step_ns))));
        let x = border.x + column_at(step * step_ns, range_ns, border.width) as u16;
        if usize::from(x) + label.width() <= border.right().into() {
            buffer.set_line(x, border.y, &label, border.width);
        }
    }
}
