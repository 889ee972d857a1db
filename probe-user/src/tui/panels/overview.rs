//! The first screen: the findings, and as much of their evidence as fits.

use ratatui::{
    buffer::Buffer,
    layout::{Constraint, Layout, Rect},
    text::Line,
};

use super::{Hint, Panel, Scene, Sheet, activity, findings, lookups, sites, source, timeline};
use crate::{
    diagnose::{Finding, Kind},
    profile::{Catalog, SiteId, StackId},
    tui::{
        figures::Figures,
        keys::Action,
        listing::{Library, Listing},
        query::{Order, Period, Query, Scope},
        store::Store,
        theme,
        widgets::{self, stack::StackBox, table::Cursor, text},
    },
};

const MOST_SUSPECTS: usize = 8;

pub struct Digest {
    findings: Vec<Finding>,
    sites: Vec<sites::Row>,
    /// Only during a lookup storm, when they take the place of the sites.
    lookups: Vec<SiteId>,
    /// The stacks of the first findings and of the largest site, each with its source.
    suspects: Vec<(StackId, Listing)>,
}

impl Digest {
    pub fn new(
        catalog: &Catalog,
        store: &Store,
        figures: &Figures,
        scope: &Scope,
        library: &mut Library,
    ) -> Self {
        let (findings, totals) = (findings::in_order(store, scope), &figures.totals);
        let lead = findings.first().filter(|lead| findings::is_current(lead, scope.period));
        let sites = sites::rows(catalog, totals, Order::default());
        let is_about_lookups = lead.is_some_and(|lead| lead.kind == Kind::LookupStorm);
        let lookups = if is_about_lookups { lookups::rows(totals) } else { Vec::new() };
        let largest = sites.first().map(|row| catalog[row.largest()].stack);
        let blamed = findings.iter().filter_map(|finding| finding.stack).take(MOST_SUSPECTS);
        let with_source = |stack| (stack, library.listing(catalog.culprit(stack), totals));
        let suspects = blamed.chain(largest).map(with_source).collect();
        Self { findings, sites, lookups, suspects }
    }

    /// The stack of the selected finding, or else of the largest site.
    fn suspect(&self, catalog: &Catalog, selected: usize) -> Option<StackId> {
        let largest = self.sites.first().map(|row| catalog[row.largest()].stack);
        self.findings.get(selected).and_then(|finding| finding.stack).or(largest)
    }
}

#[derive(Default)]
pub struct Overview {
    cursor: Cursor,
    stack: StackBox,
}

impl Panel for Overview {
    fn draw(&mut self, buffer: &mut Buffer, area: Rect, scene: &Scene) {
        let Sheet::Overview(digest) = scene.sheet else { return };
        let found = &digest.findings;
        self.cursor.follow(found.len(), |row| found[row].id);
        let (width, room) = (area.width.saturating_sub(4), (area.height / 3).clamp(8, 16));
        let verdict = findings::lines(scene, found, self.cursor.row, width, room.into());
        let note = scene.store.notes.back();
        let cpu_height = match area.height {
            _ if scene.figures.totals.cpu_by_activity_ns.is_empty() => 0,
            ..32 => 1,
            _ => 4,
        };
        let above = [verdict.len() as u16 + 2, note.is_some().into(), cpu_height];
        let rest = area.height.saturating_sub(above.iter().sum());
        let charts = if rest < 11 { rest } else { (rest * 11 / 20).clamp(7, 24) };
        let heights = [above[0], above[1], charts, cpu_height, rest - charts];
        let [top, note_row, middle, cpu, bottom] = widgets::stacked(area, heights);

        let remark = match found.len() {
            0 | 1 => scene.figures.memory(),
            count => format!("{}  {} of {count}  ↑↓", scene.figures.memory(), self.cursor.row + 1),
        };
        let inside = widgets::titled(buffer, top, "Findings", &remark);
        widgets::lines(buffer, inside, verdict);
        let note = note.map(|(_, note)| note_line(note, scene.store.note_count, area.width));
        widgets::lines(buffer, note_row, note);
        timeline::draw(buffer, middle, scene, found);
        activity::draw(buffer, cpu, scene);
        self.draw_evidence(buffer, bottom, scene, digest);
    }

    fn act(&mut self, action: Action, scene: &Scene, query: &mut Query) -> bool {
        let Sheet::Overview(digest @ Digest { findings, .. }) = scene.sheet else { return false };
        self.cursor.follow(findings.len(), |row| findings[row].id);
        if action != Action::Enter {
            let moved = self.cursor.step(action, findings.len(), |row| findings[row].id);
            return moved || self.stack.step(action);
        }
        let finding = findings.get(self.cursor.row);
        if let Some(past) = finding.filter(|found| !findings::is_current(found, query.scope.period))
        {
            query.scope.period = Period::Storm(past.id);
        } else if let Some(stack) = digest.suspect(scene.catalog, self.cursor.row) {
            query.open_source(scene.catalog.culprit(stack));
        }
        true
    }

    fn keys(&self) -> &'static [Hint] {
        &[("Enter", "show me")]
    }
}

impl Overview {
    fn draw_evidence(&mut self, buffer: &mut Buffer, area: Rect, scene: &Scene, digest: &Digest) {
        let has_room = area.width >= 110 && area.height >= 7;
        let suspect = digest.suspect(scene.catalog, self.cursor.row).filter(|_| has_room);
        let side = if suspect.is_some() { area.width * 2 / 5 } else { 0 };
        let [list, side] = Layout::horizontal([Constraint::Fill(1), side.into()]).areas(area);
        if digest.lookups.is_empty() {
            let inside = widgets::titled(buffer, list, "Top allocation sites", "press 2 for all");
            sites::draw_table(buffer, inside, scene, &digest.sites, None);
        } else {
            let inside = widgets::titled(buffer, list, "Top lookups", "press 6 for all");
            lookups::draw_table(buffer, inside, scene, &digest.lookups, None);
        }
        let Some(stack) = suspect else { return };
        let listing = digest.suspects.iter().find(|(known, _)| *known == stack);
        let lines = listing.and_then(|(_, listing)| listing.as_ref().ok());
        let depth = scene.catalog[stack].frames.len().min(100) as u16 + 2;
        let stack_height = match lines {
            Some(_) if side.height < 12 => 0,
            Some(_) => depth.min(side.height / 2),
            None => side.height,
        };
        let [code, frames] = widgets::stacked(side, [side.height - stack_height, stack_height]);
        if let Some(lines) = lines {
            source::draw_excerpt(buffer, code, scene.catalog.culprit(stack), lines);
        }
        self.stack.draw(buffer, frames, scene.catalog, stack, "Stack");
    }
}

fn note_line(note: &str, count: usize, width: u16) -> Line<'static> {
    let topic = if count == 1 { "  Note ".into() } else { format!("  Note {count} ") };
    let note = vec![text::styled(topic, theme::STRONG.fg(theme::AMBER)), text::plain(note)];
    text::spread(note.into(), text::faint(" press 8 for all  ").into(), width)
}
