//! The selected site: its stack, the sizes that it asks for, and its latest calls.

use std::cmp::Reverse;

use ratatui::{buffer::Buffer, layout::Rect};

use super::{Scene, amount, threads};
use crate::{
    profile::{Call, Distribution, Metric, Owner, SiteId, Thread},
    show,
    tui::widgets::{
        self, chart,
        stack::StackBox,
        table::{self, Column},
        text,
    },
};

/// The latest calls of a group are those of this many of its largest sites.
const SITES_SEARCHED: usize = 16;

/// `sites` come largest first.
pub fn draw(
    buffer: &mut Buffer,
    area: Rect,
    scene: &Scene,
    sites: &[SiteId],
    stack: &mut StackBox,
) {
    let [frames, sizes, calls] = widgets::three_boxes(area);
    let site = &scene.catalog[sites[0]];
    let title = match sites.len() {
        1 => format!("{} called from", site.api),
        count => format!("The largest of {}", show::counted(count as u64, "site")),
    };
    stack.draw(buffer, frames, scene.catalog, site.stack, &title);
    draw_sizes(buffer, sizes, scene, sites);
    draw_calls(buffer, calls, scene, sites);
}

fn draw_sizes(buffer: &mut Buffer, area: Rect, scene: &Scene, sites: &[SiteId]) {
    let totals = &scene.figures.totals;
    let (mut sizes, mut is_rounded, mut blocks) = (Distribution::default(), false, 0u64);
    for total in sites.iter().map(|site| &totals.sites[site]) {
        sizes.merge(&total.sizes);
        is_rounded |= total.rounded;
        blocks = blocks.saturating_add(total.live_blocks);
    }
    let remark = match blocks {
        0 if is_rounded => "rounded to size classes".into(),
        0 => String::new(),
        _ => amount(Metric::Calls, scene.figures.accuracy(Metric::Live), blocks) + " blocks live",
    };
    let inside = widgets::titled(buffer, area, "Sizes", &remark);
    chart::histogram(buffer, inside, sizes.pairs(), |size| show::bytes(size as f64));
}

fn draw_calls(buffer: &mut Buffer, area: Rect, scene: &Scene, sites: &[SiteId]) {
    let inside = widgets::titled(buffer, area, "Recent calls", "");
    let who = scene.query.scope.who();
    let sites = &sites[..sites.len().min(SITES_SEARCHED)];
    let intervals = scene.store.intervals.within(&scene.figures.range_ns).iter().rev();
    let calls = intervals.flat_map(|interval| {
        let mut calls = Vec::new();
        for (Owner { pid, tid }, part) in interval.parts_of(&who) {
            let latest = sites.iter().filter_map(|site| part.sites.get(site)?.latest_call);
            calls.extend(latest.map(|call| (call, Thread { pid, tid: tid.unwrap_or(0) })));
        }
        calls.sort_by_key(|(call, _)| Reverse(call.at_ns));
        calls
    });
    let calls: Vec<(Call, Thread)> = calls.take(inside.height.into()).collect();
    let time_width = text::fine_clock(scene.store.now_ns).len() as u16;
    let columns =
        [Column::figure("Time", time_width), Column::figure("Bytes", 9), Column::rest("Thread", 7)];
    table::draw(buffer, inside, &columns, calls.len(), None, |index, _| {
        let (call, thread) = calls[index];
        let size = if call.bytes < 10_000_000 {
            show::whole(call.bytes)
        } else {
            show::bytes(call.bytes as f64)
        };
        let time = text::faint(text::fine_clock(call.at_ns));
        vec![time.into(), size.into(), text::plain(threads::name(scene.store, thread)).into()]
    });
}
