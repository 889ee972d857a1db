//! HotSpot as shipped, with no flag for our sake, against its own log and counters.

use std::{fs, path::Path, process::Command};

use nix::sys::signal::Signal;
use serde_json::Value;
use tempfile::NamedTempFile;

use crate::support::*;

/// Debian's has USDT notes, and conda-forge's has none.
#[derive(Clone, Copy, Debug)]
enum Jdk {
    Debian17,
    Conda21,
}

impl Jdk {
    /// `line` is the JVM's options, a class from tests/workloads/java, and its arguments.
    fn command(self, line: &str) -> Vec<String> {
        let java = match self {
            Self::Debian17 => "/usr/lib/jvm/java-17-openjdk-amd64/bin/java".into(),
            Self::Conda21 => concat!(env!("CARGO_TARGET_TMPDIR"), "/jdk21/bin/java").to_owned(),
        };
        assert!(Path::new(&java).exists(), "{java} is missing; `cargo xtask test` installs it");
        let out = format!("OUT={}", workload(""));
        stdout_of(Command::new("make").args(["-sC", WORKLOAD_SOURCES, "java", &out]));
        let classes = format!("{}:/usr/share/java/jna.jar", workload("java"));
        [&java, "-cp", &classes].into_iter().chain(line.split(' ')).map(String::from).collect()
    }

    fn start(self, line: &str) -> Running {
        let command = self.command(line);
        let mut java = Running::start(Command::new(&command[0]).args(&command[1..]));
        wait_until("the JVM to warm up", || java.stdout().contains("ready") || java.has_ended());
        java
    }

    /// Attaches to a workload that has warmed up, and watches it work.
    fn watch(self, line: &str, seconds: f64) -> Watched {
        let log = NamedTempFile::new().unwrap();
        let logging = format!("-Xlog:gc,gc+phases:file={}::filecount=0", log.path().display());
        let mut java = self.start(&format!("{logging} {line} serve {seconds}"));
        let unwatched = fs::read_to_string(&log).unwrap().len();
        let recorder = Recorder::start(["--pid", &java.pid().to_string()]);
        let before = fs::read_to_string(&log).unwrap().len();
        java.send_line("go");
        let truth =
            wait_for("its account", || Some(account_in(&java.stdout())).filter(Value::is_object));
        // Now, since a concurrent collector goes on after the capture has ended.
        let logged = fs::read_to_string(&log).unwrap();
        recorder.gcprobe.signal(Signal::SIGINT);
        let recording = recorder.finish();
        let pause = |line: &str| {
            let (_, words) = line.split_once(" Pause ")?;
            Some((
                words.to_lowercase(),
                words.strip_suffix("ms")?.rsplit(' ').next()?.parse().ok()?,
            ))
        };
        let pauses_ms = logged[before..].lines().filter_map(pause).collect();
        let at_most =
            fs::read_to_string(&log).unwrap()[unwatched..].lines().filter_map(pause).count();
        java.succeed();
        Watched { at_most, what: format!("{self:?} {line}"), recording, truth, pauses_ms }
    }
}

struct Watched {
    what: String,
    recording: Recording,
    truth: Value,
    /// The log's pauses, with what it says of each.
    pauses_ms: Vec<(String, f64)>,
    /// With those logged while gcprobe started and stopped, which it may or may not have seen.
    at_most: usize,
}

impl Watched {
    fn report(&self) -> &Report {
        &self.recording.report
    }

    fn assert_bytes(&self) {
        let typed = self.report().sites.iter().filter(|site| site.type_name.is_some());
        let bytes: u64 = typed.map(|site| site.bytes).sum();
        assert_near(&self.what, bytes as f64, self.truth["bytes"].as_f64().unwrap(), 0.1);
    }

