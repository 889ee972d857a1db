use super::*;

const BUFFER: &str = "new_buffer:25 < read_channel:26 < poll_selector:27 < main:43";

fn storm(stage: &mut Stage, span: Range<f64>) {
    stage.allocate(span.clone(), BUFFER, 38_000, 65_536);
    stage.collect(span.clone(), BUFFER, 10, 9);
    stage.spend(span, Activity::Collector(None), 0.9);
}

#[test]
fn thrash_is_told_with_its_evidence_its_cause_and_its_cure() {
    let findings = play(3.2, |stage| {
        storm(stage, FOREVER);
        stage.allocate(FOREVER, "heartbeat < main", 1000, 24);
    });
    assert_eq!(verdicts(&findings), ["GC thrash: new_buffer"]);
    assert_eq!(
        findings[0].summary(),
        "90% of the time is spent collecting: 100 collections/s, p99 pause 8.92 ms. \
         new_buffer (service.c:25) < read_channel < poll_selector \
         takes 64 KiB 38,000 times a second and triggered 100% of them."
    );
    assert_eq!(
        findings[0].advice,
        "Try the boehm cure for large objects. Reuse the buffer. Try the boehm cure for thrash."
    );
    assert_eq!((findings[0].accuracy, findings[0].ended_ns), (Accuracy::Exact, None));
}

#[test]
fn thrash_is_the_one_finding_within_two_seconds_wherever_it_starts() {
    for tenth in 0..10 {
        let start = 6.0 + f64::from(tenth) / 10.0;
        let script = |stage: &mut Stage| storm(stage, start..99.0);
        assert_eq!(play(6.0, script), []);
        assert_eq!(verdicts(&play(start + 2.0, script)), ["GC thrash: new_buffer"], "{start}");
    }
}

#[test]
fn time_lost_to_probes_does_not_hide_a_thrash() {
    let findings = play(3.0, |stage| {
        stage.allocate(FOREVER, "cons < main", 90_000, 16);
        stage.collect(FOREVER, "cons < main", 10, 3);
        stage.probes_cost(0.6);
    });
    assert!(findings[0].evidence.starts_with("30% of the time is spent collecting (~75% without"));
    assert_eq!(
        findings[0].advice,
        "Allocate less there, or reuse the objects. Try the boehm cure for thrash."
    );
}

#[test]
fn a_lull_does_not_end_a_finding_and_a_recurrence_is_a_new_one() {
    let findings = play(30.0, |stage| {
        [5.0..8.0, 10.0..12.0, 25.0..30.0].into_iter().for_each(|span| storm(stage, span));
    });
    let times: Vec<_> = findings.iter().map(|f| (f.began_ns, f.ended_ns)).collect();
    assert_eq!(times, [(25 * SECOND_NS, None), (5 * SECOND_NS, Some(12 * SECOND_NS))]);
    assert_ne!(findings[0].id, findings[1].id);
}

#[test]
fn pauses_longer_than_a_window_are_one_thrash() {
    let findings = play(60.0, |stage| stage.collect(FOREVER, BUFFER, 5000, 4500));
    assert_eq!(verdicts(&findings), ["GC thrash: new_buffer"]);
    assert!(findings[0].evidence.starts_with("90% of the time"), "{}", findings[0].evidence);
}

#[test]
fn one_long_pause_among_short_ones_is_no_thrash() {
    let findings = play(20.0, |stage| {
        stage.collect(FOREVER, BUFFER, 100, 2);
        stage.collect(FOREVER, BUFFER, 9000, 700);
    });
    assert_eq!(verdicts(&findings), ["Long pauses: new_buffer"]);
}

#[test]
fn nor_is_one_that_is_longer_than_the_second_in_which_it_ends() {
    let findings = play(15.0, |stage| {
        for span in [0.0..11.3, 12.5..15.0] {
            stage.collect(span, "parse < main", 50, 1);
        }
        stage.collect(12.0..13.0, "parse < main", 12_500, 1200);
    });
    assert_eq!(verdicts(&findings), ["Long pauses: parse"]);
}

