use super::*;
use crate::profile::{Basis, Limit, LimitKind, Live, Memory};

/// A process without a collector, whose malloc has that much in use and free.
fn resident(stage: &mut Stage, in_use: f64, held: f64) {
    let (runtime, process) = (stage.names.runtime("malloc"), &mut stage.tick.processes[0]);
    process.runtimes = vec![runtime];
    process.vitals.memory = Some(Memory {
        anonymous_bytes: (in_use + held) as u64,
        allocated_bytes: Some(in_use as u64),
        held_bytes: Some(held as u64),
        ..Memory::default()
    });
}

fn keep(stage: &mut Stage, stack: &str, bytes: f64) {
    let (site, bytes) = (stage.names.site("malloc", "malloc", stack), bytes as u64);
    let (pid, basis) = (MAIN_THREAD.pid, Basis::Samples);
    stage.tick.live.push(Live { site, pid, bytes, blocks: bytes / 100, basis, ..Live::default() });
}

#[test]
fn growth_is_laid_on_the_site_that_keeps_pace_with_it_and_gets_a_deadline() {
    let findings = play(20.0, |stage| {
        let now = stage.now();
        resident(stage, (100.0 + now) * MIB as f64, 0.0);
        let (name, kind) = ("the cgroup's memory limit".into(), LimitKind::Memory);
        let limit = Limit { name, kind, value: 720 * MIB, default: None, enforced_by: None };
        stage.tick.processes[0].vitals.limits = vec![limit];
        keep(stage, "audit:8 < main", now * MIB as f64);
        keep(stage, "replace_entry < main", now * 4e6);
        keep(stage, "fill_cache < main", now.min(6.0) * 2e6);
    });
    assert_eq!(verdicts(&findings), ["Memory leak: audit"]);
    assert_eq!(
        findings[0].summary(),
        "Memory grew steadily by ~1 MiB/s for 19 s, to an RSS of 120 MiB. What grows: malloc's \
         blocks in use. At that rate it reaches the cgroup's memory limit (720 MiB) in ~10 min, or \
         sooner if other processes share that. audit (service.c:8) < main keeps ~1 MiB/s, and by \
         then held ~20 MiB in ~209,715 blocks."
    );
}

#[test]
fn a_cache_that_fills_a_step_and_a_sawtooth_leave_no_finding() {
    let shapes: [fn(f64) -> f64; 4] = [
        |now| now.min(30.0) * 5e6,
        |now| 200e6 * (1.0 - (-now / 8.0).exp()),
        |now| if now < 20.0 { 0.0 } else { 300e6 },
        |now| now % 7.0 * 30e6,
    ];
    for shape in shapes {
        let findings = play(45.0, |stage| {
            let now = stage.now();
            resident(stage, 50e6 + shape(now), 0.0);
            keep(stage, "cache < main", now * 5e6);
        });
        assert_eq!(findings, []);
    }
}

#[test]
fn no_level_that_only_wavers_is_growth() {
    for seed in 0..20 {
        let findings = play(120.0, |stage| {
            let mut random = fastrand::Rng::with_seed(seed * 1000 + stage.now().ceil() as u64);
            random.u64(..);
            resident(stage, 100e6 + random.f64() * 50e6, 1e6);
            keep(stage, "replace_entry < main", stage.now() * 1e6);
        });
        assert_eq!(findings, [], "seed {seed}");
    }
}

#[test]
fn a_slow_leak_in_rare_steps_is_found_in_a_long_capture() {
    let findings = play(2000.0, |stage| {
        let kept = (stage.now() / 20.0).floor() * 30e3;
        resident(stage, 500e6 + kept, 0.0);
        keep(stage, "job < main", kept);
    });
    assert_eq!(
        (verdicts(&findings), findings[0].ended_ns),
        (vec!["Memory leak: job".into()], None)
    );
}

#[test]
fn growth_without_a_site_is_told_by_its_part() {
    let holes = play(12.0, |stage| resident(stage, 1e6, 60e6 + stage.now() * 1e6));
    assert_eq!(verdicts(&holes), ["Heap fragmentation: nobody"]);
    assert!(holes[0].advice.ends_with("Try the malloc cure for fragmentation."), "{holes:?}");
    let unknown = play(12.0, |stage| resident(stage, stage.now() * 9e6, 0.0));
    assert_eq!(verdicts(&unknown), ["Growing memory: nobody"]);
    assert_eq!(play(12.0, |stage| resident(stage, 1e6, 60e6)), []);
}

#[test]
fn a_leak_that_is_spread_over_many_stacks_is_laid_on_their_function() {
    let findings = play(20.0, |stage| {
        let kept = stage.now() * 4e6;
        resident(stage, 100e6 + kept, 0.0);
        for line in 1..=400 {
            keep(stage, &format!("load_certificates:{line} < main"), kept / 400.0);
        }
    });
    assert_eq!(verdicts(&findings), ["Memory leak: load_certificates"]);
}

#[test]
fn growing_stacks_are_laid_on_whoever_starts_the_threads() {
    let findings = play(20.0, |stage| {
        let now = stage.now();
        resident(stage, 1e6 + now * 1e4, 0.0);
        let memory = stage.tick.processes[0].vitals.memory.as_mut().unwrap();
        memory.stack_bytes = Some((now / 5.0) as u64 * 10_000_000);
        memory.anonymous_bytes += (now * 2e6) as u64;
        keep(stage, "pthread_create < accept_client < main", now * 1e3);
        keep(stage, "remember < main", now * 9e3);
    });
    assert_eq!((findings.len(), findings[0].title), (1, "Thread leak"));
    assert!(findings[0].cause.contains("accept_client"), "{findings:?}");
}

#[test]
fn without_samples_a_function_is_suspected_only_if_it_alone_fits_the_growth() {
    let verdicts_with = |rates: &[(&str, u64)]| {
        verdicts(&play(20.0, |stage| {
            resident(stage, 100e6 + stage.now() * 2e6, 0.0);
            keep(stage, "scan < main", 0.0);
            for &(stack, per_second) in [("scan < main", 900_000)].iter().chain(rates) {
                let site = stage.names.site("malloc", "malloc", stack);
                let calls = stage.count(&FOREVER, per_second);
                stage.tick.allocations.push(allocations(site, calls, 100));
            }
            stage.spend(FOREVER, Activity::Program, 1.0);
        }))
    };
    let spread = [("connect:1 < main", 6000), ("connect:2 < main", 8000), ("log < main", 200)];
    assert_eq!(verdicts_with(&spread), ["Growing memory: connect"]);
    for rates in
        [&[("connect", 20_000), ("parse", 9000)][..], &[("parse", 800_000)], &[("log", 200)]]
    {
        assert_eq!(verdicts_with(rates), ["Growing memory: nobody"], "{rates:?}");
    }
}
