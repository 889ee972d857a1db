use super::*;
use crate::profile::Live;

fn hold(stage: &mut Stage, stack: &str, bytes_at: impl Fn(f64) -> f64) {
    let (site, bytes) = (stage.site(stack), bytes_at(stage.now()) as u64);
    let row = Live { site, pid: MAIN_THREAD.pid, bytes, blocks: bytes / 3000, ..Live::default() };
    stage.tick.live.push(row);
}

#[test]
fn a_slow_leak_is_named_behind_a_louder_site() {
    let findings = play(2.4, |stage| {
        stage.allocate(FOREVER, "scratch < main", 4000, 20_000);
        hold(stage, "scratch < main", |_| 20_000.0);
        hold(stage, "grow_log < main", |now| now * 13_000.0);
        hold(stage, "remember_user:8 < main", |now| now * 2.4e6);
    });
    assert_eq!(verdicts(&findings), ["Memory leak: remember_user"]);
    assert_eq!(
        findings[0].summary(),
        "Memory that is not freed grew steadily by 4.58 MiB in 2 s: 2.29 MiB/s. \
         remember_user (service.c:8) < main by then held 4.58 MiB in 1,600 blocks."
    );
    assert_eq!(findings[0].advice, "Try the boehm cure for leaks.");
}

#[test]
fn a_leak_in_rare_steps_is_one_lasting_finding() {
    let findings = play(100.0, |stage| hold(stage, "job", |now| (now / 10.0).floor() * 1e6));
    assert_eq!(verdicts(&findings), ["Memory leak: job"]);
    assert_eq!(findings[0].ended_ns, None);
}

#[test]
fn a_step_a_plateau_and_a_sawtooth_are_no_leaks() {
    let shapes: [fn(f64) -> f64; 3] =
        [|now| 50e6 + now * 100.0, |now| now.min(5.0) * 10e6, |now| now % 7.0 * 10e6];
    for shape in shapes {
        assert_eq!(play(40.0, |stage| hold(stage, "cache", shape)), []);
    }
}

fn leave_behind(stage: &mut Stage, bytes_at: impl Fn(f64) -> f64) {
    stage.allocate(FOREVER, "handle < main", 5000, 100);
    stage.collect(FOREVER, "handle < main", 1000, 5);
    let used_bytes = Some(bytes_at(stage.now()) as u64);
    stage.tick.collections.iter_mut().for_each(|collection| collection.used_bytes = used_bytes);
}

#[test]
fn a_heap_that_grows_after_every_collection_is_a_leak_with_no_culprit() {
    let findings = play(20.0, |stage| leave_behind(stage, |now| 20e6 + now * 2e6));
    assert_eq!(verdicts(&findings), ["Growing heap: nobody"]);
    assert_eq!(findings[0].kind, Kind::Leak);
    assert!(findings[0].cause.ends_with("handle (service) < main allocates the most."));
}

#[test]
fn a_heap_that_settles_or_is_reclaimed_is_healthy() {
    let shapes: [fn(f64) -> f64; 3] =
        [|now| now.min(6.0) * 50e6, |now| 4e9 + now * 1e6, |now| 20e6 + now % 25.0 * 2e6];
    for shape in shapes {
        assert_eq!(play(90.0, |stage| leave_behind(stage, shape)), []);
    }
}
