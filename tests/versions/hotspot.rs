//! HotSpot, with each collector that a version ships; JRuby and Tomcat on it.

use std::{fs, process::Command};

use nix::sys::signal::Signal;
use tempfile::{NamedTempFile, TempDir};

use crate::{cell::*, support::*};

const SERIAL: &str = "-XX:+UseSerialGC";
const PARALLEL: &str = "-XX:+UseParallelGC";
const CMS: &str = "-XX:+UseConcMarkSweepGC";
const G1: &str = "-XX:+UseG1GC";
const ZGC: &str = "-XX:+UseZGC";
const GENERATIONAL_ZGC: &str = "-XX:+UseZGC -XX:+ZGenerational";
const SHENANDOAH: &str = "-XX:+UseShenandoahGC";

cells! {
    openjdk_8: g1, cms_log, system_jruby;
    openjdk_25: compact_headers, serial_log, zgc_log, tomcat, missing_field, misplaced_field;
}

mod jruby_9_4 {
    use super::jruby;

    cells! {
        openjdk_25: jruby;
    }
}

mod long {
    use super::*;

    cells! {
        openjdk_8: serial, parallel, cms, g1_log;
        openjdk_11: serial, parallel, cms, g1, zgc, epsilon, serial_log, cms_log, g1_log, zgc_log;
        openjdk_11_debian: shenandoah, zgc_log, shenandoah_log;
        openjdk_17: serial, parallel, g1, zgc, shenandoah, epsilon, g1_log, shenandoah_log;
        openjdk_21: serial, parallel, g1, zgc, generational_zgc, shenandoah, epsilon,
            generational_zgc_log, shenandoah_log;
        openjdk_25: serial, parallel, g1, zgc, shenandoah, generational_shenandoah, epsilon,
            parallel_log, g1_log, shenandoah_log, system_jruby;
    }
}

fn java(jdk: &Build, options: &str) -> Command {
    java_at(&jdk.path("bin/java"), options)
}

fn java_at(program: &str, options: &str) -> Command {
    let out = format!("OUT={}", workload(""));
    stdout_of(Command::new("make").args(["-sC", WORKLOAD_SOURCES, "java", &out]));
    let mut java = Command::new(program);
    java.args(["-XX:+UnlockExperimentalVMOptions", "-XX:+UnlockDiagnosticVMOptions"]);
    java.args(options.split(' ')).args(["-cp", &workload("planted-java"), "Planted"]);
    java
}

fn check(jdk: &Build, options: &str) {
    let planted =
        Planted { function: "Planted.buildOrder", source: "Planted.java", runtime: "hotspot" };
    // A heap that needs no cycle of G1's, whose further pauses most versions' beans leave out.
    let report = planted.check(&mut java(jdk, &format!("-Xms256m -Xmx256m {options}"))).report;
    assert_eq!(report.other["unseen"].to_string(), "[]");
    let site = report.site(planted.function);
    assert_eq!(site.type_name.as_deref(), Some("long[]"));
    let callers = "Planted.buildOrder < Planted.serve < Planted.work < Planted.main";
    assert!(chain(&site.stack).contains(callers), "{}", chain(&site.stack));
    // This one is still interpreted.
    let main = site.stack.iter().find(|it| it.function.as_deref() == Some("Planted.main"));
    assert_eq!(main.unwrap().line, Some(line_with("planted/Planted.java", "println(work(")));
}

fn serial(jdk: &Build) {
    check(jdk, SERIAL);
}

fn parallel(jdk: &Build) {
    check(jdk, PARALLEL);
}

fn cms(jdk: &Build) {
    check(jdk, CMS);
}

fn g1(jdk: &Build) {
    check(jdk, G1);
}

/// The proactive cycles of an idle JVM would fall outside the account.
fn zgc(jdk: &Build) {
    check(jdk, &format!("{ZGC} -XX:-ZProactive"));
}

fn generational_zgc(jdk: &Build) {
    check(jdk, &format!("{GENERATIONAL_ZGC} -XX:-ZProactive"));
}

fn shenandoah(jdk: &Build) {
    check(jdk, SHENANDOAH);
}

fn generational_shenandoah(jdk: &Build) {
    check(jdk, &format!("{SHENANDOAH} -XX:ShenandoahGCMode=generational"));
}

