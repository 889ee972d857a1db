//! The default mode: honest figures from few probes. What it costs is in `cargo xtask bench`.

use std::{process::Command, time::Instant};

use nix::sys::signal::Signal;

use crate::support::*;

/// Checks each counted function's share of the bytes, and that its figures are what their label says.
#[track_caller]
fn assert_honest(run: &Recording) {
    // Twice the benchmark's 3 points, since a test must not fail by chance.
    assert_shares(run, 0.06);
    for function in run.counted_functions() {
        match figures(run, function) {
            (seen, truth, Accuracy::Exact) => assert_eq!(seen, truth, "{function}"),
            (seen, truth, Accuracy::Estimate) => assert_near(function, seen, truth, 0.25),
            (seen, truth, Accuracy::AtLeast) => assert!(seen <= truth, "{function}: {seen}"),
        }
    }
}

/// Its bytes in the report and in truth, and their label.
fn figures(run: &Recording, function: &str) -> (f64, f64, Accuracy) {
    let seen = run.report.allocated_by(function);
    let unit = if seen.rounded { "heap_bytes" } else { "bytes" };
    (seen.bytes as f64, run.truth(&format!("sites/{function}/{unit}")), seen.accuracy)
}

#[track_caller]
fn assert_shares(run: &Recording, tolerance: f64) {
    let rows: Vec<_> = run.counted_functions().map(|name| (name, figures(run, name))).collect();
    let all_seen: f64 = rows.iter().map(|(_, (seen, ..))| seen).sum();
    let all_true: f64 = rows.iter().map(|(_, (_, truth, _))| truth).sum();
    for (function, (seen, truth, _)) in &rows {
        assert!((seen / all_seen - truth / all_true).abs() <= tolerance, "{function} in {rows:?}");
    }
}

#[test]
fn the_hottest_loop_gives_true_shares_and_a_rate_within_a_factor_of_two() {
    let run = record(&[], &[&workload("churn"), "25000000"]);
    assert_shares(&run, 0.06);
    run.counted_functions().for_each(|function| run.assert_within_factor(function, 2.0));
    assert_eq!(run.report.site("parse_token").accuracy, Accuracy::Estimate);
    run.report.assert_notes("too close together to time");
}

#[test]
fn a_phase_too_fast_to_time_keeps_its_share() {
    assert_shares(&record(&[], &[&workload("phases"), "2", "0"]), 0.1);
}

#[test]
fn a_burst_of_a_second_is_within_a_quarter() {
    let run = record(&[], &[&workload("burst"), "8000"]);
    assert_honest(&run);
}

#[test]
fn workers_that_wake_for_short_bursts_are_within_a_factor_of_two() {
    record(&[], &[&workload("workers"), "50", "1000"]).assert_within_factor("handle", 2.0);
}

/// The first of many processes are probed long before the last, when the capture begins.
#[test]
fn an_exact_rate_is_not_swollen_by_the_time_that_attaching_takes() {
    let service = Running::start(Command::new(workload("workers")).args(["100", "5", "60"]));
    wait_until("the workers", || children_of(service.pid()).len() == 100);
    let report =
        Recorder::start(["--exact", "-d1s", "--pid", &service.pid().to_string()]).finish().report;
    let seen = report.allocated_by("handle");
    // A worker sleeps for 50 ms between batches, so a second has no room for more than these.
    let most = 100.0 * 5.0 * (report.duration_s / 0.05).ceil();
    assert!(
        seen.accuracy == Accuracy::Exact && (0.7 * most..=most).contains(&(seen.calls as f64)),
        "{seen:?}"
    );
}

#[test]
fn boehms_hottest_loop_is_scaled_to_the_collectors_own_counter() {
    let run = record(&[], &[&workload("churn_gc"), "12000000"]);
    assert_honest(&run);
    let total: u64 = run.report.sites.iter().map(|site| site.bytes).sum();
    let counter = if run.report.sites[0].rounded { "heap_bytes_allocated" } else { "bytes" };
    assert_near("all bytes", total as f64, run.truth(counter), 0.05);
}

#[test]
fn phases_of_very_different_rates_keep_their_shares() {
    assert_honest(&record(&[], &[&workload("phases"), "3"]));
}

#[test]
fn collections_stay_exact_in_a_storm() {
    let run = record(&[], &[&workload("poll_storm"), "3"]);
    assert_honest(&run);
    let gc = &run.report.gc;
    assert_eq!(gc.accuracy, Accuracy::Exact);
    assert!(gc.collections.abs_diff(run.truth("collections") as u64) <= 1, "{gc:?} {}", run.truth);
}

