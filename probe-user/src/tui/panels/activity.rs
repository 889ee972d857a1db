//! Where the CPU goes: to the program, the allocator, each phase of the collector, and lookups.

use std::cmp::Reverse;

use ratatui::{buffer::Buffer, layout::Rect, style::Color, text::Line};

use super::Scene;
use crate::{
    profile::{Accuracy, Activity},
    show,
    tui::{
        theme,
        widgets::{self, text},
    },
};

const COLLECTOR_COLOURS: [Color; 3] = [theme::RED, theme::AMBER, Color::Indexed(131)];

/// In a box with a bar; or on one line, where that is all the area has.
pub fn draw(buffer: &mut Buffer, area: Rect, scene: &Scene) {
    let mut parts: Vec<_> = scene.figures.totals.cpu_by_activity_ns.iter().collect();
    parts.sort_by_key(|&(_, &ns)| Reverse(ns));
    let whole_ns = parts.iter().fold(0, |sum: u64, &(_, &ns)| sum.saturating_add(ns));
    let inside = match area.height {
        ..=1 => area,
        _ => widgets::titled(buffer, area, "Where the CPU goes", ""),
    };
    let (mut bar, mut legend) = (Line::default(), Line::default());
    if area.height <= 1 {
        legend.push_span(text::strong("  CPU  "));
    }
    let (mut phases, mut share_so_far) = (COLLECTOR_COLOURS.into_iter().cycle(), 0.0);
    for (activity, &ns) in parts {
        let (name, colour) = match activity {
            Activity::Program => ("program".into(), theme::GREEN),
            Activity::Allocator => ("allocator".into(), theme::BLUE),
            Activity::Lookup => ("lookups".into(), theme::PURPLE),
            Activity::Collector(phase) => (
                phase.as_ref().map_or("collector".into(), |phase| format!("GC {phase}")),
                phases.next().unwrap_or(theme::RED),
            ),
        };
        let share = show::ratio(ns, whole_ns);
        share_so_far += share;
        let end = (share_so_far * f64::from(inside.width)).round() as usize;
        bar.push_span(text::styled("▆".repeat(end.saturating_sub(bar.width())), colour.into()));
        let entry = Line::from(vec![
            text::styled("■ ", colour.into()),
            text::plain(name),
            text::strong(format!(" {}  ", text::share(Accuracy::Estimate, share))),
        ]);
        if legend.width() + entry.width() <= inside.width.into() {
            legend.extend(entry);
        }
    }
    widgets::lines(buffer, inside, (area.height > 1).then_some(bar).into_iter().chain([legend]));
}
