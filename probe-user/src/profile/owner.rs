//! Whose figures a row holds, and a bound on how many owners are kept apart.

use std::{cmp::Reverse, collections::BTreeMap};

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Name, Thread, Tick, grow};

/// Of threads, and of processes.
const MOST_APART: usize = 128;
const FEWEST_NAMES_SWEPT: usize = 2048;

/// A thread, or without a `tid` a process as a whole. The number 0 stands for "the others".
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Owner {
    pub pid: u32,
    pub tid: Option<u32>,
}

impl From<Thread> for Owner {
    fn from(Thread { pid, tid }: Thread) -> Self {
        Self { pid, tid: Some(tid) }
    }
}

/// Moves all but the busiest threads and processes under the number 0, so that a service with one
/// for each request can't fill memory. `merge` is told the new owner. Returns whether any moved.
pub(super) fn fold_quiet_owners<T: Default>(
    parts: &mut BTreeMap<Owner, T>,
    activity: impl Fn(&T) -> u64,
    merge: impl Fn(&mut T, T, Owner),
) -> bool {
    if parts.len() <= MOST_APART {
        return false;
    }
    let activity = Vec::from_iter(parts.iter().map(|(&owner, part)| (owner, activity(part))));
    let threads = busiest(activity.iter().copied().filter(|(owner, _)| owner.tid.is_some()));
    let pids = busiest(activity.iter().map(|&(owner, events)| (owner.pid, events)));
    let mut has_moved = false;
    for (owner, _) in activity {
        let pid = if pids.contains(&owner.pid) { owner.pid } else { 0 };
        let tid = owner.tid.map(|tid| if pid != 0 && threads.contains(&owner) { tid } else { 0 });
        let others = Owner { pid, tid };
        if others != owner
            && let Some(part) = parts.remove(&owner)
        {
            merge(parts.entry(others).or_default(), part, others);
            has_moved = true;
        }
    }
    has_moved
}

fn busiest<K: Copy + std::hash::Hash + Ord>(all: impl Iterator<Item = (K, u64)>) -> FxHashSet<K> {
    let mut sums = FxHashMap::<K, u64>::default();
    all.for_each(|(key, events)| grow(sums.entry(key).or_default(), events));
    let mut ranked = Vec::from_iter(sums);
    ranked.sort_unstable_by_key(|&(key, events)| (Reverse(events), key));
    ranked.iter().take(MOST_APART).map(|&(key, _)| key).collect()
}

/// The names of the threads that a history mentions. A tick gives each name only once.
#[derive(Clone, Default)]
pub struct ThreadNames {
    pub names: FxHashMap<Thread, Name>,
    kept_by_last_sweep: usize,
}

impl ThreadNames {
    /// Each time that the names have doubled, those of threads not `mentioned` are dropped first.
    pub fn learn(&mut self, tick: &Tick, mentioned: impl Iterator<Item = Owner>) {
        if self.names.len() > FEWEST_NAMES_SWEPT.max(2 * self.kept_by_last_sweep) {
            let mentioned = FxHashSet::from_iter(mentioned);
            self.names.retain(|&thread, _| mentioned.contains(&thread.into()));
            self.kept_by_last_sweep = self.names.len();
        }
        self.names.extend(tick.new_threads());
    }
}
