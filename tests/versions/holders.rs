//! `gcprobe heap` on CPython, CRuby and Go, against each runtime's own counts.

use std::{net::TcpListener, process::Command};

use serde_json::Value;

use crate::{cell::*, go, python, ruby, support::*};

/// That each workload starts with.
const SESSIONS: f64 = 20_000.0;

fn source(name: &str) -> String {
    format!("{WORKLOAD_SOURCES}/kept/{name}")
}

fn start(command: &mut Command) -> Kept {
    Kept::start(command.arg(SESSIONS.to_string()))
}

/// The workload's answer, and a census once it waits for more input.
#[track_caller]
fn at_rest(service: &mut Kept, command: &str) -> (Value, Census) {
    let truth = service.tell(command);
    wait_until_asleep(service.0.pid());
    (truth, Census::of(service.0.pid()))
}

/// The ten classes with the most objects, among those that the runtime lists in full.
#[track_caller]
fn assert_classes(census: &Census, truth: &Value, unlisted: &[&str]) {
    let counts = truth["blocks"].as_object().unwrap().iter();
    let mut counts = Vec::from_iter(counts.filter(|(name, _)| !unlisted.contains(&name.as_str())));
    counts.sort_by_key(|(_, count)| std::cmp::Reverse(count.as_u64()));
    for (name, count) in counts.into_iter().take(10) {
        let (seen, count) = (census.class(name).blocks as f64, count.as_f64().unwrap());
        // To count them, the workload makes a few itself.
        assert!((seen - count).abs() <= 0.1 * count + 20.0, "{name}: {seen} for {count}");
    }
}

#[track_caller]
fn assert_path(census: &Census, path: &[&str]) {
    let seen = &census.holder(path[0]).path;
    assert!(seen.len() >= path.len() && seen[..path.len()] == *path, "{seen:?}");
}

#[track_caller]
fn assert_no_leak(pid: u32) {
    let text = stdout_of(&mut heap_of(pid));
    assert!(!text.contains("probably leaked") && !text.contains("secret"), "{text}");
}

/// While it runs, the table and the list that grows at its head keep what they had at rest.
#[track_caller]
fn assert_held_under_churn(service: &mut Kept, before: &Census, holders: [&str; 2]) -> Census {
    service.tell("churn");
    let census = Census::of(service.0.pid());
    assert_eq!(census.accuracy, Accuracy::Estimate);
    assert_eq!(census.holders[0].name, holders[0], "{:#?}", &census.holders[..5]);
    for name in holders {
        let (now, then) = (census.holder(name).bytes, before.holder(name).bytes);
        assert!(now > then * 3 / 4, "{name}: {now} after {then}: {:#?}", &census.holders[..5]);
    }
    census
}

/// `rounding` is the share that its allocator may add to small objects.
fn assert_python(mut python: Command, rounding: f64) {
    let mut service = start(python.arg(source("holders.py")));
    let (truth, census) = at_rest(&mut service, "count");
    assert_eq!(census.accuracy, Accuracy::Exact, "{:?}", census.notes);
    // The collector leaves out tuples and dicts that have only plain values, and knows no static object.
    assert_classes(&census, &truth, &["tuple", "dict"]);
    assert_eq!(census.class("Session").blocks as f64, SESSIONS);
    let lists = truth["bytes"]["list"].as_f64().unwrap();
    assert_near("bytes of lists", census.class("list").bytes as f64, lists, rounding);
    assert!(census.unreachable_bytes.unwrap() < census.used_bytes / 100, "{:#?}", census.types);

    assert_eq!(census.holders[0].name, "__main__.SESSIONS");
    assert_path(&census, &["__main__.SESSIONS", "dict", "Session"]);
    assert_path(&census, &["__main__.latest", "Event", "Event (linked)"]);
    for (name, bytes) in [("__main__.Catalog.prices", 2.2e6), ("backlog (local of main)", 1.1e6)] {
        assert_near(name, census.holder(name).bytes as f64, bytes, 0.1);
    }

    let (truth, littered) = at_rest(&mut service, "cycles");
    let knots = littered.class("Knot");
    assert_eq!(Some(knots.blocks), truth["knots"].as_u64());
    assert!(knots.unreachable_bytes.unwrap() > knots.bytes * 9 / 10, "{knots:?}");
    assert_held_under_churn(&mut service, &census, ["__main__.SESSIONS", "__main__.latest"]);
    assert_no_leak(service.0.pid());
}

fn cpython(build: &Build) {
    assert_python(Command::new(build.path("bin/python3")), 0.1);
}

fn cpython_on_malloc(build: &Build) {
    let mut python = Command::new(build.path("bin/python3"));
    python.env("PYTHONMALLOC", "malloc");
    assert_python(python, 0.25);
}

fn python_refusal(build: &Build, allocator: &str) -> String {
    let mut python = Command::new(build.path("bin/python3"));
    python.args(["-uc", "print('ready'); input()"]).env("PYTHONMALLOC", allocator);
    let python = ready(&mut python);
    refusal_of(&mut heap_of(python.pid()))
}

fn debug_allocator_is_refused(build: &Build) {
    let refusal = python_refusal(build, "debug");
    assert!(refusal.contains("PYTHONMALLOC=debug"), "{refusal}");
}

fn free_threading_is_refused(build: &Build) {
    let refusal = python_refusal(build, "default");
    assert!(
        refusal.contains("free-threaded Python 3.1") && refusal.contains("--partial"),
        "{refusal}"
    );
}

