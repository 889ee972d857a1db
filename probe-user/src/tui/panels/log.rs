//! The capture's notes, and the output of a launched command.

use ratatui::{buffer::Buffer, layout::Rect, text::Line};

use super::{Hint, Panel, Scene, Sheet};
use crate::{
    show,
    tui::{
        keys::Action,
        query::Query,
        widgets::{self, text},
    },
};

/// A box of lines that shows their end until it is scrolled.
#[derive(Default)]
struct Scroll {
    lines_below: usize,
    /// As last drawn.
    length: usize,
    page: usize,
}

impl Scroll {
    fn draw(
        &mut self,
        buffer: &mut Buffer,
        area: Rect,
        title: &str,
        length: usize,
        line: impl Fn(usize) -> Line<'static>,
    ) {
        if self.lines_below > 0 {
            self.lines_below += length.saturating_sub(self.length);
        }
        (self.length, self.page) = (length, area.height.saturating_sub(2).into());
        self.lines_below = self.lines_below.min(length.saturating_sub(self.page));
        let below = show::counted(self.lines_below as u64, "line") + " below";
        let inside =
            widgets::titled(buffer, area, title, if self.lines_below > 0 { &below } else { "" });
        widgets::lines(
            buffer,
            inside,
            (length.saturating_sub(self.page + self.lines_below)..length).map(line),
        );
    }

    fn step(&mut self, action: Action) -> bool {
        let last = self.length.saturating_sub(self.page);
        let moved = action.moved(last.saturating_sub(self.lines_below), last + 1, self.page);
        moved.inspect(|first| self.lines_below = last - first).is_some()
    }
}

#[derive(Default)]
pub struct Log {
    notes: Scroll,
    output: Scroll,
    /// Columns of the output that are scrolled off to the left.
    shift: usize,
}

impl Panel for Log {
    fn draw(&mut self, buffer: &mut Buffer, area: Rect, scene: &Scene) {
        let Sheet::Log(output) = scene.sheet else { return };
        let notes = note_lines(scene, area.width.saturating_sub(4).into());
        let wanted = notes.len().min(1000) as u16 + 2;
        let height = if output.is_some() { wanted.min(area.height / 2) } else { area.height };
        let [upper, lower] = widgets::stacked(area, [height, area.height]);
        self.notes.draw(buffer, upper, "Notes", notes.len(), |at| notes[at].clone());
        let Some(output) = output else { return };
        let wanted = scene.query.scope.filter.to_lowercase();
        let lines: Vec<_> = output
            .iter()
            .filter(|l| wanted.is_empty() || l.to_lowercase().contains(&wanted))
            .collect();
        let line =
            |at: usize| text::plain(text::shifted(&show::text(lines[at]), self.shift)).into();
        self.output.draw(buffer, lower, "Output of the command", lines.len(), line);
    }

    fn act(&mut self, action: Action, scene: &Scene, _: &mut Query) -> bool {
        match (action, scene.sheet) {
            (Action::Left | Action::Right, _) => self.shift = action.shifted(self.shift),
            (Action::Letter('J'), _) => return self.notes.step(Action::Down),
            (Action::Letter('K'), _) => return self.notes.step(Action::Up),
            (_, Sheet::Log(Some(_))) => return self.output.step(action),
            _ => return self.notes.step(action),
        }
        true
    }

    fn keys(&self) -> &'static [Hint] {
        &[("←↑↓→", "scroll"), ("J K", "notes")]
    }
}

fn note_lines(scene: &Scene, width: usize) -> Vec<Line<'static>> {
    let store = scene.store;
    let mut lines = Vec::new();
    if let dropped @ 1.. = store.note_count - store.notes.len() {
        lines.push(
            text::faint(show::counted(dropped as u64, "earlier note") + " no longer kept").into(),
        );
    }
    for (at_ns, note) in store.notes.iter() {
        let time = show::clock(*at_ns) + "  ";
        for (index, line) in
            text::wrapped(note, width.saturating_sub(time.len())).iter().enumerate()
        {
            let margin = if index == 0 { time.clone() } else { " ".repeat(time.len()) };
            lines.push(vec![text::faint(margin), text::plain(line)].into());
        }
    }
    if lines.is_empty() {
        lines.push(text::faint("The capture has had nothing to remark on.").into());
    }
    lines
}