/// It frees nothing, so the workload is slowed down to fit.
fn epsilon(jdk: &Build) {
    check(jdk, "-XX:+UseEpsilonGC -Xlog:disable -Xmx2g -Deffort=10000");
}

fn compact_headers(jdk: &Build) {
    check(jdk, &format!("{G1} -XX:+UseCompactObjectHeaders"));
}

/// With objects that grow old and then die, so that the old generation is collected too. The
/// pauses must be those of the log and have these kinds, and the JVM's own count must agree.
fn check_log(jdk: &Build, options: &str, kinds: &[&str]) {
    let (log, is_jdk_8) = (NamedTempFile::new().unwrap(), jdk.name == "openjdk-8");
    let logging = match is_jdk_8 {
        true => format!("-Xloggc:{}", log.path().display()),
        false => format!("-Xlog:gc,gc+phases:file={}::filecount=0", log.path().display()),
    };
    let is_pause = |line: &&str| match is_jdk_8 {
        true => line.contains(" secs]") && !line.contains("concurrent"),
        false => line.contains(" Pause ") && line.ends_with("ms"),
    };
    let logged = || fs::read_to_string(&log).unwrap().lines().filter(is_pause).count() as u64;
    let mut java = ready(&mut java(jdk, &format!("{options} {logging} -Xmx96m -Dkept=30000")));
    let counted = |java: &Running| {
        let counted = own_collections(java);
        java.signal(Signal::SIGCONT);
        counted
    };

    let (counted_before, before_attaching) = (counted(&java), logged());
    let recorder = Recorder::start(["--pid", &java.pid().to_string()]);
    let before_work = logged();
    let has_every_kind = || {
        let seen = Report::so_far(recorder.file()).gc.kinds;
        kinds.iter().all(|kind| seen.keys().any(|seen| seen.starts_with(kind)))
    };
    wait_until(&format!("pauses of the kinds {kinds:?}"), || {
        let accounts = java.stdout().lines().count();
        java.send_line("1.5");
        wait_until("its account", || java.stdout().lines().count() > accounts);
        has_every_kind()
    });
    let at_least = logged() - before_work;
    let report = recorder.stop().report;
    let (at_most, counted_after) = (logged() - before_attaching, counted(&java));

    let gc = &report.gc;
    // JDK 8 logs a young collection and the full one that follows it on one line.
    let unlogged = gc.kinds.get("full").filter(|_| is_jdk_8).unwrap_or(&0);
    let seen: u64 = gc.kinds.values().sum();
    assert!((at_least..=at_most + unlogged).contains(&seen), "{at_least} to {at_most}: {gc:?}");
    let cpu = report.other["cpu"].as_array().unwrap().iter();
    let collecting = cpu.filter(|row| row["activity"] == "collector");
    let collecting_ns: u64 = collecting.map(|row| row["time_ns"].as_u64().unwrap()).sum();
    assert!(collecting_ns > gc.pause_ns.total / 5, "{collecting_ns} ns of CPU: {gc:?}");
    match counted_after.zip(counted_before).map(|(after, before)| after - before) {
        // A cycle that is given up before its first pause is counted only by the JVM.
        Some(counted) => assert!(
            counted.abs_diff(gc.collections) <= 1 + (at_most - at_least) + unlogged + counted / 10,
            "{counted}: {gc:?}"
        ),
        None => assert!(is_jdk_8 && options.contains(G1), "its own count is not read"),
    }
}

fn serial_log(jdk: &Build) {
    check_log(jdk, SERIAL, &["young", "full"]);
}

fn parallel_log(jdk: &Build) {
    check_log(jdk, PARALLEL, &["young", "full"]);
}

fn cms_log(jdk: &Build) {
    let early = "-XX:CMSInitiatingOccupancyFraction=30";
    check_log(jdk, &format!("{CMS} {early}"), &["young", "initial mark", "final mark"]);
}

fn g1_log(jdk: &Build) {
    let early = "-XX:InitiatingHeapOccupancyPercent=20";
    check_log(jdk, &format!("{G1} {early}"), &["young", "remark", "cleanup"]);
}

fn zgc_log(jdk: &Build) {
    check_log(jdk, ZGC, &["mark start", "mark end", "relocate start"]);
}

fn generational_zgc_log(jdk: &Build) {
    check_log(jdk, GENERATIONAL_ZGC, &["mark start (major)", "mark end", "relocate start"]);
}

