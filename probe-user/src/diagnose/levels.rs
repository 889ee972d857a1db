//! The past of one process's memory, and the longest time over which a level has risen steadily.

use super::SECOND_NS;
use crate::profile::{Memory, SiteId};

/// A span is cut into this many parts, each of which needs a reading.
const PARTS: usize = 8;
/// Any two parts together must rise by this share of their due, and the last two by the second.
const SLOWEST_SHARE: f64 = 0.25;
const SLOWEST_LAST_SHARE: f64 = 0.5;
const SHORTEST_SPAN_NS: u64 = 15 * SECOND_NS / 2;
/// A level's swings are known from at least this long.
const SWING_SPAN_NS: u64 = 60 * SECOND_NS;
/// Old readings are kept about this many times closer together than their age.
const DETAIL: u64 = 16;

pub struct Reading {
    pub at_ns: u64,
    pub memory: Memory,
    /// Of a collected heap: what the latest collection left, and the live bytes of all its sites.
    pub left_bytes: Option<u64>,
    pub kept_bytes: u64,
    /// The live bytes of the sites that hold the most.
    pub sites: Vec<(SiteId, u64)>,
}

pub type Level = fn(&Reading) -> Option<u64>;

#[derive(Default)]
pub struct Levels(Vec<Reading>);

#[derive(Clone, Copy)]
pub struct Rise<'a> {
    /// Never empty.
    pub readings: &'a [Reading],
    pub bytes_per_second: f64,
}

impl Rise<'_> {
    pub fn first(&self) -> &Reading {
        &self.readings[0]
    }

    pub fn last(&self) -> &Reading {
        &self.readings[self.readings.len() - 1]
    }

    pub fn length_ns(&self) -> u64 {
        self.last().at_ns.saturating_sub(self.first().at_ns)
    }

    pub fn bytes(&self) -> f64 {
        self.bytes_per_second * self.length_ns() as f64 / SECOND_NS as f64
    }

    /// By how much another level has risen since one of the readings. `None` if it has not moved.
    pub fn gain(&self, level: Level, from: usize) -> Option<f64> {
        let levels = Vec::from_iter(self.readings.iter().skip(from).filter_map(level));
        levels.iter().find(|&it| Some(it) != levels.first())?;
        let part = levels.len().div_ceil(PARTS);
        let [before, after] = [&levels[..part], &levels[levels.len() - part..]];
        Some(*after.iter().min()? as f64 - *before.iter().min()? as f64)
    }
}

impl Levels {
    pub fn add(&mut self, reading: Reading) {
        let now_ns = reading.at_ns;
        let follows = |last: &Reading| last.at_ns < now_ns && last.memory.is_like(&reading.memory);
        if !self.0.last().is_none_or(follows) {
            self.0.clear();
        }
        self.0.push(reading);
        let is_spare = |[before, it, after]: &[Reading; 3]| {
            after.at_ns - before.at_ns < (now_ns - it.at_ns) / DETAIL
        };
        if let Some(index) = self.0.array_windows().position(is_spare) {
            self.0.remove(index + 1);
        }
    }

    /// How far a level falls from one reading to the next, more than once. It can rise as far by chance.
    fn swing(&self, level: Level, span_ns: u64) -> u64 {
        let from_ns = self.0.last().map_or(0, |last| last.at_ns.saturating_sub(span_ns));
        let recent = &self.0[self.0.partition_point(|it| it.at_ns < from_ns)..];
        let fall = |[before, after]: &[Reading; 2]| level(before)?.checked_sub(level(after)?);
        let deepest =
            |[first, second]: [u64; 2], fall: u64| [first.max(fall), second.max(first.min(fall))];
        recent.array_windows().filter_map(fall).fold([0; 2], deepest)[1]
    }

    /// The longest that lasts until now, and comes to `least_bytes`.
    pub fn rise(&self, level: Level, least_bytes: u64) -> Option<Rise<'_>> {
        let (first_ns, last) = (self.0.first()?.at_ns, self.0.last()?);
        let (mut span_ns, now) = (last.at_ns - first_ns, level(last)?);
        loop {
            let readings = &self.0[self.0.partition_point(|it| it.at_ns < last.at_ns - span_ns)..];
            let early = readings[..readings.len().div_ceil(PARTS)].iter();
            let lowest = early.filter_map(level).min().unwrap_or(now);
            let rise = (now.saturating_sub(lowest) >= least_bytes)
                .then(|| Some(Rise { readings, bytes_per_second: steady_rate(readings, level)? }))
                .flatten()
                .filter(|rise| rise.bytes() >= least_bytes as f64)
                .filter(|rise| {
                    rise.bytes() >= self.swing(level, span_ns.max(SWING_SPAN_NS)) as f64
                });
            if rise.is_some() || span_ns <= SHORTEST_SPAN_NS {
                return rise;
            }
            span_ns = (span_ns / 3 * 2).max(SHORTEST_SPAN_NS);
        }
    }
}

/// Each part's lowest reading counts, since what comes and goes only ever adds to a level.
fn steady_rate(readings: &[Reading], level: Level) -> Option<f64> {
    let start_ns = readings.first()?.at_ns;
    let part_ns = (readings.last()?.at_ns - start_ns) / PARTS as u64 + 1;
    let mut floors = [None::<(u64, u64)>; PARTS];
    for reading in readings {
        let floor = floors.get_mut(((reading.at_ns - start_ns) / part_ns) as usize)?;
        *floor = floor.iter().copied().chain([(level(reading)?, reading.at_ns)]).min();
    }
    let rate = |from: usize, to: usize| {
        let ((before, before_ns), (after, after_ns)) = floors[from].zip(floors[to])?;
        Some((after as f64 - before as f64) * SECOND_NS as f64 / (after_ns - before_ns) as f64)
    };
    let mean = rate(0, PARTS - 1).filter(|&mean| mean > 0.0)?;
    let keeps_up = |to: usize| {
        let share = if to == PARTS - 1 { SLOWEST_LAST_SHARE } else { SLOWEST_SHARE };
        rate(to - 2, to).is_some_and(|rate| rate >= share * mean)
    };
    (2..PARTS).all(keeps_up).then_some(mean)
}
