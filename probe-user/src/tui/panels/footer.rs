//! The last line: the keys that matter now, or a prompt.

use ratatui::text::{Line, Span};

use super::Hint;
use crate::tui::{
    formats,
    query::{Period, Query, View},
    theme,
    widgets::text,
};

pub fn hint((key, meaning): (&str, &str)) -> [Span<'static>; 2] {
    [text::styled(format!(" {key}"), theme::KEY), text::plain(format!(" {meaning} "))]
}

/// As many keys as fit whole.
pub fn keys(of_view: &[Hint], query: &Query, is_waiting: bool, width: u16) -> Line<'static> {
    let everywhere = [
        ("/", "filter"),
        ("w", if query.scope.period == Period::Recent { "whole run" } else { "last 5 s" }),
        ("space", if query.scope.is_frozen { "thaw" } else { "freeze" }),
        ("[ ]", "storms"),
        ("p", "threads"),
        ("e", "export"),
    ];
    let mut right = Line::from_iter(is_waiting.then(|| text::styled("working… ", theme::WARNING)));
    right.extend([("?", "help"), ("q", "quit")].into_iter().flat_map(hint));
    let mut left = Line::default();
    for [key, meaning] in of_view.iter().copied().chain(everywhere).map(hint) {
        if left.width() + key.width() + meaning.width() + right.width() <= width.into() {
            left.extend([key, meaning]);
        }
    }
    text::spread(left, right, width)
}

/// A filter while it is being typed.
pub fn typed(filter: &str) -> Line<'static> {
    let caret = text::styled(" ", theme::SELECTED);
    vec![text::styled(" /", theme::KEY), text::strong(filter), caret, text::plain(" ")].into()
}

pub fn filter(filter: &str) -> Line<'static> {
    let mut line = typed(filter);
    line.push_span(text::faint(" function, file, module or type "));
    line.extend([("Enter", "keep"), ("Esc", "clear")].into_iter().flat_map(hint));
    line
}

pub fn formats(view: View) -> Line<'static> {
    let usual = ("Enter", formats::extension(formats::usual_format(view)));
    let others = formats::FORMATS.iter().map(|&(key, _, name)| (key, name));
    let hints = [usual].into_iter().chain(others).flat_map(hint);
    [text::strong(" Export as")].into_iter().chain(hints).collect()
}
