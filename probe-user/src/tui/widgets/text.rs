//! Pieces of text. Whatever is made here has passed through `show::text`.

use ratatui::{
    style::Style,
    text::{Line, Span},
};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::{profile::Accuracy, show, tui::theme};

pub fn styled(text: impl AsRef<str>, style: Style) -> Span<'static> {
    Span::styled(show::text(text.as_ref()).into_owned(), style)
}

pub fn plain(text: impl AsRef<str>) -> Span<'static> {
    styled(text, theme::PLAIN)
}

pub fn strong(text: impl AsRef<str>) -> Span<'static> {
    styled(text, theme::STRONG)
}

pub fn faint(text: impl AsRef<str>) -> Span<'static> {
    styled(text, theme::FAINT)
}

/// A table's cell: a marked figure, or a dot where there is nothing to count.
pub fn figure(amount: u64, accuracy: Accuracy, shown: impl AsRef<str>) -> Line<'static> {
    if amount == 0 { faint("·") } else { plain(show::marked(accuracy, shown)) }.into()
}

pub fn share(accuracy: Accuracy, share: f64) -> String {
    format!("{}{}", show::share_mark(accuracy), show::percent(share))
}

/// `0:07.250`
pub fn fine_clock(ns: u64) -> String {
    format!("{}.{:03}", show::clock(ns), ns / 1_000_000 % 1000)
}

/// The longest start of `text` that takes no more than `width` columns.
fn prefix(text: &str, width: usize) -> &str {
    let mut used = 0;
    let too_far = text.char_indices().find(|(_, c)| {
        used += c.width().unwrap_or(0);
        used > width
    });
    too_far.map_or(text, |(at, _)| &text[..at])
}

/// Without its first `width` columns.
pub fn shifted(text: &str, width: usize) -> &str {
    &text[prefix(text, width).len()..]
}

/// Ends a line that is too long with an ellipsis.
pub fn clipped(mut line: Line, width: usize) -> Line {
    if line.width() <= width {
        return line;
    }
    let mut room = width.saturating_sub(1);
    for span in std::mem::take(&mut line.spans) {
        if span.width() > room {
            let cut = format!("{}…", prefix(&span.content, room));
            line.spans.push(Span::styled(cut, span.style));
            break;
        }
        room -= span.width();
        line.spans.push(span);
    }
    line
}

/// One line with a part at each end. Where they don't both fit, the left one is cut.
pub fn spread(left: Line<'static>, right: Line<'static>, width: u16) -> Line<'static> {
    let room = usize::from(width).saturating_sub(right.width());
    let mut line = clipped(left, room);
    line.push_span(" ".repeat(room.saturating_sub(line.width())));
    line.extend(right.spans);
    line
}

/// Breaks text at spaces, and inside a word that is longer than a line.
pub fn wrapped(text: &str, width: usize) -> Vec<String> {
    // Every character must fit a line of its own.
    let width = width.max(4);
    let mut lines: Vec<String> = Vec::new();
    for mut word in show::text(text).split_whitespace() {
        if let Some(line) = lines.last_mut().filter(|line| line.width() + word.width() < width) {
            line.push(' ');
            line.push_str(word);
            continue;
        }
        while !word.is_empty() {
            let (start, rest) = word.split_at(prefix(word, width).len());
            lines.push(start.into());
            word = rest;
        }
    }
    lines
}

/// `label value   label value`, with the values standing out.
pub fn facts<'a>(facts: impl IntoIterator<Item = (&'a str, String)>) -> Line<'static> {
    let spans = facts.into_iter().enumerate().flat_map(|(index, (label, value))| {
        [faint(format!("{}{label} ", if index == 0 { "" } else { "   " })), strong(value)]
    });
    spans.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wide_characters_are_cut_and_wrapped_by_their_width() {
        assert_eq!(clipped(Line::from("確保する関数"), 6).to_string(), "確保…");
        assert_eq!(wrapped("a b 確保する関数 c", 6), ["a b", "確保す", "る関数", "c"]);
    }
}
