use std::{fs, io::Write, os::unix::fs::MetadataExt, path::Path, time::SystemTime};

use super::{functions::MOST_FUNCTIONS, *};
use crate::{
    profile::{Accuracy, Collection, Gap, Live, Selection, SiteId, scenario::*},
    recording::Reader,
    report::Run,
};

fn header() -> Header {
    let (target, host) = ("service".into(), "web-1".into());
    Header {
        target,
        host,
        started: SystemTime::now(),
        budget: Some(0.02),
        leaks: false,
        min_size: 0,
    }
}

fn server(folder: Option<Folder>) -> Server {
    Server::start(TcpListener::bind("127.0.0.1:0").unwrap(), header(), 1, folder).unwrap()
}

/// One second in which the site allocates, and its collections take that share of the time.
fn second(scenario: &mut Scenario, site: SiteId, collecting_percent: u64) -> Tick {
    let (runtime, trigger) = (scenario.runtime("boehm"), Some(scenario.catalog[site].stack));
    let mut tick = scenario.tick(SECOND_NS);
    tick.allocations = vec![allocations(site, 100, 64)];
    tick.collections = Vec::from_iter((0..10).map(|index| Collection {
        runtime,
        thread: MAIN_THREAD,
        start_ns: tick.start_ns + index * SECOND_NS / 10,
        pause_ns: collecting_percent * SECOND_NS / 1000,
        count: 1,
        trigger,
        ..Collection::default()
    }));
    tick
}

fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    let mut names =
        Vec::from_iter(entries.map(|it| it.unwrap().file_name().into_string().unwrap()));
    names.sort();
    names
}

fn read(path: &Path) -> Run {
    let reader = Reader::open(path).unwrap();
    let mut run = Run::new(reader.header().clone(), Selection::default());
    reader.for_each(|tick| run.add(&tick.unwrap()));
    run
}

#[test]
fn an_incident_late_in_a_capture_stands_on_its_own() {
    let (folder, mut scenario) = (tempfile::tempdir().unwrap(), Scenario::default());
    let mut server = server(Some(Folder::open(folder.path(), 1 << 20).unwrap()));
    let [early, calm, storm] = ["load < main", "beat < main", "fill < poll < main"]
        .map(|it| scenario.site("boehm", "GC_malloc", it));
    let mut first = second(&mut scenario, early, 1);
    first.notes.push("said once".into());
    first.processes[0].new_threads.push((MAIN_THREAD.tid, "poller".into()));
    first.live.push(Live {
        site: calm,
        pid: MAIN_THREAD.pid,
        bytes: 7,
        blocks: 1,
        ..Live::default()
    });
    server.add(first);
    for (site, percent, seconds) in [(calm, 1, 999), (storm, 90, 20), (calm, 1, 200)] {
        (0..seconds).for_each(|_| _ = server.add(second(&mut scenario, site, percent)));
    }

    let [name] = &names_in(folder.path())[..] else { panic!("{:?}", names_in(folder.path())) };
    assert!(name.ends_with("Z-gc-thrash.gcprobe"), "{name}");
    assert_eq!(fs::metadata(folder.path().join(name)).unwrap().mode() & 0o777, 0o600);
    let run = read(&folder.path().join(name));
    let finding = &run.findings()[0];
    assert_eq!((finding.function.as_deref(), finding.began_ns), (Some("fill"), 60 * SECOND_NS));
    assert!((85..=90).contains(&(run.totals.duration_ns / SECOND_NS)));
    assert_eq!(run.totals.notes, ["said once"]);
    assert_eq!(&*run.totals.thread_names[&MAIN_THREAD], "poller");
    assert_eq!(run.totals.sites.values().map(|site| site.live_bytes).sum::<u64>(), 7);
    assert!(run.catalog.frames.iter().all(|frame| &*frame.function != "load"));
    assert_eq!(lock(&server.shared.watch).recent.since(0).count(), 300);
}

#[test]
fn a_start_up_leaves_no_incident_and_an_endless_storm_a_short_one() {
    let (folder, mut scenario) = (tempfile::tempdir().unwrap(), Scenario::default());
    let mut server = server(Some(Folder::open(folder.path(), 1 << 20).unwrap()));
    let site = scenario.site("boehm", "GC_malloc", "fill < main");
    let mut pass = |percent, seconds| {
        (0..seconds).flat_map(|_| server.add(second(&mut scenario, site, percent))).count()
    };
    assert!(pass(90, 2) + pass(1, 100) > 0, "the start-up raised no finding");
    assert_eq!(names_in(folder.path()), [""; 0]);
    pass(90, 1000);
    let [name] = &names_in(folder.path())[..] else { panic!("{:?}", names_in(folder.path())) };
    assert!(read(&folder.path().join(name)).totals.duration_ns < 200 * SECOND_NS);
}

#[test]
fn the_oldest_incidents_make_room_and_no_other_file_does() {
    let place = tempfile::tempdir().unwrap();
    let names = ["incident-1.gcprobe.partial", "incident-2-leak.gcprobe", "incident-notes.gcprobe"];
    names.iter().for_each(|name| fs::write(place.path().join(name), [0; 400]).unwrap());
    let (folder, mut deleted) = (Folder::open(place.path(), 1000).unwrap(), Vec::new());
    folder.make_room(&mut deleted).unwrap();
    assert_eq!(deleted, [place.path().join(names[0])]);
    assert_eq!(names_in(place.path()), names[1..]);
    let mut file = folder.create(SystemTime::now()).unwrap();
    file.write_all(&[0; 250]).unwrap();
    assert!(file.write_all(&[0; 1]).unwrap_err().to_string().contains("--quota"));
}

