//! Threads, forks and execs.

use crate::support::*;

fn family(shape: &str) -> Report {
    record(&["--exact"], &[&workload("family"), shape]).report
}

#[track_caller]
fn assert_all_seen(shape: &str) {
    let seen = family(shape).allocated_by("worker");
    assert_eq!((seen.calls, seen.bytes), (1000, 4_000_000), "{seen:?}");
}

#[test]
fn a_thread_is_followed() {
    assert_all_seen("thread");
}

#[test]
fn an_exec_is_followed() {
    assert_all_seen("exec");
}

#[test]
fn a_process_is_followed_past_the_end_of_its_main_thread() {
    assert_all_seen("leader-exit");
}

#[test]
fn a_fork_is_followed_and_its_missed_start_is_admitted() {
    let report = family("fork");
    let seen = report.allocated_by("worker");
    assert!((950..=1000).contains(&seen.calls), "{seen:?}");
    assert_ne!(seen.accuracy, Accuracy::Exact);
    report.assert_notes("first moments");
}

#[test]
fn each_of_64_workers_is_counted() {
    let mut service = Obedient::start();
    service.obey("fork 64");
    let recorder = service.attach(&["--exact"]);
    service.obey("work");
    let report = recorder.stop().report;
    let seen = report.allocated_by("handle_request");
    assert_eq!((seen.calls, seen.accuracy), (65 * WORK_CALLS, Accuracy::Exact));
    assert_eq!(report.pids().len(), 65);
}

#[test]
fn workers_share_one_budget() {
    let mut service = Obedient::start();
    let recorder = service.attach(&[]);
    service.obey("fork 64");
    service.obey("storm");
    let run = recorder.stop();
    assert_eq!(run.report.pids().len(), 65);
    assert_ne!(run.report.site("flood").accuracy, Accuracy::Exact);
    // A budget for each would come to over 100%.
    let overhead = run.report_with(&["--from=2s"]).other["overhead_share"].as_f64().unwrap();
    assert!(overhead < 0.1, "{overhead}");
}

#[test]
fn short_lived_children_leave_their_parent_exact() {
    let mut service = Obedient::start();
    let recorder = service.attach(&["--exact"]);
    service.obey("brood 500");
    service.obey("work");
    let report = recorder.stop().report;
    assert_eq!(report.allocated_by("handle_request").calls, WORK_CALLS);
    assert_eq!(report.pids().len(), 501);
    report.assert_notes("missed");
}

#[test]
fn a_reused_pid_is_a_new_process() {
    let mut service = Obedient::start();
    service.obey("fork 1");
    let [worker] = children_of(service.pid())[..] else { panic!("not one worker") };
    let recorder = service.attach(&["--exact"]);
    service.obey("work");
    service.obey("reuse");
    assert_eq!(children_of(service.pid()), [worker]);
    // A child inherits breakpoints, so they don't show that it has links of its own.
    wait_until("the new worker's probes", || {
        Report::so_far(recorder.file()).other["notes"].to_string().contains("first moments")
    });
    service.obey("work");
    assert_eq!(recorder.stop().report.allocated_by("handle_request").calls, 4 * WORK_CALLS);
}
