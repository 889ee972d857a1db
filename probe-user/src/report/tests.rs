use std::time::UNIX_EPOCH;

use serde_json::Value;

use super::{diff::Diff, *};
use crate::profile::{scenario::*, *};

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
    Diff {
        before: before.report(&[], options.clone()),
        after: after.report(&[], options),
        work: None,
    }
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
    assert!(svg.contains("cured [-100%] (1,000 bytes/s, exact, 100.00%)"));
}

#[test]
fn a_caller_in_a_differential_flame_graph_has_the_change_of_all_that_it_calls() {
    let before = run(1, &[("a < main", 600), ("b < main", 400)]);
    let after = run(1, &[("a < main", 100), ("b < main", 400)]);
    let svg = written(|out| diff(&before, &after, GroupBy::Function).write(Format::Svg, out));
    assert!(["main [-50%]", "a [-83%]", "b [0%]"].iter().all(|it| svg.contains(it)), "{svg}");
}

#[test]
fn a_server_that_got_faster_is_better_per_request() {
    let sites = ["parse < main", "route < main", "log < main"];
    let before = run(1, &[&sites.map(|it| (it, 10))[..], &[("render < main", 1000)]].concat());
    let after = run(1, &[sites.map(|it| (it, 10)); 35].concat().repeat(4));
    let mut diff = diff(&before, &after, GroupBy::Function);
    assert!(diff.headline().ends_with("(+308%)"), "{}", diff.headline());
    assert!(
        diff.work_warning().unwrap().contains("after, most functions allocate about 140 times")
    );
    diff.work = Some([1.0, 140.0]);
    assert_eq!(diff.headline(), "Bytes allocated went from 1.01 KiB/unit to 30 B/unit (-97%)");
    assert_eq!(diff.work_warning(), None);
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
    let live = Live {
        site,
        pid: MAIN_THREAD.pid,
        bytes: 64,
        blocks: 1,
        peak_bytes: 999,
        short_lived: 5,
        ..Live::default()
    };
    run.add(&Tick { live: vec![live], ..scenario.tick(SECOND_NS) });
    run.add(&scenario.tick(SECOND_NS));
    let total = &run.totals.sites[&site];
    assert_eq!((total.live_bytes, total.peak_bytes, total.short_lived), (64, 64, 0));
}

