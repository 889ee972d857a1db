//! Findings from CPU samples, vitals and limits, and the verdict.

use std::time::UNIX_EPOCH;

use proptest::prelude::*;

use super::*;
use crate::profile::{
    FrameKind, Header, Limit, LimitKind, Memory, Selection, Summary, Unseen, Vitals,
};

impl Stage<'_> {
    fn vitals(&mut self) -> &mut Vitals {
        &mut self.tick.processes[0].vitals
    }

    fn limit(&mut self, name: &str, kind: LimitKind, value: u64) {
        let limit = Limit { name: name.into(), kind, value, default: None, enforced_by: None };
        self.vitals().limits.push(limit);
    }
}

fn assess(seconds: u64, script: impl Fn(&mut Stage)) -> Assessment {
    let (mut names, mut diagnoser) = (Scenario::default(), Diagnoser::default());
    let mut totals = Summary::default();
    for _ in 0..seconds {
        let mut stage = Stage { tick: names.tick(SECOND_NS), names: &mut names };
        script(&mut stage);
        diagnoser.observe(&stage.names.catalog, &stage.tick);
        totals.merge(&Summary::of(&stage.names.catalog, &stage.tick, &Selection::default()));
    }
    let (target, host) = Default::default();
    let header =
        Header { target, host, started: UNIX_EPOCH, budget: None, leaks: false, min_size: 0 };
    Assessment::of(&header, &totals, &diagnoser.findings(&names.catalog), false)
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn most_of_the_cpu_in_a_collector_an_allocator_or_the_loader_is_never_clear(
        (share, weights) in (0.51..=1.0, [0.001..1.0, 0.001..1.0, 0.001..1.0f64]),
        (seconds, workers, busy, overhead) in (1..12u64, 1..40u32, 0.06..1.0, 0.0..0.9),
        (calls, period_ms) in (0..1_000_000u64, 5..5000u64),
    ) {
        let assessment = assess(seconds, |stage| {
            let activities = [Activity::Collector(None), Activity::Allocator, Activity::Lookup];
            for (activity, weight) in activities.into_iter().zip(weights) {
                let start = stage.now() - busy * weight / weights.iter().sum::<f64>();
                stage.spend(start..1e9, activity, share);
            }
            stage.allocate(FOREVER, "fill < main", calls, 64);
            stage.collect(FOREVER, "fill < main", period_ms, 1);
            stage.fork(workers);
            stage.tick.cpu.iter_mut().for_each(|row| row.time_ns /= u64::from(workers));
            stage.probes_cost(overhead);
        });
        prop_assert_ne!(assessment.verdict, Verdict::Clear);
    }
}

#[test]
fn clear_takes_enough_time_named_code_and_nothing_missed() {
    let calm = |stage: &mut Stage| stage.spend(FOREVER, Activity::Allocator, 0.1);
    let missed = |seconds, script: &dyn Fn(&mut Stage)| {
        Vec::from_iter(assess(seconds, script).unseen.iter().map(|(_, it)| it.what.to_string()))
    };
    assert_eq!(assess(2, calm).verdict, Verdict::Clear);
    assert_eq!(missed(1, &calm), ["enough time"]);
    let once = |stage: &mut Stage| {
        let unseen = (stage.now() < 1.5).then(|| Unseen::new("a probe", "It failed."));
        stage.vitals().unseen.extend(unseen);
    };
    assert_eq!(missed(5, &once), ["a probe"]);
    for (function, kind, module, what) in [
        (Frame::GENERATED, FrameKind::Wrapper, None, "generated code"),
        ("vm+0x10", FrameKind::Program, Some("/bin/vm".into()), "code without symbols"),
    ] {
        let frame = Frame { function: function.into(), kind, module, ..Frame::default() };
        let unnamed = |stage: &mut Stage| {
            calm(stage);
            let frame = stage.names.frame(frame.clone());
            stage.tick.cpu[1].stack = stage.names.stack_of(vec![frame]);
        };
        assert_eq!(missed(5, &unnamed), [what]);
    }
}

#[test]
fn samples_alone_show_a_collector_that_never_rests_but_not_one_cycle() {
    let busy_for = |end| play(12.0, |stage| stage.spend(2.0..end, Activity::Collector(None), 0.9));
    assert_eq!(verdicts(&busy_for(12.0)), ["GC thrash: nobody"]);
    assert_eq!(busy_for(5.0), []);
}

