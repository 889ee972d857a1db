//! Boehm GC, shared or linked in, with symbols or stripped.

use std::process::Command;

use crate::support::*;

const STORM_STACK: &str = "new_buffer < read_channel < poll_selector < main";

#[track_caller]
fn record_storm(program: &str) -> Recording {
    let run = record(&["--exact"], &[&workload(program), "3"]);
    let gc = &run.report.gc;
    // The collector counts the collection that it makes while it starts.
    assert!(gc.collections.abs_diff(run.truth("collections") as u64) <= 1, "{gc:?} {}", run.truth);
    assert_eq!(gc.accuracy, Accuracy::Exact);
    assert_near("pause", gc.pause_ns.total as f64 / 1e9, run.truth("collecting_s"), 0.1);
    run
}

fn storm_is_counted_and_named(program: &str) {
    let run = record_storm(program);
    run.assert_exact("new_buffer");
    let site = run.report.site("new_buffer");
    assert!(chain(&site.stack).starts_with(STORM_STACK), "{}", chain(&site.stack));
    assert!(site.stack[0].file.as_ref().is_some_and(|file| file.ends_with("poll_storm.c")));
    assert!(site.collections_triggered * 2 > run.report.gc.collections);

    assert_eq!(run.report.verdicts(), ["gc-thrash: new_buffer"]);
    let finding = &run.report.findings[0];
    let place = format!("new_buffer (poll_storm.c:{})", site.stack[0].line.unwrap());
    assert!(finding.summary.contains(&place) && finding.summary.contains("64 KiB"), "{finding:?}");
    assert!(!finding.advice.is_empty());
}

#[test]
fn a_storm_in_the_stripped_shared_library_is_counted_and_named() {
    storm_is_counted_and_named("poll_storm");
}

#[test]
fn a_storm_in_a_linked_in_collector_is_counted_and_named() {
    storm_is_counted_and_named("poll_storm_static");
}

#[test]
fn a_stripped_executable_gives_collections_and_a_stack_that_its_twin_resolves() {
    let names = stdout_of(Command::new("readelf").arg("-Ws").arg(workload("poll_storm_stripped")));
    assert!(!names.contains("GC_"));

    let run = record_storm("poll_storm_stripped");
    let finding = &run.report.findings[0];
    assert_eq!(finding.kind, "gc-thrash");
    let offsets = (finding.stack.iter())
        .filter_map(|frame| frame.function.as_ref()?.strip_prefix("poll_storm_stripped+"));
    let mut addr2line = Command::new("addr2line");
    addr2line.arg("-fe").arg(workload("poll_storm_static")).args(offsets);
    let resolved = stdout_of(&mut addr2line).lines().step_by(2).collect::<Vec<_>>().join(" < ");
    assert!(resolved.contains(STORM_STACK), "{resolved} from {}", chain(&finding.stack));
}

#[test]
fn small_objects_are_counted_exactly() {
    let run = record(&["--exact"], &[&workload("churn_gc"), "5000"]);
    run.counted_functions().for_each(|function| run.assert_exact(function));
}

#[test]
fn an_incremental_collector_is_counted_by_its_finished_markings() {
    let command = [&*workload("poll_storm"), "2"];
    let run = record_with(&[("GC_ENABLE_INCREMENTAL", "1")], &["--exact"], &command);
    let gc = &run.report.gc;
    assert!(gc.collections.abs_diff(run.truth("collections") as u64) <= 1, "{gc:?} {}", run.truth);
    assert!(gc.kinds.contains_key("incremental"), "{gc:?}");
}
