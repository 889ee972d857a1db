//! HotSpot's sites whose objects survive, in the default mode and budget.

use std::process::Command;

use tempfile::TempDir;

use crate::{cell::*, support::*};

const G1: &str = "-XX:+UseG1GC";
const PARALLEL: &str = "-XX:+UseParallelGC";
const SERIAL: &str = "-XX:+UseSerialGC";
const KEEPER: &str = "Visits.keep";
const CHURNER: &str = "Visits.draw";

cells! {
    openjdk_8: parallel;
    openjdk_25: same_class_and_size;
}

mod long {
    use super::*;

    cells! {
        openjdk_8: g1, serial, cms, turnover;
        openjdk_11: g1, parallel, serial;
        openjdk_17: g1, parallel, serial, humongous, tomcat, full_heap, turnover, bounded_cache,
            tomcat_starting, zgc;
        openjdk_21: g1, parallel, serial, without_performance_data;
        openjdk_25: g1, parallel, serial, tomcat, turnover;
    }
}

/// A program of tests/workloads/kept, and the folder that it runs in.
fn java(jdk: &Build, options: &str, program: &str) -> (Command, TempDir) {
    let (folder, class) = (TempDir::new().unwrap(), program.split(' ').next().unwrap());
    let jars = ["embed-core", "annotations-api"];
    let jars = jars.map(|jar| format!("/usr/share/java/tomcat10-{jar}.jar")).join(":");
    let mut javac = Command::new("javac");
    javac.args(["-source", "8", "-target", "8", "-Xlint:-options", "-proc:none", "-cp", &jars]);
    javac.current_dir(format!("{WORKLOAD_SOURCES}/kept")).args(["-sourcepath", "."]);
    stdout_of(javac.arg("-d").arg(folder.path()).arg(format!("{class}.java")));
    let mut java = Command::new(jdk.path("bin/java"));
    java.current_dir(&folder).args(["-Xms400m", "-Xmx400m", "-Xmn40m"]).args(options.split(' '));
    java.args(["-cp", &format!(".:{jars}")]).args(program.split(' '));
    (java, folder)
}

fn attach(service: &Running) -> Recorder {
    Recorder::start(["--pid", &service.pid().to_string()])
}

/// Reports are made only when the recording has grown, since each takes CPU time.
#[track_caller]
fn wait_for_report(recorder: &Recorder, what: &str, holds: impl Fn(&Report) -> bool) -> Report {
    let mut size = 0;
    wait_for(what, || {
        let earlier = std::mem::replace(&mut size, recorder.file().metadata().unwrap().len());
        (earlier != size).then(|| Report::so_far(recorder.file())).filter(&holds)
    })
}

fn leaks(report: &Report) -> Vec<String> {
    Vec::from_iter(report.verdicts().into_iter().filter(|it| it.starts_with("leak")))
}

#[track_caller]
fn wait_for_keeper(recorder: &Recorder) -> Report {
    let named = format!("leak: {KEEPER}");
    let report = wait_for_report(recorder, "the leak", |it| leaks(it).contains(&named));
    assert!(!leaks(&report).contains(&format!("leak: {CHURNER}")), "{:#?}", report.findings);
    report
}

fn check(jdk: &Build, options: &str, kind: &str) {
    let (mut java, _folder) = java(jdk, options, &format!("Visits {kind}"));
    let service = ready(&mut java);
    let kept = || service.stdout().lines().rev().filter_map(|it| it.parse::<f64>().ok()).nth(1);
    let recorder = attach(&service);
    let before = kept().unwrap_or(0.0);
    let report = wait_for_keeper(&recorder);
    let truth = kept().unwrap() - before;
    let live = |function| report.allocated_by(function).live_bytes as f64;
    assert!((truth / 4.0..truth * 4.0).contains(&live(KEEPER)), "{} of {truth}", live(KEEPER));
    assert!(live(CHURNER) < truth / 2.0, "{} of {truth}", live(CHURNER));
    let mut known = report.sites.iter().filter_map(|site| site.live_accuracy);
    assert!(known.all(|accuracy| accuracy == Accuracy::Estimate));
    println!("{:.1} s, {:.2} of the truth", report.duration_s, live(KEEPER) / truth);
}