#[test]
fn a_heap_limit_is_the_cause_only_when_the_heap_is_near_it() {
    let thrash = |used_mib: u64| {
        play(4.0, |stage| {
            stage.collect(FOREVER, "fill < main", 10, 8);
            stage.limit("-Xmx", LimitKind::Heap, 100 * MIB);
            stage.limit("the cgroup's memory limit", LimitKind::Memory, 128 * MIB);
            stage.vitals().used_bytes = Some(used_mib * MIB);
        })
        .remove(0)
    };
    assert!(thrash(90).cause.contains("-Xmx is 100 MiB, and collections leave 90 MiB"));
    assert!(thrash(90).advice.contains("cgroup allows 128 MiB"));
    assert!(!thrash(10).cause.contains("-Xmx"));
}

#[test]
fn one_pause_must_be_longer_than_two_to_be_a_finding() {
    let pauses = |end, ms| play(20.0, |stage| stage.collect(0.0..end, "grow < main", 6000, ms));
    assert_eq!(pauses(7.0, 150), []);
    assert_eq!(verdicts(&pauses(13.0, 150)), ["Long pauses: grow"]);
    assert_eq!(verdicts(&pauses(7.0, 400)), ["Long pauses: grow"]);
}

#[test]
fn page_faults_are_churn_only_if_the_memory_does_not_stay() {
    let faulting = |growth_per_second: f64| {
        play(6.0, |stage| {
            stage.allocate(FOREVER, "reply < main", 10_000, 80 << 10);
            stage.spend(FOREVER, Activity::Allocator, 0.1);
            stage.vitals().page_faults = Some(stage.count(&FOREVER, 200_000));
            stage.vitals().system_ns = stage.count(&FOREVER, SECOND_NS / 2);
            stage.tick.processes[0].rss_bytes += (stage.now() * growth_per_second) as u64;
        })
    };
    assert_eq!(verdicts(&faulting(0.0)), ["Page-fault churn: reply"]);
    assert_eq!(faulting(8e8), []);
}

#[test]
fn blame_passes_an_allocators_unnamed_code_and_a_library_whose_caller_has_a_line() {
    let blamed = |frames: &[(&str, FrameKind, Option<u32>)]| {
        let mut names = Scenario::default();
        let frames = frames.iter().map(|&(function, kind, line)| {
            let (function, module) = (function.into(), Some("/bin/db".into()));
            names.frame(Frame { function, kind, line, module, ..Frame::default() })
        });
        let frames = frames.collect();
        let stack = names.stack_of(frames);
        names.catalog.culprit(stack).function.to_string()
    };
    use FrameKind::*;
    let (unnamed, library) = (("db+0x10", Program, None), ("deflateInit", Library, None));
    assert_eq!(blamed(&[unnamed, ("palloc", Allocator, None), ("plan", Program, None)]), "plan");
    assert_eq!(blamed(&[unnamed, ("plan", Program, None)]), "db+0x10");
    assert_eq!(blamed(&[library, ("pack", Program, Some(3))]), "pack");
    assert_eq!(blamed(&[library, unnamed]), "deflateInit");
}

#[test]
fn collections_that_buffers_set_off_blame_who_takes_the_buffers() {
    let findings = play(4.0, |stage| {
        let (node, site) =
            (stage.names.runtime("node"), stage.names.site("malloc", "malloc", "read:7"));
        stage.tick.allocations.push(allocations(site, stage.count(&FOREVER, 700), MIB));
        stage.collect(FOREVER, "serve:9", 100, 50);
        stage.tick.collections.iter_mut().for_each(|row| row.runtime = node);
    });
    assert_eq!(verdicts(&findings), ["GC thrash: read"]);
    assert!(findings[0].cause.starts_with(external::CAUSE), "{}", findings[0].cause);
    assert_eq!(findings[0].advice, "Try the node cure for external memory.");
}

#[test]
fn memory_that_grows_in_a_short_capture_is_not_cleared() {
    let verdict = |mib_per_second: f64| {
        let assessment = assess(4, |stage| {
            let anonymous_bytes = ((48.0 + mib_per_second * stage.now()) * MIB as f64) as u64;
            let allocated_bytes = Some(anonymous_bytes);
            stage.vitals().memory =
                Some(Memory { anonymous_bytes, allocated_bytes, ..Memory::default() });
        });
        assessment.verdict
    };
    assert_eq!([verdict(0.1), verdict(3.0)], [Verdict::Clear, Verdict::Unseen]);
}
