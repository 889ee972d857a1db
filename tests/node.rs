//! Node against `--trace-gc` and V8's own heap statistics, and the perf map of any JIT compiler.

use std::process::Command;

use crate::support::*;

const NODE: &str = "/usr/bin/node";
const SCRIPT: &str = "orders.js";
const NAMES: [&str; 4] = [
    "--perf-basic-prof",
    "--interpreted-frames-native-stack",
    "--no-logfile-per-isolate",
    "--logfile=+",
];

fn heap_bytes(report: &Report) -> f64 {
    report.sites.iter().filter(|site| site.runtime == "node").map(|site| site.bytes as f64).sum()
}

#[test]
fn collections_and_bytes_match_its_own_counts_within_the_budget() {
    let script = workload(SCRIPT);
    let program = ["--trace-gc", "--expose-gc", &script, "1000000"];
    let mut recorder = Recorder::start([&["--", NODE], &NAMES[..], &program].concat());
    let output = recorder.gcprobe.succeed();
    let account = |output: &str| account_in(output.lines().rfind(|l| l.starts_with('{')).unwrap());
    let (report, truth) = (recorder.report(&[]), account(&output));
    let untraced = account(&stdout_of(Command::new(NODE).args(program)));
    assert_eq!(truth["checksum"], untraced["checksum"]);

    let logged = |kind| output.lines().filter(|line| line.contains(kind)).count() as u64;
    let (scavenges, full) = (logged(" ms: Scavenge"), logged(" ms: Mark-"));
    let gc = &report.gc;
    assert_eq!((gc.collections, gc.accuracy), (scavenges + full, Accuracy::Exact));
    assert_eq!((gc.kinds["scavenge"], gc.kinds["mark-compact"]), (scavenges, full));
    let bytes = truth["heap_bytes_allocated"].as_f64().unwrap();
    assert_near("bytes", heap_bytes(&report), bytes, 0.1);

    let first = &report.sites[0];
    assert!(chain(&first.stack).starts_with("buildOrder < serve"), "{}", chain(&first.stack));
    assert_eq!(first.stack[0].file, Some(script));
    assert_eq!(first.stack[0].line, Some(line_with(SCRIPT, "function buildOrder")));
    assert_eq!(report.site("readUpload").runtime, "glibc");
    let large = report.allocated_by("buildIndex").bytes as f64;
    assert_near("large arrays", large, 500.0 * 320_000.0, 0.25);
}

#[test]
fn without_a_perf_map_the_figures_hold_and_a_note_says_how_to_get_names() {
    let run = record(&["--exact"], &[NODE, &workload(SCRIPT), "300000"]);
    assert_near("bytes", heap_bytes(&run.report), run.truth("heap_bytes_allocated"), 0.1);
    assert!(run.report.other["notes"].to_string().contains(NAMES[0]));
}

#[test]
fn any_jit_is_named_by_the_newest_good_line_of_its_perf_map() {
    let mut recorder = Recorder::start(["--exact", "--", &workload("jit")]);
    for name in ["first", "second"] {
        recorder.gcprobe.send_line(name);
        wait_until("its calls", || Report::so_far(recorder.file()).allocated_by(name).calls == 100);
    }
    let report = recorder.finish().report;
    assert!(chain(&report.site("second").stack).starts_with("second < main"));
    assert_eq!(report.allocated_by("discarded").calls, 0);
}
