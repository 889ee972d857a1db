//! What every cell of the matrix must show.
//!
//! A cell's workload has one planted function that makes most of its garbage. It warms up and says
//! "ready". For each line of input it then works for that many seconds, and prints a line of JSON
//! about that time alone: `steps`, and the runtime's own `collections` and `bytes` where it has
//! them. It is idle otherwise, so that a capture around the work sees just what the account covers.

use std::{collections::BTreeMap, fs, path::Path, process::Command, thread};

use serde_json::{Value, json};

use crate::support::*;

const BUILDS: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/versions");
const CELLS: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/cells");
const WORK_SECONDS: &str = "3";

/// An installed build of a runtime.
pub struct Build {
    /// As in the manual: `python-3.13`.
    pub name: String,
}

impl Build {
    /// `name` may have `_` for each `-` and `.`, as a module's has. It also takes the turn.
    #[track_caller]
    pub fn named(name: &str) -> Self {
        take_turn();
        let as_module = |name: &str| name.replace(['-', '.'], "_");
        let folders = fs::read_dir(BUILDS).into_iter().flatten().flatten();
        let mut names = folders.filter_map(|folder| folder.file_name().into_string().ok());
        match names.find(|installed| as_module(installed) == as_module(name)) {
            Some(name) => Self { name },
            None => panic!("{name} is missing from {BUILDS}; `cargo xtask versions` installs it"),
        }
    }

    /// One of its files, such as `bin/python`.
    pub fn path(&self, file: &str) -> String {
        format!("{BUILDS}/{}/{file}", self.name)
    }
}

/// The path of a file in tests/workloads/planted.
pub fn planted_source(name: &str) -> String {
    format!("{WORKLOAD_SOURCES}/planted/{name}")
}

/// The function that a workload's garbage comes from.
pub struct Planted<'a> {
    /// As reports name it.
    pub function: &'a str,
    /// Its file in tests/workloads/planted, where the line that allocates says "the culprit".
    pub source: &'a str,
    /// Whose sites the account's `bytes` covers.
    pub runtime: &'a str,
}

impl Planted<'_> {
    /// Watches the workload work, and checks the report against its account, which is the `truth`.
    #[track_caller]
    pub fn check(&self, workload: &mut Command) -> Recording {
        let recording = watch_work(workload);
        let (report, truth) = (&recording.report, &recording.truth);
        self.assert_leads(report);
        if let Some(collections) = truth["collections"].as_u64() {
            assert_eq!(report.gc.collections, collections, "{:?}", report.gc);
            assert!(collections == 0 || report.gc.pause_ns.total > 0, "{:?}", report.gc);
        }
        if let Some(bytes) = truth["bytes"].as_f64() {
            let sites = report.sites.iter().filter(|site| site.runtime == self.runtime);
            assert_near("bytes", sites.map(|site| site.bytes as f64).sum(), bytes, 0.1);
        }
        recording
    }

    /// It has over 60% of all bytes, and its largest site is on the culprit's line.
    #[track_caller]
    pub fn assert_leads(&self, report: &Report) {
        let total: u64 = report.sites.iter().map(|site| site.bytes).sum();
        let share = report.allocated_by(self.function).bytes as f64 / total as f64;
        let largest = report.sites.iter().take(5).map(|site| (site.bytes, chain(&site.stack)));
        let (largest, notes) = (Vec::from_iter(largest), &report.other["notes"]);
        assert!(share > 0.6, "{} has {share} of {total}: {largest:#?}\n{notes}", self.function);

        let stack = &report.site(self.function).stack;
        let frame = stack.iter().find(|frame| frame.function.as_deref() == Some(self.function));
        let line = line_with(&format!("planted/{}", self.source), "the culprit");
        let is_there = |frame: &Frame| {
            frame.line == Some(line)
                && frame.file.as_ref().is_some_and(|file| file.ends_with(self.source))
        };
        assert!(frame.is_some_and(is_there), "not at {}:{line}: {frame:?}", self.source);
    }
}

/// Starts a workload, and records one spell of its work.
#[track_caller]
pub fn watch_work(workload: &mut Command) -> Recording {
    keep_for_benchmark(workload);
    let mut service = ready(workload);
    let recorder = Recorder::start(["--pid", &service.pid().to_string()]);
    service.send_line(WORK_SECONDS);
    let truth = wait_for("its account", || {
        assert!(!service.has_ended(), "{}{}", service.stdout(), service.stderr());
        Some(account_in(&service.stdout())).filter(Value::is_object)
    });
    let mut recording = recorder.stop();
    recording.truth = truth;
    recording
}

/// `cargo xtask bench versions` runs the same command, to measure what tracing costs it.
fn keep_for_benchmark(workload: &Command) {
    let words = [workload.get_program()].into_iter().chain(workload.get_args());
    let words = Vec::from_iter(words.map(|word| word.to_str()));
    let variables = workload.get_envs().filter_map(|(k, v)| Some((k.to_str()?, v?.to_str()?)));
    let cell = json!({
        "command": words,
        "variables": BTreeMap::from_iter(variables),
        "folder": workload.get_current_dir(),
    });
    fs::create_dir_all(CELLS).unwrap();
    fs::write(Path::new(CELLS).join(thread::current().name().unwrap()), cell.to_string()).unwrap();
}
