//! Counts the program's own mappings for the time in which their probe was out.
//!
//! A few dozen calls a second can be too costly to keep a probe armed, and yet so few that windows
//! seldom catch one. So where it was armed for a while, the rate of that time stands in for them.

use std::{collections::VecDeque, ops::Range};

use rustc_hash::FxHashMap;

use crate::{
    capture::{
        tally::DISARMING_BURST_NS,
        warden::{Coverage, ProbeKey},
    },
    profile::{SECOND_NS, SiteId, Thread},
};

/// Of one window, and of one probe's armed time.
const MAX_CALLS: usize = 4096;
/// A shorter time tells no rate.
const SHORTEST_ARMED_NS: u64 = 100_000_000;
/// So many may come together in one window, however rare they are.
const CHANCE_CALLS: f64 = 8.0;
/// After this, windows have had the time to tell, and the program to change.
const TRUSTED_NS: u64 = 10 * SECOND_NS;

#[derive(Clone, Copy, Debug)]
pub struct Mappings {
    pub site: SiteId,
    pub thread: Thread,
    pub calls: u64,
    pub bytes: u64,
}

#[derive(Clone, Copy)]
pub struct MappingCall {
    pub probe: ProbeKey,
    pub at_ns: u64,
    pub site: SiteId,
    pub thread: Thread,
    pub bytes: u64,
}

/// The calls at one probe in a stretch of time.
struct Spell {
    span: Range<u64>,
    calls: VecDeque<MappingCall>,
}

#[derive(Default)]
pub struct MissedMappings {
    armed: FxHashMap<ProbeKey, Spell>,
    /// Each with the time up to which it has stood in.
    stand_ins: FxHashMap<ProbeKey, (Spell, u64)>,
    /// In the open window, and when the time that it stands for began.
    sightings: Vec<MappingCall>,
    last_window_ns: u64,
}

impl Spell {
    /// A window that has more than this shows that the program has changed.
    fn most_calls_in(&self, length_ns: u64) -> f64 {
        let share = length_ns as f64 / (self.span.end - self.span.start) as f64;
        CHANCE_CALLS + 2.0 * share * self.calls.len() as f64
    }
}

impl MappingCall {
    fn times(&self, calls: u64) -> Mappings {
        Mappings {
            site: self.site,
            thread: self.thread,
            calls,
            bytes: self.bytes.saturating_mul(calls),
        }
    }
}

impl MissedMappings {
    /// Of a probe that sees mappings being made.
    pub fn set_coverage(&mut self, probe: ProbeKey, coverage: Coverage, at_ns: u64) {
        self.last_window_ns = at_ns;
        self.stand_ins.remove(&probe);
        if let Some(mut spell) = self.armed.remove(&probe).filter(|_| coverage == Coverage::Sampled)
        {
            spell.span.end = at_ns.saturating_sub(DISARMING_BURST_NS);
            spell.calls.retain(|call| call.at_ns < spell.span.end);
            if spell.span.end >= spell.span.start + SHORTEST_ARMED_NS && !spell.calls.is_empty() {
                self.stand_ins.insert(probe, (spell, at_ns));
            }
        }
        if coverage == Coverage::Armed {
            self.armed.insert(probe, Spell { span: at_ns..at_ns, calls: VecDeque::new() });
        }
    }

    pub fn add(&mut self, call: MappingCall, in_window: bool) {
        if in_window {
            self.sightings.extend((self.sightings.len() < MAX_CALLS).then_some(call));
        } else if let Some(spell) = self.armed.get_mut(&call.probe) {
            if spell.calls.len() == MAX_CALLS {
                spell.span.start = spell.calls.pop_front().map_or(0, |oldest| oldest.at_ns);
            }
            spell.calls.push_back(call);
        }
    }

