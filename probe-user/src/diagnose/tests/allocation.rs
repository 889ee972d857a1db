use super::*;
use crate::profile::{Call, Frame, FrameKind, Probe};

fn churn(stage: &mut Stage, rounds_per_second: u64) {
    stage.allocate(FOREVER, "parse_token:19 < serve", rounds_per_second * 10, 48);
    stage.allocate(FOREVER, "build_node:20 < serve", rounds_per_second * 2, 120);
    stage.allocate(FOREVER, "render_row:21 < serve", rounds_per_second, 240);
}

#[test]
fn a_bare_allocation_loop_is_a_storm() {
    let findings = play(2.0, |stage| {
        churn(stage, 64_000);
        stage.spend(FOREVER, Activity::Allocator, 0.85);
        stage.tick.allocations.iter_mut().for_each(|row| row.accuracy = Accuracy::AtLeast);
    });
    assert_eq!(
        findings[0].summary(),
        "~85% of the CPU goes to managing memory: ≥832,000 calls/s, ≥58.6 MiB/s. \
         parse_token (service.c:19) < serve takes 48 B ≥640,000 times a second, ~77% of the calls."
    );
    assert_eq!(
        findings[0].advice,
        "Allocate less there, or reuse the objects. Try the boehm cure for allocation."
    );
}

#[test]
fn the_probes_neither_make_a_storm_nor_hide_one() {
    let exact = |allocator_share, overhead| {
        verdicts(&play(3.0, |stage| {
            churn(stage, 12_000);
            stage.spend(FOREVER, Activity::Allocator, allocator_share);
            stage.probes_cost(overhead);
        }))
    };
    for overhead in [0.7, 1.0] {
        assert_eq!(exact(0.98, overhead), ["Allocation storm: parse_token"]);
    }
    assert!(exact(0.65, 0.55).is_empty());
}

#[test]
fn brisk_allocation_in_a_program_that_works_elsewhere_is_healthy() {
    let findings = play(30.0, |stage| {
        churn(stage, 64_000);
        stage.spend(FOREVER, Activity::Allocator, 0.1);
    });
    assert_eq!(findings, []);
}

#[test]
fn a_third_of_the_cpu_is_a_storm_where_it_lasts_and_one_function_is_behind_it() {
    let with_another = |seconds, per_second| {
        verdicts(&play(seconds, |stage| {
            churn(stage, 64_000);
            stage.allocate(FOREVER, "log_line < serve", per_second, 48);
            stage.spend(FOREVER, Activity::Allocator, 0.33);
        }))
    };
    assert_eq!(with_another(5.0, 0), ["Allocation storm: parse_token"]);
    assert!(with_another(3.0, 0).is_empty() && with_another(30.0, 500_000).is_empty());
}

#[test]
fn without_samples_the_calls_for_each_cpu_second_decide() {
    assert_eq!(play(3.0, |stage| churn(stage, 10_000)), []);
    let findings = play(3.0, |stage| churn(stage, 64_000));
    assert_eq!(verdicts(&findings), ["Allocation storm: parse_token"]);
}

#[test]
fn one_long_cycle_in_a_quiet_service_is_no_storm() {
    let findings = play(4.0, |stage| {
        stage.allocate(FOREVER, "answer < serve", 4000, 8192);
        stage.spend(1.0..2.0, Activity::Collector(None), 0.9);
        stage.collect(1.0..2.0, "answer < serve", 2000, 1);
        stage.spend(0.0..1.0, Activity::Allocator, 0.1);
        stage.spend(2.0..4.0, Activity::Allocator, 0.1);
    });
    assert_eq!(findings, []);
}

#[test]
fn the_start_of_a_long_pause_is_no_storm() {
    let findings = play(3.0, |stage| {
        churn(stage, 64_000);
        stage.collect(FOREVER, "parse_token:19 < serve", 100, 1);
        stage.spend(0.0..2.5, Activity::Allocator, 0.25);
        stage.spend(2.5..3.0, Activity::Collector(None), 1.0);
    });
    assert_eq!(findings, []);
}

#[test]
fn a_nearly_idle_service_has_no_storm() {
    let findings = play(10.0, |stage| {
        churn(stage, 5_000);
        stage.spend(FOREVER, Activity::Allocator, 0.9);
        stage.tick.processes[0].cpu_ns /= 100;
    });
    assert_eq!(findings, []);
}

#[test]
fn workers_that_share_a_core_are_one_storm() {
    let findings = play(3.0, |stage| {
        churn(stage, 64_000);
        stage.spend(FOREVER, Activity::Allocator, 0.85);
        stage.fork(64);
    });
    assert_eq!(verdicts(&findings), ["Allocation storm: parse_token"]);
}

