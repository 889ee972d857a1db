//! Keeps a service that makes a thread or a process for each request from filling the history.

use std::{cmp::Reverse, hash::Hash};

use rustc_hash::{FxHashMap, FxHashSet};

use crate::profile::Thread;

const MOST_APART: usize = 128;

/// The busiest threads and processes of an interval. The others go under the number 0.
pub struct Crowd {
    threads: FxHashSet<Thread>,
    pids: FxHashSet<u32>,
}

impl Crowd {
    /// `None` when there is room for all.
    pub fn of(activity: impl Iterator<Item = (Thread, u64)> + Clone) -> Option<Self> {
        let (threads, are_more) = busiest(activity.clone());
        let (pids, _) = busiest(activity.map(|(thread, events)| (thread.pid, events)));
        are_more.then_some(Self { threads, pids })
    }

    pub fn pid(&self, pid: u32) -> u32 {
        if self.pids.contains(&pid) { pid } else { 0 }
    }

    pub fn thread(&self, thread: Thread) -> Thread {
        let pid = self.pid(thread.pid);
        if pid != 0 && self.threads.contains(&thread) { thread } else { Thread { pid, tid: 0 } }
    }
}

fn busiest<K: Copy + Hash + Ord>(activity: impl Iterator<Item = (K, u64)>) -> (FxHashSet<K>, bool) {
    let mut sums = FxHashMap::<K, u64>::default();
    activity.for_each(|(key, events)| super::grow(sums.entry(key).or_default(), events));
    let mut ranked: Vec<_> = sums.into_iter().collect();
    ranked.sort_unstable_by_key(|&(key, events)| (Reverse(events), key));
    (ranked.iter().take(MOST_APART).map(|&(key, _)| key).collect(), ranked.len() > MOST_APART)
}
