//! `--probe`: a pool allocator of the user's own, and timed functions.

use crate::support::*;

#[test]
fn a_pool_is_counted_and_the_memory_behind_it_is_not_counted_again() {
    let run = record(&["--exact", "--probe", "pool:pool_get:size=arg1"], &[&workload("pool")]);
    run.counted_functions().for_each(|function| run.assert_exact(function));
    assert_eq!(run.report.sites[0].function, "add_node");
    assert_eq!(run.report.site("add_node").runtime, "custom");
    assert_eq!(run.report.site("write_log").runtime, "glibc");
    let bytes: u64 = run.report.sites.iter().map(|site| site.bytes).sum();
    // What is left is the buffer of stdout.
    assert_near("bytes", bytes as f64, run.truth("bytes"), 0.01);
}

#[test]
fn a_size_that_is_an_int_is_read_as_one_and_a_pool_claims_no_live_bytes() {
    let run = record(&["--leaks", "--probe=label_get:size=arg0"], &[&workload("pool")]);
    let site = run.report.site("add_label");
    assert_eq!((site.calls, site.bytes, site.live_bytes), (200, 200 * 16, None));
    assert_eq!(run.report.site("write_log").live_bytes, Some(0));
    run.report.assert_notes("sees no frees in the runtime");
}

#[test]
fn a_hot_pool_is_sampled() {
    let run = record(&["--probe=pool_get:size=arg1"], &[&workload("pool"), "1000000", "1000"]);
    assert_eq!(run.report.sites[0].function, "add_node");
    assert_eq!(run.report.sites[0].accuracy, Accuracy::Estimate);
    run.assert_within_factor("add_node", 2.0);
}

#[test]
fn a_wrapper_and_the_function_that_it_calls_or_jumps_to_count_once() {
    let wrappers = ["calling", "jumping", "jumping_twice", "with_header"];
    let probes = wrappers.map(|wrapper| format!("--probe={wrapper}:size=arg0"));
    let (probes, program) = (probes.each_ref().map(String::as_str), workload("wrapped"));
    let run = record(&[&["--exact"], &probes[..]].concat(), &[&program]);
    run.counted_functions().for_each(|function| run.assert_exact(function));
    // At this rate only some of the probes fit the budget.
    let run = record(&probes, &[&program, "3000", "600000"]);
    run.counted_functions().for_each(|function| run.assert_within_factor(function, 1.4));
    // At this one none does. Three single steps a round can outlast its work severalfold, and make
    // all rates read low alike. So the site that has no wrapper is the measure.
    let run = record(&probes, &[&program, "150000", "10000"]);
    let calls = |function| run.report.allocated_by(function).calls as f64;
    let ratio = calls("direct") / run.truth("sites/direct/calls");
    assert!((0.4..1.4).contains(&ratio), "{ratio}");
    run.counted_functions().for_each(|it| assert_near(it, calls(it), calls("direct"), 0.15));
}

#[test]
fn a_function_without_a_size_is_timed_and_keeps_its_own_allocations() {
    let run = record(&["--exact", "--probe", "check_graph"], &[&workload("pool")]);
    let timed = run.report.lookup("check_graph", "main");
    assert_eq!(timed.calls as f64, run.truth("sites/check_graph/calls"));
    assert_near("time", timed.total_ns as f64 / 1e9, run.truth("checking_s"), 0.15);
    run.assert_exact("check_graph");
    assert_eq!(run.report.verdicts(), [""; 0]);
}

#[test]
fn probes_lists_a_function_by_its_name_in_the_source() {
    let listed =
        stdout_of(gcprobe().args(["probes", "--probe=rows::build_row", &workload("rows")]));
    let (_, custom) = listed.split_once("  custom\n").unwrap();
    assert!(custom.lines().next().unwrap().contains("rows::build_row"), "{listed}");
}

#[test]
fn a_function_that_is_found_nowhere_is_refused_before_the_command_runs() {
    let (pool, folder) = (workload("pool"), tempfile::tempdir().unwrap());
    for (probe, words) in [
        ("pool_gte", "no function pool_gte was found"),
        ("libc:pool_get", "no function pool_get of libc was found"),
    ] {
        let mut record = gcprobe();
        record.args(["record", "--probe", probe, "-o"]).arg(folder.path().join("recording"));
        let said = refusal_of(record.args(["--", &pool]));
        assert!(said.contains(words), "{said}");
    }
}
