//! One tick, or many neighbouring ticks merged into one.

use std::{cmp::Reverse, mem::take, ops::Range};

use super::{
    crowd::Crowd,
    ladder::{Rung, combine},
    pauses::Pauses,
};
use crate::profile::{
    Accuracy, Allocations, Blend, Catalog, Collection, Lookups, Name, Process, SiteId, Thread,
    Tick, grow,
};

/// A merged period's log keeps this many of its latest collections, and of its longest.
const LATEST_LOGGED: usize = 96;
const LONGEST_LOGGED: usize = 32;

#[derive(Clone, Default)]
pub struct Period {
    /// Its rows are in order of site, and its collections are in `pauses` and `log`.
    pub tick: Tick,
    pub pauses: Vec<Pauses>,
    /// Oldest first.
    pub log: Vec<Collection>,
    /// Quiet threads or processes were summed under the number 0.
    pub is_crowded: bool,
}

impl Period {
    pub fn of(mut tick: Tick) -> Self {
        tick.new_names = Catalog::default();
        tick.notes = Vec::new();
        tick.processes.iter_mut().for_each(|process| process.new_threads = Vec::new());
        let log = take(&mut tick.collections);
        let pauses = log.iter().map(Pauses::of).collect();
        let mut period = Self { tick, pauses, log, is_crowded: false };
        period.combine_rows();
        period
    }

    /// With one long collection in place of each sum of pauses.
    pub fn as_tick(&self) -> Tick {
        let one = |&Pauses { thread, runtime, trigger, ref total }: &Pauses| Collection {
            thread,
            runtime,
            trigger,
            pause_ns: total.pause_ns,
            ..Collection::default()
        };
        Tick { collections: self.pauses.iter().map(one).collect(), ..self.tick.clone() }
    }

    /// One row for each thread that allocated there.
    pub fn allocations_at(&self, site: SiteId) -> &[Allocations] {
        let rows = &self.tick.allocations;
        let rest = &rows[rows.partition_point(|row| row.site < site)..];
        &rest[..rest.partition_point(|row| row.site == site)]
    }

    /// Every mention of a thread, with a rough count of what it did.
    pub fn activity(&self) -> impl Iterator<Item = (Thread, u64)> + Clone {
        let tick = &self.tick;
        (tick.allocations.iter().map(|row| (row.thread, row.calls)))
            .chain(tick.lookups.iter().map(|row| (row.thread, row.calls)))
            .chain(tick.cpu.iter().map(|row| (row.thread, row.time_ns / 1000)))
            .chain(self.pauses.iter().map(|row| (row.thread, row.total.pause_ns / 1000)))
            .chain(tick.processes.iter().map(|process| (Thread { pid: process.pid, tid: 0 }, 1)))
    }

    fn thin_crowd(&mut self) {
        let Some(crowd) = Crowd::of(self.activity()) else { return };
        self.is_crowded = true;
        let tick = &mut self.tick;
        (tick.allocations.iter_mut().map(|row| &mut row.thread))
            .chain(tick.lookups.iter_mut().map(|row| &mut row.thread))
            .chain(tick.cpu.iter_mut().map(|row| &mut row.thread))
            .chain(self.pauses.iter_mut().map(|row| &mut row.thread))
            .for_each(|thread| *thread = crowd.thread(*thread));
        tick.gaps.iter_mut().for_each(|gap| gap.pid = crowd.pid(gap.pid));
        for process in tick.processes.iter_mut().filter(|process| crowd.pid(process.pid) == 0) {
            let (command, cpu_ns) = (Name::from("(other processes)"), process.cpu_ns);
            *process = Process { command, cpu_ns, uid: process.uid, ..Process::default() };
        }
    }

    fn thin_log(&mut self) {
        let latest = self.log.split_off(self.log.len().saturating_sub(LATEST_LOGGED));
        self.log.sort_by_key(|collection| Reverse(collection.pause_ns));
        self.log.truncate(LONGEST_LOGGED);
        self.log.sort_by_key(|collection| collection.start_ns);
        self.log.extend(latest);
        self.log.shrink_to_fit();
    }