#[test]
fn what_was_not_seen_is_in_each_document_as_text() {
    let (mut run, mut tick) = (run(0, &[]), Scenario::default().tick(3 * SECOND_NS));
    let unseen = crate::profile::Unseen::new("a file", "<b>\x1b[2J is unreadable.");
    tick.processes[0].vitals.unseen.push(unseen);
    run.add(&tick);
    for format in [Format::Text, Format::Json, Format::Html] {
        let text = written(|out| run.report(&[], Options::default()).write(format, out));
        assert!(text.contains("Verdict: unseen") || text.contains(r#""verdict": "unseen""#));
        assert!(text.contains("is unreadable.") && !text.contains('\x1b'));
        assert!(format != Format::Html || !text.contains("<b>\\u"));
    }
}

#[test]
fn an_empty_capture_is_not_called_healthy() {
    let run = run(0, &[]);
    let text = written(|out| run.report(&[], Options::default()).write(Format::Text, out));
    assert!(text.contains("nothing was watched") && !text.contains("nothing wrong found"));
}

#[test]
fn a_long_capture_keeps_its_sums_in_few_spans_of_even_length() {
    let run = run(5000, &[("main", 8)]);
    let timeline = run.report(&[], Options::default()).timeline;
    assert!((Load::MOST_SPANS / 2..=Load::MOST_SPANS).contains(&timeline.len()));
    let seconds = |load: &Load| ((load.range_ns().end - load.range_ns().start) / SECOND_NS) as f64;
    let bytes =
        |load: &Load| load.mean(Series::BytesPerSecond, &Selection::default()) * seconds(load);
    assert_eq!(timeline.iter().map(|load| bytes(load)).sum::<f64>(), 40_000.0);
    assert!(timeline.iter().all(|load| seconds(load) <= 21.0));
}

#[test]
fn a_probe_that_missed_every_call_makes_the_total_a_lower_bound() {
    let (mut run, mut scenario) = (run(0, &[]), Scenario::default());
    let [seen, missed] = ["malloc", "calloc"].map(|api| scenario.site("glibc", api, "main"));
    let (pid, probe) = (MAIN_THREAD.pid, scenario.catalog[missed].probe);
    let gaps = vec![Gap { pid, probe, collections: false, accuracy: Accuracy::AtLeast }];
    run.add(&Tick { allocations: vec![allocations(seen, 1, 8)], gaps, ..scenario.tick(SECOND_NS) });
    assert_eq!(counts(&run), "≥8 B allocated, 0 collections, 0 lookups");
    let text = written(|out| run.report(&[], Options::default()).write(Format::Text, out));
    assert!(text.contains("≥8 B in ≥1 calls") && text.contains("~100%"), "{text}");
}

/// One second in which each stack of frames allocates 100 bytes, changed at will.
fn run_of(stacks: &[Vec<Frame>], change: impl FnOnce(&mut Scenario, Tick) -> Vec<Tick>) -> Run {
    let (mut run, mut scenario) = (run(0, &[]), Scenario::default());
    let rows = stacks.iter().map(|frames| {
        let frames = frames.iter().map(|frame| scenario.frame(frame.clone())).collect();
        let stack = scenario.stack_of(frames);
        allocations(scenario.site_at("boehm", "GC_malloc", stack), 1, 100)
    });
    let allocations = rows.collect();
    let tick = Tick { allocations, ..scenario.tick(SECOND_NS) };
    change(&mut scenario, tick).iter().for_each(|tick| run.add(tick));
    run
}

fn frame(function: &str, line: u32, kind: FrameKind) -> Frame {
    let (function, file) = (function.into(), Some("app.js".into()));
    Frame { function, file, line: Some(line), kind, ..Frame::default() }
}

fn document(run: &Run, format: Format, options: Options) -> String {
    written(|out| run.report(&[], options).write(format, out))
}

#[test]
fn a_framework_is_folded_in_text_and_on_a_page() {
    let mut stack = ["handle", "a", "b", "c", "d"].map(|it| frame(it, 1, FrameKind::Library));
    stack[0].kind = FrameKind::Program;
    let run = run_of(&[stack.into()], |_, tick| vec![tick]);
    let [text, page] =
        [Format::Text, Format::Html].map(|it| document(&run, it, Options::default()));
    assert!(text.contains("< … 4 frames, from a to d") && !text.contains("< b"), "{text}");
    assert!(page.contains("<summary>… 4 frames, from a to d</summary><ol><li>a (app.js:1)"));
    let text = document(&run, Format::Text, Options { all_frames: true, ..Options::default() });
    assert!(text.contains("< b"), "{text}");
}

#[test]
fn anonymous_functions_are_annotated_apart() {
    let at = |line| {
        vec![Frame { first_line: Some(line), ..frame("(anonymous)", line + 1, <_>::default()) }]
    };
    let run = run_of(&[at(10), at(50)], |_, tick| vec![tick]);
    let report = run.report(&[], Options::default());
    let count = |name| {
        let listings = written(|out| annotate::write(&report, name, <_>::default(), out));
        assert!(!listings.contains("200 B"), "{listings}");
        listings.matches("(anonymous)").count()
    };
    assert_eq!([None, Some("app.js:51")].map(count), [2, 1]);
    let changes = written(|out| diff(&run, &run, GroupBy::Function).write(Format::Text, out));
    assert!(["(app.js:10)", "(app.js:50)"].iter().all(|it| changes.contains(it)), "{changes}");
}

#[test]
fn a_page_has_no_two_rows_that_look_alike() {
    let own = |line| frame("grow", line, FrameKind::Program);
    let stacks = [
        vec![own(3), own(9)],
        vec![Frame { inlined: true, ..own(3) }, own(9)],
        vec![own(3), own(12)],
    ];
    let page = document(&run_of(&stacks, |_, tick| vec![tick]), Format::Html, Options::default());
    assert_eq!(page.matches("app.js:3 · GC_malloc</small>").count(), 1);
    assert_eq!(page.matches("GC_malloc · through grow (app.js:12)</small>").count(), 1);
}

#[test]
fn a_short_last_tick_makes_no_peak_and_a_heap_has_its_use_beside_its_size() {
    let run = run_of(&[], |scenario, mut tick| {
        (tick.processes[0].heap_bytes, tick.processes[0].vitals.used_bytes) =
            (Some(4096), Some(1024));
        let pause = Collection { pause_ns: 100_000_000, count: 1, ..Collection::default() };
        let runtime = scenario.runtime("boehm");
        let collections = vec![Collection { runtime, thread: MAIN_THREAD, ..pause }];
        vec![tick, Tick { collections, ..scenario.tick(10_000_000) }]
    });
    let page = document(&run, Format::Html, Options::default());
    for (title, peak) in [("Time paused", "9.9%"), ("Heap in use", "1 KiB"), ("Heap size", "4 KiB")]
    {
        assert!(
            page.contains(&format!("{title} <output aria-live=\"polite\">peak {peak}<")),
            "{title}"
        );
    }
}

#[test]
fn a_note_is_said_once() {
    const NOTE: &str = "Its version is unknown.";
    let run = run_of(&[], |_, mut tick| {
        tick.notes = [NOTE, "Twice.", "Twice."].map(String::from).into();
        tick.processes[0].vitals.unseen.push(Unseen::new("a runtime", NOTE));
        vec![tick]
    });
    for format in [Format::Text, Format::Html] {
        let written = document(&run, format, Options::default());
        assert_eq!(
            ["unknown.", "Twice."].map(|it| written.matches(it).count()),
            [1, 1],
            "{written}"
        );
    }
}

#[test]
fn a_profile_ends_a_site_at_the_function_to_blame() {
    let stack =
        vec![frame("newobject", 1, FrameKind::Allocator), frame("parse", 2, FrameKind::Program)];
    let run = run_of(&[stack], |_, tick| vec![tick]);
    let sample = pprof::Sample::at(&run.catalog, StackId(0), Some(SiteId(0)));
    assert_eq!(
        (&*sample.frames[0].function, sample.labels.last()),
        ("parse", Some(&("via", "newobject")))
    );
}