fn shenandoah_log(jdk: &Build) {
    check_log(jdk, SHENANDOAH, &["init mark", "final mark"]);
}

fn tomcat(jdk: &Build) {
    let (folder, source) = (TempDir::new().unwrap(), "Shop.java");
    let jars = ["embed-core", "annotations-api"];
    let jars = jars.map(|jar| format!("/usr/share/java/tomcat10-{jar}.jar")).join(":");
    let mut java = Command::new(jdk.path("bin/java"));
    java.args(["-Xmx256m", "-cp", &jars, &planted_source(source)]).current_dir(&folder);
    let server = ready(&mut java);
    let port = server.stdout().split_whitespace().last().unwrap().to_owned();
    let _load = ["invoice", "stock"].map(|page| {
        let address = format!("http://127.0.0.1:{port}/{page}");
        Running::start(Command::new("wrk").args(["-t1", "-c4", "-d10m", &address]))
    });
    wait_until("the server to warm up", || server.stdout().contains("warm"));
    let report = watch_pid(server.pid(), 3);
    let planted = Planted { function: "Shop$Invoice.doGet", source, runtime: "hotspot" };
    planted.assert_leads(&report);
    let stack = chain(&report.site(planted.function).stack);
    assert!(stack.contains("ApplicationFilterChain.doFilter"), "{stack}");
    assert!(report.gc.collections > 0, "{:?}", report.gc);
}

fn check_jruby(jdk: &Build, launcher: &str) {
    let mut jruby = Command::new(launcher);
    jruby.args(["--disable-gems", "-J-XX:+UseG1GC", "-J-Xms256m", "-J-Xmx256m"]);
    // Loading classes must not start a cycle.
    jruby.arg("-J-XX:MetaspaceSize=256m");
    jruby.arg(planted_source("jruby.rb")).env("JAVACMD", jdk.path("bin/java"));
    Planted { function: "build_order", source: "jruby.rb", runtime: "hotspot" }.check(&mut jruby);
}

fn jruby(jdk: &Build) {
    check_jruby(jdk, &Build::named("jruby-9.4").path("usr/share/jruby/bin/jruby"));
}

/// Debian 12 has 9.3, which gives its methods other names. Debian's 9.4 does not run on JDK 8.
fn system_jruby(jdk: &Build) {
    check_jruby(jdk, "jruby");
}

/// Watches a copy of the JDK whose tables have other names for some fields, as a later one may.
fn check_misfit(jdk: &Build, renames: &[[&str; 2]], reason: &str) {
    let copy = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    stdout_of(Command::new("cp").args(["-a", "--link", &jdk.path(".")]).arg(copy.path()));
    let library = copy.path().join("lib/jvm/lib/server/libjvm.so");
    let mut bytes = fs::read(&library).unwrap();
    for rename in renames {
        let [old, new] = rename.map(|name| format!("{name}\0"));
        let at = memchr::memmem::find(&bytes, old.as_bytes()).unwrap();
        bytes[at..at + new.len()].copy_from_slice(new.as_bytes());
    }
    fs::remove_file(&library).unwrap();
    fs::write(&library, bytes).unwrap();

    let program = format!("{}/lib/jvm/bin/java", copy.path().display());
    let mut java = ready(&mut java_at(&program, "-XX:+UseG1GC -Xmx64m"));
    java.send_line("600");
    let recorder = Recorder::start(["--pid", &java.pid().to_string()]);
    let unseen = || Report::so_far(recorder.file()).other["unseen"].to_string();
    wait_until(reason, || unseen().contains(reason));
    assert!(unseen().contains(&format!("HotSpot {}", &jdk.name["openjdk-".len()..])));
    let report = recorder.stop().report;
    assert_ne!(report.other["verdict"], "clear");
    assert!(!report.sites[0].function.starts_with("Planted"), "{:#?}", report.sites[0]);
}

fn missing_field(jdk: &Build) {
    let renames = [["_scope_decode_offset", "_scope"]];
    check_misfit(jdk, &renames, "does not describe PcDesc::_scope_decode_offset");
}

fn misplaced_field(jdk: &Build) {
    let renames = [["_relocation_size", "_other"], ["_mutable_data_size", "_relocation_size"]];
    check_misfit(jdk, &renames, "describes its compiled methods in a way that is not known");
}
