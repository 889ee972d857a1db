//! The collector's log, and the spread of its pauses.

use std::{cmp::Reverse, sync::Arc};

use ratatui::{
    buffer::Buffer,
    layout::{Constraint, Layout, Rect},
    text::Line,
};
use unicode_width::UnicodeWidthStr;

use super::{Hint, Panel, Scene, Sheet, identity, threads};
use crate::{
    profile::{Accuracy, Collection, Interval, Name},
    show,
    tui::{
        figures::Figures,
        keys::Action,
        query::Query,
        store::Store,
        theme,
        widgets::{
            self, chart,
            stack::{self, StackBox},
            table::{self, Column, Cursor},
            text,
        },
    },
};

/// Collections in the order shown, each as an interval and an index into its log.
pub struct Log {
    intervals: Vec<Arc<Interval>>,
    rows: Vec<(usize, usize)>,
}

impl Log {
    fn get(&self, row: usize) -> &Collection {
        let (interval, index) = self.rows[row];
        &self.intervals[interval].log[index]
    }

    fn identity(&self, row: usize) -> u64 {
        identity((self.get(row).start_ns, self.get(row).thread))
    }
}

pub fn log(store: &Store, figures: &Figures, query: &Query) -> Log {
    let (intervals, who) = (store.intervals.within(&figures.range_ns).to_vec(), query.scope.who());
    let passes_filter = |stack| figures.totals.triggers.contains_key(&stack);
    let mut rows = Vec::new();
    for (at, interval) in intervals.iter().enumerate().rev() {
        let shown = interval.log.iter().enumerate().rev().filter(|(_, collection)| {
            who.has_thread(collection.thread)
                && (!figures.is_filtered() || collection.trigger.is_some_and(passes_filter))
        });
        rows.extend(shown.map(|(index, _)| (at, index)));
    }
    if query.longest_pauses_first {
        rows.sort_by_key(|&(interval, index)| Reverse(intervals[interval].log[index].pause_ns));
    }
    Log { intervals, rows }
}

#[derive(Default)]
pub struct Collections {
    cursor: Cursor,
    stack: StackBox,
}

impl Panel for Collections {
    fn draw(&mut self, buffer: &mut Buffer, area: Rect, scene: &Scene) {
        let Sheet::Collections(log) = scene.sheet else { return };
        if log.rows.is_empty() {
            let inside = widgets::titled(buffer, area, "Collections", "");
            return widgets::empty(buffer, inside, &scene.why_no("collections"));
        }
        self.cursor.follow(log.rows.len(), |row| log.identity(row));
        let details = if area.height < 18 { 0 } else { (area.height * 3 / 10).min(16) };
        let list = area.height.saturating_sub(5 + details);
        let [summary, list, details] = widgets::stacked(area, [5, list, details]);
        draw_summary(buffer, summary, scene);
        let is_thinned = (log.rows.len() as u64) < scene.figures.gc.collections;
        let remark = if is_thinned { "not every one is listed" } else { "" };
        let inside = widgets::titled(buffer, list, "Log", remark);
        draw_log(buffer, inside, scene, log, &mut self.cursor);
        let [left, right] = Layout::horizontal(Constraint::from_fills([1, 1])).areas(details);
        self.draw_selected(buffer, left, scene, log.get(self.cursor.row));
        let pauses = Vec::from_iter(scene.figures.gc.pauses());
        let inside = widgets::titled(buffer, right, "All pauses", "");
        chart::histogram(buffer, inside, &pauses, show::duration);
    }

    fn act(&mut self, action: Action, scene: &Scene, query: &mut Query) -> bool {
        let Sheet::Collections(log) = scene.sheet else { return false };
        match action {
            Action::Letter('s') | Action::Left | Action::Right => {
                query.longest_pauses_first = !query.longest_pauses_first;
                self.cursor = Cursor::default();
            }
            Action::Enter | Action::Letter('o') if self.cursor.row < log.rows.len() => {
                let trigger = log.get(self.cursor.row).trigger;
                trigger
                    .into_iter()
                    .for_each(|stack| query.open_source(scene.catalog.culprit(stack)));
            }
            _ => {
                let moved = self.cursor.step(action, log.rows.len(), |row| log.identity(row));
                return moved || self.stack.step(action);
            }
        }
        true
    }

    fn keys(&self) -> &'static [Hint] {
        &[("Enter", "source"), ("s", "sort")]
    }
}

impl Collections {
    fn draw_selected(&mut self, buffer: &mut Buffer, area: Rect, scene: &Scene, one: &Collection) {
        if let Some(stack) = one.trigger {
            let title = format!("Triggered on {}", threads::name(scene.store, one.thread));
            self.stack.draw(buffer, area, scene.catalog, stack, &title);
        } else {
            let inside = widgets::titled(buffer, area, "Trigger", "");
            widgets::empty(buffer, inside, "No stack is known for this collection.");
        }
    }
}

