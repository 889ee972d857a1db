//! Processes and their threads, to compare and to choose from.

use std::{cmp::Reverse, collections::BTreeMap, ops::Range};

use ratatui::{buffer::Buffer, layout::Rect};

use super::{Hint, Panel, Scene, Sheet, identity};
use crate::{
    profile::{Accuracy, Blend, Catalog, Name, Owner, Summary, Thread, grow},
    show,
    tui::{
        keys::Action,
        query::Query,
        store::Store,
        widgets::{
            self, chart,
            table::{self, Column, Cursor},
            text,
        },
    },
};

/// `4101 worker`
pub fn name(store: &Store, thread: Thread) -> String {
    match store.thread_name(thread) {
        _ if thread.tid == 0 => "(other threads)".into(),
        Some(name) => format!("{} {name}", thread.tid),
        None => thread.tid.to_string(),
    }
}

/// A pid and a tid; without a tid the whole process, and without either everything.
type Who = (Option<u32>, Option<u32>);

#[derive(Default)]
pub struct Row {
    who: Who,
    command: Name,
    bytes: u64,
    calls: u64,
    pause_ns: u64,
    lookup_ns: u64,
    cpu_ns: u64,
    allocation_blend: Blend,
    lookup_blend: Blend,
}

impl Row {
    fn add(&mut self, catalog: &Catalog, part: &Summary) {
        for (&site, total) in &part.sites {
            grow(&mut self.bytes, total.bytes);
            grow(&mut self.calls, total.calls);
            self.allocation_blend.merge(part.blend(catalog, site));
        }
        for (&site, total) in &part.lookups {
            grow(&mut self.lookup_ns, total.total_ns);
            self.lookup_blend.merge(part.blend(catalog, site));
        }
        part.collectors.values().for_each(|total| grow(&mut self.pause_ns, total.pause_ns));
        // The kernel accounts for processes; threads have only samples.
        if self.who.1.is_some() {
            part.cpu_by_activity_ns.values().for_each(|&ns| grow(&mut self.cpu_ns, ns));
        }
        for process in part.processes.values() {
            grow(&mut self.cpu_ns, process.cpu_ns);
            self.command = process.command.clone();
        }
    }
}

/// Everything, then each process followed by its threads, those that allocate most first.
pub fn rows(catalog: &Catalog, store: &Store, range_ns: &Range<u64>) -> Vec<Row> {
    let mut rows = BTreeMap::<Who, Row>::from([((None, None), Row::default())]);
    let mut missed = Blend::default();
    for interval in store.intervals.within(range_ns) {
        for (&Owner { pid, tid }, part) in &interval.parts {
            let thread = tid.map(|tid| (Some(pid), Some(tid)));
            for who in [(None, None), (Some(pid), None)].into_iter().chain(thread) {
                rows.entry(who).or_insert_with(|| Row { who, ..Row::default() }).add(catalog, part);
            }
            missed.merge(part.missed_calls());
        }
        if interval.is_folded {
            missed.add(0, Accuracy::Estimate);
        }
    }
    let bytes: BTreeMap<Who, u64> = rows.iter().map(|(&who, row)| (who, row.bytes)).collect();
    let mut rows: Vec<Row> = rows.into_values().collect();
    for row in &mut rows {
        row.allocation_blend.merge(missed);
        row.lookup_blend.merge(missed);
    }
    rows.sort_by_key(|row| {
        let (pid, tid) = row.who;
        (pid.is_some(), Reverse(bytes[&(pid, None)]), pid, tid.is_some(), Reverse(row.bytes))
    });
    rows
}

#[derive(Default)]
pub struct Threads {
    cursor: Cursor,
}

impl Panel for Threads {
    fn draw(&mut self, buffer: &mut Buffer, area: Rect, scene: &Scene) {
        let Sheet::Threads(rows) = scene.sheet else { return };
        self.cursor.follow(rows.len(), |row| identity(rows[row].who));
        let inside =
            widgets::titled(buffer, area, "Processes and threads", "Enter shows only that one");
        let columns = [
            Column::figure("Bytes/s", 9).sorted(true),
            Column::text("", 10).spare(5),
            Column::figure("Calls/s", 7).spare(2),
            Column::figure("In GC", 6).spare(3),
            Column::figure("Lookups", 7).spare(4),
            Column::figure("CPU", 6).spare(1),
            Column::rest("Process, thread", 30),
        ];
        table::draw(
            buffer,
            inside,
            &columns,
            rows.len(),
            Some(&mut self.cursor),
            |index, widths| {
                let (row, accuracy) = (&rows[index], rows[index].allocation_blend.accuracy());
                let time = |ns, accuracy| {
                    text::figure(ns, accuracy, show::percent(scene.per_second(ns) / 1e9))
                };
                let name = match row.who {
                    (Some(pid), Some(tid)) => {
                        text::plain(format!("  {}", name(scene.store, Thread { pid, tid })))
                    }
                    (Some(pid), None) => {
                        text::strong(format!("{pid} {}", show::short_command(&row.command)))
                    }
                    _ => text::strong("Everything"),
                };
                vec![
                    text::figure(row.bytes, accuracy, show::bytes(scene.per_second(row.bytes))),
                    chart::share_bar(show::ratio(row.bytes, rows[0].bytes), widths[1]),
                    text::figure(row.calls, accuracy, show::count(scene.per_second(row.calls))),
                    time(row.pause_ns, scene.figures.gc.accuracy()),
                    time(row.lookup_ns, row.lookup_blend.accuracy()),
                    time(
                        row.cpu_ns,
                        if row.who.1.is_some() { Accuracy::Estimate } else { Accuracy::Exact },
                    ),
                    name.into(),
                ]
            },
        );
    }

    fn act(&mut self, action: Action, scene: &Scene, query: &mut Query) -> bool {
        let Sheet::Threads(rows) = scene.sheet else { return false };
        self.cursor.follow(rows.len(), |row| identity(rows[row].who));
        if action == Action::Enter {
            (query.scope.pid, query.scope.tid) = rows[self.cursor.row].who;
            query.go_back();
            return true;
        }
        self.cursor.step(action, rows.len(), |row| identity(rows[row].who))
    }

    fn keys(&self) -> &'static [Hint] {
        &[("Enter", "choose"), ("Esc", "back")]
    }
}
