//! Modules, then the functions of one module, then the source of one function.

use ratatui::{buffer::Buffer, layout::Rect, text::Line};

use super::{Hint, Panel, Scene, Sheet, amount_cell, identity, metric_name, source};
use crate::{
    profile::{Accuracy, Catalog, Frame, Group, GroupBy, Metric, Name, Summary},
    show,
    tui::{
        figures::METRICS,
        keys::Action,
        listing::Library,
        query::{Place, Query},
        theme,
        widgets::{
            self, chart, stack,
            table::{self, Column, Cursor},
            text,
        },
    },
};

fn module_of(frame: &Frame) -> Name {
    frame.module.clone().unwrap_or_else(|| Group::NO_MODULE.into())
}

pub enum Level {
    Groups(Vec<Group>),
    Source(source::Annotated),
}

impl Level {
    pub fn new(catalog: &Catalog, totals: &Summary, query: &Query, library: &mut Library) -> Self {
        let grouped = |by| totals.grouped(catalog, by, query.metric);
        match &query.place {
            Place::Modules => Self::Groups(grouped(GroupBy::Module)),
            Place::Module(module) => {
                let mut functions = grouped(GroupBy::Function);
                functions.retain(|function| module_of(&function.frame) == *module);
                Self::Groups(functions)
            }
            Place::Function(frame) => {
                let listing = library.listing(frame, totals);
                Self::Source(source::Annotated::new(frame, catalog, totals, query.metric, listing))
            }
        }
    }
}

#[derive(Default)]
pub struct Code {
    cursor: Cursor,
    source: source::Source,
    shows_source: bool,
}

fn identity_of(group: &Group) -> u64 {
    identity(group.frame.function_key())
}

impl Panel for Code {
    fn draw(&mut self, buffer: &mut Buffer, area: Rect, scene: &Scene) {
        let Sheet::Code(level) = scene.sheet else { return };
        let remark = text::faint(format!("by {}", metric_name(scene.query.metric))).into();
        let inside = widgets::boxed(buffer, area, trail(&scene.query.place), remark);
        self.shows_source = matches!(level, Level::Source(_));
        match level {
            Level::Source(annotated) => self.source.draw(buffer, inside, scene, annotated),
            Level::Groups(groups) if groups.is_empty() => {
                widgets::empty(buffer, inside, &scene.why_no("stacks"));
            }
            Level::Groups(groups) => {
                self.cursor.follow(groups.len(), |row| identity_of(&groups[row]));
                draw_groups(buffer, inside, scene, groups, &mut self.cursor);
            }
        }
    }

    fn act(&mut self, action: Action, scene: &Scene, query: &mut Query) -> bool {
        let Sheet::Code(level) = scene.sheet else { return false };
        let goes_out = action == Action::Left && !self.source.is_shifted()
            || action == Action::Escape && query.way_back.is_none();
        let (outer, left) = match &query.place {
            Place::Function(frame) if goes_out => {
                (Place::Module(module_of(frame)), frame.function_key())
            }
            Place::Module(module) if goes_out => (Place::Modules, (module, None, None)),
            _ => return self.act_within(action, level, query),
        };
        self.cursor = Cursor::default();
        self.cursor.seek(identity(left));
        self.source = source::Source::default();
        (query.place, query.way_back) = (outer, None);
        true
    }

    fn keys(&self) -> &'static [Hint] {
        match self.shows_source {
            true => &[("Esc", "back"), ("n", "next figure"), ("←→", "scroll")],
            false => &[("Enter", "open"), ("Esc", "back"), ("m", "metric")],
        }
    }
}

impl Code {
    fn act_within(&mut self, action: Action, level: &Level, query: &mut Query) -> bool {
        let groups = match level {
            Level::Source(annotated) => return self.source.act(action, annotated),
            Level::Groups(groups) => groups,
        };
        self.cursor.follow(groups.len(), |row| identity_of(&groups[row]));
        match (action, groups.get(self.cursor.row)) {
            (Action::Enter | Action::Right | Action::Letter('o'), Some(group)) => {
                query.place = match query.place {
                    Place::Modules => Place::Module(group.frame.function.clone()),
                    _ => Place::Function(group.frame.clone()),
                };
                self.cursor = Cursor::default();
                true
            }
            _ => self.cursor.step(action, groups.len(), |row| identity_of(&groups[row])),
        }
    }
}

/// `Modules › service › parse`
fn trail(place: &Place) -> Line<'static> {
    let module = |module: &str| text::faint(format!("Modules › {} › ", show::file_name(module)));
    match place {
        Place::Modules => text::strong("Modules").into(),
        Place::Module(path) => {
            vec![text::faint("Modules › "), text::strong(show::file_name(path))].into()
        }
        Place::Function(frame) => {
            let file = frame.file.iter().map(|file| format!("  {}", show::file_name(file)));
            let file = text::styled(file.collect::<String>(), theme::TEAL.into());
            vec![module(&module_of(frame)), text::strong(&frame.function), file].into()
        }
    }
}

fn draw_groups(
    buffer: &mut Buffer,
    area: Rect,
    scene: &Scene,
    groups: &[Group],
    cursor: &mut Cursor,
) {
    let (metric, figures) = (scene.query.metric, scene.figures);
    let are_modules = scene.query.place == Place::Modules;
    let mut columns = vec![
        Column::figure("Self", 5).sorted(true),
        Column::text("", 10).spare(7),
        Column::figure("Total", 5).spare(1),
    ];
    columns.extend(source::metric_columns(scene));
    columns.push(Column::rest(if are_modules { "Module" } else { "Function" }, 26));
    table::draw(buffer, area, &columns, groups.len(), Some(cursor), |row, widths| {
        let Group { frame, own, total, .. } = &groups[row];
        let share = |amount| {
            let accuracy = Accuracy::derived([figures.accuracy(metric)]);
            text::figure(amount, accuracy, show::percent(figures.share(metric, amount)))
        };
        let bar = chart::share_bar(figures.share(metric, own.get(metric)), widths[1]);
        let mut cells = vec![share(own.get(metric)), bar, share(total.get(metric))];
        let cell = |metric: Metric| amount_cell(metric, own.accuracy(metric), own.get(metric));
        cells.extend(METRICS.map(|(metric, _)| cell(metric)));
        cells.push(if are_modules {
            let name = show::file_name(&frame.function);
            let folder = &frame.function[..frame.function.len() - name.len()];
            vec![text::plain(name), text::faint(format!("  {folder}"))].into()
        } else {
            stack::frame_line(frame)
        });
        cells
    });
}