#[test]
fn a_site_that_jumps_is_named_with_its_beginning_and_end() {
    let findings = play(60.0, |stage| {
        churn(stage, 64_000);
        stage.allocate(FOREVER, "resize < main", 200, 65_536);
        stage.allocate(20.0..45.0, "resize < main", 3800, 65_536);
        stage.spend(FOREVER, Activity::Allocator, 0.1);
    });
    assert_eq!(verdicts(&findings), ["Allocation storm: resize"]);
    assert!(findings[0].cause.ends_with("~20 times its usual rate."), "{}", findings[0].cause);
    assert_eq!(findings[0].began_ns, 20 * SECOND_NS);
    assert_eq!(findings[0].ended_ns, Some(45 * SECOND_NS));
}

#[test]
fn load_that_moves_to_another_stack_is_no_jump() {
    let findings = play(60.0, |stage| {
        stage.allocate(0.0..20.0, "resize < serve < main", 4000, 65_536);
        stage.allocate(20.0..60.0, "resize < main", 4000, 65_536);
        stage.spend(FOREVER, Activity::Allocator, 0.1);
    });
    assert_eq!(findings, []);
}

#[test]
fn pythons_small_objects_are_no_storm_by_their_number_alone() {
    let findings = play(30.0, |stage| {
        let site = stage.names.site("python", Probe::EVERY_OBJECT, "parse:7 < serve");
        let calls = stage.count(&FOREVER, 1000) + stage.count(&(10.0..20.0), 3_000_000);
        stage.tick.allocations.push(allocations(site, calls, 48));
    });
    assert_eq!(findings, []);
}

#[test]
fn a_placeholder_is_never_blamed() {
    let lost = |stage: &mut Stage| {
        let (site, calls) = (placeholder(stage.names), stage.count(&FOREVER, 5_000_000));
        stage.tick.allocations.push(allocations(site, calls, 48));
    };
    assert_eq!(verdicts(&play(2.0, lost)), ["Allocation storm: nobody"]);
    let findings = play(2.0, |stage| {
        lost(stage);
        churn(stage, 100);
    });
    assert_eq!(verdicts(&findings), ["Allocation storm: parse_token"]);
}

#[test]
fn a_request_out_of_all_proportion_is_found_at_once() {
    let ask = |bytes: u64, rss_bytes| {
        play(0.1, |stage| {
            let site = stage.site("read_frame:7 < main");
            let example = Some(Call { at_ns: 0, bytes });
            stage.tick.allocations.push(Allocations { example, ..allocations(site, 1, bytes) });
            stage.tick.processes[0].rss_bytes = rss_bytes;
        })
    };
    assert_eq!(
        ask(u64::from(u32::MAX), 48 * MIB)[0].summary(),
        "One call of GC_malloc asked for 4 GiB, in a process of 48 MiB. \
         read_frame (service.c:7) < main made the request."
    );
    assert_eq!(verdicts(&ask(u64::MAX, 48 * MIB)), ["Huge request: read_frame"]);
    assert_eq!(ask(4096 * MIB, 8192 * MIB), []);
    assert_eq!(ask(256 * MIB, MIB), []);
}

#[test]
fn a_growing_buffer_is_named_though_each_second_shows_few_of_its_sizes() {
    let growing_by = |step| {
        play(5.0, |stage| {
            let second = stage.tick.start_ns / SECOND_NS;
            for size in (0..3).map(|index| 40_000 + step * (3 * second + index)) {
                stage.allocate(FOREVER, "render:6 < serve", 40_000, size);
            }
            stage.spend(FOREVER, Activity::Allocator, 0.1);
            let memcpy =
                Frame { function: "memcpy".into(), kind: FrameKind::Wrapper, ..<_>::default() };
            let (memcpy, callers) =
                (stage.names.frame(memcpy), stage.names.stack("render:6 < serve"));
            let frames = [&[memcpy], &stage.names.catalog[callers].frames[..]].concat();
            let (stack, activity) = (stage.names.stack_of(frames), Activity::Program);
            let time_ns = stage.count(&FOREVER, SECOND_NS);
            stage.tick.cpu.push(CpuTime { stack, thread: MAIN_THREAD, activity, time_ns });
        })
    };
    assert!(growing_by(5000)[0].advice.contains("join them once"));
    assert_eq!(growing_by(0), []);
}

#[test]
fn a_storms_rate_is_not_thinned_by_seconds_that_fell_short() {
    let findings = play(5.0, |stage| {
        churn(stage, 100_000);
        let share = if stage.tick.start_ns / SECOND_NS == 2 { 0.1 } else { 0.8 };
        stage.spend(FOREVER, Activity::Allocator, share);
    });
    assert!(findings[0].cause.contains("1,000,000 times a second"), "{findings:?}");
}
