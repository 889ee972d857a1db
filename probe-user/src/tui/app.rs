//! The state of the screen, and the keys that work in every view.

use std::{collections::VecDeque, sync::Arc};

use anyhow::Result;
use ratatui::{
    buffer::Buffer,
    layout::{Constraint, Layout},
    text::Line,
};

use super::{
    export::Export,
    formats,
    keys::Action,
    origin::Shared,
    panels::{self, Panel, Scene, Snapshot, footer, header, help},
    query::{Period, Query, View},
    theme,
    widgets::{self, text},
};

/// What a key asks of the world outside.
pub enum Wish {
    Nothing,
    Answer(Query),
    Export(Export),
    Quit,
}

#[derive(Default)]
enum Mode {
    #[default]
    Browsing,
    Filtering,
    ChoosingFormat,
    Help {
        first_line: usize,
    },
    /// Until the next key, the footer says this.
    Telling(Line<'static>),
}

pub struct App {
    shared: Arc<Shared>,
    pub snapshot: Arc<Snapshot>,
    pub query: Query,
    mode: Mode,
    /// By view.
    panels: Vec<Box<dyn Panel>>,
    /// Keys for a panel whose figures have not come yet.
    typed_ahead: VecDeque<Action>,
    notes_seen: usize,
    width: u16,
}

impl App {
    pub fn new(shared: Arc<Shared>, snapshot: Arc<Snapshot>) -> Self {
        let query = snapshot.query.clone();
        let (mode, typed_ahead, notes_seen, width) = Default::default();
        Self {
            shared,
            snapshot,
            query,
            mode,
            panels: panels::all(),
            typed_ahead,
            notes_seen,
            width,
        }
    }

    /// Whether what is drawn is older than what was asked for.
    pub fn is_waiting(&self) -> bool {
        self.snapshot.query != self.query
    }

    pub fn accept(&mut self, snapshot: Arc<Snapshot>) -> Wish {
        let has_just_ended = self.snapshot.status != snapshot.status;
        self.snapshot = snapshot;
        let scope = &mut self.query.scope;
        // A run's last seconds are seldom its telling ones.
        if has_just_ended && scope.period == Period::Recent && !scope.is_frozen {
            scope.period = Period::WholeRun;
            return Wish::Answer(self.query.clone());
        }
        while !self.is_waiting()
            && let Some(action) = self.typed_ahead.pop_front()
        {
            match self.obey(action) {
                Wish::Nothing => {}
                wish => return wish,
            }
        }
        Wish::Nothing
    }

    pub fn tell(&mut self, exported: Result<String>) {
        self.mode = Mode::Telling(Line::from(match exported {
            Ok(name) => text::styled(format!("Wrote {name}"), theme::GREEN.into()),
            Err(error) => text::styled(format!("{error:#}"), theme::RED.into()),
        }));
    }

    pub fn act(&mut self, action: Action) -> Wish {
        let is_browsing = matches!(self.mode, Mode::Browsing | Mode::Telling(_));
        let is_free = self.typed_ahead.is_empty();
        match action {
            Action::Interrupt => Wish::Quit,
            Action::Letter('q') if is_browsing && is_free => Wish::Quit,
            _ if !is_free || self.is_waiting() && is_browsing && needs_figures(action) => {
                self.typed_ahead.push_back(action);
                Wish::Nothing
            }
            _ => self.obey(action),
        }
    }

    fn obey(&mut self, action: Action) -> Wish {
        let before = self.query.clone();
        match std::mem::take(&mut self.mode) {
            Mode::Filtering => self.edit_filter(action),
            Mode::ChoosingFormat => return self.export(action),
            Mode::Help { first_line } => {
                let moved = action.as_command().moved(first_line, usize::MAX, 10);
                self.mode = moved.map_or(Mode::Browsing, |first_line| Mode::Help { first_line });
            }
            _ if action == Action::Letter('q') => return Wish::Quit,
            Mode::Browsing | Mode::Telling(_) => self.browse(action.as_command()),
        }
        if self.query == before { Wish::Nothing } else { Wish::Answer(self.query.clone()) }
    }

    fn edit_filter(&mut self, action: Action) {
        let filter = &mut self.query.scope.filter;
        match action {
            Action::Letter(letter) => filter.push(letter),
            Action::Erase => _ = filter.pop(),
            Action::EraseAll | Action::Escape => filter.clear(),
            _ => return,
        }
        self.mode = if action == Action::Escape { Mode::Browsing } else { Mode::Filtering };
    }

