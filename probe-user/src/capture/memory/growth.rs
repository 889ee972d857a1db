//! By how much a process's memory has grown since it was first traced.

use crate::{
    capture::tally::{Pool, Usage},
    profile::{Memory, Part},
};

/// Readings begin a tick late and lag by another. Growth is taken to have gone on meanwhile.
const MOST_STRETCH: f64 = 1.25;
/// A level is a measure of growth only if that is this many times its deepest fall.
const CLEAR_FACTOR: u64 = 8;
const LEAST_COUNTED_BYTES: u64 = 256 << 10;

#[derive(Default)]
pub struct Growth {
    began_ns: Option<u64>,
    /// When the probes for mappings first went in. No other probe counts those calls.
    mappings_began_ns: Option<u64>,
    /// The first and the latest, each with its time.
    readings: Option<[(u64, Memory); 2]>,
    /// By pool: the highest level, and the deepest fall from a high.
    swings: [(u64, u64); Pool::ALL.len()],
}

/// The bytes that a pool's blocks are among.
fn level(pool: Pool, memory: &Memory) -> u64 {
    match pool {
        Pool::Malloc => memory.allocated_bytes.unwrap_or(memory.private_bytes()),
        Pool::Collected => memory.private_bytes(),
        Pool::Mapped => memory.part(Part::Other).unwrap_or(0),
        Pool::Objects => {
            let native = [Part::InUse, Part::Held].map(|part| memory.part(part).unwrap_or(0));
            memory.private_bytes().saturating_sub(native[0] + native[1])
        }
    }
}

impl Growth {
    /// Only the first call counts.
    pub fn begin(&mut self, at_ns: u64) {
        self.began_ns.get_or_insert(at_ns);
    }

    /// Only the first call counts.
    pub fn begin_mappings(&mut self, at_ns: u64) {
        self.mappings_began_ns.get_or_insert(at_ns);
    }

    pub fn add(&mut self, at_ns: u64, memory: Memory) {
        let is_like = |(_, first): &(u64, Memory)| {
            first.allocated_bytes.is_some() == memory.allocated_bytes.is_some()
        };
        let first = self.readings.map(|[first, _]| first).filter(is_like);
        self.readings = Some([first.unwrap_or((at_ns, memory)), (at_ns, memory)]);
        for pool in Pool::ALL {
            let (bytes, swing) = (level(pool, &memory), &mut self.swings[pool as usize]);
            let (high, fall) = first.map_or((bytes, 0), |_| *swing);
            *swing = (high.max(bytes), fall.max(high.saturating_sub(bytes)));
        }
    }

    /// Whether malloc's count is known, and has next to no part in the growth.
    pub fn is_beside_malloc(&self) -> bool {
        self.readings.is_some_and(|[(_, first), (_, latest)]| {
            let rise = |pool| level(pool, &latest).saturating_sub(level(pool, &first));
            latest.allocated_bytes.is_some()
                && rise(Pool::Malloc) < rise(Pool::Objects) / CLEAR_FACTOR
        })
    }

    pub fn watched_ns(&self, now_ns: u64) -> u64 {
        now_ns.saturating_sub(self.began_ns.unwrap_or(now_ns))
    }

    pub fn latest(&self) -> Option<Memory> {
        self.readings.map(|[_, (_, latest)]| latest)
    }

    /// `explained_bytes` are live in other pools.
    pub fn usage(
        &self,
        pool: Pool,
        now_ns: u64,
        explained_bytes: u64,
        has_collector: bool,
    ) -> Usage {
        let Some([(first_ns, first), (latest_ns, latest)]) = self.readings else {
            return Usage::default();
        };
        let whole_ns = now_ns.saturating_sub(self.began_ns.unwrap_or(first_ns));
        let stretch = whole_ns as f64 / latest_ns.saturating_sub(first_ns).max(1) as f64;
        let stretched = |bytes: u64| (bytes as f64 * stretch.clamp(1.0, MOST_STRETCH)) as u64;
        let rise = |pool| level(pool, &latest).saturating_sub(level(pool, &first));
        let in_all = stretched(rise(Pool::Collected)).saturating_sub(explained_bytes);
        let (own, has_totals) = (stretched(rise(pool)), latest.allocated_bytes.is_some());
        let (grown_bytes, most_grown_bytes, is_its_own) = match pool {
            Pool::Malloc if has_totals => (own, own.max(in_all), true),
            Pool::Malloc => (in_all, in_all, !has_collector),
            Pool::Collected => (in_all, in_all, false),
            // Mapped pages need never be touched.
            Pool::Mapped => (own, u64::MAX, has_totals && !has_collector),
            Pool::Objects if has_totals => (own, own, true),
            Pool::Objects => (in_all, in_all, true),
        };
        let least_bytes = self.swings[pool as usize].1.saturating_mul(CLEAR_FACTOR);
        let counted_since_ns = self.mappings_began_ns.filter(|_| pool == Pool::Mapped);
        let counted_ns = counted_since_ns.map_or(whole_ns, |it| now_ns.saturating_sub(it));
        Usage {
            uncounted_share: whole_ns.saturating_sub(counted_ns) as f64 / whole_ns.max(1) as f64,
            bytes: level(pool, &latest).saturating_add(own.saturating_sub(rise(pool))),
            grown_bytes,
            most_grown_bytes,
            is_counted: is_its_own && grown_bytes >= least_bytes.max(LEAST_COUNTED_BYTES),
        }
    }
}
