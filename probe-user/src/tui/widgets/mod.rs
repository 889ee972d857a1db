//! The parts that panels are drawn from. All of them accept an area of any size, even none.

pub mod chart;
pub mod stack;
pub mod table;
pub mod text;

use ratatui::{
    buffer::Buffer,
    layout::{Constraint, Layout, Rect},
    text::Line,
    widgets::{Block, BorderType, Clear, Padding, Widget},
};

use super::theme;

/// Draws a frame with a title at the left and a remark at the right, and returns its inside.
pub fn boxed(buffer: &mut Buffer, area: Rect, title: Line, remark: Line) -> Rect {
    let mut block = Block::bordered()
        .border_type(BorderType::Rounded)
        .border_style(theme::FAINT)
        .padding(Padding::horizontal(1));
    let room = usize::from(area.width.saturating_sub(4));
    if remark.width() > 0 && title.width() + remark.width() + 3 <= room {
        block = block.title(spaced(remark).style(theme::FAINT).right_aligned());
    }
    let title = spaced(text::clipped(title, room));
    block = block.title(title.style(theme::PLAIN.fg(ratatui::style::Color::Reset)));
    let inside = block.inner(area);
    block.render(area, buffer);
    inside
}

/// `boxed` with a plain title and remark.
pub fn titled(buffer: &mut Buffer, area: Rect, title: &str, remark: &str) -> Rect {
    boxed(buffer, area, text::strong(title).into(), text::faint(remark).into())
}

fn spaced(mut line: Line) -> Line {
    line.spans.insert(0, " ".into());
    line.spans.push(" ".into());
    line
}

/// Clears a box in the middle of `area`, and returns its inside.
pub fn popup(buffer: &mut Buffer, area: Rect, title: &str, width: u16, height: u16) -> Rect {
    let area = area.centered(Constraint::Length(width), Constraint::Length(height));
    Clear.render(area, buffer);
    titled(buffer, area, title, "")
}

/// Draws as many lines as fit, each cut to the width.
pub fn lines<'a>(buffer: &mut Buffer, area: Rect, lines: impl IntoIterator<Item = Line<'a>>) {
    for (line, row) in lines.into_iter().zip(area.rows()) {
        text::clipped(line, row.width.into()).render(row, buffer);
    }
}

/// Says, in the middle of an area, why there is nothing in it.
pub fn empty(buffer: &mut Buffer, area: Rect, reason: &str) {
    let wrapped = text::wrapped(reason, usize::from(area.width).min(64));
    let area = area.centered_vertically(Constraint::Length(wrapped.len() as u16));
    lines(buffer, area, wrapped.iter().map(|line| Line::from(text::faint(line)).centered()));
}

/// Rows of these heights from the top. The last ones give way when the area is too low.
pub fn stacked<const N: usize>(mut area: Rect, heights: [u16; N]) -> [Rect; N] {
    heights.map(|height| {
        let part = Rect { height: height.min(area.height), ..area };
        (area.y, area.height) = (part.bottom(), area.height - part.height);
        part
    })
}

/// Splits an area into a list and, below it, the details of its selected row. A short list leaves
/// its room to the details, and a low screen has none.
pub fn list_and_details(area: Rect, rows: usize) -> [Rect; 2] {
    let least_details = if area.height < 14 { 0 } else { area.height * 2 / 5 };
    let list = (rows.clamp(4, 1000) as u16 + 3).max(area.height / 3);
    let list = if least_details == 0 { area.height } else { list.min(area.height - least_details) };
    stacked(area, [list, area.height])
}

/// A wide box and two narrower ones, which share a column unless the screen is wide.
pub fn three_boxes(area: Rect) -> [Rect; 3] {
    if area.width >= 130 {
        return Layout::horizontal(Constraint::from_fills([4, 3, 3])).areas(area);
    }
    let [wide, side] = Layout::horizontal(Constraint::from_fills([1, 1])).areas(area);
    let [upper, lower] = stacked(side, [side.height / 2, side.height]);
    [wide, upper, lower]
}
