//! Thrash in a heap that is up against its limit.

use super::*;
use crate::profile::{Basis, Limit, LimitKind, Live};

/// `remember` adds a mebibyte each second, and from the sixth the collector thrashes.
fn thrash(limit_mib: u64, used_mib: fn(f64) -> f64) -> Finding {
    let findings = play(9.0, |stage| {
        stage.allocate(FOREVER, "render:4 < main", 100_000, 512);
        stage.collect(6.0..9.0, "render:4 < main", 10, 8);
        let (site, now) = (stage.site("remember:9 < main"), stage.now());
        let (pid, bytes, basis) = (MAIN_THREAD.pid, now.min(5.0) as u64 * MIB, Basis::Samples);
        let row = Live { site, pid, bytes, blocks: 1, basis, ..Live::default() };
        stage.tick.live.extend((now <= 5.0).then_some(row));
        let (name, kind, value) = ("-Xmx".into(), LimitKind::Heap, limit_mib * MIB);
        let vitals = &mut stage.tick.processes[0].vitals;
        vitals.limits = vec![Limit { name, kind, value, default: None, enforced_by: None }];
        vitals.used_bytes = Some(used_mib(now) as u64 * MIB);
    });
    findings.into_iter().find(|finding| finding.kind == Kind::GcThrash).unwrap()
}

#[test]
fn the_function_that_fills_the_heap_is_blamed_and_the_churn_is_a_symptom() {
    let finding = thrash(100, |now| 90.0 + now.min(5.0));
    assert_eq!(finding.function.as_deref(), Some("remember"));
    let blame = "remember (service.c:9) < main fills the heap: ~5 MiB that it made during the \
        capture is still there. The churn is a symptom: render (service.c:4) < main takes";
    assert!(finding.cause.contains(blame), "{}", finding.cause);
    assert_eq!(finding.accuracy, Accuracy::Estimate);
}

#[test]
fn a_heap_that_was_full_already_is_left_to_the_heap_command() {
    let finding = thrash(100, |_| 95.0);
    assert_eq!(finding.function.as_deref(), Some("render"));
    assert!(finding.cause.contains("The churn is a symptom: render"), "{}", finding.cause);
    assert!(finding.advice.contains("`gcprobe heap --pid 4100`"), "{}", finding.advice);
}

#[test]
fn in_a_roomy_heap_the_churn_is_the_cause() {
    let finding = thrash(1000, |now| 90.0 + now.min(5.0));
    assert_eq!(finding.function.as_deref(), Some("render"));
    assert!(!finding.cause.contains("symptom"), "{}", finding.cause);
}