#[test]
fn the_calm_before_a_storm_gives_way_to_it_even_in_a_folder_that_was_removed() {
    let (place, mut scenario) = (tempfile::tempdir().unwrap(), Scenario::default());
    let folder = place.path().join("incidents");
    let mut server = server(Some(Folder::open(&folder, 16 << 10).unwrap()));
    fs::remove_dir(&folder).unwrap();
    for _ in 0..100 {
        let stack = format!("calm_{} < main", fastrand::u128(..));
        let site = scenario.site("boehm", "GC_malloc", &stack);
        server.add(second(&mut scenario, site, 1));
    }
    let site = scenario.site("boehm", "GC_malloc", "fill < main");
    (0..5).for_each(|_| _ = server.add(second(&mut scenario, site, 90)));
    assert!(server.finish().unwrap().starts_with("recorded"));
    let run = read(&folder.join(&names_in(&folder)[0]));
    assert_eq!(run.findings()[0].function.as_deref(), Some("fill"));
    assert!(run.totals.duration_ns < 10 * SECOND_NS);
}

#[test]
fn the_verdict_goes_from_unseen_to_clear_to_found() {
    let (mut server, mut scenario) = (server(None), Scenario::default());
    let site = scenario.site("boehm", "GC_malloc", "fill");
    for (collecting_percent, verdict) in [(0, "unseen"), (0, "clear"), (90, "found")] {
        server.add(second(&mut scenario, site, collecting_percent));
        let text = lock(&server.shared.metrics).scrape(true).unwrap();
        assert!(text.contains(&format!("gcprobe_verdict{{verdict=\"{verdict}\"}} 1")), "{text}");
        assert_eq!(text.contains("gcprobe_unseen{what=\"enough time\"} 1"), verdict == "unseen");
    }
}

#[test]
fn a_series_that_is_new_to_a_scraper_starts_at_zero() {
    let (mut server, mut scenario) = (server(None), Scenario::default());
    let calls = |server: &Server, function: &str| {
        let text = lock(&server.shared.metrics).scrape(true).unwrap();
        let start = format!("gcprobe_allocations_total{{function=\"{function}\"");
        let line = text.lines().find(|line| line.starts_with(&start)).unwrap();
        line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()
    };
    for (function, first_scrape) in [("early", 100.0), ("late", 0.0)] {
        let site = scenario.site("boehm", "GC_malloc", function);
        server.add(second(&mut scenario, site, 0));
        assert_eq!([calls(&server, function), calls(&server, function)], [first_scrape, 100.0]);
    }
}

#[test]
fn labels_stay_few_and_stay_text_and_a_late_storm_still_gets_one() {
    let (mut server, mut scenario) = (server(None), Scenario::default());
    for round in 0..300 {
        let site = scenario.site("glibc", "malloc", &format!("function_{round} < main"));
        server.add(second(&mut scenario, site, 0));
    }
    let site = scenario.site("glibc", "malloc", "\"quoted\"\n\x1b[2J < main");
    for _ in 0..100 {
        let mut tick = second(&mut scenario, site, 0);
        let (pid, probe) = (MAIN_THREAD.pid, scenario.catalog[site].probe);
        tick.gaps.push(Gap { pid, probe, collections: false, accuracy: Accuracy::Estimate });
        server.add(tick);
    }
    let text = lock(&server.shared.metrics).scrape(true).unwrap();
    let series = text.lines().filter(|line| line.starts_with("gcprobe_allocated_bytes_total"));
    assert!(series.count() <= MOST_FUNCTIONS + 2, "{text}");
    let labels = r#"{function="\"quoted\"\\n\\u{1b}[2J",runtime="glibc",accuracy="estimate"}"#;
    assert!(text.contains(labels) && text.ends_with("# EOF\n"), "{text}");
}

#[test]
fn only_the_second_after_a_renewal_is_a_lower_bound() {
    let mut server = server(None);
    let capture = |server: &mut Server| {
        let mut scenario = Scenario::default();
        let site = scenario.site("boehm", "GC_malloc", "fill < main");
        (0..3).for_each(|_| _ = server.add(second(&mut scenario, site, 1)));
    };
    capture(&mut server);
    server.renew(header(), Duration::from_millis(500));
    capture(&mut server);
    let text = lock(&server.shared.metrics).scrape(true).unwrap();
    for series in [
        r#"allocations_total{function="fill",runtime="boehm",accuracy="exact"} 500.0"#,
        r#"allocations_total{function="fill",runtime="boehm",accuracy="at-least"} 100.0"#,
        r#"gc_collections_total{runtime="boehm",accuracy="exact"} 50.0"#,
        r#"gc_collections_total{runtime="boehm",accuracy="at-least"} 10.0"#,
        "unwatched_seconds_total 0.5",
    ] {
        assert!(text.contains(series), "{series} in {text}");
    }
    let watch = lock(&server.shared.watch);
    assert_eq!(Vec::from_iter(watch.allocated.keys()), [&Accuracy::Exact]);
}
