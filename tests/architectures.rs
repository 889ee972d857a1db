//! What must read the same on every architecture. `cargo xtask vm` runs these on aarch64 too.

use crate::support::*;

/// Its first finding, with the file's name and the line that it blames.
#[track_caller]
fn first_finding(command: &[&str]) -> (String, String, u32) {
    let recorder = Recorder::start([&["--"], command].concat());
    let is_blamed = |it: &Report| it.findings.first().is_some_and(|it| it.function.is_some());
    let report = report_once(&recorder, "a finding", is_blamed);
    recorder.stop();
    let finding = &report.findings[0];
    let frame = finding.stack.iter().find(|it| it.function == finding.function).unwrap();
    let file = frame.file.as_ref().unwrap().rsplit('/').next().unwrap();
    (report.verdicts()[0].clone(), file.into(), frame.line.unwrap())
}

#[test]
fn the_gc_storm_is_blamed_on_its_line() {
    let line = line_with("poll_storm.c", "GC_malloc_atomic(BUFFER_BYTES)");
    let expected = ("gc-thrash: new_buffer".into(), "poll_storm.c".into(), line);
    assert_eq!(first_finding(&[&workload("poll_storm"), "600"]), expected);
}

#[test]
fn the_lookup_storm_is_blamed_on_its_line() {
    let line = line_with("lookup_storm.c", "dladdr(address");
    let expected = ("lookup-storm: find_caller".into(), "lookup_storm.c".into(), line);
    let command = [&*workload("lookup_storm"), &workload("libnatives.so"), "600"];
    assert_eq!(first_finding(&command), expected);
}

#[test]
fn the_stripped_collectors_hottest_function_has_its_name() {
    let listing = stdout_of(gcprobe().args(["probes", "--", &workload("poll_storm")]));
    assert!(listing.contains("GC_mark_from") && !listing.contains("missing"), "{listing}");
}

#[test]
fn both_storms_are_counted_exactly() {
    // Its start-up makes so many small objects that under emulation they would be a storm too.
    let run = record(&["--exact", "--min-size=1024"], &[&workload("poll_storm"), "1"]);
    run.assert_exact("new_buffer");
    // The collector counts the collection that it makes while it starts.
    assert!(run.report.gc.collections.abs_diff(run.truth("collections") as u64) <= 1);

    let run = record(&["--exact"], &[&workload("lookup_storm"), &workload("libnatives.so"), "1"]);
    let storm = run.report.lookup("dladdr", "find_caller");
    assert_eq!((storm.calls, storm.accuracy), (run.truth("dladdr_calls") as u64, Accuracy::Exact));
}

#[test]
fn ruby_has_its_frames_its_classes_and_its_own_count() {
    let run = record(&["--budget=20%"], &["/usr/bin/ruby", &workload("shop.rb"), "100000"]);
    let gc = &run.report.gc;
    assert_eq!((gc.collections as f64, gc.accuracy), (run.truth("collections"), Accuracy::Exact));
    let item = run.report.sites.iter().find(|it| it.type_name.as_deref() == Some("Shop::Item"));
    let frame = &item.unwrap().stack[0];
    let expected = (Some("block in build_order"), Some(line_with("shop.rb", "Shop::Item.new")));
    assert_eq!((frame.function.as_deref(), frame.line), expected);
    assert!(
        !run.report.other["notes"].to_string().contains("not seen"),
        "{}",
        run.report.other["notes"]
    );
}