fn draw_summary(buffer: &mut Buffer, area: Rect, scene: &Scene) {
    let gc = &scene.figures.gc;
    let inside = widgets::titled(buffer, area, "Collections", "");
    let marked = |figure| show::marked(gc.accuracy(), figure);
    let mut counts = vec![
        ("count", marked(show::whole(gc.collections))),
        ("rate", marked(show::count(scene.per_second(gc.collections)) + "/s")),
        ("paused", marked(show::duration(gc.pause_ns))),
        ("share of time", marked(show::percent(scene.figures.pause_share))),
    ];
    counts.extend((gc.explicit > 0).then(|| ("explicit", marked(show::whole(gc.explicit)))));
    let spread = [("p50", 0.5), ("p90", 0.9), ("p99", 0.99), ("p99.9", 0.999), ("max", 1.0)];
    let accuracy = Accuracy::derived([gc.accuracy()]);
    let spread =
        spread.map(|(name, at)| (name, show::marked(accuracy, show::duration(gc.pause_at_ns(at)))));
    let mut phases: Vec<_> = gc.phases_ns.iter().collect();
    phases.sort_by_key(|&(_, &ns)| Reverse(ns));
    let share = |(name, &ns): (&'_ Name, &u64)| {
        (name.clone(), text::share(accuracy, show::ratio(ns, gc.pause_ns)))
    };
    let phases: Vec<_> = phases.into_iter().map(share).collect();
    let phases = phases.iter().map(|(name, share)| (&**name, share.clone()));
    let lines = [
        ("Totals", text::facts(counts)),
        ("Pauses", text::facts(spread)),
        ("Phases", text::facts(phases)),
    ];
    let lines = lines.into_iter().filter(|(_, facts)| facts.width() > 0).map(|(topic, facts)| {
        [text::plain(format!("{topic}  "))].into_iter().chain(facts).collect()
    });
    widgets::lines(buffer, inside, lines);
}

fn draw_log(buffer: &mut Buffer, area: Rect, scene: &Scene, log: &Log, cursor: &mut Cursor) {
    let has = |field: fn(&Collection) -> bool| {
        (0..log.rows.len().min(200)).any(|row| field(log.get(row)))
    };
    let kinds = (0..log.rows.len().min(200)).map(|row| kind(log.get(row)).width() as u16);
    let kind_width = kinds.max().unwrap_or(0).clamp(9, (area.width / 4).max(9));
    let by_length = scene.query.longest_pauses_first;
    let time_width = text::fine_clock(scene.store.now_ns).len() as u16;
    let columns = [
        Column::figure("When", time_width).sorted(!by_length),
        Column::figure("Pause", 8).sorted(by_length),
        Column::text("", 10).spare(7),
        Column::text("Kind", kind_width).spare(3).when(has(|one| !kind(one).is_empty())),
        Column::figure("Allocated", 9).spare(2).when(has(|one| one.allocated_since_last.is_some())),
        Column::figure("Heap", 8).spare(1).when(has(|one| one.heap_bytes.is_some())),
        Column::figure("In use", 8).spare(5).when(has(|one| one.used_bytes.is_some())),
        Column::text("Phases", (area.width / 5).max(14))
            .spare(4)
            .when(has(|one| !one.phases.is_empty())),
        Column::text("Thread", 18).spare(8),
        Column::rest("Triggered by", (area.width / 4).max(18)),
    ];
    table::draw(buffer, area, &columns, log.rows.len(), Some(cursor), |row, widths| {
        let one = log.get(row);
        let size =
            |bytes: Option<u64>| Line::from(bytes.map_or("·".into(), |b| show::bytes(b as f64)));
        let phases =
            one.phases.iter().map(|p| format!("{} {}", p.name, show::duration(p.duration_ns)));
        let mut trigger =
            Line::from_iter(one.cause.iter().map(|cause| text::plain(format!("{cause}  "))));
        trigger.extend(
            one.trigger.into_iter().flat_map(|at| stack::chain(scene.catalog, at, widths[9])),
        );
        let length = show::ratio(one.pause_ns, scene.figures.gc.longest_pause_ns);
        vec![
            text::faint(text::fine_clock(one.start_ns)).into(),
            show::duration(one.pause_ns).into(),
            chart::bar(length, widths[2], theme::AMBER.into()).into(),
            text::plain(kind(one)).into(),
            size(one.allocated_since_last),
            size(one.heap_bytes),
            size(one.used_bytes),
            text::plain(phases.collect::<Vec<_>>().join(", ")).into(),
            text::plain(threads::name(scene.store, one.thread)).into(),
            trigger,
        ]
    });
}

/// `young`, `explicit`, or `×12` for one that stands for twelve.
fn kind(collection: &Collection) -> String {
    let words = [
        (collection.count > 1).then(|| format!("×{}", collection.count)),
        collection.explicit.then(|| "explicit".into()),
        collection.kind.as_deref().map(String::from),
    ];
    words.into_iter().flatten().collect::<Vec<_>>().join(" ")
}
