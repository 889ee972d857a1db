//! CPython as Debian ships it, against `gc.get_stats` and the program's own count.

use crate::support::*;

const PYTHON: &str = "/usr/bin/python3.11";
const SCRIPT: &str = "orders.py";
const HOT: &str = "Order.read_attachment";

#[test]
fn collections_and_bytes_match_its_own_counts_in_the_default_mode() {
    let short = [PYTHON, &workload(SCRIPT), "100000"];
    record(&[], &short).assert_untouched(&short);
    // Python has no count of bytes, so their estimate needs some dozens of windows: two come a second.
    let run = record(&[], &[PYTHON, &workload(SCRIPT), "2000000"]);
    let gc = &run.report.gc;
    assert_eq!((gc.collections as f64, gc.accuracy), (run.truth("collections"), Accuracy::Exact));
    for number in 0..3 {
        let truth = run.truth(&format!("generations/{number}"));
        assert_eq!(gc.kinds[&format!("generation {number}")] as f64, truth, "{gc:?}");
    }
    assert_eq!(gc.explicit, 1);
    assert_eq!(run.report.sites[0].function, HOT);
    assert_near("bytes", run.report.allocated_by(HOT).bytes as f64, run.truth("bytes"), 0.1);
}

#[test]
fn what_reaches_malloc_has_python_frames_and_the_rest_a_note() {
    let run = record(&["--exact", "--min-size", "513"], &[PYTHON, &workload(SCRIPT), "20000"]);
    run.assert_exact(HOT);
    let stack = &run.report.site(HOT).stack;
    assert_eq!(chain(stack), "Order.read_attachment < serve < <module>");
    let lines = ["b\"x\" * size", "checksum += ", "= serve("].map(|text| line_with(SCRIPT, text));
    assert_eq!(Vec::from_iter(stack.iter().filter_map(|frame| frame.line)), lines);
    assert_eq!(stack[0].file, Some(workload(SCRIPT)));

    // zlib takes its window while the thread has let go of the interpreter's lock.
    let is_window = |site: &&Site| site.bytes == site.calls * (32 << 10);
    let mut windows = run.report.sites.iter().filter(is_window);
    assert!(windows.any(|site| chain(&site.stack).contains("archive < Thread.run")));

    assert_eq!(run.report.allocated_by("größe").calls, 0);
    assert!(run.report.other["notes"].to_string().contains("PYTHONMALLOC=malloc"));
}

#[test]
fn small_objects_show_when_python_is_told_to_use_malloc() {
    let command = ["env", "PYTHONMALLOC=malloc", PYTHON, "-S", &workload(SCRIPT), "1000"];
    let run = record(&["--exact", "--min-size", "300"], &command);
    assert_eq!(run.report.allocated_by("größe").calls, 1000);
}

/// With perf links, seconds can pass in which no window times a pause.
#[test]
fn very_frequent_collections_are_counted_and_timed_on_either_kind_of_link() {
    let script = format!("{WORKLOAD_SOURCES}/short_cycles.py");
    for links in ["any", "perf"] {
        let run =
            record_with(&[("GCPROBE_LINKS", links)], &[], &["/usr/bin/python3.11", &script, "3"]);
        let gc = &run.report.gc;
        assert_near(links, gc.collections as f64, run.truth("collections"), 0.05);
        let paused_share = gc.pause_ns.total as f64 / 1e9 / run.report.duration_s;
        assert!((0.1..0.9).contains(&paused_share), "{links}: {paused_share}");
    }
}
