//! `--leaks`. The finding is tested with the other findings.

use std::process::Command;

use crate::support::*;

#[test]
fn live_bytes_survive_realloc_failures_other_threads_and_earlier_blocks() {
    let mut service = Running::start(&mut Command::new(workload("lifetimes")));
    wait_until("its early blocks", || service.stdout().contains("ready"));
    let recorder = Recorder::start(["--leaks", "--pid", &service.pid().to_string()]);
    service.send_line("go");
    let truth = account_in(&service.succeed());
    let report = recorder.finish().report;

    assert_eq!(truth.as_object().unwrap().len(), 10);
    for (function, live_bytes) in truth.as_object().unwrap() {
        let sites = report.sites.iter().filter(|site| site.function == *function);
        assert_eq!(
            sites.filter_map(|site| site.live_bytes).sum::<u64>(),
            *live_bytes,
            "{function}"
        );
    }
    assert_eq!(report.site("hand_over").peak_bytes, Some(200_000));
    let fleeting = report.site("fleeting");
    assert_eq!(fleeting.peak_bytes, Some(300));
    // It times them itself, since it may be preempted, and under emulation probes are slow.
    let quick: u64 = service.stdout().lines().nth(1).unwrap().parse().unwrap();
    assert!((quick.max(51)..=100).contains(&fleeting.short_lived.unwrap()), "{quick} {fleeting:?}");
    assert_eq!(report.site("keep").short_lived, Some(0));
    assert!(report.other["overhead_share"].as_f64().unwrap() > 0.0);
}
