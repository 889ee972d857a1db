use super::*;
use crate::profile::{Basis, Live, Memory};

/// A collected heap of that size, in which collections leave that much, if its runtime tells.
fn collected(stage: &mut Stage, heap: f64, left: Option<f64>, kept: f64) {
    let (site, runtime) = (stage.site("remember:5 < main"), stage.names.runtime("boehm"));
    let process = &mut stage.tick.processes[0];
    let (anonymous_bytes, managed_bytes) = (heap as u64, Some(heap as u64));
    process.runtimes = vec![runtime];
    process.vitals.memory = Some(Memory { anonymous_bytes, managed_bytes, ..Memory::default() });
    process.vitals.used_bytes = left.map(|it| it as u64);
    let (pid, bytes, basis) = (MAIN_THREAD.pid, kept as u64, Basis::Samples);
    stage.tick.live.push(Live { site, pid, bytes, blocks: bytes / 100, basis, ..Live::default() });
}

#[test]
fn a_collected_heap_may_fill_within_its_rss_or_grow_in_steps() {
    let within = play(15.0, |stage| {
        let kept = stage.now() * 2e6;
        collected(stage, 500e6, Some(30e6 + kept), kept)
    });
    assert_eq!(verdicts(&within), ["Memory leak: remember"]);
    assert!(within[0].evidence.starts_with("What collections leave behind grew"), "{within:?}");
    let stepping = play(15.0, |stage| {
        let now = stage.now();
        collected(stage, if now < 11.0 { 30e6 } else { 54e6 }, None, now * 2e6)
    });
    assert_eq!(verdicts(&stepping), ["Memory leak: remember"]);
}

#[test]
fn objects_that_replace_older_ones_are_no_leak_even_while_the_heap_warms_up() {
    let warming = play(30.0, |stage| {
        let now = stage.now();
        collected(stage, 100e6 + now * 2e6, Some(90e6 + now.ceil() % 3.0 * 1e6), now * 2e6)
    });
    assert_eq!(warming, []);
    assert_eq!(play(30.0, |stage| collected(stage, 100e6, None, stage.now() * 2e6)), []);
}
