//! The time that collections take: what the thrash and explicit-collection detectors share.
//!
//! A sampled collection counts as all those that it stands for, in every figure here.

use std::collections::VecDeque;

use super::{
    SECOND_NS,
    episode::{PATIENCE_NS, Symptom},
    usage::Usage,
    words,
};
use crate::{
    profile::{Accuracy, CollectorTotal, Distribution, Name, RuntimeId, Summary},
    show,
};

/// Fewer collections than this are incidents, however long they take.
const FEWEST_COLLECTIONS: f64 = 4.0;
const LONGEST_LOOK_BACK_NS: u64 = 60 * SECOND_NS;

/// The last seconds that had collections, as far back as it takes to see a pattern.
#[derive(Default)]
pub struct Pressure(VecDeque<Recent>);

struct Recent {
    start_ns: u64,
    end_ns: u64,
    count: f64,
    total_ns: f64,
    longest_ns: u64,
}

/// Collections that take more than their share of the time.
pub struct Strain {
    pub runtime: RuntimeId,
    gc: CollectorTotal,
    pub watched_ns: f64,
    /// The time that was watched, less the probes' cost.
    own_ns: f64,
}

impl Pressure {
    /// Gives a symptom when the collections in `part` take `limit` of the process's own time.
    /// The longest pause is left out, so that one full collection among short ones is no pattern.
    pub fn judge(&mut self, usage: &Usage, part: &Summary, limit: f64) -> Option<Symptom<Strain>> {
        let gc = part.gc();
        // A pause may have begun several seconds ago.
        let began_ns = gc.first_start_ns?.min(usage.start_ns);
        let (end_ns, longest_ns) = (usage.end_ns, gc.longest_pause_ns);
        let start_ns = (self.0.back().map(|last| last.end_ns))
            .filter(|&last_end_ns| began_ns.saturating_sub(last_end_ns) <= longest_ns)
            .unwrap_or(began_ns);
        let (count, total_ns) = (gc.collections as f64, gc.pause_ns as f64);
        // All of a pause is counted here, so the part of it before this second is too.
        self.0.push_back(Recent {
            start_ns: start_ns.min(began_ns),
            end_ns,
            count,
            total_ns,
            longest_ns,
        });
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
        let (&(_, runtime), _) = part.collectors.iter().max_by_key(|(_, total)| total.pause_ns)?;
        let watched_ns = end_ns.saturating_sub(start_ns).max(1) as f64;
        let strain = Strain { runtime, gc, watched_ns, own_ns: watched_ns * usage.own_share() };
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
        self.gc.merge(&other.gc);
        self.watched_ns += other.watched_ns;
        self.own_ns += other.own_ns;
    }

    pub fn accuracy(&self) -> Accuracy {
        self.gc.accuracy()
    }

    /// Of the process's own time.
    pub fn share(&self) -> f64 {
        (self.gc.pause_ns as f64 / self.own_ns).min(1.0)
    }

    /// `~97%`: the share of the collections that so many are. Those known only from a runtime's
    /// counter are taken to have the same triggers as the ones that were seen.
    pub fn share_of_collections(&self, triggered: f64) -> String {
        let seen = self.gc.collections.saturating_sub(self.gc.only_counted) as f64;
        let share = show::percent(triggered / seen.max(triggered).max(1.0));
        format!("{}{share}", show::share_mark(self.accuracy()))
    }

    /// `97% of the time is spent collecting: 186 collections/s, p99 pause 6.1 ms.`
    pub fn sentence(&self, activity: &str, seconds: f64) -> String {
        let mark = show::mark(self.accuracy());
        let measured = (self.gc.pause_ns as f64 / self.watched_ns).min(1.0);
        let pauses = Distribution::from_iter(self.gc.pauses());
        format!(
            "{mark}{} of the time is spent {activity}{}: {mark}{} collections/s, p99 pause {}.",
            show::percent(measured),
            words::without_probes(measured, self.share()),
            words::rate(self.gc.collections as f64 / seconds),
            show::duration(pauses.histogram().value_at_quantile(0.99)),
        )
    }
}