    /// A concurrent cycle may straddle either end.
    fn assert_kinds(&self) {
        let (gc, what) = (&self.report().gc, &self.what);
        assert!(self.pauses_ms.len() >= 3, "{what}: too few pauses to tell");
        let seen: u64 = gc.kinds.values().sum();
        let at_the_edges = (self.at_most - self.pauses_ms.len()) as u64;
        assert!(
            seen.abs_diff(self.pauses_ms.len() as u64) <= 2 + at_the_edges,
            "{what}: {} {gc:?}",
            self.pauses_ms.len()
        );
        for (kind, &count) in &gc.kinds {
            let logged = self.pauses_ms.iter().filter(|(words, _)| words.starts_with(kind)).count();
            assert!(
                count.abs_diff(logged as u64) <= 1 + at_the_edges,
                "{what}: {logged} {kind}, {gc:?}"
            );
        }
    }

    fn assert_pauses(&self) {
        self.assert_pauses_with_extra(0.0);
    }

    /// `extra_ms` is how much longer than in the log each pause may be.
    fn assert_pauses_with_extra(&self, extra_ms: f64) {
        self.assert_kinds();
        let (gc, logged_ms) =
            (&self.report().gc, self.pauses_ms.iter().map(|(_, ms)| ms).sum::<f64>());
        assert_eq!((gc.collections, gc.accuracy), (gc.kinds.values().sum(), Accuracy::Exact));
        let seen_ms = gc.pause_ns.total as f64 / 1e6;
        let allowed_ms = 0.9 * logged_ms..=1.1 * logged_ms + extra_ms * gc.collections as f64;
        assert!(allowed_ms.contains(&seen_ms), "{}: {seen_ms}, logged {logged_ms}", self.what);
    }

    /// The first finding, which must be of that method.
    fn finding(&self, function: &str) -> &Finding {
        let first = self.report().findings.first();
        (first.filter(|finding| finding.function.as_deref() == Some(function)))
            .unwrap_or_else(|| panic!("{}: {:?}", self.what, self.report().verdicts()))
    }

    fn assert_buffer_is_blamed(&self) -> &Finding {
        let line = line_with("java/PollServer.java", "the culprit");
        let finding = self.finding("PollServer.newBuffer");
        let place = format!("(PollServer.java:{line}) < PollServer.readChannel");
        assert!(
            finding.summary.contains(&place) && finding.summary.contains("byte[]"),
            "{finding:?}"
        );
        assert!(chain(&finding.stack).contains("PollServer.main < JavaCalls::call"), "{finding:?}");
        finding
    }
}

#[test]
fn a_buffer_on_every_poll_is_blamed_by_method_line_and_type() {
    for jdk in [Jdk::Debian17, Jdk::Conda21] {
        for mode in ["-Xint", "-Xmixed"] {
            let watched = jdk.watch(&format!("{mode} -XX:+UseG1GC -Xmx64m PollServer"), 2.5);
            let culprit = &watched.assert_buffer_is_blamed().stack[0];
            assert_eq!(culprit.inlined, mode == "-Xmixed", "{}", watched.what);
            watched.assert_pauses();
            watched.assert_bytes();
            // Its small objects are a two-thousandth of the bytes, but often start a new buffer.
            let bytes = |method| watched.report().allocated_by(method).bytes;
            assert!(bytes("PollServer.pollSelector") * 30 < bytes("PollServer.newBuffer"));
        }
    }
}

#[test]
fn it_is_blamed_in_a_heap_so_large_that_collections_cost_little() {
    Jdk::Debian17.watch("-XX:+UseParallelGC -Xmx2g PollServer", 2.5).assert_buffer_is_blamed();
}

#[test]
fn humongous_buffers_are_named_as_the_cause() {
    let watched = Jdk::Debian17.watch("-XX:+UseG1GC -Xmx64m -Dbuffer=1000000 PollServer", 2.5);
    assert!(watched.assert_buffer_is_blamed().advice.contains("humongous"));
    assert!(watched.report().gc.causes.contains_key("G1 Humongous Allocation"));
    watched.assert_kinds();
    watched.assert_bytes();
}

