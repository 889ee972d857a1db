//! What the memory is made of, which part grows, and whose blocks are still there.

use std::cmp::Reverse;

use ratatui::{buffer::Buffer, layout::Rect, style::Color, text::Line};

use super::{Hint, Panel, Scene, Sheet, amount_cell};
use crate::{
    profile::{Accuracy, Interval, Memory, Metric, Part, Process, SiteId, Summary},
    show,
    tui::{
        keys::Action,
        query::Query,
        theme,
        widgets::{
            self, chart,
            stack::{self, StackBox},
            table::{self, Column, Cursor},
            text,
        },
    },
};

/// The sites that have live bytes, the largest first.
pub fn rows(totals: &Summary) -> Vec<SiteId> {
    let kept = totals.sites.iter().filter(|(_, total)| total.live_bytes > 0);
    let mut sites = Vec::from_iter(kept.map(|(&site, _)| site));
    sites.sort_by_cached_key(|site| (Reverse(totals.sites[site].live_bytes), *site));
    sites
}

#[derive(Default)]
pub struct MemoryPanel {
    cursor: Cursor,
    stack: StackBox,
}

impl Panel for MemoryPanel {
    fn draw(&mut self, buffer: &mut Buffer, area: Rect, scene: &Scene) {
        let Sheet::Memory(sites) = scene.sheet else { return };
        self.cursor.follow(sites.len(), |row| sites[row].0.into());
        let processes = scene.figures.totals.processes.values();
        let read = processes.filter_map(|process| Some((process, process.vitals.memory?)));
        let rest = match read.max_by_key(|(_, memory)| memory.rss_bytes()) {
            Some((process, memory)) => draw_account(buffer, area, scene, process, &memory),
            None => area,
        };
        let [list, details] = widgets::list_and_details(rest, sites.len());
        let count = show::counted(sites.len() as u64, "site");
        let inside =
            widgets::titled(buffer, list, "Allocated in the capture, and still there", &count);
        self.draw_sites(buffer, inside, scene, sites);
        if let Some(&selected) = sites.get(self.cursor.row) {
            let site = &scene.catalog[selected];
            let title = format!("{} called from", site.api);
            self.stack.draw(buffer, details, scene.catalog, site.stack, &title);
        }
    }

    fn act(&mut self, action: Action, scene: &Scene, query: &mut Query) -> bool {
        let Sheet::Memory(sites) = scene.sheet else { return false };
        if let (Action::Enter | Action::Letter('o'), Some(&site)) =
            (action, sites.get(self.cursor.row))
        {
            query.open_source(scene.catalog.culprit(scene.catalog[site].stack));
            return true;
        }
        self.cursor.step(action, sites.len(), |row| sites[row].0.into()) || self.stack.step(action)
    }

    fn keys(&self) -> &'static [Hint] {
        &[("Enter", "source")]
    }
}

impl MemoryPanel {
    fn draw_sites(&mut self, buffer: &mut Buffer, area: Rect, scene: &Scene, sites: &[SiteId]) {
        let Scene { catalog, figures, origin, query, .. } = scene;
        if sites.is_empty() {
            let why = match origin.header.budget {
                _ if figures.is_filtered() || query.scope.tid.is_some() => {
                    scene.why_no("live bytes")
                }
                Some(_) => "None known. Blocks are sampled only while memory grows.".into(),
                None if origin.header.leaks => scene.why_no("live bytes"),
                None => {
                    "Not known: --exact samples no blocks. Leave it out, or use --leaks.".into()
                }
            };
            return widgets::empty(buffer, area, &why);
        }
        let columns = [
            Column::figure("Live", 9).sorted(true),
            Column::figure("Share", 5).spare(1),
            Column::text("", 10).spare(3),
            Column::figure("Blocks", 7).spare(2),
            Column::rest("Site", (area.width / 3).max(26)),
            Column::text("Allocator", 18).spare(4),
        ];
        table::draw(buffer, area, &columns, sites.len(), Some(&mut self.cursor), |row, widths| {
            let (site, total) = (&catalog[sites[row]], &figures.totals.sites[&sites[row]]);
            let accuracy = figures.totals.live_accuracy(catalog, sites[row]);
            let accuracy = accuracy.unwrap_or(Accuracy::Estimate);
            let share = figures.share(Metric::Live, total.live_bytes);
            vec![
                amount_cell(Metric::Live, accuracy, total.live_bytes),
                text::share(figures.accuracy(Metric::Live), share).into(),
                chart::share_bar(share, widths[2]),
                amount_cell(Metric::Calls, accuracy, total.live_blocks),
                stack::chain(catalog, site.stack, widths[4]),
                text::faint(&site.api).into(),
            ]
        });
    }
}