    fn export(&mut self, action: Action) -> Wish {
        let Some(format) = formats::format_for(action, self.query.view) else {
            return Wish::Nothing;
        };
        self.mode = Mode::Telling(text::faint("Writing…").into());
        Wish::Export(Export { format, snapshot: self.snapshot.clone() })
    }

    fn browse(&mut self, action: Action) {
        let (catalog, waiting) = (self.shared.catalog(), self.is_waiting());
        let (query, scene) = (&mut self.query, Scene::new(&self.shared, &catalog, &self.snapshot));
        if !waiting && self.panels[query.view as usize].act(action, &scene, query) {
            return;
        }
        let tab = |step| View::TABS[(query.view as usize + step) % View::TABS.len()];
        let (scope, usual) = (&mut query.scope, self.shared.origin.usual_scope(scene.status));
        match action {
            Action::Letter(digit @ '1'..='9') => {
                query.switch_to(View::TABS[digit as usize - '1' as usize]);
            }
            Action::NextView => query.switch_to(tab(1)),
            Action::PreviousView => query.switch_to(tab(View::TABS.len() - 1)),
            Action::Click { x, y } => {
                header::tab_at(x, y, self.width).into_iter().for_each(|view| query.switch_to(view));
            }
            Action::Letter('p') if query.view == View::Threads => query.go_back(),
            Action::Letter('p') => query.jump_to(View::Threads),
            Action::Letter('m') => query.metric = scene.figures.metric_after(query.metric),
            Action::Letter(' ') => scope.is_frozen = !scope.is_frozen,
            Action::Letter('w') if scope.period == Period::Recent => {
                scope.period = Period::WholeRun
            }
            Action::Letter('w') => scope.period = Period::Recent,
            Action::Letter('[' | ']') if scene.store.findings.is_empty() => {
                self.mode =
                    Mode::Telling(text::faint("There has been no storm to step to.").into());
            }
            Action::Letter(bracket @ ('[' | ']')) => {
                scope.period =
                    scope.period.step(scene.store, bracket == '[').unwrap_or(usual.period);
            }
            Action::Letter('/') => self.mode = Mode::Filtering,
            Action::Letter('e') => self.mode = Mode::ChoosingFormat,
            Action::Letter('?') => self.mode = Mode::Help { first_line: 0 },
            Action::Escape if query.way_back.is_some() => query.go_back(),
            Action::Escape if !scope.filter.is_empty() => scope.filter.clear(),
            Action::Escape => *scope = usual,
            _ => {}
        }
    }

    pub fn draw(&mut self, buffer: &mut Buffer) {
        let catalog = self.shared.catalog();
        let scene = Scene::new(&self.shared, &catalog, &self.snapshot);
        let (query, is_waiting) = (&self.query, self.is_waiting());
        self.width = buffer.area.width;
        if query.view == View::Log {
            self.notes_seen = scene.store.note_count;
        }
        let top = header::lines(&scene, query, self.notes_seen, self.width);
        let heights = [Constraint::Length(top.len() as u16), Constraint::Fill(1), 1.into()];
        let [above, body, below] = Layout::vertical(heights).areas(buffer.area);
        widgets::lines(buffer, above, top);
        let panel = &mut self.panels[query.view as usize];
        if query.view == scene.query.view {
            panel.draw(buffer, body, &scene);
        } else {
            widgets::empty(buffer, body, "Working…");
        }
        let last_line = match &mut self.mode {
            Mode::Browsing => footer::keys(panel.keys(), query, is_waiting, self.width),
            Mode::Filtering => footer::filter(&query.scope.filter),
            Mode::ChoosingFormat => footer::formats(query.view),
            Mode::Telling(message) => message.clone(),
            Mode::Help { first_line } => {
                help::draw(buffer, body, first_line);
                text::faint(" ↑↓ scroll; any other key closes the help").into()
            }
        };
        widgets::lines(buffer, below, [last_line]);
    }
}

/// Changing the view or the scope makes sense whatever is on the screen; the rest doesn't.
fn needs_figures(action: Action) -> bool {
    let is_global = matches!(action, Action::Letter('1'..='9' | 'w' | ' ' | '/' | '?'));
    !is_global && !matches!(action, Action::NextView | Action::PreviousView)
}
