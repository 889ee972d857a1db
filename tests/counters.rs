//! Each runtime's own counters, read from outside, against what it says itself.

use std::process::Command;

use crate::support::*;

#[test]
fn boehms_count_of_collections_is_read_with_or_without_symbols() {
    for program in ["poll_storm", "poll_storm_stripped"] {
        let storm =
            Running::start(Command::new(workload(program)).arg("60").env("GC_PRINT_STATS", "1"));
        let logged = || storm.stderr().matches("Complete collection took").count() as u64;
        wait_until("some collections", || logged() > 20);
        let counted = own_collections(&storm).expect(program);
        assert!(counted.abs_diff(logged()) <= 1, "{program}: {counted}, logged {}", logged());
    }
}

/// The script prints its count, and then waits for input.
#[track_caller]
fn assert_count_is_read(command: [&str; 3]) -> Running {
    let script = Running::start(Command::new(command[0]).args(&command[1..]));
    let said = wait_for("its count", || script.stdout().split_once('\n')?.0.parse().ok());
    assert!(said > 10, "{said}");
    assert_eq!(own_collections(&script), Some(said));
    script
}

#[test]
fn pythons_count_covers_every_generation() {
    let script = "import gc\n\
        kept = [[] for _ in range(300_000)]\n\
        gc.collect(); gc.disable()\n\
        print(sum(it['collections'] for it in gc.get_stats()), flush=True); input()";
    assert_count_is_read(["/usr/bin/python3.11", "-c", script]);
}

#[test]
fn rubys_count_and_clock_are_read() {
    let script = "GC.start while GC.total_time < 200e6; GC.disable; \
        puts GC.count, GC.total_time; STDOUT.flush; gets";
    let ruby = assert_count_is_read(["ruby", "-e", script]);
    let said_ns: f64 = ruby.stdout().lines().nth(1).unwrap().parse().unwrap();
    let found = stdout_of(gcprobe().args(["probes", "--pid", &ruby.pid().to_string()]));
    let (before, _) = found.split_once(" ms paused").expect(&found);
    let read_ms: f64 = before.rsplit(' ').next().unwrap().parse().unwrap();
    assert_near("its clock", read_ms * 1e6, said_ns, 0.01);
}
