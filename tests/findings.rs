//! Findings on real captures: soon after a storm begins, and never on a healthy program.

use std::process::Command;

use crate::support::*;

/// Attaches to a workload, and records until its end.
fn attach(command: &[&str], is_ready: impl Fn(u32) -> bool) -> (Recording, Running) {
    let service = Running::start(Command::new(command[0]).args(&command[1..]));
    wait_until("the workload's start-up", || is_ready(service.pid()));
    (Recorder::start(["--pid", &service.pid().to_string()]).finish(), service)
}

fn is_asleep(pid: u32) -> bool {
    let wchan = std::fs::read_to_string(format!("/proc/{pid}/wchan")).unwrap();
    wchan.contains("nanosleep")
}

/// The findings from the ticks that had ended by then, as `top` would have shown them.
fn verdicts_at(run: &Recording, seconds: f64) -> Vec<String> {
    // A tick that begins before `--to` counts whole, and `record` makes one a second.
    run.report_with(&["--to", &format!("{:.3}s", seconds - 0.5)]).verdicts()
}

fn cpu_share(report: &Report, activity: &str) -> f64 {
    let cpu_ns = |prefix: &str| -> f64 {
        let rows = report.other["cpu"].as_array().unwrap().iter();
        rows.filter(|row| row["activity"].as_str().unwrap().starts_with(prefix))
            .map(|row| row["time_ns"].as_f64().unwrap())
            .sum()
    };
    cpu_ns(activity) / cpu_ns("")
}

#[test]
fn a_thrash_is_named_within_two_seconds_after_a_calm_and_with_its_share_of_the_cpu() {
    let (run, service) = attach(&[&workload("poll_storm"), "4", "4"], is_asleep);
    let has_storm_by = |&second: &f64| {
        let report = run.report_with(&["--to", &format!("{}s", second + 0.5)]);
        report.allocated_by("new_buffer").calls > 0
    };
    // The start of the tick in which the storm began.
    let storm_began_s = (0..5).map(f64::from).find(has_storm_by).unwrap();
    assert_eq!(verdicts_at(&run, storm_began_s), [""; 0]);
    assert_eq!(verdicts_at(&run, storm_began_s + 2.0), ["gc-thrash: new_buffer"]);
    assert_eq!(run.report.verdicts(), ["gc-thrash: new_buffer"]);

    let storm = run.report_with(&["--from", &format!("{}s", storm_began_s + 1.5)]);
    let share = cpu_share(&storm, "collector");
    let truth = account_in(&service.stdout())["storm_collecting_share"].as_f64().unwrap();
    assert!((share - truth).abs() <= 0.05, "{share} of the CPU, and in truth {truth}");
}

#[test]
fn a_lookup_storm_is_named_within_two_seconds_of_attaching() {
    let has_loaded = |pid| {
        std::fs::read_to_string(format!("/proc/{pid}/maps")).unwrap().contains("libnatives.so")
    };
    let (run, _) =
        attach(&[&workload("lookup_storm"), &workload("libnatives.so"), "3"], has_loaded);
    assert_eq!(verdicts_at(&run, 2.0), ["lookup-storm: find_caller"]);
    let share = cpu_share(&run.report, "lookup");
    assert!(share > 0.8, "{share} of the CPU");
}

#[test]
fn a_bare_allocation_loop_is_a_storm() {
    // A finding takes a second, also on a fast machine.
    for (mode, rounds) in [(&[][..], "30000000"), (&["--exact"], "200000")] {
        let report = record(mode, &[&workload("churn"), rounds]).report;
        assert_eq!(report.verdicts(), ["allocation-storm: parse_token"], "{mode:?}");
    }
}

#[test]
fn explicit_collections_are_told_from_thrash() {
    let report = record(&[], &[&workload("collect_loop"), "2"]).report;
    assert_eq!(report.verdicts(), ["gc-thrash: tidy_up"]);
    assert_eq!(report.findings[0].title, "Explicit collections");
}

#[test]
fn a_request_out_of_all_proportion_is_named() {
    let report = record(&["--exact"], &[&workload("fragile")]).report;
    let [finding] = &report.findings[..] else { panic!("{:#?}", report.findings) };
    assert_eq!(finding.title, "Huge request");
    assert!(finding.summary.contains("1 EiB") && finding.summary.contains("catches_bad_alloc"));
}

#[test]
fn a_slow_leak_is_named_behind_a_louder_site() {
    let run = record(&["--leaks"], &[&workload("leak"), "2000"]);
    let live =
        ["remember_user", "scratch", "grow_log"].map(|f| run.report.allocated_by(f).live_bytes);
    assert_eq!(live, [run.truth("leaked_bytes") as u64, 0, 0]);
    assert_eq!(run.report.verdicts(), ["leak: remember_user"]);
}

#[track_caller]
fn assert_healthy(command: &[&str]) {
    let report = record(&[], command).report;
    assert!(report.duration_s > 1.5 && !report.sites.is_empty(), "too little was watched");
    let said: Vec<_> = report.findings.iter().map(|finding| &finding.summary).collect();
    assert!(said.is_empty(), "{said:#?}");
}

#[test]
fn a_heavy_start_up_is_healthy() {
    assert_healthy(&[&workload("warm_up"), "12000000", "2"]);
}

#[test]
fn brisk_allocation_beside_real_work_is_healthy() {
    assert_healthy(&[&workload("brisk"), "3"]);
}

#[test]
fn perl_counting_words_is_healthy() {
    let script = r#"
        my ($end, %count) = time + 3;
        while (time < $end) { $count{lc $_}++ for split / /, join " ", map { "Word" . int rand 5000 } 1 .. 200 }"#;
    assert_healthy(&["perl", "-e", script]);
}

#[test]
fn sqlite_filling_and_querying_a_table_is_healthy() {
    let script = "
        create table t as
            with recursive n(i) as (values(1) union all select i + 1 from n where i < 1500000)
            select i, hex(randomblob(8)) as name from n;
        create index by_name on t(name);
        select count(*) from t a join t b on a.name = b.name;";
    assert_healthy(&["sqlite3", ":memory:", script]);
}

#[test]
fn guile_serving_at_a_modest_pace_is_healthy() {
    let script = "(do ((i 0 (+ i 1))) ((= i 1200)) (map number->string (iota 200)) (usleep 2000))";
    assert_healthy(&["guile-3.0", "-c", script]);
}