/// Gives the room that is left.
fn draw_account(
    buffer: &mut Buffer,
    area: Rect,
    scene: &Scene,
    process: &Process,
    memory: &Memory,
) -> Rect {
    let parts = memory.parts().into_iter();
    let parts =
        Vec::from_iter(parts.filter_map(|(it, bytes)| Some((it, bytes.filter(|&it| it > 0)?))));
    let remark = show::fragmentation(memory).or_else(|| show::growth(&process.vitals));
    let remark = remark.map(|it| text::wrapped(&it, area.width.saturating_sub(4).into()));
    let remark = remark.unwrap_or_default();
    let [own, rest] =
        widgets::stacked(area, [(parts.len() + remark.len() + 3) as u16, area.height]);
    let title = match scene.figures.totals.processes.len() {
        1 => "Resident memory".into(),
        _ => format!("Resident memory of the largest process, pid {}", process.pid),
    };
    let rss = format!("RSS {}", show::bytes(memory.rss_bytes() as f64));
    let inside = widgets::titled(buffer, own, &title, &rss);
    let [list, below] = widgets::stacked(inside, [parts.len() as u16 + 1, inside.height]);
    let columns = [
        Column::figure("Size", 9),
        Column::figure("Share", 5).spare(2),
        Column::text("", 20).spare(4),
        Column::figure("Change", 10).spare(1),
        Column::text("Trend", if area.width < 140 { 12 } else { 30 }).spare(3),
        Column::rest("Part", 26),
    ];
    table::draw(buffer, list, &columns, parts.len(), None, |row, widths| {
        let (part, bytes) = parts[row];
        let share = show::ratio(bytes, memory.rss_bytes());
        let change = process.vitals.first_memory.and_then(|first| memory.change(part, &first));
        vec![
            amount_cell(Metric::Bytes, part.accuracy(), bytes),
            text::share(part.accuracy(), share).into(),
            chart::bar(share, widths[2], colour(part).into()).into(),
            change
                .filter(|&by| by != 0.0)
                .map_or(text::faint("·"), |by| text::plain(show::change(part, by)))
                .into(),
            trend(scene, process.pid, part, widths[4]),
            text::plain(show::part(part, memory)).into(),
        ]
    });
    widgets::lines(buffer, below, remark.into_iter().map(|it| text::strong(it).into()));
    rest
}

fn trend(scene: &Scene, pid: u32, part: Part, width: u16) -> Line<'static> {
    let scope = &scene.query.scope;
    let (range_ns, who) = (scope.period.chart_range_ns(scene.store), scope.who());
    let level = |interval: &Interval| {
        let mut processes = interval.parts_of(&who).filter_map(|(_, it)| it.processes.get(&pid));
        processes.find_map(|it| it.vitals.memory?.part(part)).unwrap_or(0) as f64
    };
    chart::sparkline(&scene.store.intervals.resample(&range_ns, width.into(), level))
}

fn colour(part: Part) -> Color {
    match part {
        Part::InUse => theme::BLUE,
        Part::Held => theme::AMBER,
        Part::ManagedHeap => theme::GREEN,
        Part::Stacks => theme::PURPLE,
        Part::Other => theme::TEAL,
        Part::Files | Part::Shared => theme::GREY,
    }
}
