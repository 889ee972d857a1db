//! The default mode: honest figures from few probes. What it costs is in `cargo xtask bench`.

use std::{
    fs::{self, File},
    os::unix::fs::FileExt,
    process::Command,
    time::Instant,
};

use nix::sys::signal::Signal;
use object::{Object, ObjectSymbol};
use procfs::process::{MMapPath, Process};

use crate::support::*;

/// Checks each counted function's share of the bytes, and that its figures are what their label says.
#[track_caller]
fn assert_honest(run: &Recording) {
    let figures = |function: &str| {
        let seen = run.report.allocated_by(function);
        let unit = if seen.rounded { "heap_bytes" } else { "bytes" };
        (seen.bytes as f64, run.truth(&format!("sites/{function}/{unit}")), seen.accuracy)
    };
    let rows: Vec<_> = run.counted_functions().map(|name| (name, figures(name))).collect();
    let all_seen: f64 = rows.iter().map(|(_, (seen, ..))| seen).sum();
    let all_true: f64 = rows.iter().map(|(_, (_, truth, _))| truth).sum();
    for &(function, (seen, truth, accuracy)) in &rows {
        // Twice the benchmark's 3 points, since a test must not fail by chance.
        assert!((seen / all_seen - truth / all_true).abs() <= 0.06, "{function} in {rows:?}");
        match accuracy {
            Accuracy::Exact => assert_eq!(seen, truth, "{function}"),
            Accuracy::Estimate => assert_near(function, seen, truth, 0.25),
            Accuracy::AtLeast => assert!(seen <= truth, "{function} in {rows:?}"),
        }
    }
}

#[test]
fn the_hottest_loop_gives_true_shares_and_is_not_called_exact() {
    let run = record(&[], &[&workload("churn"), "25000000"]);
    assert_honest(&run);
    assert_ne!(run.report.site("parse_token").accuracy, Accuracy::Exact);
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

/// Reads a process's `malloc` to see whether a probe is planted in it.
struct Malloc {
    memory: File,
    address: u64,
    original: Vec<u8>,
}

impl Malloc {
    fn of(pid: u32) -> Self {
        let process = Process::new(pid as i32).unwrap();
        let (base, libc) = wait_for("libc", || {
            process.maps().unwrap().into_iter().find_map(|map| match map.pathname {
                MMapPath::Path(path) if path.ends_with("libc.so.6") => Some((map.address.0, path)),
                _ => None,
            })
        });
        let libc = fs::read(libc).unwrap();
        let elf = object::File::parse(&*libc).unwrap();
        let symbol = elf.dynamic_symbols().find(|symbol| symbol.name() == Ok("malloc")).unwrap();
        // In libc's code, addresses are file offsets.
        let original = libc[symbol.address() as usize..][..symbol.size() as usize].to_vec();
        Self { memory: process.mem().unwrap(), address: base + symbol.address(), original }
    }

    fn is_probed(&self) -> bool {
        let mut code = vec![0; self.original.len()];
        self.memory.read_exact_at(&mut code, self.address).unwrap();
        code != self.original
    }
}

/// A `churn` that is in its loop.
fn start_churn(rounds: &str) -> Running {
    let service = Running::start(Command::new(workload("churn")).arg(rounds));
    let process = Process::new(service.pid() as i32).unwrap();
    wait_until("churn's worker", || process.stat().unwrap().num_threads > 1);
    service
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
    // So many threads leave the reader too little of the CPU to keep up.
    let run = record(&["--exact"], &[&workload("churn"), "2000", "64"]);
    assert!(run.report.lost_events > 0);
    assert_ne!(run.report.site("parse_token").accuracy, Accuracy::Exact);
    // The C library makes a few calls of its own.
    let calls: u64 = run.report.sites.iter().map(|site| site.calls).sum();
    let bytes: u64 = run.report.sites.iter().map(|site| site.bytes).sum();
    assert_near("calls", calls as f64, run.truth("allocations"), 1e-4);
    assert_near("bytes", bytes as f64, run.truth("bytes"), 1e-3);
}