#[test]
fn pauses_of_the_serial_and_parallel_collectors_match_the_log() {
    // Parallel's log leaves out some 80 µs of each collection, which shows in pauses this short.
    for (jdk, collector, extra_ms) in
        [(Jdk::Debian17, "Serial", 0.0), (Jdk::Conda21, "Parallel", 0.1)]
    {
        let watched = jdk.watch(&format!("-XX:+Use{collector}GC -Xmx128m PollServer"), 1.0);
        watched.assert_pauses_with_extra(extra_ms);
        let gc = &watched.report().gc;
        assert!(gc.causes["Allocation Failure"] >= gc.kinds["young"], "{gc:?}");
        // Stacks that a flooded ring cut short make a second site, which may be the larger.
        let sites =
            watched.report().sites.iter().filter(|it| it.function == "PollServer.newBuffer");
        let triggered: u64 = sites.map(|site| site.collections_triggered).sum();
        assert!(triggered * 2 > gc.collections, "{triggered} of {gc:?}");
    }
}

#[test]
fn a_cycle_of_zgc_is_one_collection_with_three_pauses() {
    for jdk in [Jdk::Debian17, Jdk::Conda21] {
        let watched = jdk.watch("-XX:+UseZGC -Xmx256m PollServer", 1.0);
        watched.assert_kinds();
        let gc = &watched.report().gc;
        assert_eq!((gc.collections, gc.kinds.len()), (gc.kinds["mark start"], 3), "{gc:?}");
    }
}

#[test]
fn three_sites_get_their_shares_and_types() {
    for (jdk, options) in [
        (Jdk::Debian17, "-Xint -XX:+UseG1GC"),
        (Jdk::Debian17, "-XX:+UseG1GC"),
        (Jdk::Conda21, "-XX:+UseSerialGC"),
        (Jdk::Conda21, "-XX:+UseG1GC -Dshuffled=true"),
    ] {
        let watched = jdk.watch(&format!("{options} -Xmx64m ThreeSites"), 2.5);
        watched.assert_bytes();
        let report = watched.report();
        // This figure counts hits, which is all that is asked here: a watchpoint that stayed on
        // would take nearly all of the time. The benchmark measures the real cost.
        assert!(report.other["overhead_share"].as_f64().unwrap() < 0.05, "{}", watched.what);
        let total: u64 = report.sites.iter().map(|site| site.bytes).sum();
        for (method, class, truth) in [
            ("half", "byte[]", 0.5),
            ("quarter", "java.lang.String[]", 0.25),
            ("otherQuarter", "ThreeSites$Row", 0.25),
        ] {
            let function = format!("ThreeSites.{method}");
            let sum = report.allocated_by(&function);
            let share = sum.bytes as f64 / total as f64;
            assert!((share - truth).abs() <= 0.05, "{}: {method} has {share}", watched.what);
            assert_eq!(report.site(&function).type_name.as_deref(), Some(class));
            assert_ne!(sum.accuracy, Accuracy::Exact);
        }
        let cpu = watched.recording.report_with(&["--metric=cpu", "--group-by=function"]);
        let groups = cpu.other["groups"].as_array().unwrap();
        let ns = |figures: &Value| figures["cpu_ns"].as_f64().unwrap();
        let share_under = |name: &str| {
            let group = groups.iter().find(|group| group["name"] == name);
            group.map_or(0.0, |group| ns(&group["total"])) / ns(&cpu.other["totals"])
        };
        let shares = ["ThreeSites.main", "(unreadable Java frame)"].map(share_under);
        assert!(shares[0] > 0.5 && shares[1] < 0.15, "{}: {shares:?}", watched.what);
    }
}

#[test]
fn rare_large_objects_lead_and_brief_threads_get_no_whole_buffer() {
    let watched = Jdk::Debian17.watch("-XX:+UseG1GC -Xmx256m Uneven", 2.5);
    let sites = || watched.report().sites.iter();
    let share = |function: &str| {
        let own: u64 = sites().filter(|it| it.function == function).map(|it| it.bytes).sum();
        own as f64 / sites().map(|site| site.bytes).sum::<u64>() as f64
    };
    let shares = ["Uneven.body", "Uneven.header", "Uneven.task"].map(share);
    assert!(shares[0] > shares[1] && shares[1] > 0.05 && shares[2] < 0.01, "{shares:?}");
}

