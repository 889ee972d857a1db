use std::ops::Range;

use super::*;
use crate::{
    diagnose::Kind,
    profile::{scenario::*, *},
};

const EVERYTHING: Range<u64> = 0..u64::MAX;

fn rows(store: &Store) -> usize {
    store.intervals.all().iter().map(|interval| interval.parts.len()).sum()
}

#[test]
fn merging_old_ticks_changes_no_total() {
    let mut scenario = Scenario::default();
    let site = scenario.site("boehm", "GC_malloc", "f:1 < main");
    let (mut store, mut direct) = (Store::default(), Summary::default());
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
        tick.rows().for_each(|row| direct.add(&scenario.catalog, row));
        direct.duration_ns += tick.length_ns;
        store.add(&scenario.catalog, tick, Vec::new());
    }
    assert!(
        (Interval::MOST_SPANS / 2..=Interval::MOST_SPANS).contains(&store.intervals.all().len())
    );
    let figures = |totals: &Summary| {
        let (site_total, gc) = (&totals.sites[&site], totals.gc());
        let triggered = totals.triggered_by(&scenario.catalog, site);
        let pauses = [gc.pause_ns, gc.longest_pause_ns, gc.pause_at_ns(0.5), gc.pause_at_ns(0.99)];
        let counts = [site_total.calls, site_total.bytes, gc.collections, triggered.collections];
        (totals.duration_ns, counts, pauses, site_total.sizes.clone())
    };
    let summed = store.intervals.sum(&EVERYTHING, &Selection::default());
    assert_eq!(figures(&summed), figures(&direct));
    let last = store.intervals.within(&(2995 * SECOND_NS..u64::MAX));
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
    let mut store = Store::default();
    for second in 0..20_000 {
        let mut tick = scenario.tick(SECOND_NS);
        tick.allocations = vec![allocations(site, 1, 8)];
        store.add(
            &scenario.catalog,
            tick,
            if second > 107 { vec![storm.clone()] } else { Vec::new() },
        );
    }
    let totals = store.intervals.sum(&storm_ns, &Selection::default());
    assert_eq!((totals.duration_ns, totals.sites[&site].calls), (7 * SECOND_NS, 7));
}

#[test]
fn a_thread_for_each_request_does_not_fill_memory() {
    let mut scenario = Scenario::default();
    let site = scenario.site("glibc", "malloc", "f:1 < main");
    let mut store = Store::default();
    for second in 0..3000 {
        let mut tick = scenario.tick(SECOND_NS);
        let on =
            |tid| Allocations { thread: Thread { tid, ..MAIN_THREAD }, ..allocations(site, 1, 8) };
        tick.allocations = (1..=50).map(|request| on(10_000 + second * 50 + request)).collect();
        store.add(&scenario.catalog, tick, Vec::new());
    }
    assert!(rows(&store) < 140 * Interval::MOST_SPANS, "{} rows", rows(&store));
    let all = store.intervals.sum(&EVERYTHING, &Selection::default());
    assert_eq!(all.sites[&site].calls, 150_000);
    let last =
        Selection { pids: vec![MAIN_THREAD.pid], tid: Some(160_000), ..Selection::default() };
    let one = store.intervals.sum(&EVERYTHING, &last);
    assert_eq!(one.accuracy(&scenario.catalog, site), Accuracy::AtLeast);
}

#[test]
fn blocks_allocated_before_a_range_are_live_in_it() {
    let mut scenario = Scenario::default();
    let site = scenario.site("glibc", "malloc", "f:1 < main");
    let mut store = Store::default();
    let mut first = scenario.tick(SECOND_NS);
    let pid = MAIN_THREAD.pid;
    first.live = vec![Live {
        site,
        pid,
        bytes: 64,
        blocks: 1,
        peak_bytes: 900,
        short_lived: 5,
        ..Live::default()
    }];
    store.add(&scenario.catalog, first, Vec::new());
    let second = scenario.tick(SECOND_NS);
    store.add(&scenario.catalog, second, Vec::new());
    let later = store.intervals.sum(&(SECOND_NS..u64::MAX), &Selection::default());
    let total = &later.sites[&site];
    assert_eq!((total.live_bytes, total.peak_bytes, total.short_lived), (64, 64, 0));
}

/// All that the store keeps, apart from its 500 notes.
fn size_bytes(store: &Store) -> usize {
    let intervals = store.intervals.all().iter().map(|interval| interval.size_bytes());
    let loads = store.timeline.all().iter().map(|load| load.size_bytes());
    intervals.chain(loads).sum::<usize>() + store.threads.names.len() * 64
}

#[test]
fn it_stops_growing_before_minute_five_though_pauses_threads_and_notes_are_ever_new() {
    const TICKS_A_MINUTE: u32 = 120;
    let (mut scenario, mut random) = (Scenario::default(), fastrand::Rng::with_seed(5));
    let site = scenario.site("boehm", "GC_malloc", "f:1 < main");
    let stacks = Vec::from_iter((0..300).map(|line| scenario.stack(&format!("g:{line} < main"))));
    let (mut store, mut by_minute_five) = (Store::default(), 0);
    for index in 0..2 * 60 * TICKS_A_MINUTE {
        let mut tick = scenario.tick(SECOND_NS / 2);
        for tid in (0..4).map(|nth| 10_000 + index * 4 + nth) {
            let (thread, stack) = (Thread { tid, ..MAIN_THREAD }, stacks[random.usize(..300)]);
            tick.processes[0].new_threads.push((tid, format!("request-{tid}").into()));
            tick.allocations
                .push(Allocations { thread, ..allocations(site, 9, random.u64(..9999)) });
            tick.cpu.push(CpuTime { stack, thread, time_ns: 10_000_000, ..CpuTime::default() });
        }
        tick.collections = Vec::from_iter((0..5).map(|_| Collection {
            thread: MAIN_THREAD,
            pause_ns: random.u64(100_000..50_000_000),
            count: 1,
            ..Collection::default()
        }));
        tick.notes.push(format!("note {index}"));
        store.add(&scenario.catalog, tick, Vec::new());
        if index < 5 * TICKS_A_MINUTE {
            by_minute_five = by_minute_five.max(size_bytes(&store));
        } else if index % TICKS_A_MINUTE == 0 {
            let (minute, size) = (index / TICKS_A_MINUTE, size_bytes(&store));
            assert!(size < by_minute_five * 11 / 10, "{by_minute_five} to {size} at {minute} min");
        }
    }
    assert_eq!(store.notes.len(), MOST_NOTES);
    let all = store.intervals.sum(&EVERYTHING, &Selection::default());
    assert_eq!((all.sites[&site].calls, all.gc().collections), (14_400 * 36, 14_400 * 5));
}