#[test]
fn loading_data_at_start_up_is_no_finding_at_any_moment() {
    let script = |stage: &mut Stage| {
        stage.allocate(0.0..4.0, "load < main", 2_000_000, 64);
        stage.collect(0.0..4.0, "load < main", 100, 60);
        stage.spend(0.0..4.0, Activity::Collector(None), 0.9);
        stage.tick.processes[0].rss_bytes = (stage.now().min(4.0) * 100e6) as u64;
    };
    (1..10).for_each(|seconds| assert_eq!(play(f64::from(seconds), script), []));
}

#[test]
fn a_brief_storm_at_start_up_leaves_no_history() {
    assert_eq!(play(6.0, |stage| storm(stage, 0.0..1.5)), []);
}

#[test]
fn explicit_collections_are_told_apart() {
    let findings = play(3.0, |stage| {
        stage.allocate(FOREVER, BUFFER, 500, 65_536);
        stage.collect(FOREVER, "tidy_up:9 < main", 50, 10);
        stage.tick.collections.iter_mut().for_each(|collection| collection.explicit = true);
    });
    assert_eq!(verdicts(&findings), ["Explicit collections: tidy_up"]);
    assert_eq!(findings[0].cause, "tidy_up (service.c:9) < main asked for 100% of them.");
    assert_eq!(findings[0].advice, "Try the boehm cure for explicit collections.");
}

#[test]
fn workers_with_the_same_thrash_are_one_finding() {
    let findings = play(5.0, |stage| {
        stage.allocate(FOREVER, BUFFER, 32_000, 65_536);
        stage.collect(FOREVER, BUFFER, 10, 9);
        stage.fork(64);
    });
    assert_eq!(verdicts(&findings), ["GC thrash: new_buffer"]);
    assert!(findings[0].evidence.ends_with("Seen in 64 processes."));
}

#[test]
fn sampled_figures_are_marked_and_types_are_named() {
    let findings = play(2.0, |stage| {
        storm(stage, FOREVER);
        stage.names.catalog.sites.iter_mut().for_each(|s| s.type_name = Some("byte[]".into()));
        stage.tick.allocations[0].accuracy = Accuracy::AtLeast;
        stage.tick.collections[0].accuracy = Accuracy::Estimate;
    });
    let summary = findings[0].summary();
    for part in ["~90% of", "~100 collections/s", "64 KiB of byte[] ≥38,000", "triggered ~100%"] {
        assert!(summary.contains(part), "{summary}");
    }
    assert_eq!(findings[0].accuracy, Accuracy::Estimate);
}

#[test]
fn the_history_is_bounded_and_keeps_the_latest() {
    let findings = play(3600.0, |stage| {
        let ten_seconds = (stage.now() / 10.0).floor() * 10.0;
        storm(stage, ten_seconds + 4.0..ten_seconds + 5.0);
    });
    assert_eq!(findings.len(), 32);
    assert_eq!(findings.iter().map(|finding| finding.began_ns).max(), Some(3594 * SECOND_NS));
}

#[test]
fn a_sampled_collection_weighs_as_all_that_it_stands_for() {
    let findings = play(3.0, |stage| {
        stage.collect(FOREVER, "often_seen < main", 100, 1);
        let seen = stage.tick.collections.len();
        stage.collect(FOREVER, "render < main", 500, 1);
        for sampled in &mut stage.tick.collections[seen..] {
            (sampled.count, sampled.accuracy) = (95, Accuracy::Estimate);
        }
        // These are known only from the runtime's counter.
        let sampled = stage.tick.collections[seen..].to_vec();
        let counted = |one| Collection { count: 300, trigger: None, ..one };
        stage.tick.collections.extend(sampled.into_iter().map(counted));
    });
    assert_eq!(
        findings[0].summary(),
        "~80% of the time is spent collecting: ~800 collections/s, p99 pause 984 µs. \
         render (service) < main triggered ~95% of them."
    );
    assert_eq!(findings[0].accuracy, Accuracy::Estimate);
}
