//! The core of a capture, checked in ways that hold on a slow machine. `cargo xtask vm` runs these
//! on other kernels, under emulation.

use crate::support::*;

#[test]
fn collections_and_their_cause_are_exact() {
    let mut service = Obedient::start();
    service.obey("load");
    let recorder = service.attach(&["--exact"]);
    service.obey("collect");
    let report = recorder.stop().report;
    let site = report.site("use_collector");
    assert_eq!((site.calls, site.bytes, site.accuracy), (100, 100 << 16, Accuracy::Exact));
    assert!(chain(&site.stack).starts_with("use_collector < obey < main"), "{site:?}");
    assert_eq!(report.other["collectors"][0]["explicit"], 5);
    assert!(report.gc.accuracy == Accuracy::Exact && report.gc.pause_ns.total > 0);
    assert_eq!(report.lookup("dlsym", "use_collector").calls, 1);
    assert_eq!(breakpoints_in(service.pid()), 0);
}

#[test]
fn the_default_mode_is_exact_on_a_calm_service() {
    let mut service = Obedient::start();
    let recorder = service.attach(&["--budget=50%"]);
    wait_until("the first figures", || Report::so_far(recorder.file()).duration_s > 1.0);
    service.obey("work");
    let seen = recorder.stop().report.allocated_by("handle_request");
    assert_eq!((seen.calls, seen.accuracy), (WORK_CALLS, Accuracy::Exact));
}

/// With perf links and under emulation, 2% would buy a few samples in all.
#[test]
fn windows_give_the_shares_of_a_hot_loop() {
    let recorder = Recorder::start(["--budget=50%", "--", &workload("churn"), "1e12"]);
    wait_until("enough windows", || Report::so_far(recorder.file()).duration_s > 8.0);
    let report = recorder.stop().report;
    let all_bytes: u64 = report.sites.iter().map(|site| site.bytes).sum();
    for (function, share) in [("parse_token", 0.5), ("build_node", 0.25), ("render_row", 0.25)] {
        let seen = report.allocated_by(function);
        assert_near(function, seen.bytes as f64 / all_bytes as f64, share, 0.4);
        assert_ne!(seen.accuracy, Accuracy::Exact);
    }
    assert!(report.other["totals"]["cpu_ns"].as_u64().unwrap() > 0);
}

/// Perf links go silent with the thread that they were made through, and must be made again.
#[test]
fn probes_outlast_the_main_thread_and_any_gap_is_admitted() {
    let run = record(&["--exact"], &[&workload("family"), "leader-exit"]);
    let seen = run.report.allocated_by("worker");
    assert!(seen.calls == 1000 || seen.accuracy == Accuracy::AtLeast, "{seen:?}");
    assert!((200..=1000).contains(&seen.calls), "{seen:?}");
}
