//! All that the screen can show of a capture so far, in memory that does not grow with time.

#[cfg(test)]
mod tests;

use std::{collections::VecDeque, sync::Arc};

use crate::{
    diagnose::Finding,
    profile::{
        Catalog, History, Interval, Keep, Load, Owner, Selection, Thread, ThreadNames, Tick,
        TimeSpan, grow,
    },
};

const MOST_NOTES: usize = 500;

/// A clone is cheap, and stays as it was.
#[derive(Clone, Default)]
pub struct Store {
    pub intervals: History<Interval>,
    pub timeline: History<Load>,
    /// Worst first.
    pub findings: Arc<Vec<Finding>>,
    /// The latest, each with its time.
    pub notes: Arc<VecDeque<(u64, String)>>,
    pub note_count: usize,
    pub lost_events: u64,
    pub now_ns: u64,
    pub threads: Arc<ThreadNames>,
}

impl Store {
    /// `findings` are those that hold once the tick is taken into account.
    pub fn add(&mut self, catalog: &Catalog, mut tick: Tick, findings: Vec<Finding>) {
        self.now_ns = self.now_ns.max(tick.end_ns());
        grow(&mut self.lost_events, tick.lost_events);
        for note in &tick.notes {
            let notes = Arc::make_mut(&mut self.notes);
            notes.push_back((tick.start_ns, note.clone()));
            notes.drain(..notes.len().saturating_sub(MOST_NOTES));
            self.note_count += 1;
        }
        if tick.new_threads().next().is_some() {
            let mentioned = self.intervals.all().iter().flat_map(|it| it.parts.keys().copied());
            Arc::make_mut(&mut self.threads).learn(&tick, mentioned);
        }
        self.fill_in_heap_sizes(&mut tick);
        let edges_ns = findings.iter().flat_map(|found| [Some(found.began_ns), found.ended_ns]);
        let mut edges_ns = Vec::from_iter(edges_ns.flatten());
        edges_ns.sort_unstable();
        let keep = Keep::RecentDetail { edges_ns: &edges_ns };
        let interval = Interval::of(catalog, tick);
        let load = Load::of(interval.range_ns(), interval.parts_of(&Selection::default()));
        self.timeline.push(load, keep);
        self.intervals.push(interval, keep);
        self.findings = Arc::new(findings);
    }

    /// Some runtimes tell the size of their heap only when they collect.
    fn fill_in_heap_sizes(&self, tick: &mut Tick) {
        for process in tick.processes.iter_mut().filter(|process| process.heap_bytes.is_none()) {
            let pid = process.pid;
            let own = tick.collections.iter().filter(|collection| collection.thread.pid == pid);
            process.heap_bytes = own.rev().find_map(|it| it.heap_bytes).or_else(|| {
                let previous = self.intervals.all().last()?.parts.get(&Owner { pid, tid: None })?;
                previous.processes.get(&pid)?.heap_bytes
            });
        }
    }

    pub fn thread_name(&self, thread: Thread) -> Option<&str> {
        self.threads.names.get(&thread).map(|name| &**name)
    }
}