fn g1(jdk: &Build) {
    check(jdk, G1, "text");
}

fn parallel(jdk: &Build) {
    check(jdk, PARALLEL, "text");
}

fn serial(jdk: &Build) {
    check(jdk, SERIAL, "text");
}

fn cms(jdk: &Build) {
    check(jdk, "-XX:+UseConcMarkSweepGC", "text");
}

fn same_class_and_size(jdk: &Build) {
    check(jdk, &format!("{G1} -XX:+UseCompactObjectHeaders"), "buffers");
}

fn humongous(jdk: &Build) {
    check(jdk, G1, "tiles");
}

fn without_performance_data(jdk: &Build) {
    check(jdk, &format!("{G1} -XX:-UsePerfData"), "text");
}

fn load(server: &Running) -> Running {
    let ready = server.stdout();
    let port = ready.lines().next().unwrap().split(' ').next_back().unwrap();
    let address = format!("http://127.0.0.1:{port}/");
    Running::start(Command::new("wrk").args(["-t1", "-c4", "-d10m", &address]))
}

fn tomcat(jdk: &Build) {
    let (mut java, _folder) = java(jdk, G1, "VisitedSite");
    let server = ready(&mut java);
    let _load = load(&server);
    wait_until("the server to warm up", || server.stdout().contains("warm"));
    let report = wait_for_keeper(&attach(&server));
    let leak = report.findings.iter().find(|it| it.function.as_deref() == Some(KEEPER)).unwrap();
    assert!(chain(&leak.stack).contains("ApplicationFilterChain.doFilter"), "{leak:?}");
    println!("{:.1} s", report.duration_s);
}

#[track_caller]
fn assert_no_leak(service: &Running) {
    let report = watch_pid(service.pid(), 20);
    assert!(report.gc.collections > 10, "{:?}", report.gc);
    assert!(leaks(&report).is_empty(), "{:#?}", report.findings);
}

/// Each visit is kept for longer than the capture, so the old generation grows all that time.
fn turnover(jdk: &Build) {
    let (mut java, _folder) = java(jdk, G1, "Visits buffers 25000 full");
    assert_no_leak(&ready(&mut java));
}

fn bounded_cache(jdk: &Build) {
    let (mut java, _folder) = java(jdk, PARALLEL, "Visits text 8000");
    assert_no_leak(&ready(&mut java));
}

fn tomcat_starting(jdk: &Build) {
    let (mut java, _folder) = java(jdk, G1, "VisitedSite 100");
    let server = Running::start(&mut java);
    let recorder = attach(&server);
    wait_until("the server to listen", || server.stdout().contains('\n'));
    let _load = load(&server);
    let report = wait_for_report(&recorder, "20 s", |it| it.duration_s > 20.0);
    assert!(leaks(&report).is_empty(), "{:#?}", report.findings);
}

fn full_heap(jdk: &Build) {
    let options = format!("{SERIAL} -Xms48m -Xmx48m -Xmn12m");
    let (mut java, _folder) = java(jdk, &options, "Visits text");
    let service = ready(&mut java);
    let is_thrash = |finding: &&Finding| finding.kind == "gc-thrash";
    let has_thrash = |report: &Report| report.findings.iter().any(|it| is_thrash(&it));
    let report = wait_for_report(&attach(&service), "thrash", has_thrash);
    let thrash = report.findings.iter().find(is_thrash).unwrap();
    assert_eq!(thrash.function.as_deref(), Some(KEEPER), "{thrash:?}");
    assert!(thrash.summary.contains("The churn is a symptom"), "{thrash:?}");
    assert!(thrash.advice.contains(&format!("gcprobe heap --pid {}", service.pid())));
}

fn zgc(jdk: &Build) {
    let (mut java, _folder) = java(jdk, "-XX:+UseZGC -XX:ZCollectionInterval=1", "Visits text");
    let service = ready(&mut java);
    let says_so = |it: &Report| it.other["unseen"].to_string().contains("fill its growing heap");
    let report = wait_for_report(&attach(&service), "what is unseen", says_so);
    assert_eq!(report.site(KEEPER).live_bytes, None);
}
