//! Under `--exact` the kernel counts a call that repeats an earlier one, and sends no event.

use crate::support::*;

#[test]
fn calls_that_are_only_counted_keep_their_stacks_and_sizes() {
    let mut gcprobe = gcprobe();
    gcprobe.env("GCPROBE_LOG", "debug");
    let libraries = ["libswapped_one.so", "libswapped_two.so"].map(workload);
    let command: [&str; 4] = [&workload("repeats"), "1.5", &libraries[0], &libraries[1]];
    let mut recorder = Recorder::start_as(gcprobe, [&["--exact", "--"][..], &command].concat());
    recorder.gcprobe.succeed();
    let log = recorder.gcprobe.stderr();
    let run = recorder.finish();
    assert_eq!(run.report.lost_events, 0);
    run.counted_functions().for_each(|function| run.assert_exact(function));

    let rounds = run.truth("rounds") as u64;
    for (callers, calls) in [
        ("helper < left", rounds),
        ("helper < right", 2 * rounds),
        ("helper < after_alloca < shallow", rounds),
        ("helper < after_alloca < deep", 2 * rounds),
    ] {
        let sites = run.report.sites.iter().filter(|site| chain(&site.stack).starts_with(callers));
        assert_eq!(sites.map(|site| site.calls).sum::<u64>(), calls, "{callers}");
    }
    let sizes = &run.report.site("many_sizes").sizes;
    assert_eq!(sizes[..30], Vec::from_iter((1..=30).map(|size| (size, rounds / 50))));

    let counts = log.lines().filter_map(|line| line.strip_suffix(" hits were only counted"));
    let counted: u64 = counts.filter_map(|line| line.rsplit(' ').next()?.parse::<u64>().ok()).sum();
    assert!(counted > 0, "{log}");
}
