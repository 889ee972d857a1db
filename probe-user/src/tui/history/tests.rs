use super::*;
use crate::{
    diagnose::Kind,
    profile::{Allocations, Collection, scenario::*},
};

const EVERYTHING: Range<u64> = 0..u64::MAX;

fn rows(history: &History) -> usize {
    history.periods.all().iter().map(|period| period.rows()).sum()
}

#[test]
fn merging_old_ticks_changes_no_total() {
    let mut scenario = Scenario::default();
    let site = scenario.site("boehm", "GC_malloc", "f:1 < main");
    let (mut history, mut direct) = (History::default(), Totals::default());
    for second in 0..3000 {
        let mut tick = scenario.tick(SECOND_NS);
        tick.allocations = vec![allocations(site, second, 8 + second % 50)];
        tick.collections = vec![Collection {
            thread: MAIN_THREAD,
            pause_ns: 1_000_000 + second * 997,
            count: second % 3,
            trigger: Some(scenario.catalog[site].stack),
            ..Collection::default()
        }];
        direct.add(&scenario.catalog, &tick, &Selection::default());
        history.add(tick, Vec::new());
    }
    assert_eq!(history.periods.all().len(), Period::MOST_RUNGS);
    let figures = |totals: &Totals| {
        let (site_total, gc) = (&totals.sites[&site], totals.gc());
        let triggered = totals.triggered_by(&scenario.catalog, site);
        let pauses = [gc.pause_ns, gc.longest_pause_ns, gc.pause_at_ns(0.5), gc.pause_at_ns(0.99)];
        let counts = [site_total.calls, site_total.bytes, gc.collections, triggered.collections];
        (totals.duration_ns, counts, pauses, site_total.sizes.clone())
    };
    let summed = history.sum(&scenario.catalog, &EVERYTHING, &Selection::default());
    assert_eq!(figures(&summed), figures(&direct));
    let last = history.periods.within(&(2995 * SECOND_NS..u64::MAX));
    assert_eq!(last.len(), 5, "the last seconds keep their own ticks");
}

#[test]
fn a_past_storm_keeps_its_edges() {
    let mut scenario = Scenario::default();
    let site = scenario.site("glibc", "malloc", "f:1 < main");
    let storm_ns = 100 * SECOND_NS..107 * SECOND_NS;
    let storm = Finding {
        id: 1,
        kind: Kind::AllocationStorm,
        title: "Allocation storm",
        pid: MAIN_THREAD.pid,
        function: None,
        stack: None,
        evidence: String::new(),
        cause: String::new(),
        advice: String::new(),
        accuracy: Accuracy::Exact,
        began_ns: storm_ns.start,
        ended_ns: Some(storm_ns.end),
    };
    let mut history = History::default();
    for second in 0..20_000 {
        let mut tick = scenario.tick(SECOND_NS);
        tick.allocations = vec![allocations(site, 1, 8)];
        history.add(tick, if second > 107 { vec![storm.clone()] } else { Vec::new() });
    }
    let totals = history.sum(&scenario.catalog, &storm_ns, &Selection::default());
    assert_eq!((totals.duration_ns, totals.sites[&site].calls), (7 * SECOND_NS, 7));
}

#[test]
fn a_thread_for_each_request_does_not_fill_memory() {
    let mut scenario = Scenario::default();
    let site = scenario.site("glibc", "malloc", "f:1 < main");
    let mut history = History::default();
    for second in 0..3000 {
        let mut tick = scenario.tick(SECOND_NS);
        let on =
            |tid| Allocations { thread: Thread { tid, ..MAIN_THREAD }, ..allocations(site, 1, 8) };
        tick.allocations = (1..=50).map(|request| on(10_000 + second * 50 + request)).collect();
        history.add(tick, Vec::new());
    }
    assert!(rows(&history) < 140 * Period::MOST_RUNGS, "{} rows", rows(&history));
    let all = history.sum(&scenario.catalog, &EVERYTHING, &Selection::default());
    assert_eq!(all.sites[&site].calls, 150_000);
    let last = Selection { pid: Some(MAIN_THREAD.pid), tid: Some(160_000), ..Selection::default() };
    let one = history.sum(&scenario.catalog, &EVERYTHING, &last);
    assert_eq!(one.accuracy(&scenario.catalog, site), Accuracy::AtLeast);
}

#[test]
fn blocks_allocated_before_a_range_are_live_in_it() {
    let mut scenario = Scenario::default();
    let site = scenario.site("glibc", "malloc", "f:1 < main");
    let mut history = History::default();
    let mut first = scenario.tick(SECOND_NS);
    let pid = MAIN_THREAD.pid;
    first.live = vec![Live { site, pid, bytes: 64, blocks: 1, peak_bytes: 900, short_lived: 5 }];
    history.add(first, Vec::new());
    history.add(scenario.tick(SECOND_NS), Vec::new());
    let later = history.sum(&scenario.catalog, &(SECOND_NS..u64::MAX), &Selection::default());
    let total = &later.sites[&site];
    assert_eq!((total.live_bytes, total.peak_bytes, total.short_lived), (64, 64, 0));
}
