//! Every tick so far, in memory that does not grow with time.
//!
//! Old ticks merge with their neighbours. That costs detail in time and never a count: the sum
//! of the history is the sum of the ticks.

mod crowd;
mod ladder;
mod pauses;
mod period;
#[cfg(test)]
mod tests;
mod timeline;

use std::{collections::VecDeque, ops::Range, sync::Arc};

pub use ladder::{Ladder, Rung};
use pauses::Pauses;
pub use period::Period;
use rustc_hash::{FxHashMap, FxHashSet};
pub use timeline::{Point, Series};

use crate::{
    diagnose::Finding,
    profile::{Accuracy, Catalog, Gap, Live, Name, ProbeId, Selection, Thread, Tick, Totals, grow},
};

const MOST_NOTES: usize = 500;
/// Names of threads that the history no longer mentions are dropped each time this many are new.
const NAMES_BETWEEN_SWEEPS: usize = 20_000;

/// A clone is cheap, and stays as it was.
#[derive(Clone, Default)]
pub struct History {
    pub periods: Ladder<Period>,
    pub timeline: Ladder<Point>,
    /// Worst first.
    pub findings: Arc<Vec<Finding>>,
    /// The latest, each with its time.
    pub notes: Arc<VecDeque<(u64, String)>>,
    pub note_count: usize,
    pub lost_events: u64,
    pub now_ns: u64,
    pub thread_names: Arc<FxHashMap<Thread, Name>>,
    names_since_sweep: usize,
}

impl History {
    /// `findings` are those that hold once the tick is taken into account.
    pub fn add(&mut self, mut tick: Tick, findings: Vec<Finding>) {
        self.now_ns = self.now_ns.max(tick.end_ns());
        grow(&mut self.lost_events, tick.lost_events);
        self.keep_notes(&tick);
        self.keep_thread_names(&tick);
        self.fill_in_heap_sizes(&mut tick);
        let mut edges_ns: Vec<u64> = findings
            .iter()
            .flat_map(|found| [Some(found.began_ns), found.ended_ns])
            .flatten()
            .collect();
        edges_ns.sort_unstable();
        let period = Period::of(tick);
        self.timeline.push(Point::of(&period), &edges_ns);
        self.periods.push(period, &edges_ns);
        self.findings = Arc::new(findings);
    }

    fn keep_notes(&mut self, tick: &Tick) {
        for note in &tick.notes {
            let notes = Arc::make_mut(&mut self.notes);
            notes.push_back((tick.start_ns, note.clone()));
            notes.drain(..notes.len().saturating_sub(MOST_NOTES));
            self.note_count += 1;
        }
    }

    fn keep_thread_names(&mut self, tick: &Tick) {
        if self.names_since_sweep > NAMES_BETWEEN_SWEEPS {
            let mentions = self.periods.all().iter().flat_map(|period| period.activity());
            let mentioned: FxHashSet<Thread> = mentions.map(|(thread, _)| thread).collect();
            Arc::make_mut(&mut self.thread_names).retain(|thread, _| mentioned.contains(thread));
            self.names_since_sweep = 0;
        }
        for process in &tick.processes {
            for (tid, name) in &process.new_threads {
                let thread = Thread { pid: process.pid, tid: *tid };
                Arc::make_mut(&mut self.thread_names).insert(thread, name.clone());
                self.names_since_sweep += 1;
            }
        }
    }

    /// Some runtimes tell the size of their heap only when they collect.
    fn fill_in_heap_sizes(&self, tick: &mut Tick) {
        let previous = self.periods.all().last().map_or(&[][..], |period| &period.tick.processes);
        for process in tick.processes.iter_mut().filter(|process| process.heap_bytes.is_none()) {
            let own = tick.collections.iter().filter(|c| c.thread.pid == process.pid);
            process.heap_bytes =
                own.rev().find_map(|collection| collection.heap_bytes).or_else(|| {
                    let at =
                        previous.binary_search_by_key(&process.pid, |earlier| earlier.pid).ok()?;
                    previous[at].heap_bytes
                });
        }
    }

    pub fn thread_name(&self, thread: Thread) -> Option<&str> {
        self.thread_names.get(&thread).map(|name| &**name)
    }

    /// Sums the periods that overlap a range, for the process or thread that `who` selects.
    pub fn sum(&self, catalog: &Catalog, range_ns: &Range<u64>, who: &Selection) -> Totals {
        let mut totals = Totals::default();
        for period in self.periods.all().iter().take_while(|p| p.tick.end_ns() <= range_ns.start) {
            // Blocks allocated before the range are still live in it.
            let carried = (period.tick.live.iter()).map(|row| Live {
                peak_bytes: 0,
                short_lived: 0,
                ..row.clone()
            });
            totals.add(catalog, &Tick { live: carried.collect(), ..Tick::default() }, who);
        }
        totals.sites.retain(|_, site| site.live_bytes > 0);
        totals.sites.values_mut().for_each(|site| site.peak_bytes = site.live_bytes);
        let mut may_lack_rows = false;
        for period in self.periods.within(range_ns) {
            totals.add(catalog, &period.tick, who);
            let selected = period.pauses.iter().filter(|pauses| who.has_thread(pauses.thread));
            for Pauses { thread, runtime, trigger, total } in selected {
                totals.add_collections((thread.pid, *runtime), *trigger, total);
            }
            may_lack_rows |= period.is_crowded && who.pid.is_some();
        }
        if may_lack_rows {
            mark_as_lower_bounds(&mut totals, catalog);
        }
        totals
    }
}

fn mark_as_lower_bounds(totals: &mut Totals, catalog: &Catalog) {
    let accuracy = Accuracy::AtLeast;
    let gap = |probe| Gap { pid: 0, probe: ProbeId(probe as u32), collections: false, accuracy };
    let gaps = (0..catalog.probes.len()).map(gap).collect();
    totals.add(catalog, &Tick { gaps, ..Tick::default() }, &Selection::default());
    totals.collectors.values_mut().for_each(|collector| collector.accuracy = accuracy);
}
