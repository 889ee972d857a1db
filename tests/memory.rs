//! Live bytes, the account of the RSS and findings on growth, all in the default mode.

use std::{io::Read, os::unix::process::CommandExt, process::Command};

use serde_json::Value;
use tempfile::TempDir;

use crate::support::*;

const HOT: [&str; 2] = ["scan_line", "hold_request"];

fn launch(program: &str, mode: &str) -> Recorder {
    Recorder::start(["--", &workload(program), mode])
}

fn attach(process: &Running) -> Recorder {
    Recorder::start(["--pid", &process.pid().to_string()])
}

fn blames(report: &Report, function: &str) -> bool {
    leaks(report).any(|finding| finding.function.as_deref() == Some(function))
}

fn live(report: &Report, function: &str) -> f64 {
    report.allocated_by(function).live_bytes as f64
}

fn part<'a>(report: &'a Report, name: &str) -> &'a Value {
    &report.other["processes"][0]["memory"]["parts"][name]
}

/// The functions together, since so short a capture leaves their shares to chance.
#[track_caller]
fn assert_kept(run: &Recording, functions: &[&str], factor: f64) {
    let truth: f64 = functions.iter().map(|it| run.truth(&format!("kept/{it}"))).sum();
    let seen: f64 = functions.iter().map(|it| live(&run.report, it)).sum();
    assert!((1.0 / factor..factor).contains(&(seen / truth)), "{truth}: {:#?}", run.report.sites);
    let hot: f64 = HOT.iter().map(|it| live(&run.report, it)).sum();
    assert!(hot < truth / 2.0, "{truth}: {:#?}", run.report.sites);
}

#[test]
fn leaks_are_named_among_garbage_of_their_size_in_every_format() {
    let (recorder, keepers) = (launch("hoard", "small"), ["log_visit", "add_member"]);
    let report = report_once(&recorder, "both leaks", |it| keepers.iter().all(|f| blames(it, f)));
    assert!(HOT.iter().all(|function| !blames(&report, function)), "{:#?}", report.findings);
    let file = recorder.file();
    let run = recorder.finish();
    assert_kept(&run, &keepers, 1.6);
    assert_eq!(run.report.site("log_visit").live_accuracy, Some(Accuracy::Estimate));
    assert_eq!(run.report.other["processes"][0]["memory"]["grew_most"], "in_use");
    let kept = run.truth("kept/log_visit") + run.truth("kept/add_member");
    assert_near("in use", part(&run.report, "in_use")["bytes"].as_f64().unwrap(), kept, 0.5);

    for format in ["text", "html"] {
        let page = stdout_of(gcprobe().args(["report", "-o", "-", "--format", format]).arg(&file));
        let (before, after) = page.split_once("and still there").unwrap();
        assert!(before.contains("blocks in use") && after.contains("log_visit"), "{page}");
    }
    let (profile, mut bytes) = (file.with_extension("pprof"), Vec::new());
    stdout_of(gcprobe().arg("report").arg(&file).arg("-o").arg(&profile));
    flate2::read::GzDecoder::new(std::fs::File::open(profile).unwrap())
        .read_to_end(&mut bytes)
        .unwrap();
    assert!(String::from_utf8_lossy(&bytes).contains("inuse_space"));
}

#[test]
fn objects_that_outlive_collections_are_laid_on_their_site() {
    let recorder = launch("hoard_boehm", "small");
    report_once(&recorder, "live bytes", |it| it.duration_s > 5.0 && live(it, "log_visit") > 0.0);
    assert_kept(&recorder.finish(), &["log_visit"], 4.0);
}

#[test]
fn rare_large_blocks_mappings_and_the_break_are_followed_behind_a_hot_malloc() {
    for (mode, keepers) in
        [("large", &["load_tile"][..]), ("mapped", &["map_segment", "extend_table"])]
    {
        let recorder = launch("hoard", mode);
        let is_known =
            |it: &Report| it.duration_s > 4.5 && keepers.iter().all(|f| live(it, f) > 0.0);
        report_once(&recorder, "live bytes", is_known);
        let run = recorder.finish();
        assert_kept(&run, keepers, 2.5);
        assert!(live(&run.report, "map_scratch") < live(&run.report, keepers[0]) / 2.0);
    }
}