#[test]
fn system_gc_is_found_where_it_hardly_pauses() {
    let watched = Jdk::Conda21.watch("-XX:+UseZGC -XX:+ZGenerational -Xmx256m Tidy", 2.0);
    assert!(watched.finding("Tidy.cleanUp").advice.contains("System.gc()"));
    let calls = watched.truth["steps"].as_f64().unwrap();
    assert_near("collections", watched.report().gc.collections as f64, calls, 0.1);
}

#[test]
fn system_gc_in_a_loop_is_blamed_on_its_caller() {
    // This collector runs a young and a full collection in one stop.
    let watched = Jdk::Debian17.watch("-XX:+UseParallelGC Tidy", 2.0);
    let finding = watched.finding("Tidy.cleanUp");
    assert!(finding.advice.contains("System.gc()"), "{finding:?}");
    watched.assert_pauses();
}

#[test]
fn a_lookup_through_jna_on_every_call_names_the_java_method() {
    let watched = Jdk::Debian17.watch("-XX:+UseG1GC NativeCalls", 3.0);
    let finding = watched.finding("NativeCalls.readOption");
    assert_eq!(finding.kind, "lookup-storm");
    assert!(finding.summary.contains("opterr"), "{finding:?}");
    let stack = chain(&watched.report().lookup("dlsym", "NativeCalls.readOption").stack);
    assert!(
        stack.contains("Java_com_sun_jna_Native_findSymbol < com.sun.jna.Native.findSymbol"),
        "{stack}"
    );
}

#[test]
fn a_launched_jvm_is_followed_from_its_start() {
    let command = Jdk::Debian17.command("-XX:+UseG1GC -Xmx64m PollServer 200000");
    let recording = record(&[], &Vec::from_iter(command.iter().map(String::as_str)));
    let first = &recording.report.sites[0];
    assert_eq!(
        (&*first.function, first.type_name.as_deref()),
        ("PollServer.newBuffer", Some("byte[]"))
    );
    let bytes = recording.report.allocated_by(&first.function).bytes;
    assert_near("bytes", bytes as f64, recording.truth("bytes"), 0.25);
}

#[test]
fn it_survives_repeated_attaching_while_classes_are_unloaded_and_code_is_replaced() {
    for jdk in [Jdk::Debian17, Jdk::Conda21] {
        let mut java = jdk.start("-XX:+UseG1GC -Xmx64m Plugins");
        let pid = java.pid().to_string();
        for round in 0..4 {
            let mode = if round % 2 == 0 { "--budget=2%" } else { "--exact" };
            let report = Recorder::start(["--pid", &pid, "--duration=600ms", mode]).finish().report;
            let stack = chain(&report.site("Plugins$Plugin.applyAsInt").stack);
            assert!(stack.contains("applyAsInt < Plugins.use < Plugins.main"), "{stack}");
        }
        java.send_line("stop");
        assert!(account_in(&java.succeed())["unloaded"].as_u64().unwrap() >= 10);
    }
}

#[test]
fn its_count_of_collections_agrees_with_the_markers() {
    use Jdk::*;
    for (jdk, collector) in [
        (Debian17, "Parallel"),
        (Conda21, "Parallel"),
        (Debian17, "G1"),
        (Conda21, "G1"),
        (Debian17, "Z"),
        (Conda21, "Z"),
        (Conda21, "Serial"),
    ] {
        // Humongous buffers start G1's concurrent cycles, and fill the others' old generation.
        let options = format!("-XX:+Use{collector}GC -Xmx32m -Dbuffer=3000000 -Xlog:gc,gc+phases");
        let java = jdk.start(&format!("{options} PollServer serve 0"));
        let counted = own_collections(&java);
        let is_collection = |line: &&str| {
            let is_further = line.contains("Mark End") || line.contains("Relocate");
            line.contains(" Pause ") && line.ends_with("ms") && !is_further
        };
        let logged = java.stdout().lines().filter(is_collection).count() as u64;
        let agrees = counted.is_some_and(|counted| counted.abs_diff(logged) <= 1);
        assert!(logged > 10 && agrees, "{jdk:?} {collector}: {counted:?}, logged {logged}");
    }
}
