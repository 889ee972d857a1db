use super::*;
use crate::profile::Lookups;

const CALLER: &str = "find_caller:17 < invoke_native < main";

/// 2,000 calls a second that take `share` of the time, for `keys` keys in turn.
fn look_up(stage: &mut Stage, runtime: &str, share: f64, keys: u64) {
    let calls = stage.count(&FOREVER, 2000);
    let site = stage.names.site(runtime, "dladdr", CALLER);
    let first = stage.tick.start_ns * 2000 / SECOND_NS;
    let keys = (first..first + calls)
        .map(|n| (stage.names.key(&format!("native_{}", n % keys), "/lib/libnatives.so"), 1))
        .collect();
    let total_ns = (stage.tick.length_ns as f64 * share) as u64;
    let row = Lookups { site, thread: MAIN_THREAD, calls, total_ns, keys, ..Lookups::default() };
    stage.tick.lookups.push(row);
}

#[test]
fn a_second_of_repeated_lookups_is_a_storm_that_a_cache_would_cure() {
    let findings = play(1.02, |stage| look_up(stage, "loader", 0.9, 3));
    assert_eq!(verdicts(&findings), ["Lookup storm: find_caller"]);
    assert_eq!(
        findings[0].summary(),
        "90% of the time is spent in dladdr: 2,000 calls/s, 450 µs each. find_caller \
         (service.c:17) < invoke_native < main asks the loader for the same 3 keys, in libnatives.so."
    );
    assert!(findings[0].advice.starts_with("Cache"));
}

#[test]
fn a_cache_is_not_advised_for_keys_that_never_repeat() {
    let findings = play(1.0, |stage| look_up(stage, "loader", 0.9, 5000));
    assert!(findings[0].cause.contains("more than 256 different keys"));
    assert!(!findings[0].advice.contains("Cache"));
}

#[test]
fn cheap_lookups_are_healthy_even_when_probes_make_them_slow() {
    assert_eq!(play(3.0, |stage| look_up(stage, "loader", 0.05, 3)), []);
    let findings = play(3.0, |stage| {
        look_up(stage, "loader", 0.3, 3);
        stage.probes_cost(0.55);
    });
    assert_eq!(findings, []);
}

#[test]
fn a_function_given_to_probe_is_no_lookup() {
    assert_eq!(play(3.0, |stage| look_up(stage, "custom", 0.9, 3)), []);
}

#[test]
fn the_costlier_problem_comes_first() {
    let findings = play(3.0, |stage| {
        stage.collect(FOREVER, "cons < main", 100, 40);
        look_up(stage, "loader", 0.55, 3);
    });
    assert_eq!(verdicts(&findings), ["Lookup storm: find_caller", "GC thrash: cons"]);
}
