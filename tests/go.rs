//! Go: the distribution's compiler and a recent one, with symbols and without.

use std::process::Command;

use crate::support::*;

const RECENT_GO: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/recent-go/bin/go");

fn agrees_with_memstats(program: &str) {
    let command = [program, "2000000", "400"];
    let run = record(&[], &command);
    let gc = &run.report.gc;
    assert_eq!((gc.collections as f64, gc.accuracy), (run.truth("collections"), Accuracy::Exact));
    // Each is some 50 µs, which one preemption can double.
    let pause_ratio = gc.pause_ns.total as f64 / run.truth("pause_ns");
    assert!((0.5..=1.5).contains(&pause_ratio), "{pause_ratio}");
    let bytes: u64 = run.report.sites.iter().map(|site| site.bytes).sum();
    assert_near("bytes", bytes as f64, run.truth("heap_bytes_allocated"), 0.1);

    let hottest = &run.report.sites[0];
    assert_eq!((&*hottest.function, hottest.accuracy), ("main.parseOrder", Accuracy::Estimate));
    assert!(chain(&hottest.stack).starts_with("main.parseOrder < main.serve < main.handle"));
    let frame = &hottest.stack[0];
    let source = std::fs::read_to_string(frame.file.as_ref().unwrap()).unwrap();
    assert!(source.lines().nth(frame.line.unwrap() as usize - 1).unwrap().contains("&order{"));
    assert!(run.report.sites.iter().any(|site| site.collections_triggered > 0));

    let untraced = account_in(&stdout_of(Command::new(program).args(&command[1..])));
    assert_eq!(run.truth["checksum"], untraced["checksum"]);
}

#[test]
fn collections_and_bytes_agree_with_memstats() {
    agrees_with_memstats(&workload("orders"));
}

#[test]
fn a_stripped_program_keeps_its_names_and_lines() {
    agrees_with_memstats(&workload("orders_stripped"));
}

fn built_with_recent_go(name: &str) -> String {
    let (program, cache) = (workload(name), workload("go-cache"));
    let mut go = Command::new(RECENT_GO);
    go.args(["build", "-buildmode=pie", "-ldflags=-s -w", "-o", &program, "orders.go"]);
    stdout_of(go.envs([("CGO_ENABLED", "0"), ("GOCACHE", &cache)]).current_dir(WORKLOAD_SOURCES));
    program
}

#[test]
fn a_recent_go_agrees_too_when_stripped_and_position_independent() {
    agrees_with_memstats(&built_with_recent_go("orders_recent"));
}

#[test]
fn its_count_of_cycles_is_found_without_symbols() {
    for program in [workload("orders_stripped"), built_with_recent_go("orders_counted")] {
        let mut go = Command::new(&program);
        let go = Running::start(go.args(["2000000000", "400"]).env("GODEBUG", "gctrace=1"));
        let logged = || go.stderr().lines().filter(|line| line.starts_with("gc ")).count() as u64;
        wait_until("some cycles", || logged() > 10);
        let counted = own_collections(&go).expect(&program);
        assert!(counted.abs_diff(logged()) <= 1, "{program}: {counted}, logged {}", logged());
    }
}

/// A function begins again after its stack has grown, which `descend` makes happen all the time.
#[test]
fn a_call_counts_once_though_its_stack_grows() {
    let options = ["--exact", "--probe=main.descend", "--probe=main.formatLine:size=arg0"];
    let run = record(&options, &[&workload("orders_stripped"), "40000"]);
    let calls: u64 = run.report.lookups.iter().map(|row| row.calls).sum();
    assert_eq!(calls, (1..=40).sum::<u64>());
    run.assert_exact("main.renderPage");
    let lines = run.report.allocated_by("main.serve");
    assert_eq!(lines.bytes as f64, run.truth("sites/main.formatLine/bytes"));
}
