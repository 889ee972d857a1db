//! `gcprobe heap` on HotSpot, beside `jmap -histo:live`.

use std::{collections::BTreeMap, process::Command, sync::Once};

use nix::sys::signal::Signal;
use tempfile::TempDir;

use crate::{cell::*, support::*};

const CLASSES: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/workloads/warehouse");
/// As in Warehouse.java: an order is so many objects, and it keeps so many of each other kind.
const ORDER_OBJECTS: u64 = 38;
const FEW: u64 = 20_000;
const ORDERS: u64 = 10_000;

cells! {
    openjdk_8: g1;
    openjdk_25: parallel_with_compact_headers, tomcat, other_collector;
}

mod long {
    use super::*;

    cells! {
        openjdk_8: serial, parallel, wide_references;
        openjdk_11: serial, parallel, g1, wide_references;
        openjdk_17: serial, parallel, g1, wide_references, wide_classes, tomcat_beside_jmap,
            other_collector;
        openjdk_21: serial, parallel, g1, wide_references, mixed_collections;
        openjdk_25: serial, parallel, g1, wide_references, g1_with_compact_headers, epsilon,
            mixed_collections, full_collections, nothing_is_faulted_in, tomcat_beside_jmap;
    }
}

fn warehouse(jdk: &Build, options: &str) -> Kept {
    static BUILT: Once = Once::new();
    BUILT.call_once(|| {
        let source = format!("{WORKLOAD_SOURCES}/kept/Warehouse.java");
        stdout_of(Command::new("javac").args(["--release", "8", "-d", CLASSES, &source]));
    });
    let mut java = Command::new(jdk.path("bin/java"));
    java.args(["-Xms256m", "-Xmx256m", "-Xmn96m"]).args(options.split(' '));
    Kept::start(java.args(["-cp", CLASSES, "Warehouse", &ORDERS.to_string()]))
}

/// jmap's ten largest classes, without the arrays that a collector fills gaps with.
fn largest_classes(jdk: &Build, pid: u32) -> BTreeMap<String, f64> {
    let histogram =
        stdout_of(Command::new(jdk.path("bin/jmap")).args(["-histo:live", &pid.to_string()]));
    let row = |line: &str| {
        let [_, _, bytes, name, ..] = Vec::from_iter(line.split_whitespace())[..] else {
            return None;
        };
        let name = match name {
            "[B" => "byte[]".into(),
            "[C" => "char[]".into(),
            "[J" => "long[]".into(),
            _ if name == "[I" || name.contains("Filler") => return None,
            _ => name.strip_prefix("[L").map_or(name.into(), |it| it.replace(';', "[]")),
        };
        Some((name, bytes.parse().ok()?))
    };
    histogram.lines().filter_map(row).take(10).collect()
}

fn class<'a>(census: &'a Census, name: &str) -> Option<&'a Type> {
    census.types.iter().find(|row| row.name.as_deref() == Some(name))
}

#[track_caller]
fn assert_agrees_with_jmap(jdk: &Build, census: &Census) {
    let largest = largest_classes(jdk, census.pid);
    assert_eq!(largest.len(), 10);
    for (name, bytes) in largest {
        let seen = class(census, &name).map_or(0, |row| row.bytes);
        assert_near(&format!("{name}, with {:?}", census.notes), seen as f64, bytes, 0.1);
    }
}

#[track_caller]
fn assert_orders(census: &Census, tolerance: f64) {
    let orders = &census.holders[0];
    assert_eq!((&*orders.name, census.accuracy), ("Warehouse.orders", Accuracy::Estimate));
    let what = format!("the orders, with {:?}", census.notes);
    assert_near(&what, orders.blocks as f64, (ORDERS * ORDER_OBJECTS) as f64, tolerance);
    let path = orders.path.join(" -> ");
    assert!(path.starts_with("Warehouse.orders -> java.util.HashMap.table -> "), "{path}");
    assert!(path.contains(" -> Warehouse$Order.lines -> java.util.LinkedList."), "{path}");
}

/// Waits for so many collections, and leaves it at that task.
fn collect(service: &mut Kept, task: &str, count: u64) {
    let mut collections = 0;
    wait_until("collections", || {
        collections += service.tell(task)["collections"].as_u64().unwrap();
        collections >= count
    });
}

fn check_at_rest(jdk: &Build, options: &str) -> Kept {
    let service = warehouse(jdk, options);
    let census = Census::of(service.0.pid());
    assert_orders(&census, 0.001);
    for (holder, kind) in [
        ("Warehouse.quotes", "Warehouse$Quote"),
        ("thread the clerk at the front desk", "Warehouse$Draft"),
        ("stack of thread the clerk at the front desk", "Warehouse$Parcel"),
    ] {
        let holder = census.holder(holder);
        assert_near(kind, holder.blocks as f64, FEW as f64, 0.05);
        assert_eq!(holder.path.last().unwrap(), kind);
        assert_eq!(class(&census, kind).unwrap().blocks, FEW);
    }
    // A weak reference holds none. Any word on a stack may look like a reference to one.
    let ghosts = class(&census, "Warehouse$Ghost").map_or(0, |row| row.blocks);
    assert!(ghosts < FEW / 1000, "{:#?}", census.holders);
    service
}

