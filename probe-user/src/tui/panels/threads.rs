//! Processes and their threads, to compare and to choose from.

use std::{cmp::Reverse, collections::BTreeMap, ops::Range};

use ratatui::{buffer::Buffer, layout::Rect};

use super::{Hint, Panel, Scene, Sheet, identity};
use crate::{
    profile::{Accuracy, Blend, Name, Thread, grow},
    show,
    tui::{
        history::History,
        keys::Action,
        query::Query,
        widgets::{
            self, chart,
            table::{self, Column, Cursor},
            text,
        },
    },
};

/// `4101 worker`
pub fn name(history: &History, thread: Thread) -> String {
    match history.thread_name(thread) {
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
    blend: Blend,
}

/// Everything, then each process followed by its threads, those that allocate most first.
pub fn rows(history: &History, range_ns: &Range<u64>) -> Vec<Row> {
    let mut rows = BTreeMap::<Who, Row>::from([((None, None), Row::default())]);
    let mut add = |Thread { pid, tid }, levels: Range<usize>, change: &dyn Fn(&mut Row)| {
        for &who in &[(None, None), (Some(pid), None), (Some(pid), Some(tid))][levels] {
            change(rows.entry(who).or_insert_with(|| Row { who, ..Row::default() }));
        }
    };
    for period in history.periods.within(range_ns) {
        let tick = &period.tick;
        for one in &tick.allocations {
            add(one.thread, 0..3, &|row| {
                grow(&mut row.bytes, one.bytes);
                grow(&mut row.calls, one.calls);
                row.blend.add(one.calls, one.accuracy);
            });
        }
        for one in &tick.lookups {
            add(one.thread, 0..3, &|row| {
                grow(&mut row.lookup_ns, one.total_ns);
                row.blend.add(one.calls, one.accuracy);
            });
        }
        for one in &period.pauses {
            add(one.thread, 0..3, &|row| grow(&mut row.pause_ns, one.total.pause_ns));
        }
        // The kernel accounts for processes; threads have only samples.
        tick.cpu
            .iter()
            .for_each(|one| add(one.thread, 2..3, &|row| grow(&mut row.cpu_ns, one.time_ns)));
        for process in &tick.processes {
            let whole = Thread { pid: process.pid, tid: 0 };
            add(whole, 0..2, &|row| grow(&mut row.cpu_ns, process.cpu_ns));
            add(whole, 1..2, &|row| row.command = process.command.clone());
        }
    }
    let periods = history.periods.within(range_ns);
    let has_gaps = periods.iter().any(|period| period.is_crowded || !period.tick.gaps.is_empty());
    let bytes: BTreeMap<Who, u64> = rows.iter().map(|(&who, row)| (who, row.bytes)).collect();
    let mut rows: Vec<Row> = rows.into_values().collect();
    rows.iter_mut().filter(|_| has_gaps).for_each(|row| row.blend.add(0, Accuracy::Estimate));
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
                let (row, accuracy) = (&rows[index], rows[index].blend.accuracy());
                let time = |ns, accuracy| {
                    text::figure(ns, accuracy, show::percent(scene.per_second(ns) / 1e9))
                };
                let name = match row.who {
                    (Some(pid), Some(tid)) => {
                        text::plain(format!("  {}", name(scene.history, Thread { pid, tid })))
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
                    time(row.pause_ns, scene.figures.gc.accuracy),
                    time(row.lookup_ns, accuracy),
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