#[test]
fn a_full_cache_is_no_leak_and_a_steady_process_has_blanks() {
    let mut service = ready(Command::new(workload("hoard")).arg("cache"));
    let recorder = attach(&service);
    wait_until("the cache to fill", || service.stdout().contains("full"));
    let full_s = Report::so_far(recorder.file()).duration_s;
    let is_settled =
        |it: &Report| it.duration_s > (full_s + 4.0).max(9.0) && leaks(it).count() == 0;
    report_once(&recorder, "a report without a leak", is_settled);
    recorder.stop();
    let steady = watch_pid(service.pid(), 2);
    assert_eq!(steady.site("scan_line").live_bytes, None);
    let kept = account_in(&service.succeed())["kept"]["fill_slot"].as_f64().unwrap();
    assert_near("in use", part(&steady, "in_use")["bytes"].as_f64().unwrap(), kept, 0.3);
}

#[test]
fn holes_that_are_never_filled_are_explained_as_fragmentation() {
    let recorder = launch("hoard", "holes");
    let report = report_once(&recorder, "a finding", |it| leaks(it).count() > 0);
    let finding = leaks(&report).next().unwrap();
    assert_eq!((&*finding.title, &finding.function), ("Heap fragmentation", &None));
    assert!(finding.advice.contains("MALLOC_MMAP_THRESHOLD_"), "{finding:?}");
    let bytes = |name| part(&report, name)["bytes"].as_f64().unwrap();
    assert!(bytes("free_held") > 4.0 * bytes("in_use"), "{:#?}", report.other["processes"]);
}

#[test]
fn native_memory_under_a_jvm_is_laid_on_the_java_method() {
    take_turn();
    let source = format!("{WORKLOAD_SOURCES}/java/Unclosed.java");
    let java =
        ready(Command::new("java").args(["-XX:+UseSerialGC", "-Xms1g", "-Xmn800m", &source]));
    let report = report_once(&attach(&java), "the leak", |it| blames(it, "Unclosed.readEntry"));
    assert!(live(&report, "Unclosed.checkEntry") < live(&report, "Unclosed.readEntry"));
}

#[test]
fn threads_that_are_never_joined_are_laid_on_their_starter() {
    let service = ready(&mut Command::new(workload("unjoined")));
    let report = report_once(&attach(&service), "the leak", |it| blames(it, "start_tone"));
    assert_eq!(report.findings[0].title, "Thread leak");
}

#[test]
fn objects_that_a_library_builds_on_many_stacks_are_laid_on_its_caller() {
    let script = format!("{WORKLOAD_SOURCES}/tls_clients.py");
    let service = ready(Command::new("/usr/bin/python3").arg(script));
    report_once(&attach(&service), "the leak", |it| blames(it, "poll_device"));
}

#[test]
fn a_set_that_grows_in_redis_is_named_among_its_churn() {
    take_turn();
    let folder = TempDir::new().unwrap();
    // One binary is both, by its name.
    let mut server = Command::new("redis-check-rdb");
    server.arg0("redis-server").current_dir(&folder);
    let server =
        Running::start(server.args(["--port", "0", "--unixsocket", "socket", "--save", ""]));
    wait_until("Redis to listen", || folder.path().join("socket").exists());
    let load = |arguments: &str| {
        let mut load = Command::new("redis-benchmark");
        Running::start(
            load.current_dir(&folder)
                .args(["-s", "socket", "-q", "-n", "1000000000"])
                .args(arguments.split(' ')),
        )
    };
    let _churn = load("-c 2 -P 8 -r 1000 set key:__rand_int__ value");
    let _growth = load("-c 1 -P 4 -r 1000000000 sadd visitors visitor:__rand_int__");
    let is_the_set = |finding: &Finding| chain(&finding.stack).contains("saddCommand");
    report_once(&attach(&server), "the set", |it| {
        leaks(it).next().is_some() && leaks(it).all(is_the_set)
    });
}
