use std::time::UNIX_EPOCH;

use serde_json::Value;

use super::{diff::Diff, *};
use crate::profile::{Live, Selection, Tick, scenario::*};

/// Each site is a stack and the bytes that it takes every second.
fn run(seconds: u64, sites: &[(&str, u64)]) -> Run {
    let (target, host) = Default::default();
    let header =
        Header { target, host, started: UNIX_EPOCH, budget: None, leaks: false, min_size: 0 };
    let (mut run, mut scenario) = (Run::new(header, Selection::default()), Scenario::default());
    for _ in 0..seconds {
        let row = |&(stack, bytes)| allocations(scenario.site("glibc", "malloc", stack), 1, bytes);
        let allocations = sites.iter().map(row).collect();
        run.add(&Tick { allocations, ..scenario.tick(SECOND_NS) });
    }
    run
}

fn diff<'a>(before: &'a Run, after: &'a Run, group_by: GroupBy) -> Diff<'a> {
    let options = Options { group_by, ..Options::default() };
    Diff { before: before.report(&[], options.clone()), after: after.report(&[], options) }
}

fn written(write: impl FnOnce(&mut dyn Write) -> Result<()>) -> String {
    let mut out = Vec::new();
    write(&mut out).unwrap();
    String::from_utf8(out).unwrap()
}

#[test]
fn a_diff_matches_by_name_across_lengths_and_moved_lines() {
    let before = run(2, &[("steady:5 < main:9", 500), ("cured:7 < main:10", 900)]);
    let after = run(7, &[("added:3 < main:30", 100), ("steady:15 < main:29", 500)]);
    for by in [GroupBy::Function, GroupBy::Stack] {
        let json = written(|out| diff(&before, &after, by).write(Format::Json, out));
        let json: Value = serde_json::from_str(&json).unwrap();
        let rows = json["rows"].as_array().unwrap().iter();
        let rows = rows.map(|row| (row["name"].as_str().unwrap(), row["change"].as_f64().unwrap()));
        assert_eq!(Vec::from_iter(rows), [("cured", -900.0), ("added", 100.0), ("steady", 0.0)]);
    }
}

#[test]
fn a_cured_stack_keeps_its_width_in_a_differential_flame_graph() {
    let (before, after) = (run(1, &[("cured < main", 1000)]), run(1, &[]));
    let svg = written(|out| diff(&before, &after, GroupBy::Function).write(Format::Svg, out));
    assert!(svg.contains("cured (1,000 bytes/s, exact, 100.00%; -100.00%)"));
}

#[test]
fn growth_from_nothing_is_over_any_limit() {
    let (idle, busy) = (run(1, &[]), run(1, &[("main", 1)]));
    let growth =
        |before, after| diff(before, after, GroupBy::Function).total(Metric::Bytes).growth();
    assert_eq!([growth(&idle, &busy), growth(&idle, &idle)], [f64::INFINITY, 0.0]);
}

#[test]
fn stacks_past_the_top_still_count() {
    let run = run(1, &[("a < main", 30), ("b < main", 20), ("c < main", 10)]);
    let report = run.report(&[], Options { top: Some(1), ..Options::default() });
    assert_eq!(written(|out| report.write(Format::Folded, out)), "(other) 30\nmain;a 30\n");
}

#[test]
fn blocks_from_before_the_range_are_still_live_in_it() {
    let selection = Selection { from_ns: Some(SECOND_NS), ..Selection::default() };
    let (mut run, mut scenario) = (Run::new(run(0, &[]).header, selection), Scenario::default());
    let site = scenario.site("glibc", "malloc", "main");
    let live =
        Live { site, pid: MAIN_THREAD.pid, bytes: 64, blocks: 1, peak_bytes: 999, short_lived: 5 };
    run.add(&Tick { live: vec![live], ..scenario.tick(SECOND_NS) });
    run.add(&scenario.tick(SECOND_NS));
    let total = &run.totals.sites[&site];
    assert_eq!((total.live_bytes, total.peak_bytes, total.short_lived), (64, 64, 0));
}

#[test]
fn an_empty_capture_is_not_called_healthy() {
    let run = run(0, &[]);
    let text = written(|out| run.report(&[], Options::default()).write(Format::Text, out));
    assert!(text.contains("nothing was watched") && !text.contains("nothing wrong found"));
}