    /// A window's mappings stand for those since the one before.
    pub fn close_window(&mut self, span: &Range<u64>) -> Vec<Mappings> {
        let since_ns = std::mem::replace(&mut self.last_window_ns, span.end);
        let times = span.end.saturating_sub(since_ns) / span.end.saturating_sub(span.start).max(1);
        let mut seen = std::mem::take(&mut self.sightings);
        seen.retain(|it| span.contains(&it.at_ns));
        self.stand_ins.retain(|&probe, (spell, _)| {
            let calls = seen.iter().filter(|it| it.probe == probe).count();
            calls as f64 <= spell.most_calls_in(span.end.saturating_sub(span.start))
        });
        let is_stood_in_for = |seen: &MappingCall| {
            let spell = self.stand_ins.get(&seen.probe);
            spell.is_some_and(|(spell, _)| spell.calls.iter().any(|it| it.site == seen.site))
        };
        seen.iter().filter(|it| !is_stood_in_for(it)).map(|it| it.times(times)).collect()
    }

    /// Ends a tick. Each spell is played again and again, as far as the time has come.
    pub fn cut(&mut self, now_ns: u64) -> Vec<Mappings> {
        let mut missed = Vec::new();
        for (Spell { span, calls }, until_ns) in self.stand_ins.values_mut() {
            let (from_ns, period_ns) =
                (std::mem::replace(until_ns, now_ns.max(*until_ns)), span.end - span.start);
            for call in calls {
                let repeats = |to_ns: u64| to_ns.saturating_sub(call.at_ns) / period_ns;
                missed.push(call.times(repeats(*until_ns) - repeats(from_ns)));
            }
        }
        self.stand_ins.retain(|_, (spell, _)| now_ns < spell.span.end + TRUSTED_NS);
        missed.retain(|it| it.calls > 0);
        missed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PROBE: ProbeKey = ProbeKey(1);
    const MS: u64 = 1_000_000;

    /// The calls that are made up in each of 15 seconds after a disarming.
    fn made_up(calls_ns: impl Iterator<Item = u64>, disarmed_ns: u64) -> Vec<u64> {
        let mut missed = MissedMappings::default();
        missed.set_coverage(PROBE, Coverage::Armed, 0);
        for at_ns in calls_ns.take_while(|&at_ns| at_ns < disarmed_ns) {
            let (site, thread) = (SiteId(1), Thread { pid: 1, tid: 1 });
            missed.add(MappingCall { probe: PROBE, at_ns, site, thread, bytes: 4096 }, false);
        }
        missed.set_coverage(PROBE, Coverage::Sampled, disarmed_ns);
        (1..=15)
            .map(|second| {
                missed.cut(disarmed_ns + second * SECOND_NS).iter().map(|it| it.calls).sum()
            })
            .collect()
    }

    #[test]
    fn windows_count_a_new_site_and_take_over_from_a_rate_that_they_contradict() {
        let call = |site, at_ns| MappingCall {
            probe: PROBE,
            at_ns,
            site: SiteId(site),
            thread: Thread { pid: 1, tid: 1 },
            bytes: 1,
        };
        let mut missed = MissedMappings::default();
        missed.set_coverage(PROBE, Coverage::Armed, 0);
        (0..5).for_each(|index| missed.add(call(1, index * 200 * MS), false));
        missed.set_coverage(PROBE, Coverage::Sampled, 1000 * MS);
        let mut window = |sites: &[u32], at_ns| {
            sites.iter().for_each(|&site| missed.add(call(site, at_ns), true));
            Vec::from_iter(missed.close_window(&(at_ns..at_ns + MS)).iter().map(|it| it.site.0))
        };
        assert_eq!(window(&[1, 2], 1100 * MS), [2]);
        assert_eq!(window(&[1; 20], 1200 * MS), [1; 20]);
        assert!(missed.cut(3000 * MS).is_empty());
    }

    #[test]
    fn a_steady_rate_stands_in_for_a_while_and_a_last_burst_does_not() {
        let mut random = fastrand::Rng::with_seed(16);
        for _ in 0..200 {
            let (period_ns, disarmed_ns) =
                (random.u64(MS / 10..50 * MS), random.u64(500 * MS..3000 * MS));
            let calls = made_up((0..).map(|index| index * period_ns), disarmed_ns);
            let share =
                calls[..10].iter().sum::<u64>() as f64 * period_ns as f64 / TRUSTED_NS as f64;
            assert!(
                (0.85..1.15).contains(&share) && calls[10..] == [0; 5],
                "{period_ns}: {calls:?}"
            );
            assert_eq!(made_up((disarmed_ns - 5 * MS..).step_by(100_000), disarmed_ns), [0; 15]);
        }
    }
}
