//! Every key and every mark.

use ratatui::{buffer::Buffer, layout::Rect, text::Line};

use super::Hint;
use crate::tui::{
    theme,
    widgets::{self, text},
};

/// A line without a key is a heading.
const LINES: &[Hint] = &[
    ("1–9 Tab", "change view; or click a tab"),
    ("↑↓ j k", "move; also the wheel, PgUp, PgDn, g, G"),
    ("Enter", "go deeper, down to the line of code"),
    ("Esc", "go back; then clear the filter; then show everything"),
    ("/", "keep stacks with a function, file, module or type"),
    ("w", "the last five seconds, or the whole run"),
    ("[ ]", "step to an earlier or a later storm"),
    ("p", "choose one process or thread"),
    ("space", "freeze the screen, while the capture goes on"),
    ("e", "export what is on the screen to a file"),
    ("q", "quit; a command that gcprobe launched ends too"),
    ("", "Figures"),
    ("~  ≥", "an estimate; a lower bound. No mark means exact"),
    ("·", "none"),
    ("", "Sites"),
    ("←→ s", "sort by another column"),
    ("b", "one row for each stack, function or type"),
    ("J K  z", "scroll the stack; unfold the frames of frameworks in it"),
    ("", "Call tree, flame graph and code"),
    ("m", "weigh by bytes, calls, GC pause, lookups, CPU or live bytes"),
    ("←→ h l", "fold and unfold; move sideways; go out and in"),
    ("i", "top-down or bottom-up"),
    ("o", "open the source"),
    ("n N", "the next or the previous source line with figures"),
    ("", "Collections"),
    ("s", "latest first, or longest first"),
];

pub fn draw(buffer: &mut Buffer, area: Rect, first_line: &mut usize) {
    let inside = widgets::popup(buffer, area, "Keys", 80, LINES.len() as u16 + 2);
    *first_line = (*first_line).min(LINES.len().saturating_sub(inside.height.into()));
    let lines = LINES[*first_line..].iter().map(|&(key, meaning)| match key {
        "" => text::strong(meaning).into(),
        _ => {
            Line::from(vec![text::styled(format!("{key:>8}  "), theme::KEY), text::plain(meaning)])
        }
    });
    widgets::lines(buffer, inside, lines);
}
