//! Lookups in the dynamic loader.

use crate::support::*;

#[test]
fn a_lookup_storm_is_counted_and_named_and_one_off_lookups_are_not() {
    let library = workload("libnatives_many.so");
    let run = record(&["--exact"], &[&workload("lookup_storm"), &library, "1"]);
    let storm = run.report.lookup("dladdr", "find_caller");
    assert_eq!(
        (storm.calls, storm.distinct_keys, storm.accuracy),
        (run.truth("dladdr_calls") as u64, 3, Accuracy::Exact)
    );
    assert_near("time in dladdr", storm.total_ns as f64 / 1e9, run.truth("dladdr_s"), 0.25);
    let binding = run.report.lookup("dlsym", "bind_natives");
    assert_eq!((binding.calls, binding.distinct_keys), (50, 50));

    assert_eq!(run.report.verdicts(), ["lookup-storm: find_caller"]);
    let summary = &run.report.findings[0].summary;
    assert!(summary.contains("the same 3 keys, in libnatives_many.so"), "{summary}");
}

#[test]
fn calls_that_a_return_probe_would_break_work_and_are_timed_in_every_mode() {
    for mode in [&[][..], &["--exact"], &["--leaks"]] {
        let report = record(mode, &[&workload("fragile")]).report;
        for (api, caller) in [("dlsym", "main"), ("dlopen", "load_plugin")] {
            let lookup = report.lookup(api, caller);
            assert!(lookup.calls == 1 && lookup.total_ns > 0, "{mode:?}: {lookup:?}");
        }
    }
}

#[test]
fn the_collectors_own_walks_of_the_libraries_are_no_lookups() {
    let report = record(&["--exact"], &[&workload("collect_loop"), "1"]).report;
    let walks = report.lookups.iter().filter(|lookup| lookup.api == "dl_iterate_phdr");
    let walks: u64 = walks.map(|lookup| lookup.calls).sum();
    assert!(report.gc.collections > 20 && walks < 5, "{walks} walks, {:?}", report.gc);
}

#[test]
fn a_key_has_the_library_that_defines_it_and_not_that_of_its_handle() {
    let script = "import ctypes; ctypes.CDLL('libz.so.1').getpagesize";
    let report =
        record(&["--exact", "--min-size", "513"], &["/usr/bin/python3", "-c", script]).report;
    let mut keys = report.lookups.iter().flat_map(|row| row.keys.as_array().unwrap());
    let key = keys.find(|key| key["name"] == "getpagesize").unwrap();
    assert!(key["library"].as_str().unwrap().ends_with("libc.so.6"), "{key}");
}
