//! Chooses the few functions that get a label of their own. All others share one.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use crate::{
    profile::{Frame, Name},
    show,
};

pub const MOST_FUNCTIONS: usize = 40;
const LONGEST_LABEL: usize = 200;
/// A function matters in a tick in which it has one part in this many.
const PARTS: u64 = 100;
/// Only one that has not mattered for this many ticks gives its label up to another.
const IDLE_TICKS: u64 = 60;

/// The function to blame, and the runtime or loader function that it calls.
pub type Caller = (Name, Name);

#[derive(Default)]
pub struct Functions {
    /// With the tick in which each last mattered.
    labelled: FxHashMap<Caller, u64>,
    ticks: u64,
}

pub fn label(name: &str) -> String {
    show::text(name).chars().take(LONGEST_LABEL).collect()
}

impl Functions {
    /// Takes the weights of one tick's rows, and gives those that have lost their labels.
    pub fn weigh(&mut self, rows: impl Iterator<Item = (Caller, u64)>) -> Vec<Caller> {
        self.ticks += 1;
        let mut sums = FxHashMap::<Caller, u64>::default();
        for (caller, weight) in rows.filter(|((function, _), _)| &**function != Frame::OTHER) {
            let sum = sums.entry(caller).or_default();
            *sum = sum.saturating_add(weight);
        }
        let bar = sums.values().map(|sum| sum / PARTS).sum::<u64>();
        let mut mattering = Vec::from_iter(sums.into_iter().filter(|&(_, sum)| sum > bar));
        // Those that have a label first, so that none of them looks idle.
        mattering.sort_by_key(|(caller, sum)| Reverse((self.labelled.contains_key(caller), *sum)));
        let mut dropped = Vec::new();
        for (caller, _) in mattering {
            if self.labelled.len() >= MOST_FUNCTIONS && !self.labelled.contains_key(&caller) {
                let idle = self.labelled.iter().filter(|&(_, tick)| tick + IDLE_TICKS < self.ticks);
                let Some((idlest, _)) = idle.min_by_key(|&(_, tick)| tick) else { break };
                dropped
                    .extend(self.labelled.remove_entry(&idlest.clone()).map(|(caller, _)| caller));
            }
            self.labelled.insert(caller, self.ticks);
        }
        dropped
    }

    pub fn label_of(&self, caller: &Caller) -> String {
        label(if self.labelled.contains_key(caller) { &caller.0 } else { Frame::OTHER })
    }
}
