//! The core of a capture, checked in ways that hold on a slow machine. `cargo xtask vm` runs these
//! on other kernels, under emulation, where a hit costs a hundred times as much.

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
    let recorder = service.attach(&[]);
    for second in 1..=3 {
        wait_until("a second", || Report::so_far(recorder.file()).duration_s > f64::from(second));
        service.obey("sip");
    }
    let seen = recorder.stop().report.allocated_by("take_one");
    assert_eq!((seen.calls, seen.accuracy), (3, Accuracy::Exact));
}

#[test]
fn at_the_default_budget_a_hot_loop_is_named_and_seldom_probed() {
    let service = start_churn("1e12");
    let recorder = Recorder::start(["--pid", &service.pid().to_string()]);
    let mut looks = 0..500;
    let probed_share = Malloc::of(service.pid()).probed_share(|| looks.next().is_none());
    assert!(probed_share < 0.1, "{probed_share}");
    wait_until("a window", || {
        Report::so_far(recorder.file()).allocated_by("parse_token").calls > 0
    });
    assert_eq!(recorder.stop().report.sites[0].function, "parse_token");
}

fn samples(report: &Report) -> u64 {
    report.sites.iter().flat_map(|site| &site.sizes).map(|&(_, count)| count).sum()
}

#[test]
fn windows_give_the_shares_of_a_hot_loop() {
    // The budget buys as many as the machine allows, so it is these that are waited for.
    const SAMPLES: u64 = 60;
    let recorder = Recorder::start(["--", &workload("churn"), "1e12"]);
    wait_until("enough samples", || {
        // The first second also has the calls that got the probe disarmed.
        Report::so_far(recorder.file()).duration_s > 2.0
            && samples(&recorder.report(&["--from=1s"])) >= SAMPLES
    });
    let report = recorder.stop().report_with(&["--from=1s"]);
    let all_calls: u64 = report.sites.iter().map(|site| site.calls).sum();
    let share = |function| report.allocated_by(function).calls as f64 / all_calls as f64;
    // Four standard deviations of a share of that many samples.
    let tolerance = 4.0 * (0.25 / samples(&report) as f64).sqrt();
    for (function, calls) in [("parse_token", 10.0), ("build_node", 2.0), ("render_row", 1.0)] {
        let error = share(function) - calls / 13.0;
        assert!(error.abs() <= tolerance.max(0.05), "{function}: {:?}", report.sites);
    }
    assert_ne!(report.allocated_by("parse_token").accuracy, Accuracy::Exact);
    assert!(report.other["totals"]["cpu_ns"].as_u64().unwrap() > 0);
}

/// The verifier of each kernel has its own say on the path that counts.
#[test]
fn repeated_calls_are_exact() {
    let run = record(&["--exact"], &[&workload("churn"), "1000"]);
    assert_eq!(run.report.lost_events, 0);
    run.counted_functions().for_each(|function| run.assert_exact(function));
}

/// Perf links go silent with the thread that they were made through, and must be made again.
#[test]
fn probes_outlast_the_main_thread_and_any_gap_is_admitted() {
    let recorder = Recorder::start(["--exact", "--", &workload("family"), "leader-exit", "again"]);
    wait_until("the probes to be back", || {
        Report::so_far(recorder.file()).allocated_by("worker").calls >= 200
    });
    let run = recorder.finish();
    let (seen, calls) = (run.report.allocated_by("worker"), run.truth("calls") as u64);
    let is_admitted = seen.calls < calls && seen.accuracy == Accuracy::AtLeast;
    assert!(seen.calls == calls || is_admitted, "{seen:?} of {calls}");
}