fn check(jdk: &Build, options: &str) {
    let mut service = check_at_rest(jdk, options);
    collect(&mut service, "churn", 2);
    let census = wait_for("a reading that meets a collection", || {
        Some(Census::of(service.0.pid())).filter(|it| it.notes.concat().contains("Objects moved"))
    });
    service.tell("rest");
    assert_orders(&census, 0.1);
    assert_agrees_with_jmap(jdk, &census);
}

fn serial(jdk: &Build) {
    check(jdk, "-XX:+UseSerialGC");
}

fn parallel(jdk: &Build) {
    check(jdk, "-XX:+UseParallelGC");
}

fn g1(jdk: &Build) {
    check(jdk, "-XX:+UseG1GC");
}

fn wide_references(jdk: &Build) {
    check(jdk, "-XX:+UseG1GC -XX:-UseCompressedOops");
}

fn wide_classes(jdk: &Build) {
    check(jdk, "-XX:+UseG1GC -XX:-UseCompressedClassPointers -XX:ObjectAlignmentInBytes=16");
}

fn g1_with_compact_headers(jdk: &Build) {
    check(jdk, "-XX:+UseG1GC -XX:+UseCompactObjectHeaders");
}

fn parallel_with_compact_headers(jdk: &Build) {
    check(jdk, "-XX:+UseParallelGC -XX:+UseCompactObjectHeaders");
}

fn epsilon(jdk: &Build) {
    check_at_rest(jdk, "-XX:+UnlockExperimentalVMOptions -XX:+UseEpsilonGC -Xlog:disable");
}

/// Orders grow old at once, and G1 evacuates old regions as often as it can.
fn mixed_collections(jdk: &Build) {
    let options = "-XX:+UseG1GC -XX:MaxTenuringThreshold=0 -XX:-G1UseAdaptiveIHOP \
        -XX:InitiatingHeapOccupancyPercent=0 -XX:G1HeapWastePercent=0 \
        -XX:+UnlockExperimentalVMOptions -XX:G1MixedGCLiveThresholdPercent=100";
    let mut service = warehouse(jdk, options);
    collect(&mut service, "churn", 5);
    for _ in 0..5 {
        assert_orders(&Census::of(service.0.pid()), 0.15);
    }
}

fn full_collections(jdk: &Build) {
    let mut service = warehouse(jdk, "-XX:+UseG1GC");
    collect(&mut service, "compact", 5);
    let census = Census::of(service.0.pid());
    assert_orders(&census, 0.1);
    assert!(census.notes.concat().contains("in full collections"), "{:?}", census.notes);
}

/// Its archive of classes is mapped, and only partly resident.
fn nothing_is_faulted_in(jdk: &Build) {
    let service = warehouse(jdk, "-XX:+UseG1GC");
    let pid = service.0.pid();
    service.0.signal(Signal::SIGSTOP);
    let tasks = || procfs::process::Process::new(pid as i32).unwrap().tasks().unwrap().flatten();
    wait_until("it to stop", || tasks().all(|task| task.stat().unwrap().state == 'T'));
    let resident = || {
        let sums = std::fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).unwrap();
        sums.lines().find(|line| line.starts_with("Rss:")).unwrap().to_owned()
    };
    let before = resident();
    assert_orders(&Census::of(pid), 0.001);
    assert_eq!(resident(), before);
}

fn other_collector(jdk: &Build) {
    let service = warehouse(jdk, "-XX:+UseZGC");
    let refusal = refusal_of(&mut heap_of(service.0.pid()));
    assert!(["ZGC", "jmap", "--partial"].iter().all(|it| refusal.contains(it)), "{refusal}");
    let census = Census::from(heap_of(service.0.pid()).arg("--partial"));
    assert!(
        census.heaps[0]["name"] == "glibc" && census.used_bytes > 1 << 20,
        "{:?}",
        census.heaps
    );
}

/// Checks its holder under load, and gives the server without that.
fn check_tomcat(jdk: &Build) -> (Running, TempDir) {
    let folder = TempDir::new().unwrap();
    let jars =
        "/usr/share/java/tomcat10-embed-core.jar:/usr/share/java/tomcat10-annotations-api.jar";
    let mut java = Command::new(jdk.path("bin/java"));
    java.args(["-XX:+UseG1GC", "-Xms256m", "-Xmx256m", "-cp", jars]).current_dir(&folder);
    let server = ready(java.arg(format!("{WORKLOAD_SOURCES}/kept/Baskets.java")));
    let address =
        format!("http://127.0.0.1:{}/", server.stdout().split_whitespace().last().unwrap());
    let _load = Running::start(Command::new("wrk").args(["-t1", "-c2", "-d10m", &address]));
    wait_until("the baskets to fill", || server.stdout().contains("full"));
    let census = Census::of(server.pid());
    let baskets = &census.holders[0];
    assert_eq!(baskets.name, "Baskets.baskets", "{:?}", census.notes);
    assert!(baskets.path[1].starts_with("java.util.concurrent.ConcurrentHashMap."), "{baskets:?}");
    (server, folder)
}

fn tomcat(jdk: &Build) {
    check_tomcat(jdk);
}

fn tomcat_beside_jmap(jdk: &Build) {
    let (server, _folder) = check_tomcat(jdk);
    assert_agrees_with_jmap(jdk, &Census::of(server.pid()));
}
