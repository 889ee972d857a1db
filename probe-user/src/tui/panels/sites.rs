//! Who allocates: one row for each stack, function or type.

use std::{cmp::Reverse, ops::Range};

use ratatui::{buffer::Buffer, layout::Rect, text::Line};
use rustc_hash::FxHashMap;

use super::{Hint, Panel, Scene, Sheet, amount_cell, identity, site_details};
use crate::{
    profile::{Accuracy, Catalog, Group, Interval, Metric, SiteId, Summary, TimeSpan, grow},
    show,
    tui::{
        keys::Action,
        query::{Grouping, Order, Query, Sort},
        widgets::{
            self, chart,
            stack::{self, StackBox},
            table::{self, Column, Cursor},
            text,
        },
    },
};

/// A row's trend is that of this many of its largest sites.
const SITES_IN_TREND: usize = 8;

/// The fourth needs live bytes, and those after it `--leaks`.
const SORTS: [Sort; 6] =
    [Sort::Bytes, Sort::Calls, Sort::Collections, Sort::Live, Sort::Peak, Sort::ShortLived];

#[derive(Default)]
pub struct Row {
    identity: u64,
    /// Largest first, and never empty.
    pub sites: Vec<SiteId>,
    /// By `Sort`.
    figures: [u64; SORTS.len()],
    accuracy: Accuracy,
    /// `None` where no site of it has known live bytes.
    live_accuracy: Option<Accuracy>,
}

impl Row {
    pub fn largest(&self) -> SiteId {
        self.sites[0]
    }

    fn get(&self, sort: Sort) -> u64 {
        self.figures[sort as usize]
    }
}

pub fn rows(catalog: &Catalog, totals: &Summary, order: Order) -> Vec<Row> {
    let mut sites: Vec<_> =
        totals.sites.iter().map(|(&site, t)| (Reverse(t.bytes), site, t)).collect();
    sites.sort_unstable_by_key(|&(bytes, site, _)| (bytes, site));
    let (mut rows, mut indexes) = (Vec::<Row>::new(), FxHashMap::default());
    // Where sites share a stack, its collections go with the largest.
    let mut triggers = totals.triggers.clone();
    for (_, site, total) in sites {
        let stack = catalog[site].stack;
        let name = match order.grouping {
            Grouping::Stack => None,
            Grouping::Function => {
                let culprit = catalog.culprit(stack);
                Some((Some(&culprit.function), culprit.module.as_ref()))
            }
            Grouping::Type => Some((catalog[site].type_name.as_ref(), None)),
        };
        let at = name.map_or(rows.len(), |name| *indexes.entry(name).or_insert(rows.len()));
        if at == rows.len() {
            rows.push(Row { identity: name.map_or(site.0.into(), identity), ..Row::default() });
        }
        let collections = triggers.remove(&stack).map_or(0, |trigger| trigger.collections);
        let (live, peak) = (total.live_bytes, total.peak_bytes);
        let figures = [total.bytes, total.calls, collections, live, peak, total.short_lived];
        rows[at].figures.iter_mut().zip(figures).for_each(|(sum, part)| grow(sum, part));
        rows[at].sites.push(site);
    }
    for row in &mut rows {
        row.accuracy = totals.accuracy_of_sum(catalog, row.sites.iter().copied());
        let labels = row.sites.iter().filter_map(|&site| totals.live_accuracy(catalog, site));
        row.live_accuracy = labels.reduce(|one, other| Accuracy::derived([one, other]));
    }
    rows.sort_by_key(|row| Reverse(row.get(order.sort)));
    rows
}

#[derive(Default)]
pub struct Sites {
    cursor: Cursor,
    stack: StackBox,
}

impl Panel for Sites {
    fn draw(&mut self, buffer: &mut Buffer, area: Rect, scene: &Scene) {
        let Sheet::Sites(rows) = scene.sheet else { return };
        self.cursor.follow(rows.len(), |row| rows[row].identity);
        let [list, details] = widgets::list_and_details(area, rows.len());
        let (title, noun) = match scene.query.site_order.grouping {
            Grouping::Stack => ("Allocation sites", "site"),
            Grouping::Function => ("Allocation by function", "function"),
            Grouping::Type => ("Allocation by type", "type"),
        };
        let inside = widgets::titled(buffer, list, title, &show::counted(rows.len() as u64, noun));
        draw_table(buffer, inside, scene, rows, Some(&mut self.cursor));
        if let Some(row) = rows.get(self.cursor.row) {
            site_details::draw(buffer, details, scene, &row.sites, &mut self.stack);
        }
    }

    fn act(&mut self, action: Action, scene: &Scene, query: &mut Query) -> bool {
        let Sheet::Sites(rows) = scene.sheet else { return false };
        let Order { sort, grouping } = &mut query.site_order;
        let sorts = match scene.origin.header.leaks {
            true => SORTS.len(),
            false => 3 + usize::from(scene.figures.totals.has_sampled_live()),
        };
        let has_types = || scene.catalog.sites.iter().any(|site| site.type_name.is_some());
        match action {
            Action::Right | Action::Letter('s') => *sort = SORTS[(*sort as usize + 1) % sorts],
            Action::Left => *sort = SORTS[(*sort as usize + sorts - 1) % sorts],
            Action::Letter('b') => {
                *grouping = match grouping {
                    Grouping::Stack => Grouping::Function,
                    Grouping::Function if has_types() => Grouping::Type,
                    _ => Grouping::Stack,
                };
            }
            Action::Enter | Action::Letter('o') => {
                let Some(row) = rows.get(self.cursor.row) else { return true };
                query.open_source(scene.catalog.culprit(scene.catalog[row.largest()].stack));
                return true;
            }
            _ => {
                let moved = self.cursor.step(action, rows.len(), |row| rows[row].identity);
                return moved || self.stack.step(action);
            }
        }
        self.cursor = Cursor::default();
        true
    }