/// `steady` must be exact from `settled_s` on, and its calls in `settled` must all be there.
#[track_caller]
fn assert_settles(arguments: [&str; 3], settled_s: &str) {
    let run = record(&[], &[&[&*workload("steady")][..], &arguments].concat());
    let seen = run.report.allocated_by("settled");
    assert_eq!(seen.calls as f64, run.truth("sites/settled/calls"));
    let later = run.report_with(&["--from", settled_s]);
    assert_eq!(later.site("settled").accuracy, Accuracy::Exact);
}

#[test]
fn a_calm_service_is_exact_within_a_second() {
    assert_settles(["2", "1", "0"], "1.1s");
}

#[test]
fn a_calm_service_is_exact_in_a_short_burst() {
    let mut service = Obedient::start();
    let recorder = service.attach(&[]);
    wait_until("the first figures", || Report::so_far(recorder.file()).duration_s > 1.0);
    service.obey("work");
    let seen = recorder.stop().report.allocated_by("handle_request");
    assert_eq!((seen.calls, seen.accuracy), (WORK_CALLS, Accuracy::Exact));
}

#[test]
fn figures_are_exact_again_after_a_storm() {
    assert_settles(["2", "2", "1"], "3.1s");
}

#[test]
fn rare_heap_growth_does_not_hide_behind_a_hot_loop() {
    let run = record(&[], &[&workload("rare_growth"), "3"]);
    let seen = run.report.allocated_by("load_snapshot");
    assert_eq!(seen.calls as f64, run.truth("sites/load_snapshot/calls"));
    assert_near("bytes", seen.bytes as f64, run.truth("sites/load_snapshot/bytes"), 0.01);
}

#[test]
fn min_size_leaves_out_smaller_requests() {
    let run = record(&["--exact", "--min-size", "120"], &[&workload("churn"), "5000"]);
    run.assert_exact("build_node");
    run.assert_exact("render_row");
    assert_eq!(run.report.allocated_by("parse_token").calls, 0);
}

#[test]
fn stopping_gcprobe_inside_a_window_leaves_no_probe_armed() {
    let service = start_churn("1e12");
    let malloc = Malloc::of(service.pid());
    let recorder = Recorder::start(["--pid", &service.pid().to_string()]);
    for _ in 0..5 {
        // A window is too short to be caught by a poll that sleeps.
        let began = Instant::now();
        while !malloc.is_probed() {
            assert!(began.elapsed().as_secs() < 30, "no window opened");
        }
        recorder.gcprobe.signal(Signal::SIGSTOP);
        let mut clear_polls = 0;
        wait_until("malloc to stay free of probes", || {
            clear_polls = if malloc.is_probed() { 0 } else { clear_polls + 1 };
            clear_polls == 10
        });
        recorder.gcprobe.signal(Signal::SIGCONT);
    }
    recorder.gcprobe.signal(Signal::SIGINT);
    assert!(recorder.finish().report.allocated_by("parse_token").calls > 0);
    assert!(!malloc.is_probed());
}

#[test]
fn a_full_ring_keeps_the_totals_and_shows_the_loss() {
    // An event takes over 1 KiB of a ring of 128 MiB.
    const ORDERS: u64 = 1500;
    let mut service = Obedient::start();
    let recorder = service.attach(&["--exact"]);
    recorder.gcprobe.signal(Signal::SIGSTOP);
    let gcprobe = procfs::process::Process::new(recorder.gcprobe.pid() as i32).unwrap();
    wait_until("each of its threads to stop", || {
        gcprobe.tasks().unwrap().flatten().flat_map(|task| task.stat()).all(|it| it.state == 'T')
    });
    (0..ORDERS).for_each(|_| service.0.send_line("work"));
    wait_until("the work", || service.0.stdout().matches("work").count() as u64 == ORDERS);
    recorder.gcprobe.signal(Signal::SIGCONT);
    let report = recorder.stop().report;
    assert!(report.lost_events > 0);
    assert_ne!(report.site("handle_request").accuracy, Accuracy::Exact);
    let calls: u64 = report.sites.iter().map(|site| site.calls).sum();
    let bytes: u64 = report.sites.iter().map(|site| site.bytes).sum();
    assert_eq!((calls, bytes), (ORDERS * WORK_CALLS, ORDERS * WORK_CALLS * 4000));
}
