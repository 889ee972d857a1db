//! A flame graph as an SVG that zooms and searches in a browser.

use std::{collections::BTreeMap, io::Write};

use anyhow::{Result, ensure};
use inferno::flamegraph::{
    self,
    color::{BackgroundColor, BasicPalette, Palette},
};

use super::{Report, folded, words};
use crate::show;

pub fn write(report: &Report, out: &mut dyn Write) -> Result<()> {
    let (metric, sum) = (report.options.metric, report.sum());
    let accuracy = sum.accuracy(metric).label();
    let mut remarks = vec![format!(
        "{} in {} ({accuracy})",
        words::figure(&sum, metric),
        show::duration(report.totals.duration_ns)
    )];
    remarks.extend(report.caveats());
    let title = format!("{}: {}", words::metric_title(metric), report.header.target);
    let unit = format!("{}, {accuracy}", words::metric_unit(metric));
    let lines = stacks(report).into_iter().map(|(stack, weight)| format!("{stack} {weight}"));
    draw(options(&title, &remarks, unit), sum.get(metric), lines.collect(), out)
}

/// Folded stacks, whatever their accuracy.
pub fn stacks(report: &Report) -> BTreeMap<String, u64> {
    folded::summed(folded::fold(report).into_iter().map(|((_, stack), weight)| (stack, weight)))
}

pub fn options(title: &str, remarks: &[String], unit: String) -> flamegraph::Options<'static> {
    let fitted = |text: &str, most: usize| {
        let text = show::text(text);
        text.char_indices()
            .nth(most)
            .map_or(text.to_string(), |(end, _)| format!("{}…", &text[..end]))
    };
    let mut options = flamegraph::Options::default();
    options.title = fitted(title, 90);
    options.subtitle = Some(fitted(&remarks.join("; "), 160));
    options.count_name = unit;
    options.deterministic = true;
    options.colors = Palette::Basic(BasicPalette::Orange);
    options.bgcolors = Some(BackgroundColor::Grey);
    options.min_width = 0.05;
    options.text_truncate_direction = flamegraph::TextTruncateDirection::Right;
    options
}

/// `width` is the sum of the weights that give the frames their widths.
pub fn draw(
    mut options: flamegraph::Options,
    width: u64,
    lines: Vec<String>,
    out: &mut dyn Write,
) -> Result<()> {
    ensure!(width > 0, "there is nothing to draw; try another --metric or a wider selection");
    ensure!(i64::try_from(width).is_ok(), "the figures are too large to draw");
    Ok(flamegraph::from_lines(&mut options, lines.iter().map(String::as_str), out)?)
}
