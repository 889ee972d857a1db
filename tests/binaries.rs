//! The shapes that code comes in, and the stacks that are hard to follow.

use std::fs;

use crate::support::*;

#[test]
fn executables_that_are_static_or_at_a_fixed_address_are_counted() {
    for program in ["churn_static", "churn_fixed"] {
        let run = record(&["--exact"], &[&workload(program), "1000"]);
        run.counted_functions().for_each(|function| run.assert_exact(function));
        assert!(chain(&run.report.site("build_node").stack).starts_with("build_node < serve"));
    }
}

#[test]
fn versions_aliases_and_an_ifunc_in_a_separate_libdl_are_each_counted_once() {
    let report = record(&["--exact"], &[&workload("libdl_user")]).report;
    for (api, caller) in [
        ("dlsym", "by_name"),
        ("dlvsym", "by_alias"),
        ("dladdr", "by_old_version"),
        ("dladdr", "by_new_version"),
        ("dladdr1", "by_ifunc"),
    ] {
        assert_eq!(report.lookup(api, caller).calls, 100, "{caller}");
    }
}

#[test]
fn a_dladdr_that_jumps_from_libdl_to_libc_is_counted_once_and_timed() {
    let report = record(&["--exact"], &[&workload("libdl_forwarded")]).report;
    let lookup = report.lookup("dladdr", "main");
    assert_eq!(report.lookups.iter().map(|lookup| lookup.calls).sum::<u64>(), 100);
    assert!(lookup.total_ns >= 100 * 1_000_000, "{lookup:?}");
}

#[test]
fn a_collector_is_followed_as_it_is_loaded_unloaded_and_loaded_again() {
    let mut service = Obedient::start();
    let recorder = service.attach(&["--exact"]);
    for _ in 0..2 {
        service.obey("load");
        wait_until_probed(service.pid(), "GC_malloc_kind");
        service.obey("collect");
        service.obey("unload");
        let maps = fs::read_to_string(format!("/proc/{}/maps", service.pid())).unwrap();
        assert!(!maps.contains("libgc.so"), "{maps}");
        service.obey("work");
    }
    let report = recorder.stop().report;
    let seen = report.allocated_by("use_collector");
    assert_eq!((seen.calls, seen.bytes), (200, 200 << 16));
    assert_eq!(report.other["collectors"][0]["explicit"], 10);
    assert_eq!(report.allocated_by("handle_request").calls, 2 * WORK_CALLS);
}

#[test]
fn stacks_lead_through_signals_recursion_coroutines_and_the_vdso() {
    let run = record(&["--exact"], &[&workload("contexts")]);
    run.counted_functions().for_each(|function| run.assert_exact(function));
    let stack = |function| {
        let site = run.report.site(function);
        assert_eq!(site.calls, 100, "{function} has several stacks");
        (chain(&site.stack), site.stack_truncated)
    };
    let (handler, is_cut) = stack("in_handler");
    assert!(
        handler.contains("< (signal) <") && handler.contains("interrupted < main") && !is_cut,
        "{handler}"
    );
    let (deep, is_cut) = stack("deep");
    assert!(deep.matches("descend").count() == 200 && deep.contains("main") && !is_cut, "{deep}");
    let (coroutine, _) = stack("in_coroutine");
    assert!(coroutine.starts_with("in_coroutine < coroutine") && !coroutine.contains("main"));
    // Only one stack is copied, and only so much of it.
    assert!(stack("on_own_stack").1 && stack("too_deep").1);

    let samples = run.report_with(&["--metric=cpu"]).other["groups"].clone();
    let stacks = samples.as_array().unwrap().iter().map(|group| group["stack"].to_string());
    // On aarch64 a signal's handler returns to the vDSO too.
    let in_vdso =
        Vec::from_iter(stacks.filter(|it| it.contains("[vdso]") && !it.contains("(signal)")));
    let is_whole = |stack: &String| stack.contains("watch_clock") && stack.contains("\"main\"");
    assert!(!in_vdso.is_empty() && in_vdso.iter().all(is_whole), "{in_vdso:#?}");
}