fn gunicorn(build: &Build) {
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let mut command = Command::new(build.path("bin/python3"));
    command.args([
        "-B",
        "-m",
        "gunicorn",
        "--threads=4",
        &format!("--bind={address}"),
        "holders:wsgi",
    ]);
    let server = Running::start(command.current_dir(source("")));
    for _ in 0..20 {
        wait_until("the server to answer", || python::request(address, "/").is_ok());
    }
    let census = Census::of(children_of(server.pid()).pop().unwrap());
    assert_eq!(census.holders[0].name, "holders.SESSIONS");
    assert_path(&census, &["holders.SESSIONS", "dict", "Session"]);
    assert_near("sessions", census.class("Session").blocks as f64, SESSIONS, 0.1);
}

fn cruby(build: &Build) {
    let mut service = start(ruby::ruby(build).arg(source("holders.rb")));
    let (truth, census) = at_rest(&mut service, "count");
    assert_classes(&census, &truth, &[]);
    assert!(census.unreachable_bytes.unwrap() < census.used_bytes / 50, "{census:#?}");

    assert_eq!(census.holders[0].name, "Shop::SESSIONS");
    assert_path(&census, &["Shop::SESSIONS", "Hash", "Shop::Session", "Array", "Shop::Item"]);
    assert_path(&census, &["$latest", "Shop::Event", "Shop::Event (linked)"]);
    for (name, bytes) in [("Shop::Catalog.@@prices", 2.2e6), ("Shop.@backlog", 1.1e6)] {
        assert_near(name, census.holder(name).bytes as f64, bytes, 0.1);
    }

    let (_, littered) = at_rest(&mut service, "litter");
    assert_near("live sessions", littered.class("Shop::Session").blocks as f64, SESSIONS, 0.1);
    assert!(
        littered.notes.iter().any(|it| it.contains("awaits collection")),
        "{:?}",
        littered.notes
    );
    assert_no_leak(service.0.pid());

    let mut service = start(ruby::ruby(build).arg(source("holders.rb")));
    let busy = assert_held_under_churn(&mut service, &census, ["Shop::SESSIONS", "$latest"]);
    assert!(busy.notes.iter().all(|it| !it.contains("compacted")), "{:?}", busy.notes);
}

fn compaction_is_marked(build: &Build) {
    let mut service = start(ruby::ruby(build).arg(source("holders.rb")));
    service.tell("compact");
    wait_until("a reading that a compaction falls in", || {
        let mut reader = Running::start(&mut heap_of(service.0.pid()));
        reader.wait();
        reader.stdout().contains("compacted its heap")
    });
}

fn golang(build: &Build) {
    let program = go::built(build, "kept/holders.go", "");
    let mut service = start(&mut Command::new(&program));
    let (truth, census) = at_rest(&mut service, "count");
    let live = |census: &Census| census.types.iter().map(|row| row.bytes as f64).sum::<f64>();
    assert_near("live bytes", live(&census), truth["bytes"].as_f64().unwrap(), 0.05);
    assert_near("sessions", census.sized(208).blocks as f64, SESSIONS, 0.05);
    assert_eq!((&*census.holders[0].name, &census.types[0].name), ("main.sessions", &None));
    assert_path(&census, &["main.latest", "112 B (linked)"]);
    for (name, bytes) in [("main.catalog", 2.1e6), ("goroutines in main.await", 1.03e6)] {
        assert_near(name, census.holder(name).bytes as f64, bytes, 0.1);
    }

    let (truth, littered) = at_rest(&mut service, "litter");
    assert_near("in use", littered.used_bytes as f64, truth["bytes"].as_f64().unwrap(), 0.05);
    assert_near("live amid garbage", live(&littered), live(&census), 0.1);
    assert_no_leak(service.0.pid());

    let mut service = start(&mut Command::new(&program));
    assert_held_under_churn(&mut service, &census, ["main.sessions", "main.latest"]);

    // A stripped copy has its holders at the addresses that `nm` gives for the original.
    let folder = tempfile::TempDir::new().unwrap();
    let copy = install(&program, folder.path().join("shop"));
    stdout_of(Command::new("strip").arg(&copy));
    let symbols = stdout_of(Command::new("nm").arg(&program));
    let line = symbols.lines().find(|line| line.ends_with(" main.sessions")).unwrap();
    let (_, stripped) = at_rest(&mut start(&mut Command::new(copy)), "count");
    let first = &stripped.holders[0];
    assert_eq!(first.name, format!("shop+0x{}", line[..16].trim_start_matches('0')));
    assert_near("the table", first.bytes as f64, census.holders[0].bytes as f64, 0.1);
}

cells! {
    python_3_9: cpython;
    python_3_10: cpython;
    python_3_11: cpython;
    python_3_12: cpython;
    python_3_13: cpython, cpython_on_malloc, debug_allocator_is_refused;
    python_3_14_0: cpython;
    python_3_14: cpython;
    python_3_15: cpython;
    python_3_14t: free_threading_is_refused;
    python_3_13_servers: gunicorn;
    ruby_3_1_bookworm: cruby;
    ruby_3_1: cruby, compaction_is_marked;
    ruby_3_2: cruby;
    ruby_3_3_trixie: cruby;
    ruby_3_3: cruby;
    ruby_3_4: cruby, compaction_is_marked;
    ruby_4_0: cruby;
    go_1_19_bookworm: golang;
    go_1_22: golang;
    go_1_24: golang;
    go_1_26: golang;
    go_1_27_forky: golang;
}
