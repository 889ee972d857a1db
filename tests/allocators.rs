//! jemalloc, mimalloc, tcmalloc and musl: linked, preloaded, or part of the executable.

use std::process::Command;

use crate::support::*;

const PRELOADED: [(&str, &str); 3] = [
    ("jemalloc", "libjemalloc.so.2"),
    ("mimalloc", "libmimalloc.so.2"),
    ("tcmalloc", "libtcmalloc_minimal.so.4"),
];

/// Every call is counted once, only `leaky` keeps its blocks, and the output is as it is untraced.
#[track_caller]
fn assert_followed(run: &Recording, untraced: &mut Command, runtime: &str, leaky: &str) {
    assert_eq!(run.truth, account_in(&stdout_of(untraced)));
    for function in run.counted_functions() {
        run.assert_exact(function);
        let seen = run.report.allocated_by(function);
        let live_bytes = if function == leaky { seen.bytes } else { 0 };
        assert_eq!(seen.live_bytes, live_bytes, "{function} on {runtime}");
        assert_eq!(run.report.site(function).runtime, runtime);
    }
}

#[track_caller]
fn assert_followed_in(program: &str, runtime: &str, leaky: &str) {
    let program = workload(program);
    assert_followed(&record(&["--leaks"], &[&program]), &mut Command::new(program), runtime, leaky);
}

#[test]
fn the_standard_functions_of_a_preloaded_allocator_are_counted_once() {
    let program = workload("entry_points");
    for (runtime, library) in PRELOADED {
        let run = record_with(&[("LD_PRELOAD", library)], &["--leaks"], &[&program]);
        assert_followed(&run, Command::new(&program).env("LD_PRELOAD", library), runtime, "none");
    }
}

#[test]
fn operators_and_own_functions_are_counted_once_and_followed_to_their_frees() {
    for (runtime, _) in PRELOADED {
        assert_followed_in(&format!("operators_{runtime}"), runtime, "kept");
    }
}

#[test]
fn allocators_inside_cpp_and_rust_executables_are_found() {
    assert_followed_in("operators_jemalloc_static", "jemalloc", "kept");
    assert_followed_in("operators_tcmalloc_static", "tcmalloc", "kept");
    assert_followed_in("rows", "jemalloc", "rows::remember_key");
}

#[test]
fn an_allocator_that_is_not_known_is_followed_to_its_sized_frees() {
    assert_followed_in("own_malloc", "malloc", "kept");
}

#[test]
fn musl_is_followed_without_unwind_tables() {
    assert_followed_in("entry_points_musl", "musl", "none");
    assert_followed_in("entry_points_musl_static", "musl", "none");
    for program in ["leak_musl", "leak_musl_static"] {
        let run = record(&["--leaks"], &[&workload(program), "300"]);
        let live_bytes = |function| run.report.allocated_by(function).live_bytes as f64;
        assert_eq!(live_bytes("remember_user"), run.truth("leaked_bytes"));
        assert_eq!((live_bytes("scratch"), live_bytes("grow_log")), (0.0, 0.0));
        assert!(chain(&run.report.site("scratch").stack).starts_with("scratch < main"));
    }
}

#[test]
fn the_hot_site_comes_first_in_the_default_mode() {
    for program in ["churn_mimalloc", "churn_tcmalloc", "churn_musl"] {
        let run = record(&[], &[&workload(program), "1000000", "1", "1000"]);
        assert_eq!(run.report.sites[0].function, "parse_token", "{program}");
        assert_ne!(run.report.sites[0].accuracy, Accuracy::Exact);
    }
}

#[test]
fn jemallocs_own_counters_give_the_total_at_any_rate() {
    let run = record(&[], &[&workload("churn_jemalloc"), "30000000"]);
    let hottest = &run.report.sites[0];
    assert_eq!((&*hottest.function, hottest.accuracy), ("parse_token", Accuracy::Estimate));
    let bytes: u64 = run.report.sites.iter().map(|site| site.bytes).sum();
    assert_near("bytes", bytes as f64, run.truth("heap_bytes_allocated"), 0.1);
}

/// jemalloc's slow path comes every 64 KiB, so the hottest loop would take that out of the budget too.
#[test]
fn slow_paths_show_rare_large_requests_between_windows() {
    for (library, steps) in [("libjemalloc.so.2", "2000"), ("libtcmalloc_minimal.so.4", "0")] {
        let command = [&workload("rare_growth"), "2", steps];
        let run = record_with(&[("LD_PRELOAD", library)], &[], &command);
        assert_ne!(run.report.allocated_by("hot_loop").accuracy, Accuracy::Exact);
        let seen = run.report.allocated_by("load_snapshot");
        assert_eq!(seen.calls as f64, run.truth("sites/load_snapshot/calls"), "{library}");
        assert_near("bytes", seen.bytes as f64, run.truth("sites/load_snapshot/bytes"), 0.01);
    }
}
