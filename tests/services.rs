//! Real programs that collect very often, in the default mode, against the collector's own log.

use crate::support::*;

#[track_caller]
fn record_on_boehm(program: &str, amount: &str) -> Recording {
    let run = record(&[], &[&workload("on_boehm.sh"), program, amount]);
    let gc = &run.report.gc;
    assert!(run.truth("collections") > 100.0, "{}", run.truth);
    assert_near("collections", gc.collections as f64, run.truth("collections"), 0.02);
    let error_s = gc.pause_ns.total as f64 / 1e9 - run.truth("collecting_s");
    assert!(error_s.abs() <= 0.05 * run.truth("elapsed_s"), "{gc:?} {}", run.truth);
    assert_eq!(run.report.lost_events, 0);
    run
}

#[test]
fn a_crystal_server_that_thrashes_is_counted_and_its_own_line_is_blamed() {
    let run = record_on_boehm("server", "5");
    assert_eq!(run.report.verdicts()[0], "gc-thrash: render");
    let place = format!("render (page_server.cr:{})", line_with("page_server.cr", "page +="));
    assert!(run.report.findings[0].summary.contains(&place), "{:?}", run.report.findings[0]);
}

#[test]
fn a_long_nix_evaluation_is_counted() {
    record_on_boehm("nix", "400");
}