    fn keys(&self) -> &'static [Hint] {
        &[("Enter", "source"), ("s", "sort"), ("b", "group")]
    }
}

/// Without a cursor, it is the overview's: by stack, and largest first.
pub fn draw_table(
    buffer: &mut Buffer,
    area: Rect,
    scene: &Scene,
    rows: &[Row],
    cursor: Option<&mut Cursor>,
) {
    if rows.is_empty() {
        return widgets::empty(buffer, area, &scene.why_no("allocations"));
    }
    let order = if cursor.is_some() { scene.query.site_order } else { Order::default() };
    let (leaks, figures) = (scene.origin.header.leaks, scene.figures);
    let sortable = |title, width, spare, sort| {
        Column::figure(title, width).spare(spare).sorted(order.sort == sort)
    };
    let columns = [
        sortable("Bytes/s", 9, 0, Sort::Bytes),
        Column::figure("Share", 5).spare(1),
        Column::text("", 10).spare(7),
        sortable("Calls/s", 8, 3, Sort::Calls),
        Column::figure("Total", 9).spare(9),
        sortable("GCs", 6, 4, Sort::Collections)
            .when(!figures.totals.collectors.is_empty() || order.sort == Sort::Collections),
        sortable("Live", 9, 2, Sort::Live).when(leaks || figures.totals.has_sampled_live()),
        sortable("Peak", 9, 6, Sort::Peak).when(leaks),
        sortable("Brief", 6, 6, Sort::ShortLived).when(leaks),
        Column::text("Trend", if area.width < 140 { 8 } else { 20 }).spare(5),
        Column::rest(
            ["Site", "Function", "Type"][order.grouping as usize],
            (area.width / 3).max(26),
        ),
        Column::text("Allocator", 18).spare(10),
    ];
    table::draw(buffer, area, &columns, rows.len(), cursor, |index, widths| {
        let (row, accuracy) = (&rows[index], rows[index].accuracy);
        let rate = |sort, unit: fn(f64) -> String| {
            text::figure(row.get(sort), accuracy, unit(scene.per_second(row.get(sort))))
        };
        let share = figures.share(Metric::Bytes, row.get(Sort::Bytes));
        // Sites peak at different times, so the sum of their peaks is not a measured figure.
        let peak_accuracy =
            if row.sites.len() > 1 { Accuracy::Estimate } else { accuracy.of_live_bytes() };
        vec![
            rate(Sort::Bytes, show::bytes),
            text::share(Accuracy::derived([accuracy, figures.accuracy(Metric::Bytes)]), share)
                .into(),
            chart::share_bar(share, widths[2]),
            rate(Sort::Calls, show::count),
            amount_cell(Metric::Bytes, accuracy, row.get(Sort::Bytes)),
            amount_cell(Metric::Calls, figures.gc.accuracy(), row.get(Sort::Collections)),
            row.live_accuracy.map_or_else(Line::default, |it| {
                amount_cell(Metric::Live, it, row.get(Sort::Live))
            }),
            amount_cell(Metric::Live, peak_accuracy, row.get(Sort::Peak)),
            amount_cell(Metric::Calls, accuracy, row.get(Sort::ShortLived)),
            trend(scene, row, widths[9]),
            name(scene.catalog, row, order.grouping, widths[10]),
            text::faint(&scene.catalog[row.largest()].api).into(),
        ]
    });
}

fn trend(scene: &Scene, row: &Row, width: u16) -> Line<'static> {
    let scope = &scene.query.scope;
    let (range_ns, who) = (scope.period.chart_range_ns(scene.store), scope.who());
    let rate = |interval: &Interval| {
        let sites = &row.sites[..row.sites.len().min(SITES_IN_TREND)];
        let parts = interval.parts_of(&who);
        let totals = parts.flat_map(|(_, part)| sites.iter().filter_map(|it| part.sites.get(it)));
        let Range { start, end } = interval.range_ns();
        totals.map(|total| total.bytes as f64).sum::<f64>() / (end - start).max(1) as f64
    };
    chart::sparkline(&scene.store.intervals.resample(&range_ns, width.into(), rate))
}

fn name(catalog: &Catalog, row: &Row, grouping: Grouping, width: u16) -> Line<'static> {
    let site = &catalog[row.largest()];
    let sites = text::faint(format!("  {}", show::counted(row.sites.len() as u64, "site")));
    match grouping {
        Grouping::Stack => {
            let mut line = stack::chain(catalog, site.stack, width);
            let type_name = site.type_name.as_ref().map(|name| text::plain(format!(" {name}")));
            line.spans.splice(1..1, type_name);
            line
        }
        Grouping::Function => {
            vec![text::strong(&catalog.culprit(site.stack).function), sites].into()
        }
        Grouping::Type => {
            vec![text::strong(site.type_name.as_deref().unwrap_or(Group::NO_TYPE)), sites].into()
        }
    }
}
