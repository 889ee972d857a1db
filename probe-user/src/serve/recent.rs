//! The last few minutes of ticks, with what a reader needs of the time before them.

use std::collections::{BTreeMap, VecDeque};

use rustc_hash::{FxHashMap, FxHashSet};

use crate::profile::{Catalog, Excerpt, Live, Name, SiteId, Thread, Tick};

pub const KEPT_SECONDS: u64 = 300;
/// About 50 MB. A service with very many sites has fewer minutes kept.
const MOST_ROWS: usize = 300_000;
const MOST_NOTES: usize = 500;
const MOST_THREAD_NAMES: usize = 20_000;

#[derive(Default)]
pub struct Recent {
    /// Without `new_names`. Each names every thread that it mentions.
    ticks: VecDeque<Tick>,
    rows: usize,
    /// Of the ticks that have been dropped.
    before: Carried,
    thread_names: FxHashMap<Thread, Name>,
}

/// What a tick says once, and holds from then on.
#[derive(Clone, Default)]
pub struct Carried {
    pub notes: Vec<String>,
    pub live: BTreeMap<(u32, SiteId), Live>,
}

impl Carried {
    fn add(&mut self, tick: &Tick) {
        self.notes.extend_from_slice(&tick.notes);
        self.notes.drain(..self.notes.len().saturating_sub(MOST_NOTES));
        let settled = |row: &Live| Live { peak_bytes: row.bytes, short_lived: 0, ..row.clone() };
        self.live.extend(tick.live.iter().map(|row| ((row.pid, row.site), settled(row))));
        let pids: FxHashSet<_> = tick.processes.iter().map(|process| process.pid).collect();
        self.live.retain(|(pid, _), row| row.blocks > 0 && pids.contains(pid));
    }
}

fn rows(tick: &Tick) -> usize {
    let keys: usize = tick.lookups.iter().map(|row| 1 + row.keys.len() / 8).sum();
    let small_rows = tick.cpu.len() + tick.live.len() + tick.gaps.len();
    tick.allocations.len() + tick.collections.len() + tick.processes.len() + keys + small_rows / 2
}

fn threads(tick: &Tick) -> FxHashSet<Thread> {
    (tick.allocations.iter().map(|row| row.thread))
        .chain(tick.lookups.iter().map(|row| row.thread))
        .chain(tick.collections.iter().map(|row| row.thread))
        .chain(tick.cpu.iter().map(|row| row.thread))
        .collect()
}

impl Recent {
    pub fn add(&mut self, mut tick: Tick) {
        tick.new_names = Catalog::default();
        self.name_threads(&mut tick);
        self.rows += rows(&tick);
        let from_ns = tick.end_ns().saturating_sub(KEPT_SECONDS * 1_000_000_000);
        while let Some(old) =
            self.ticks.pop_front_if(|old| old.start_ns < from_ns || self.rows > MOST_ROWS)
        {
            self.rows -= rows(&old);
            self.before.add(&old);
        }
        self.ticks.push_back(tick);
    }

    fn name_threads(&mut self, tick: &mut Tick) {
        if self.thread_names.len() > MOST_THREAD_NAMES {
            let latest = self.ticks.iter().rev().take(10);
            let mentioned: FxHashSet<_> = latest.flat_map(threads).collect();
            self.thread_names.retain(|thread, _| mentioned.contains(thread));
        }
        let mentioned = threads(tick);
        let mut processes = FxHashMap::from_iter(tick.processes.iter_mut().map(|it| (it.pid, it)));
        self.thread_names.retain(|thread, _| processes.contains_key(&thread.pid));
        for (&pid, process) in &mut processes {
            let new = process.new_threads.drain(..);
            self.thread_names.extend(new.map(|(tid, name)| (Thread { pid, tid }, name)));
        }
        for thread in mentioned {
            if let Some((process, name)) =
                processes.get_mut(&thread.pid).zip(self.thread_names.get(&thread))
            {
                process.new_threads.push((thread.tid, name.clone()));
            }
        }
    }

    pub fn latest(&self) -> Option<&Tick> {
        self.ticks.back()
    }

    pub fn now_ns(&self) -> u64 {
        self.latest().map_or(0, Tick::end_ns)
    }

    /// The ticks that end after that time.
    pub fn since(&self, from_ns: u64) -> impl Iterator<Item = &Tick> + Clone {
        self.ticks.iter().filter(move |tick| tick.end_ns() > from_ns)
    }

    /// What holds at that time.
    pub fn carried_to(&self, at_ns: u64) -> Carried {
        let mut carried = self.before.clone();
        self.ticks.iter().take_while(|tick| tick.end_ns() <= at_ns).for_each(|it| carried.add(it));
        carried
    }

    /// The ticks since that time, ready for `Excerpt::take`, and the excerpt to take them.
    pub fn excerpt(&self, from_ns: u64) -> (Excerpt, impl Iterator<Item = Tick>) {
        let origin_ns = self.since(from_ns).next().map_or(0, |tick| tick.start_ns);
        let mut carried = Some(self.carried_to(from_ns));
        let ticks = self.since(from_ns).cloned().map(move |mut tick| {
            if let Some(Carried { notes, mut live }) = carried.take() {
                tick.notes.splice(..0, notes);
                live.extend(tick.live.drain(..).map(|row| ((row.pid, row.site), row)));
                tick.live = live.into_values().collect();
            }
            tick
        });
        (Excerpt::starting_at(origin_ns), ticks)
    }
}
