//! Sick services get their true cause as the first finding, and lose it with the cure it advises.

use std::process::Command;

use crate::support::*;

#[track_caller]
fn assert_cause(report: &Report, kind_and_function: &str, words: &[&str]) {
    assert_eq!(report.other["verdict"], "found", "{}", report.other["unseen"]);
    let first = &report.findings[0];
    let said = format!("{}: {} {}", first.title, first.summary, first.advice);
    assert_eq!(report.verdicts()[0], kind_and_function, "{said}");
    assert!(words.iter().all(|word| said.contains(word)), "{said}");
}

#[track_caller]
fn assert_cured(command: &mut Command, seconds: u32) {
    let findings = watch(command, seconds).findings;
    assert!(findings.is_empty(), "{findings:#?}");
}

fn java(line: &str) -> Command {
    let out = format!("OUT={}", workload(""));
    stdout_of(Command::new("make").args(["-sC", WORKLOAD_SOURCES, "java", &out]));
    let mut java = Command::new("/usr/lib/jvm/java-17-openjdk-amd64/bin/java");
    java.args(["-cp", &workload("java")]).args(line.split(' '));
    java
}

#[test]
fn a_go_memory_limit_below_the_live_data_is_named_and_no_other_variable_is_kept() {
    let mut service = Command::new(workload("full_cache"));
    let report = watch(service.env("GOMEMLIMIT", "64MiB").env("GOGC", "hunter2"), 4);
    assert_cause(&report, "gc-thrash: main.answer", &["GOMEMLIMIT is 64 MiB", "raise GOMEMLIMIT"]);
    assert!(!format!("{report:?}").contains("hunter2"));
    assert_cured(service.env("GOMEMLIMIT", "256MiB"), 3);
}

#[test]
fn a_heap_that_is_trimmed_and_faulted_in_again_is_named() {
    let mut service = Command::new(workload("batch_replies"));
    let report = watch(&mut service, 3);
    assert_cause(&report, "allocation-storm: build_reply", &["page faults/s"]);
    let settings = report.findings[0].advice.split([' ', ',']).filter_map(|it| it.split_once('='));
    assert_cured(service.envs(settings), 3);
}

#[test]
fn a_buffer_that_grows_by_copying_is_named() {
    let mut service = Command::new(workload("appends"));
    let report = watch(&mut service, 3);
    assert_cause(&report, "allocation-storm: append_piece", &["copying", "join them once"]);
    assert_cured(service.arg("reserving"), 2);
}

#[test]
fn rare_long_pauses_that_free_nothing_are_named() {
    let mut service = Command::new("/usr/bin/python3");
    let service = ready(service.arg(workload("old_objects.py")));
    let recorder = Recorder::start(["--pid", &service.pid().to_string()]);
    wait_until("a finding", || !Report::so_far(recorder.file()).findings.is_empty());
    let report = recorder.stop().report;
    drop(service);
    assert_eq!(report.findings[0].kind, "long-pause", "{:#?}", report.findings);
    assert_cause(&report, &report.verdicts()[0], &["generation 2", "freed nothing", "gc.freeze()"]);
    assert_cured(Command::new("/usr/bin/python3").args([&workload("old_objects.py"), "frozen"]), 4);
}

#[test]
fn collections_for_direct_buffers_name_their_limit_and_must_not_be_disabled() {
    let line = "-XX:+UseG1GC -Xmx512m -XX:MaxDirectMemorySize=48m Frames";
    let report = watch(&mut java(line), 3);
    assert_cause(&report, "gc-thrash: Frames.receive", &["MaxDirectMemorySize is 48 MiB"]);
    assert!(!report.findings[0].advice.contains("DisableExplicitGC"));
    assert_cured(&mut java(&format!("{line} reusing")), 2);
}

#[test]
fn a_concurrent_collector_in_a_tight_heap_names_the_heap_limit() {
    for (collector, limit, words) in [("Z", 120, "stalled"), ("Shenandoah", 88, "collect")] {
        let line = |limit| format!("-XX:+Use{collector}GC -Xmx{limit}m TightHeap");
        let (report, named) = (watch(&mut java(&line(limit)), 5), format!("-Xmx is {limit} MiB"));
        assert_cause(&report, "gc-thrash: TightHeap.fillPage", &[&named, words]);
        let roomy = watch(&mut java(&format!("-Xms1g {}", line(1024))), 3).findings;
        assert!(roomy.iter().all(|finding| finding.kind != "gc-thrash"), "{roomy:#?}");
    }
}

#[test]
fn naming_stacks_and_throwing_are_lookup_storms() {
    let service = || Command::new(workload("rejects"));
    let report = watch(service().arg("traced"), 3);
    assert_cause(&report, "lookup-storm: describe_stack", &["backtrace_symbols"]);
    let report = watch(service().arg("thrown"), 3);
    assert_cause(&report, "lookup-storm: check_input", &["unwinding", "_Unwind_RaiseException"]);
    assert_cured(service().arg("returned"), 2);
}

#[test]
fn moved_code_keeps_its_names_and_blame_passes_through_wrappers() {
    let service = ready(&mut Command::new(workload("huge_text")));
    let run = Recorder::start(["--pid", &service.pid().to_string(), "--duration", "3s"]).finish();
    assert_cause(&run.report, "allocation-storm: copy_field", &["through checked_malloc"]);
    let report = run.report_with(&["--blame-through", "copy_"]);
    assert_cause(&report, "allocation-storm: main", &["through copy_field"]);
}

#[test]
fn following_frees_makes_no_storm_of_its_own() {
    let report = record(&["--leaks", "--duration", "3s"], &[&workload("brisk"), "60"]).report;
    assert!(report.findings.is_empty(), "{:#?}", report.findings);
}
