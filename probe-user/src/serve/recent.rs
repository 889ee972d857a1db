//! The last few minutes of ticks, each whole, since recordings are made from them.

use std::{collections::BTreeMap, mem::take, ops::Range};

use rustc_hash::{FxHashMap, FxHashSet};

use crate::profile::{
    Catalog, Excerpt, History, Keep, Live, Row, Thread, ThreadNames, Tick, TimeSpan,
};

/// A tick of `serve` is a second long.
pub const KEPT_SECONDS: u64 = 300;
const MOST_NOTES: usize = 500;
const ROW_BYTES: usize = 160;

#[derive(Default)]
pub struct Recent {
    /// Without `new_names`. Each names every thread that it mentions.
    ticks: History<Tick>,
    threads: ThreadNames,
}

impl TimeSpan for Tick {
    const MOST_SPANS: usize = KEPT_SECONDS as usize;
    const MOST_BYTES: usize = 300_000 * ROW_BYTES;

    fn range_ns(&self) -> Range<u64> {
        self.start_ns..self.end_ns()
    }

    fn size_bytes(&self) -> usize {
        let keys: usize = self.lookups.iter().map(|row| 1 + row.keys.len() / 8).sum();
        let rows = self.allocations.len() + self.collections.len() + self.processes.len();
        (rows + keys + (self.cpu.len() + self.live.len() + self.gaps.len()) / 2) * ROW_BYTES
    }

    /// Becomes the next tick. Only what is said once and still holds lasts: notes and live blocks.
    fn merge(&mut self, mut next: Self) {
        next.notes.splice(..0, take(&mut self.notes));
        next.notes.drain(..next.notes.len().saturating_sub(MOST_NOTES));
        let pids = FxHashSet::from_iter(next.processes.iter().map(|process| process.pid));
        let held = self.live.drain(..).filter(|row| row.blocks > 0 && pids.contains(&row.pid));
        let held = held.map(|row| Live { peak_bytes: row.bytes, short_lived: 0, ..row });
        let by_site = held.chain(next.live).map(|row| ((row.pid, row.site), row));
        *self = Self { live: BTreeMap::from_iter(by_site).into_values().collect(), ..next };
    }
}

impl Recent {
    pub fn add(&mut self, mut tick: Tick) {
        let mentioned = self.ticks.all().iter().flat_map(|tick| tick.rows().map(Row::owner));
        self.threads.learn(&tick, mentioned);
        let mut named = FxHashMap::<u32, Vec<_>>::default();
        for owner in FxHashSet::from_iter(tick.rows().map(Row::owner)) {
            let name = |tid| Some((tid, self.threads.names.get(&Thread { pid: owner.pid, tid })?));
            let name = owner.tid.and_then(name).map(|(tid, name)| (tid, name.clone()));
            named.entry(owner.pid).or_default().extend(name);
        }
        for process in &mut tick.processes {
            process.new_threads = named.remove(&process.pid).unwrap_or_default();
        }
        self.ticks.push(Tick { new_names: Catalog::default(), ..tick }, Keep::Latest);
    }

    pub fn latest(&self) -> Option<&Tick> {
        self.ticks.all().last().map(|tick| &**tick)
    }

    pub fn now_ns(&self) -> u64 {
        self.ticks.now_ns()
    }

    /// The ticks that end after that time.
    pub fn since(&self, from_ns: u64) -> impl Iterator<Item = &Tick> + Clone {
        self.ticks.within(&(from_ns..u64::MAX)).iter().map(|tick| &**tick)
    }

    /// A tick with only the notes and the live blocks that hold at that time.
    pub fn held_at(&self, at_ns: u64) -> Tick {
        let mut held = Tick::default();
        for tick in self.ticks.before(at_ns) {
            let (notes, live) = (tick.notes.clone(), tick.live.clone());
            held.merge(Tick { notes, live, processes: tick.processes.clone(), ..Tick::default() });
        }
        held
    }

    /// The ticks since that time, ready for `Excerpt::take`, and the excerpt to take them.
    pub fn excerpt(&self, from_ns: u64) -> (Excerpt, impl Iterator<Item = Tick>) {
        let mut ticks = self.since(from_ns).cloned();
        let first = ticks.next().map(|first| {
            let mut held = self.held_at(from_ns);
            held.merge(first);
            held
        });
        let origin_ns = first.as_ref().map_or(0, |tick| tick.start_ns);
        (Excerpt::starting_at(origin_ns), first.into_iter().chain(ticks))
    }
}