    fn combine_rows(&mut self) {
        let tick = &mut self.tick;
        combine(&mut tick.allocations, |row| (row.site, row.thread), fold_allocations);
        combine(&mut tick.lookups, |row| (row.site, row.thread), fold_lookups);
        combine(&mut self.pauses, |row| (row.trigger, row.thread, row.runtime), Pauses::absorb);
        combine(
            &mut tick.gaps,
            |gap| (gap.pid, gap.probe, gap.collections, gap.accuracy),
            |_, _| (),
        );
        combine(
            &mut tick.cpu,
            |row| (row.stack, row.thread, row.activity.clone()),
            |sum, row| grow(&mut sum.time_ns, row.time_ns),
        );
        combine(
            &mut tick.live,
            |row| (row.site, row.pid),
            |sum, later| {
                (sum.bytes, sum.blocks) = (later.bytes, later.blocks);
                sum.peak_bytes = sum.peak_bytes.max(later.peak_bytes);
                grow(&mut sum.short_lived, later.short_lived);
            },
        );
        combine(
            &mut tick.processes,
            |process| process.pid,
            |sum, later| {
                *sum = Process { cpu_ns: sum.cpu_ns.saturating_add(later.cpu_ns), ..later.clone() }
            },
        );
    }
}

impl Rung for Period {
    const MOST_RUNGS: usize = 300;
    const MOST_ROWS: usize = 200_000;

    fn range_ns(&self) -> Range<u64> {
        self.tick.start_ns..self.tick.end_ns()
    }

    fn rows(&self) -> usize {
        let tick = &self.tick;
        let lookups: usize = tick.lookups.iter().map(|row| 2 + row.keys.len() / 8).sum();
        let pauses: usize = self.pauses.iter().map(Pauses::rows).sum();
        let small_rows = tick.cpu.len() + tick.live.len() + tick.gaps.len();
        let others = tick.processes.len() + 2 * self.log.len() + small_rows / 2;
        tick.allocations.len() + lookups + pauses + others
    }

    fn absorb(&mut self, next: Self) {
        let (tick, later) = (&mut self.tick, next.tick);
        grow(&mut tick.length_ns, later.length_ns);
        grow(&mut tick.lost_events, later.lost_events);
        grow(&mut tick.overhead_ns, later.overhead_ns);
        tick.processes.extend(later.processes);
        tick.allocations.extend(later.allocations);
        tick.lookups.extend(later.lookups);
        tick.cpu.extend(later.cpu);
        tick.live.extend(later.live);
        tick.gaps.extend(later.gaps);
        self.pauses.extend(next.pauses);
        self.log.extend(next.log);
        self.is_crowded |= next.is_crowded;
        self.thin_crowd();
        self.thin_log();
        self.combine_rows();
    }
}

fn blended(parts: [(u64, Accuracy); 2]) -> Accuracy {
    let mut blend = Blend::default();
    parts.into_iter().for_each(|(calls, accuracy)| blend.add(calls, accuracy));
    blend.accuracy()
}

fn fold_allocations(sum: &mut Allocations, later: &Allocations) {
    sum.accuracy = blended([(sum.calls, sum.accuracy), (later.calls, later.accuracy)]);
    grow(&mut sum.calls, later.calls);
    grow(&mut sum.bytes, later.bytes);
    sum.rounded |= later.rounded;
    sum.sizes.merge(&later.sizes);
    sum.example = later.example.or(sum.example);
}

fn fold_lookups(sum: &mut Lookups, later: &Lookups) {
    sum.accuracy = blended([(sum.calls, sum.accuracy), (later.calls, later.accuracy)]);
    grow(&mut sum.calls, later.calls);
    grow(&mut sum.total_ns, later.total_ns);
    sum.latencies_ns.merge(&later.latencies_ns);
    sum.more_keys |= later.more_keys;
    sum.keys.extend_from_slice(&later.keys);
    combine(&mut sum.keys, |&(key, _)| key, |sum, &(_, count)| grow(&mut sum.1, count));
}
