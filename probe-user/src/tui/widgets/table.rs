//! A table that builds only the rows in sight, and drops columns as it narrows.

use ratatui::{buffer::Buffer, layout::Rect, text::Line, widgets::Widget};

use super::text;
use crate::tui::{keys::Action, theme};

#[derive(Clone, Copy)]
pub struct Column {
    title: &'static str,
    width: u16,
    is_text: bool,
    /// It takes whatever width is left, and `width` is the least that it wants.
    stretches: bool,
    /// The higher, the sooner it is dropped; 0 is never.
    spare: u8,
    is_sorted: bool,
}

impl Column {
    pub const fn figure(title: &'static str, width: u16) -> Self {
        Self { title, width, is_text: false, stretches: false, spare: 0, is_sorted: false }
    }

    pub const fn text(title: &'static str, width: u16) -> Self {
        Self { is_text: true, ..Self::figure(title, width) }
    }

    pub const fn rest(title: &'static str, least_width: u16) -> Self {
        Self { stretches: true, ..Self::text(title, least_width) }
    }

    pub const fn spare(self, spare: u8) -> Self {
        Self { spare, ..self }
    }

    /// A column that has nothing to show takes no room.
    pub const fn when(self, is_wanted: bool) -> Self {
        Self { width: if is_wanted { self.width } else { 0 }, ..self }
    }

    pub const fn sorted(self, is_sorted: bool) -> Self {
        Self { is_sorted, spare: if is_sorted { 0 } else { self.spare }, ..self }
    }
}

/// The selected row of a list that changes under it.
#[derive(Clone, Default)]
pub struct Cursor {
    pub row: usize,
    /// The identity of the selected row. The top row has none, so that it shows whatever leads.
    identity: Option<u64>,
    first_shown: usize,
    page: usize,
}

impl Cursor {
    /// Finds the selected row again, wherever it has moved.
    pub fn follow(&mut self, rows: usize, identity: impl Fn(usize) -> u64) {
        if let Some(wanted) = self.identity
            && (self.row >= rows || identity(self.row) != wanted)
        {
            self.row = (0..rows).find(|&row| identity(row) == wanted).unwrap_or(self.row);
        }
        self.row = self.row.min(rows.saturating_sub(1));
    }

    /// Selects the row with this identity as soon as there is one.
    pub fn seek(&mut self, identity: u64) {
        self.identity = Some(identity);
    }

    /// Returns whether the action was a movement.
    pub fn step(&mut self, action: Action, rows: usize, identity: impl Fn(usize) -> u64) -> bool {
        let Some(row) = action.moved(self.row, rows, self.page.max(1)) else { return false };
        self.row = row;
        self.identity = (row > 0).then(|| identity(row));
        true
    }

    fn scroll(&mut self, rows: usize, page: usize) {
        let is_far = self.row + page / 2 < self.first_shown || self.row > self.first_shown + page;
        if is_far || self.page == 0 && self.row >= page / 2 {
            self.first_shown = self.row.saturating_sub(page / 2);
        }
        let in_sight = (self.row + 1).saturating_sub(page).max(self.first_shown.min(self.row));
        self.first_shown = in_sight.min(rows.saturating_sub(page));
        self.page = page;
    }
}

const GAP: u16 = 2;

fn widths(columns: &[Column], room: u16) -> Vec<u16> {
    let mut widths: Vec<u16> = columns.iter().map(|column| column.width).collect();
    let needed = |widths: &[u16]| {
        widths.iter().filter(|&&width| width > 0).map(|width| width + GAP).sum::<u16>()
    };
    while needed(&widths) > room + GAP {
        let droppable = (0..columns.len()).filter(|&at| widths[at] > 0 && columns[at].spare > 0);
        let Some(at) = droppable.max_by_key(|&at| columns[at].spare) else { break };
        widths[at] = 0;
    }
    if let Some(at) = columns.iter().position(|column| column.stretches) {
        widths[at] = (widths[at] + room + GAP).saturating_sub(needed(&widths));
    }
    widths
}

/// Draws a heading and the rows around the cursor; without a cursor, the first rows.
/// `cells` gets a row's index and each column's width, which is 0 for one that was dropped.
pub fn draw(
    buffer: &mut Buffer,
    area: Rect,
    columns: &[Column],
    rows: usize,
    mut cursor: Option<&mut Cursor>,
    cells: impl Fn(usize, &[u16]) -> Vec<Line<'static>>,
) {
    let widths = widths(columns, area.width);
    let draw_row = |buffer: &mut Buffer, row: Rect, cells: Vec<Line>| {
        let mut x = row.x;
        for ((cell, column), &width) in cells.into_iter().zip(columns).zip(&widths) {
            if width > 0 {
                let place = Rect { x, width, ..row }.intersection(row);
                let cell = text::clipped(cell, place.width.into());
                if column.is_text { cell } else { cell.right_aligned() }.render(place, buffer);
                x = x.saturating_add(width + GAP);
            }
        }
    };
    let mut lines = area.rows();
    let Some(heading) = lines.next() else { return };
    let title = |column: &Column| match column.is_sorted {
        true => text::styled(format!("▾{}", column.title), theme::KEY).into(),
        false => text::faint(column.title).into(),
    };
    draw_row(buffer, heading, columns.iter().map(title).collect());
    if let Some(cursor) = &mut cursor {
        cursor.scroll(rows, usize::from(area.height - 1).max(1));
    }
    let first = cursor.as_ref().map_or(0, |cursor| cursor.first_shown);
    for (index, line) in (first..rows).zip(lines) {
        draw_row(buffer, line, cells(index, &widths));
        if cursor.as_ref().is_some_and(|cursor| cursor.row == index) {
            buffer.set_style(line, theme::SELECTED);
        }
    }
}
