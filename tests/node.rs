//! Node against `--trace-gc` and V8's own heap statistics, and the perf map of any JIT compiler.

use std::process::Command;

use object::{Object, ObjectSection, ObjectSymbol};

use crate::support::*;

const NODE: &str = "/usr/bin/node";
const SCRIPT: &str = "orders.js";

fn heap_bytes(report: &Report) -> f64 {
    report.sites.iter().filter(|site| site.runtime == "node").map(|site| site.bytes as f64).sum()
}

#[test]
fn collections_and_bytes_match_its_own_counts_in_the_default_mode() {
    let script = workload(SCRIPT);
    let program = ["--trace-gc", "--expose-gc", &script, "1000000"];
    let mut recorder = Recorder::start([&["--", NODE], &program[..]].concat());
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
    assert_eq!(first.stack[0].line, Some(line_with(SCRIPT, "lines.push(")));
    assert_eq!(report.site("readUpload").runtime, "glibc");
    let large = report.allocated_by("buildIndex").bytes as f64;
    assert_near("large arrays", large, 500.0 * 320_000.0, 0.25);
}

#[test]
fn the_figures_hold_when_every_refill_is_seen() {
    let run = record(&["--exact"], &[NODE, &workload(SCRIPT), "300000"]);
    assert_near("bytes", heap_bytes(&run.report), run.truth("heap_bytes_allocated"), 0.1);
}

/// A copy of Node that claims to have compressed pointers.
#[test]
fn a_layout_that_does_not_fit_is_unseen_and_leaves_the_names_to_a_perf_map() {
    let mut binary = std::fs::read(NODE).unwrap();
    let elf = object::File::parse(&*binary).unwrap();
    let constant = elf.symbol_by_name("v8dbg_TaggedSize").unwrap();
    let section = elf.section_by_index(constant.section_index().unwrap()).unwrap();
    let offset = constant.address() - section.address() + section.file_range().unwrap().0;
    binary[offset as usize] = 4;
    let (copy, script) = (workload("misdescribed_node"), workload(SCRIPT));
    // Written by another process, so that no child of ours inherits it open and keeps it from running.
    std::fs::write(format!("{copy}.data"), binary).unwrap();
    stdout_of(Command::new("install").args([&format!("{copy}.data"), &copy]));

    let unnamed = record(&[], &[&copy, &script, "1000000"]);
    assert_near("bytes", heap_bytes(&unnamed.report), unnamed.truth("heap_bytes_allocated"), 0.1);
    let unseen = unnamed.report.other["unseen"].to_string();
    for text in ["In V8 ", "compressed pointers", "--perf-basic-prof"] {
        assert!(unseen.contains(text), "{unseen}");
    }
    let mapped = [&copy, "--perf-basic-prof", "--no-logfile-per-isolate", "--logfile=+"];
    let named = record(&[], &[&mapped[..], &[&script, "1000000"]].concat());
    assert_eq!(named.report.sites[0].function, "buildOrder");
    [format!("{copy}.data"), copy].iter().for_each(|file| std::fs::remove_file(file).unwrap());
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
