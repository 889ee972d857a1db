//! A summary for each thread, over one tick or many neighbouring ones.

use std::{cmp::Reverse, mem::take, ops::Range};

use super::{
    Breakdown, Catalog, Collection, History, Owner, Phase, Process, Selection, Summary, Tick,
    TimeSpan, owner::fold_quiet_owners,
};

/// A merged interval's log keeps this many of its latest collections, and of its longest.
const LATEST_LOGGED: usize = 96;
const LONGEST_LOGGED: usize = 32;

#[derive(Clone, Default)]
pub struct Interval {
    start_ns: u64,
    /// What belongs to no process: the length, the overhead and the lost events.
    common: Summary,
    pub parts: Breakdown<Owner>,
    /// Oldest first.
    pub log: Vec<Collection>,
    /// Quiet threads or processes were summed under the number 0.
    pub is_folded: bool,
}

impl Interval {
    pub fn of(catalog: &Catalog, tick: Tick) -> Self {
        let mut parts = Breakdown::<Owner>::new();
        tick.rows().for_each(|row| parts.entry(row.owner()).or_default().add(catalog, row));
        let (start_ns, common) = (tick.start_ns, Summary::without_rows(&tick));
        let mut log = tick.collections;
        log.shrink_to_fit();
        Self { start_ns, common, parts, log, is_folded: false }
    }

    /// The parts of the process or thread that `who` selects.
    pub fn parts_of(&self, who: &Selection) -> impl Iterator<Item = (Owner, &Summary)> {
        let parts = self.parts.iter().map(|(&owner, part)| (owner, &**part));
        parts.filter(|&(owner, _)| who.has_owner(owner))
    }

    fn thin_log(&mut self) {
        let latest = self.log.split_off(self.log.len().saturating_sub(LATEST_LOGGED));
        self.log.sort_by_key(|collection| Reverse(collection.pause_ns));
        self.log.truncate(LONGEST_LOGGED);
        self.log.sort_by_key(|collection| collection.start_ns);
        self.log.extend(latest);
        self.log.shrink_to_fit();
    }
}

impl TimeSpan for Interval {
    const MOST_SPANS: usize = 300;
    const MOST_BYTES: usize = 32 << 20;

    fn range_ns(&self) -> Range<u64> {
        self.start_ns..self.start_ns.saturating_add(self.common.duration_ns)
    }

    fn size_bytes(&self) -> usize {
        let logged = |one: &Collection| size_of_val(one) + one.phases.len() * size_of::<Phase>();
        let parts = self.parts.values().map(|part| part.size_bytes());
        size_of::<Self>() + parts.chain(self.log.iter().map(logged)).sum::<usize>()
    }

    fn merge(&mut self, next: Self) {
        self.common.merge(&next.common);
        for (owner, part) in next.parts {
            self.parts.entry(owner).and_modify(|sum| sum.merge(&part)).or_insert(part);
        }
        let fold = |others: &mut Box<Summary>, mut part: Box<Summary>, owner: Owner| {
            if owner.pid == 0 {
                drop_pids(&mut part);
            }
            others.merge(&part);
        };
        self.is_folded |=
            next.is_folded | fold_quiet_owners(&mut self.parts, |part| activity(part), fold);
        self.log.extend(next.log);
        self.thin_log();
    }
}

/// A rough count of what was done: calls, and microseconds of CPU time and pauses.
fn activity(part: &Summary) -> u64 {
    let times_ns = part.collectors.values().map(|total| &total.pause_ns);
    (part.sites.values().map(|total| total.calls))
        .chain(part.lookups.values().map(|total| total.calls))
        .chain(times_ns.chain(part.cpu_by_activity_ns.values()).map(|ns| ns / 1000))
        .fold(0, u64::saturating_add)
}

/// `part` is of one process, which becomes process 0.
fn drop_pids(part: &mut Summary) {
    let other = |Process { cpu_ns, uid, root, vitals, .. }| {
        let command = "(other processes)".into();
        (0, Process { command, cpu_ns, uid, root, vitals, ..Process::default() })
    };
    part.processes = take(&mut part.processes).into_values().map(other).collect();
    part.sampled = take(&mut part.sampled).into_values().map(|time| (0, time)).collect();
    let collectors = take(&mut part.collectors).into_iter();
    part.collectors = collectors.map(|((_, runtime), total)| ((0, runtime), total)).collect();
}

impl History<Interval> {
    /// Sums the intervals that overlap a range, for the process or thread that `who` selects.
    pub fn sum(&self, range_ns: &Range<u64>, who: &Selection) -> Summary {
        let mut sum = Summary::default();
        for interval in self.before(range_ns.start) {
            interval.parts_of(who).for_each(|(_, part)| sum.carry_over(part));
        }
        let intervals = self.within(range_ns);
        for interval in intervals {
            sum.merge(&interval.common);
            interval.parts_of(who).for_each(|(_, part)| sum.merge(part));
        }
        if !who.pids.is_empty() && intervals.iter().any(|interval| interval.is_folded) {
            sum.mark_incomplete();
        }
        sum
    }
}
