//! Call stacks, on one line or in a box of their own.

use ratatui::{buffer::Buffer, layout::Rect, text::Line};
use unicode_width::UnicodeWidthStr;

use super::text;
use crate::{
    profile::{Catalog, Frame, StackId},
    show,
    tui::{keys::Action, theme},
};

/// `new_buffer poll_storm.c:25`
pub fn frame_line(frame: &Frame) -> Line<'static> {
    let mut line = Line::from(text::styled(&frame.function, theme::frame(frame.kind)));
    line.extend(show::place(frame).map(|place| text::faint(format!("  {place}"))));
    line
}

/// `new_buffer poll_storm.c:25 < read_channel < main`, for as far as `width` shows.
pub fn chain(catalog: &Catalog, stack: StackId, width: u16) -> Line<'static> {
    let culprit = catalog.culprit(stack);
    let mut line = Line::from(text::strong(&culprit.function));
    line.extend(
        show::place(culprit).map(|place| text::styled(format!(" {place}"), theme::TEAL.into())),
    );
    let parts = catalog.folded(stack).into_iter().skip_while(|it| !std::ptr::eq(it[0], culprit));
    for part in parts.skip(1) {
        let caller = if let [frame] = part[..] { &*frame.function } else { "…" };
        if line.width() + 3 + caller.width().min(16) > usize::from(width) {
            break;
        }
        line.push_span(text::faint(format!(" < {caller}")));
    }
    line
}

/// A stack's frames, innermost first, which can be scrolled when they don't fit.
#[derive(Default)]
pub struct StackBox {
    shown: Option<StackId>,
    first: usize,
    is_unfolded: bool,
}

impl StackBox {
    /// Returns whether the action was for it.
    pub fn step(&mut self, action: Action) -> bool {
        match action {
            Action::Letter('J') => self.first += 1,
            Action::Letter('K') => self.first = self.first.saturating_sub(1),
            Action::Letter('z') => self.is_unfolded = !self.is_unfolded,
            _ => return false,
        }
        true
    }

    pub fn draw(
        &mut self,
        buffer: &mut Buffer,
        area: Rect,
        catalog: &Catalog,
        stack: StackId,
        title: &str,
    ) {
        if self.shown.replace(stack) != Some(stack) {
            self.first = 0;
        }
        let is_truncated = catalog[stack].truncated;
        let parts = match self.is_unfolded {
            true => catalog.frames_of(stack).map(|frame| vec![frame]).collect(),
            false => catalog.folded(stack),
        };
        let length = parts.len() + usize::from(is_truncated);
        let page = usize::from(area.height.saturating_sub(2));
        self.first = self.first.min(length.saturating_sub(page));
        let remark = match length > page {
            true => format!("{}–{} of {length}  J K", self.first + 1, self.first + page),
            false => String::new(),
        };
        let inside = super::titled(buffer, area, title, &remark);
        let culprit = catalog.culprit(stack);
        let shown = || parts.iter().skip(self.first).take(page);
        let frames = shown().filter(|part| part.len() == 1);
        let widest = frames.map(|part| part[0].function.width()).max().unwrap_or(0);
        let name_width = widest.min(usize::from(inside.width) * 3 / 5);
        let lines = shown().map(|part| {
            let [frame] = part[..] else {
                return vec![text::styled("z ", theme::KEY), text::faint(show::fold(part))].into();
            };
            let is_culprit = std::ptr::eq(frame, culprit);
            let style = if is_culprit { theme::STRONG } else { theme::frame(frame.kind) };
            let padding = " ".repeat(name_width.saturating_sub(frame.function.width()) + 2);
            Line::from(vec![
                text::styled(if is_culprit { "▶ " } else { "  " }, theme::AMBER.into()),
                text::styled(&frame.function, style),
                text::plain(padding),
                text::styled(show::place(frame).unwrap_or_default(), theme::TEAL.into()),
                text::faint(if frame.inlined { " inlined" } else { "" }),
            ])
        });
        let cut =
            is_truncated.then(|| text::styled("  (outer frames are missing)", theme::WARNING));
        super::lines(buffer, inside, lines.chain(cut.map(Line::from)));
    }
}
