//! Tells steady growth from a step, a plateau or a sawtooth: what both leak detectors share.

use super::{
    episode::{PATIENCE_NS, Symptom},
    usage::Usage,
};
use crate::profile::Name;

/// Growth that slows to less than this share of its mean rate starts a new climb.
const SLOWEST_SHARE: f64 = 0.25;
/// Growth is steady when no one step is more than this share of it.
const LARGEST_STEP_SHARE: f64 = 0.75;

/// A level that keeps setting new highs.
#[derive(Clone, Copy, Default)]
pub struct Climb {
    since_ns: u64,
    base: u64,
    /// The highest level so far. It outlasts a fall, so a sawtooth climbs only once.
    high: u64,
    high_ns: u64,
    steps: u64,
    largest_step: u64,
    /// How much of the climb has gone into symptoms.
    reported: u64,
}

pub struct Limits {
    pub steps: u64,
    pub length_ns: u64,
    pub bytes: u64,
}

pub enum Change {
    /// The level rose by this many bytes since the last `Grew`.
    Grew(u64),
    /// Most of a climb that was reported has been given back.
    FellBack { since_ns: u64 },
}

impl Climb {
    pub fn starting_at(level: u64, now_ns: u64) -> Self {
        Self { since_ns: now_ns, base: level, high: level, high_ns: now_ns, ..Self::default() }
    }

    pub fn base(&self) -> u64 {
        self.base
    }

    pub fn observe(&mut self, level: u64, now_ns: u64, limits: &Limits) -> Option<Change> {
        if level <= self.high {
            if level >= self.base.midpoint(self.high) {
                return None;
            }
            let fallen = std::mem::replace(self, Self::starting_at(self.high, now_ns));
            return (fallen.reported > 0).then_some(Change::FellBack { since_ns: fallen.since_ns });
        }
        let step = level - self.high;
        let rate = step as f64 / now_ns.saturating_sub(self.high_ns).max(1) as f64;
        let mean_rate = (self.high - self.base) as f64 / self.length_ns().max(1) as f64;
        if rate < mean_rate * SLOWEST_SHARE {
            *self = Self::starting_at(self.high, self.high_ns);
        }
        (self.high, self.high_ns) = (level, now_ns);
        self.steps += 1;
        self.largest_step = self.largest_step.max(step);

        let growth = level - self.base;
        let is_steady = self.steps >= limits.steps
            && self.length_ns() >= limits.length_ns
            && growth >= limits.bytes
            && self.largest_step as f64 <= growth as f64 * LARGEST_STEP_SHARE;
        is_steady.then(|| Change::Grew(growth - std::mem::replace(&mut self.reported, growth)))
    }

    pub fn bytes_per_second(&self) -> f64 {
        (self.high - self.base) as f64 * 1e9 / self.length_ns().max(1) as f64
    }

    fn length_ns(&self) -> u64 {
        self.high_ns.saturating_sub(self.since_ns)
    }

    /// A slow climb gets time for its next step.
    pub fn symptom<E>(&self, usage: &Usage, function: Option<Name>, evidence: E) -> Symptom<E> {
        let step_ns = self.length_ns() / self.steps.max(1);
        Symptom {
            began_ns: self.since_ns,
            patience_ns: PATIENCE_NS.max(step_ns.saturating_mul(4)),
            ..Symptom::new(usage, function, evidence)
        }
    }
}
