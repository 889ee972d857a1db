//! Who calls the loader, how long it takes, and what they keep asking for.

use std::cmp::Reverse;

use ratatui::{buffer::Buffer, layout::Rect, text::Line};

use super::{Hint, Panel, Scene, Sheet, amount_cell};
use crate::{
    profile::{Accuracy, LookupTotal, Metric, SiteId, Summary},
    show,
    tui::{
        keys::Action,
        query::Query,
        widgets::{
            self, chart,
            stack::{self, StackBox},
            table::{self, Column, Cursor},
            text,
        },
    },
};

/// The costliest first.
pub fn rows(totals: &Summary) -> Vec<SiteId> {
    let mut sites: Vec<_> = totals.lookups.keys().copied().collect();
    sites.sort_by_cached_key(|site| (Reverse(totals.lookups[site].total_ns), *site));
    sites
}

#[derive(Default)]
pub struct Lookups {
    cursor: Cursor,
    stack: StackBox,
}

impl Panel for Lookups {
    fn draw(&mut self, buffer: &mut Buffer, area: Rect, scene: &Scene) {
        let Sheet::Lookups(sites) = scene.sheet else { return };
        self.cursor.follow(sites.len(), |row| sites[row].0.into());
        let [list, details] = widgets::list_and_details(area, sites.len());
        let inside =
            widgets::titled(buffer, list, "Lookups", &show::counted(sites.len() as u64, "caller"));
        draw_table(buffer, inside, scene, sites, Some(&mut self.cursor));
        let Some(&selected) = sites.get(self.cursor.row) else { return };
        let (site, total) = (&scene.catalog[selected], &scene.figures.totals.lookups[&selected]);
        let [frames, keys, latencies] = widgets::three_boxes(details);
        self.stack.draw(
            buffer,
            frames,
            scene.catalog,
            site.stack,
            &format!("{} called from", site.api),
        );
        draw_keys(buffer, keys, scene, selected, total);
        let inside = widgets::titled(buffer, latencies, "Latency", "");
        chart::histogram(buffer, inside, total.latencies_ns.pairs(), show::duration);
    }

    fn act(&mut self, action: Action, scene: &Scene, query: &mut Query) -> bool {
        let Sheet::Lookups(sites) = scene.sheet else { return false };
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

fn distinct_keys(total: &LookupTotal, accuracy: Accuracy) -> Line<'static> {
    amount_cell(Metric::Calls, total.keys_accuracy(accuracy), total.keys.len() as u64)
}

pub fn draw_table(
    buffer: &mut Buffer,
    area: Rect,
    scene: &Scene,
    sites: &[SiteId],
    cursor: Option<&mut Cursor>,
) {
    if sites.is_empty() {
        return widgets::empty(buffer, area, &scene.why_no("lookups"));
    }
    let columns = [
        Column::figure("Of time", 8).sorted(true),
        Column::text("", 10).spare(6),
        Column::figure("Calls/s", 7).spare(1),
        Column::figure("Calls", 7).spare(8),
        Column::figure("p50", 8).spare(4),
        Column::figure("p99", 8).spare(5),
        Column::figure("Max", 8).spare(7),
        Column::figure("Keys", 5).spare(3),
        Column::text("API", if area.width < 120 { 8 } else { 16 }).spare(2),
        Column::rest("Caller", (area.width / 4).max(22)),
    ];
    let totals = &scene.figures.totals;
    table::draw(buffer, area, &columns, sites.len(), cursor, |row, widths| {
        let (site, total) = (&scene.catalog[sites[row]], &totals.lookups[&sites[row]]);
        let accuracy = totals.accuracy(scene.catalog, sites[row]);
        let share = scene.per_second(total.total_ns) / 1e9;
        let latency = |ns| amount_cell(Metric::Lookup, Accuracy::derived([accuracy]), ns);
        let [p50, p99, max] = total.latencies_ns.quantiles([0.5, 0.99, 1.0]).map(latency);
        vec![
            show::marked(accuracy, show::percent(share)).into(),
            chart::share_bar(share, widths[1]),
            text::figure(total.calls, accuracy, show::count(scene.per_second(total.calls))),
            amount_cell(Metric::Calls, accuracy, total.calls),
            p50,
            p99,
            max,
            distinct_keys(total, accuracy),
            text::plain(&site.api).into(),
            stack::chain(scene.catalog, site.stack, widths[9]),
        ]
    });
}

fn draw_keys(buffer: &mut Buffer, area: Rect, scene: &Scene, site: SiteId, total: &LookupTotal) {
    let accuracy = scene.figures.totals.accuracy(scene.catalog, site);
    let remark = format!("{} distinct", distinct_keys(total, accuracy));
    let inside = widgets::titled(
        buffer,
        area,
        "Asked for",
        if total.keys.is_empty() { "" } else { &remark },
    );
    let seen = total.keys.values().copied().fold(0, u64::saturating_add);
    let lines = total.ranked_keys().into_iter().map(|(key, count)| {
        let key = &scene.catalog[key];
        let library = key.library.as_deref().map(|path| format!(" in {}", show::file_name(path)));
        Line::from(vec![
            text::faint(format!("{:>5} ", text::share(accuracy, show::ratio(count, seen)))),
            text::plain(&key.name),
            text::faint(library.unwrap_or_default()),
        ])
    });
    widgets::lines(buffer, inside, lines);
}
