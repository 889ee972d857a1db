//! The time that collections take: what the thrash and explicit-collection detectors share.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::{
    SECOND_NS,
    episode::{PATIENCE_NS, Symptom},
    window::Usage,
    words,
};
use crate::{
    profile::{Accuracy, Collection, Distribution, Name, RuntimeId, StackId},
    show,
};

/// Fewer collections than this are incidents, however long they take.
const FEWEST_COLLECTIONS: f64 = 4.0;
const LONGEST_LOOK_BACK_NS: u64 = 60 * SECOND_NS;

/// The collections of one window.
#[derive(Default)]
pub struct Pauses {
    pub accuracy: Accuracy,
    /// Collections by the stack that set them off.
    pub triggers: FxHashMap<StackId, f64>,
    runtime: RuntimeId,
    count: f64,
    total_ns: f64,
    lengths_ns: Distribution,
    longest_ns: u64,
    first_start_ns: Option<u64>,
}

impl Pauses {
    pub fn is_empty(&self) -> bool {
        self.first_start_ns.is_none()
    }

    pub fn add(&mut self, collection: &Collection) {
        let weight = collection.count.max(1);
        self.runtime = collection.runtime;
        self.count += collection.count as f64;
        self.total_ns += collection.pause_ns as f64 * weight as f64;
        self.lengths_ns.add(collection.pause_ns, weight);
        self.longest_ns = self.longest_ns.max(collection.pause_ns);
        self.accuracy = self.accuracy.max(collection.accuracy);
        self.first_start_ns.get_or_insert(collection.start_ns);
        if let Some(stack) = collection.trigger {
            *self.triggers.entry(stack).or_default() += collection.count as f64;
        }
    }
}

/// The last windows that had collections, as far back as it takes to see a pattern.
#[derive(Default)]
pub struct Pressure(VecDeque<Recent>);

struct Recent {
    start_ns: u64,
    end_ns: u64,
    count: f64,
    total_ns: f64,
    longest_ns: u64,
}

/// Collections that take more than their share.
pub struct Strain {
    pub runtime: RuntimeId,
    pub accuracy: Accuracy,
    pub count: f64,
    total_ns: f64,
    lengths_ns: Distribution,
    watched_ns: f64,
    own_ns: f64,
}

impl Pressure {
    /// Gives a symptom when collections take at least `limit` of the process's own time.
    /// The longest pause is left out, so that one full collection among short ones is no pattern.
    pub fn judge(&mut self, usage: &Usage, pauses: &Pauses, limit: f64) -> Option<Symptom<Strain>> {
        // A pause may have begun several windows ago.
        let began_ns = pauses.first_start_ns?.min(usage.start_ns);
        let start_ns = (self.0.back().map(|last| last.end_ns))
            .filter(|&last_end_ns| began_ns.saturating_sub(last_end_ns) <= pauses.longest_ns)
            .unwrap_or(began_ns);
        let &Pauses { count, total_ns, longest_ns, runtime, accuracy, .. } = pauses;
        let end_ns = usage.end_ns;
        self.0.push_back(Recent { start_ns, end_ns, count, total_ns, longest_ns });
        while self.0.len() > 1
            && (self.0.iter().skip(1).map(|recent| recent.count).sum::<f64>() >= FEWEST_COLLECTIONS
                || end_ns.saturating_sub(self.0[0].end_ns) > LONGEST_LOOK_BACK_NS)
        {
            self.0.pop_front();
        }

        let sum = |field: fn(&Recent) -> f64| self.0.iter().map(field).sum::<f64>();
        let longest_ns = self.0.iter().map(|recent| recent.longest_ns).max()?;
        let span_ns = end_ns.saturating_sub(self.0[0].start_ns).saturating_sub(longest_ns);
        let paused_ns = sum(|recent| recent.total_ns) - longest_ns as f64;
        if sum(|recent| recent.count) < FEWEST_COLLECTIONS
            || paused_ns < limit * span_ns as f64 * usage.own_share()
        {
            return None;
        }
        let watched_ns = end_ns.saturating_sub(start_ns).max(1) as f64;
        let own_ns = watched_ns * usage.own_share();
        let lengths_ns = pauses.lengths_ns.clone();
        let strain = Strain { runtime, accuracy, count, total_ns, lengths_ns, watched_ns, own_ns };
        Some(Symptom {
            began_ns: start_ns,
            patience_ns: PATIENCE_NS.max(longest_ns.saturating_mul(3)),
            ..Symptom::new(usage, None, strain)
        })
    }
}

impl Symptom<Strain> {
    pub fn blaming<E>(self, function: Option<Name>, wrap: impl FnOnce(Strain) -> E) -> Symptom<E> {
        let Self { pid, began_ns, seen_ns, patience_ns, process_first_seen_ns, .. } = self;
        let evidence = wrap(self.evidence);
        Symptom { pid, function, began_ns, seen_ns, patience_ns, process_first_seen_ns, evidence }
    }
}

impl Strain {
    pub fn merge(&mut self, other: &Self) {
        self.accuracy = self.accuracy.max(other.accuracy);
        self.count += other.count;
        self.total_ns += other.total_ns;
        self.lengths_ns.merge(&other.lengths_ns);
        self.watched_ns += other.watched_ns;
        self.own_ns += other.own_ns;
    }

    /// Of the process's own time.
    pub fn share(&self) -> f64 {
        (self.total_ns / self.own_ns).min(1.0)
    }

    /// `97% of the time is spent collecting: 186 collections/s, p99 pause 6.1 ms.`
    pub fn sentence(&self, activity: &str, seconds: f64) -> String {
        let mark = show::mark(self.accuracy);
        let measured = (self.total_ns / self.watched_ns).min(1.0);
        format!(
            "{mark}{} of the time is spent {activity}{}: {mark}{} collections/s, p99 pause {}.",
            show::percent(measured),
            words::without_probes(measured, self.share()),
            words::rate(self.count / seconds),
            show::duration(self.lengths_ns.histogram().value_at_quantile(0.99)),
        )
    }
}
