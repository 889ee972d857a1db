//! Bars, sparklines, histograms and area charts, in eighths of a character.

use ratatui::{
    buffer::Buffer,
    layout::Rect,
    style::{Color, Style},
    text::{Line, Span},
};

use super::text;
use crate::{show, tui::theme};

const RISING: [&str; 9] = [" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"];

/// Anything above nothing shows.
fn steps(share: f64, most: usize) -> usize {
    ((share * most as f64).round() as usize).max(usize::from(share > 0.0)).min(most)
}

/// Thin, so that the bars of neighbouring rows stay apart.
pub fn bar(share: f64, width: u16, style: Style) -> Span<'static> {
    let halves = steps(share, usize::from(width) * 2);
    Span::styled(format!("{}{}", "━".repeat(halves / 2), "╸".repeat(halves % 2)), style)
}

/// A bar that is hotter the longer it is.
pub fn share_bar(share: f64, width: u16) -> Line<'static> {
    bar(share, width, theme::heat(share)).into()
}

pub fn peak(values: &[Option<f64>]) -> f64 {
    values.iter().flatten().copied().fold(0.0, f64::max)
}

pub fn sparkline(values: &[Option<f64>]) -> Line<'static> {
    let peak = peak(values).max(f64::MIN_POSITIVE);
    let levels = values.iter().map(|value| RISING[steps(value.unwrap_or(0.0) / peak, 6)]);
    Span::styled(levels.collect::<String>(), theme::TEAL).into()
}

/// One value a column, up to `top`. A column that was watched and is zero shows a faint floor.
pub fn area(
    buffer: &mut Buffer,
    area: Rect,
    values: &[Option<f64>],
    top: f64,
    colour: impl Fn(usize) -> Color,
) {
    for (index, (value, column)) in values.iter().zip(area.columns()).enumerate() {
        let Some(value) = value else { continue };
        let eighths = steps(value / top.max(f64::MIN_POSITIVE), usize::from(area.height) * 8);
        let colour = if eighths == 0 { theme::GREY } else { colour(index) };
        for (level, y) in (column.top()..column.bottom()).rev().enumerate() {
            let filled = eighths.max(1).saturating_sub(level * 8).min(8);
            buffer[(column.x, y)].set_symbol(RISING[filled]).set_fg(colour);
        }
    }
}

/// One line for each run of values, from pairs of value and count in ascending order. Where the
/// values are too many for the area, runs are powers of two, or of four, and so on.
pub fn histogram(buffer: &mut Buffer, area: Rect, pairs: &[(u64, u64)], name: fn(u64) -> String) {
    let runs_by = |run_of: &dyn Fn(u64) -> u64| {
        let runs = pairs.chunk_by(|a, b| run_of(a.0) == run_of(b.0));
        let sum = |run: &[(u64, u64)]| run.iter().map(|&(_, count)| count as f64).sum::<f64>();
        runs.map(|run| (run[0].0, run[run.len() - 1].0, sum(run))).collect::<Vec<_>>()
    };
    let mut runs = runs_by(&|value| value);
    for runs_an_octave in [32.0, 16.0, 8.0, 4.0, 2.0, 1.0, 0.5, 0.25, 0.125, 0.0] {
        if runs.len() > usize::from(area.height.min(16)) {
            runs = runs_by(&|value| ((value.max(1) as f64).log2() * runs_an_octave) as u64);
        }
    }
    let label = |&(low, high, _): &(u64, u64, f64)| match (name(low), name(high)) {
        (low, high) if low == high => low,
        (low, high) => format!("{low}–{high}"),
    };
    let labels: Vec<String> = runs.iter().map(label).collect();
    let label_width = labels.iter().map(|label| label.chars().count()).max().unwrap_or(0);
    let all: f64 = runs.iter().map(|run| run.2).sum();
    let most = runs.iter().map(|run| run.2).fold(1.0, f64::max);
    let lines = runs.iter().zip(labels).map(|(&(_, _, count), label)| {
        let room = area.width.saturating_sub(label_width as u16 + 7);
        Line::from(vec![
            text::plain(format!("{label:>label_width$} ")),
            text::faint(format!("{:>5} ", show::percent(count / all.max(1.0)))),
            bar(count / most, room, theme::BLUE.into()),
        ])
    });
    super::lines(buffer, area, lines);
}
