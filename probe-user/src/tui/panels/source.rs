//! Source code, with the figures of each line beside it.

use std::collections::BTreeMap;

use ratatui::{buffer::Buffer, layout::Rect, text::Line};
use unicode_width::UnicodeWidthStr;

use super::{Scene, amount_cell};
use crate::{
    profile::{Catalog, Figures, Frame, GroupBy, Metric, Summary},
    show,
    tui::{
        figures::METRICS,
        keys::Action,
        listing::Listing,
        theme,
        widgets::{
            self,
            table::{self, Column, Cursor},
            text,
        },
    },
};

/// A column for each of `METRICS`. Those that the capture lacks take no room.
pub fn metric_columns(scene: &Scene) -> impl Iterator<Item = Column> {
    (1..).zip(METRICS).map(|(spare, (metric, title))| {
        let spare = if metric == scene.query.metric { 0 } else { spare };
        let width = match metric {
            Metric::Calls => 6,
            Metric::Bytes | Metric::Live => 9,
            _ => 8,
        };
        Column::figure(title, width).spare(spare).when(scene.figures.whole(metric) > 0)
    })
}

/// The file that a function is in.
pub struct Annotated {
    function: Frame,
    listing: Listing,
    /// By line, each with all that it calls. Line 0 is code whose line is not known.
    figures: BTreeMap<usize, Figures>,
    /// The lines to list: the whole file, and any others that have figures.
    lines: Vec<usize>,
    first_selected: usize,
}

impl Annotated {
    pub fn new(
        function: &Frame,
        catalog: &Catalog,
        totals: &Summary,
        metric: Metric,
        listing: Listing,
    ) -> Self {
        let is_in_file = |it: &Frame| (&it.file, &it.module) == (&function.file, &function.module);
        let is_own = |it: &Frame| is_in_file(it) && it.function_key() == function.function_key();
        let own = totals.grouped(catalog, GroupBy::Line, metric);
        let heaviest = own.iter().find(|line| is_own(&line.frame)).and_then(|it| it.frame.line);
        let lines =
            totals.by_line(catalog, |it| is_own(it) || (is_in_file(it) && it.file.is_some()));
        let figures = BTreeMap::from_iter(
            lines.into_iter().map(|(line, total)| (line.unwrap_or(0) as usize, total)),
        );
        let length = listing.as_ref().map_or(0, |text| text.len());
        let mut lines: Vec<usize> = (1..=length).chain(figures.keys().copied()).collect();
        lines.sort_unstable();
        lines.dedup();
        let first_selected = function.line.or(heaviest).unwrap_or(0) as usize;
        Self { function: function.clone(), listing, figures, lines, first_selected }
    }

    fn code(&self, line: usize) -> Option<&str> {
        Some(self.listing.as_ref().ok()?.get(line.checked_sub(1)?)?)
    }
}

#[derive(Default)]
pub struct Source {
    shown: Option<Frame>,
    cursor: Cursor,
    /// Columns that are scrolled off to the left.
    shift: usize,
}

impl Source {
    pub fn is_shifted(&self) -> bool {
        self.shift > 0
    }

    fn follow(&mut self, file: &Annotated) {
        if self.shown.as_ref() != Some(&file.function) {
            *self = Self { shown: Some(file.function.clone()), ..Self::default() };
            self.cursor.seek(file.first_selected as u64);
        }
        self.cursor.follow(file.lines.len(), |row| file.lines[row] as u64);
    }

    pub fn draw(&mut self, buffer: &mut Buffer, area: Rect, scene: &Scene, file: &Annotated) {
        self.follow(file);
        let reason = file.listing.as_ref().err().map(|why| text::wrapped(why, area.width.into()));
        let reason = reason.unwrap_or_default();
        let [above, area] = widgets::stacked(area, [reason.len().min(4) as u16, area.height]);
        widgets::lines(
            buffer,
            above,
            reason.iter().map(|l| text::styled(l, theme::WARNING).into()),
        );
        // The selected line is repeated below when the columns may have cut it off.
        let selected = file.lines.get(self.cursor.row).and_then(|&number| file.code(number));
        let long = selected.filter(|code| code.width() > usize::from(area.width / 2));
        let whole = text::wrapped(long.unwrap_or_default(), area.width.into());
        let [area, below] = widgets::stacked(area, [area.height.saturating_sub(2), 2]);
        widgets::lines(
            buffer,
            below,
            whole.iter().map(|part| text::styled(part, theme::WARNING).into()),
        );
        let mut columns: Vec<_> = metric_columns(scene).collect();
        columns.extend([Column::figure("Line", 5), Column::rest("", area.width / 2)]);
        let (metric, cursor) = (scene.query.metric, Some(&mut self.cursor));
        table::draw(buffer, area, &columns, file.lines.len(), cursor, |row, _| {
            let number = file.lines[row];
            let figures = file.figures.get(&number);
            let share = figures.map_or(0.0, |f| scene.figures.share(metric, f.get(metric)));
            let cell = |(metric, _)| match figures {
                Some(f) => {
                    amount_cell(metric, f.accuracy(metric), f.get(metric)).style(theme::heat(share))
                }
                None => Line::default(),
            };
            let style = if figures.is_some() { theme::STRONG } else { theme::PLAIN };
            let mut cells = METRICS.map(cell).to_vec();
            cells.push(
                text::faint(if number == 0 { "?".into() } else { number.to_string() }).into(),
            );
            cells.push(
                text::styled(
                    text::shifted(file.code(number).unwrap_or_default(), self.shift),
                    style,
                )
                .into(),
            );
            cells
        });
    }

    pub fn act(&mut self, action: Action, file: &Annotated) -> bool {
        self.follow(file);
        let here = file.lines.get(self.cursor.row).copied().unwrap_or(0);
        let figures = &file.figures;
        let next = match action {
            Action::Letter('n') => figures.range(here + 1..).next().or(figures.first_key_value()),
            Action::Letter('N') => figures.range(..here).next_back().or(figures.last_key_value()),
            Action::Left | Action::Right => {
                self.shift = action.shifted(self.shift);
                None
            }
            _ => return self.cursor.step(action, file.lines.len(), |row| file.lines[row] as u64),
        };
        next.into_iter().for_each(|(&line, _)| self.cursor.seek(line as u64));
        true
    }
}

/// The lines around a frame's own, in a box.
pub fn draw_excerpt(buffer: &mut Buffer, area: Rect, frame: &Frame, lines: &[String]) {
    let inside = widgets::titled(buffer, area, &show::place(frame).unwrap_or_default(), "");
    let own = frame.line.unwrap_or(0) as usize;
    let first = own.saturating_sub(usize::from(inside.height.saturating_sub(1)) / 2 + 1);
    let lines = (1..).zip(lines).skip(first).flat_map(|(number, code): (usize, _)| {
        if number != own {
            return vec![vec![text::faint(format!(" {number:>4} ")), text::plain(code)].into()];
        }
        // The line that matters is never cut off.
        let room = usize::from(inside.width).saturating_sub(6);
        let parts =
            if code.width() <= room { vec![code.clone()] } else { text::wrapped(code, room) };
        let margins =
            [format!("▶{number:>4} ")].into_iter().chain(std::iter::repeat(" ".repeat(6)));
        let style = theme::STRONG.fg(theme::AMBER);
        margins
            .zip(parts)
            .map(|(margin, part)| text::styled(margin + &part, style).into())
            .collect()
    });
    widgets::lines(buffer, inside, lines);
}
