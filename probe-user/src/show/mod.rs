//! Figures and names as people read them, the same in findings, the TUI and reports.

mod memory;

use std::{borrow::Cow, time::SystemTime};

pub use self::memory::*;
use crate::profile::{Accuracy, Frame, Limit, LimitKind, Metric};

/// Text from a target with everything that a terminal would act on written out as an escape.
pub fn text(untrusted: &str) -> Cow<'_, str> {
    let is_active = |c: char| {
        c.is_control()
            || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
    };
    if !untrusted.contains(is_active) {
        return Cow::Borrowed(untrusted);
    }
    let escaped = |c: char| if is_active(c) { c.escape_default().to_string() } else { c.into() };
    Cow::Owned(untrusted.chars().map(escaped).collect())
}

/// Three significant figures in the largest unit that keeps the value at 1 or more.
fn scaled(mut value: f64, step: f64, units: &[&str]) -> String {
    let mut unit = 0;
    // An empty sum is -0.
    value += 0.0;
    while value >= step - 0.5 && unit + 1 < units.len() {
        value /= step;
        unit += 1;
    }
    let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
    let number = format!("{value:.decimals$}");
    let number =
        if decimals > 0 { number.trim_end_matches('0').trim_end_matches('.') } else { &number };
    format!("{number}{}", units[unit])
}

/// `64 KiB`, `2.31 GiB`
pub fn bytes(bytes: f64) -> String {
    scaled(bytes, 1024.0, &[" B", " KiB", " MiB", " GiB", " TiB", " PiB", " EiB"])
}

/// `950`, `38.2k`, `1.5M`
pub fn count(count: f64) -> String {
    scaled(count, 1000.0, &["", "k", "M", "G", "T", "P", "E"])
}

/// `38,214`
pub fn whole(count: u64) -> String {
    indicatif::HumanCount(count).to_string()
}

/// `850 ns`, `6.1 ms`, `12 s`
pub fn duration(ns: u64) -> String {
    scaled(ns as f64, 1000.0, &[" ns", " µs", " ms", " s"])
}

/// `97%`, `1.2%`, from a share of 1.
pub fn percent(share: f64) -> String {
    let decimals = usize::from(share > 0.0 && share < 0.0995);
    format!("{:.decimals$}%", share * 100.0 + 0.0)
}

/// `20261225T150644Z`
pub fn time_in_file_name(time: SystemTime) -> String {
    humantime::format_rfc3339_seconds(time).to_string().replace(['-', ':'], "")
}

/// What stands before a figure that is not exact.
pub fn mark(accuracy: Accuracy) -> &'static str {
    match accuracy {
        Accuracy::Exact => "",
        Accuracy::Estimate => "~",
        Accuracy::AtLeast => "≥",
    }
}

pub fn marked(accuracy: Accuracy, figure: impl AsRef<str>) -> String {
    format!("{}{}", mark(accuracy), figure.as_ref())
}

/// The mark for a ratio of two counts. Two lower bounds give no bound, only an estimate.
pub fn share_mark(accuracy: Accuracy) -> &'static str {
    mark(Accuracy::derived([accuracy]))
}

pub fn ratio(part: u64, whole: u64) -> f64 {
    part as f64 / whole.max(1) as f64
}

/// `64 KiB`, `38.2k` or `6.1 ms`
pub fn amount(metric: Metric, value: f64) -> String {
    match metric {
        Metric::Bytes | Metric::Live => bytes(value),
        Metric::Calls => count(value),
        Metric::Pause | Metric::Lookup | Metric::Cpu => duration(value as u64),
    }
}

/// Its value: `100 MiB`, `25`.
pub fn limit(limit: &Limit) -> String {
    match limit.kind {
        LimitKind::GrowthPercent => limit.value.to_string(),
        _ => bytes(limit.value as f64),
    }
}

/// `1 site`, `2,048 processes`
pub fn counted(count: u64, noun: &str) -> String {
    let plural = if noun.ends_with('s') { "es" } else { "s" };
    format!("{} {noun}{}", whole(count), if count == 1 { "" } else { plural })
}

/// Time since the capture began: `0:07`, `26:03:41`.
pub fn clock(ns: u64) -> String {
    let seconds = ns / 1_000_000_000;
    match (seconds / 3600, seconds / 60 % 60, seconds % 60) {
        (0, minutes, seconds) => format!("{minutes}:{seconds:02}"),
        (hours, minutes, seconds) => format!("{hours}:{minutes:02}:{seconds:02}"),
    }
}

/// Without the program's folder.
pub fn short_command(command: &str) -> String {
    let program = command.split(' ').next().unwrap_or(command);
    format!("{}{}", file_name(program), &command[program.len()..])
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// `poll_storm.c:25`, or else the module's name. Not yet passed through `text`.
pub fn place(frame: &Frame) -> Option<String> {
    match (&frame.file, frame.line, &frame.module) {
        (Some(file), Some(line), _) => Some(format!("{}:{line}", file_name(file))),
        (Some(file), None, _) => Some(file_name(file).into()),
        (None, _, Some(module)) => {
            let module = file_name(module);
            (!frame.function.starts_with(module)).then(|| module.into())
        }
        (None, _, None) => None,
    }
}

/// `new_buffer (poll_storm.c:25)`. Not yet passed through `text`.
pub fn frame(frame: &Frame) -> String {
    match place(frame) {
        Some(place) => format!("{} ({place})", frame.function),
        None => frame.function.to_string(),
    }
}

/// `… 12 frames, from doFilter to run`. Not yet passed through `text`.
pub fn fold(frames: &[&Frame]) -> String {
    let name = |frame: Option<&&Frame>| frame.map_or("".into(), |it| it.function.clone());
    format!("… {} frames, from {} to {}", frames.len(), name(frames.first()), name(frames.last()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_keep_three_digits() {
        assert_eq!(bytes(65536.0), "64 KiB");
        assert_eq!(bytes(2.5e9), "2.33 GiB");
        assert_eq!(count(999.7), "1k");
        assert_eq!(count(100.0), "100");
        assert_eq!(duration(6_100_000), "6.1 ms");
        assert_eq!(percent(0.012), "1.2%");
        assert_eq!([percent(-0.0), bytes(-0.0)], ["0%", "0 B"]);
    }

    #[test]
    fn control_characters_become_text() {
        assert_eq!(text("a\x1b[2J\nb\u{202e}"), "a\\u{1b}[2J\\nb\\u{202e}");
    }
}
