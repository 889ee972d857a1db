//! `record`'s files, pipes and signals, and reports on real captures.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::Command,
};

use nix::sys::signal::Signal;
use serde_json::Value;
use tempfile::TempDir;

use crate::{reports::outcome, support::*};

/// Records a command exactly, into `folder`.
fn recorded(folder: &TempDir, name: &str, arguments: &[&str]) -> PathBuf {
    let file = folder.path().join(name);
    let program = workload(name);
    stdout_of(
        gcprobe()
            .args(["record", "--exact", "-o"])
            .arg(&file)
            .args(["--", &program])
            .args(arguments),
    );
    file
}

fn calm_service() -> Running {
    Running::start(Command::new(workload("steady")).args(["60", "0"]))
}

/// The warnings of a report on a recording, once that has a tick.
fn warnings_on(file: &Path) -> Option<String> {
    let (code, warnings) = outcome(gcprobe().arg("report").arg(file));
    (code == 0).then_some(warnings)
}

fn recorder_with_a_tick(service: &Running) -> Recorder {
    let recorder = Recorder::start(["--pid", &service.pid().to_string()]);
    wait_for("a tick", || warnings_on(&recorder.file()));
    recorder
}

#[test]
fn a_diff_puts_the_cured_function_first_and_fails_its_return() {
    let folder = TempDir::new().unwrap();
    let [storm, cured] =
        ["poll_storm", "poll_storm_cured"].map(|name| recorded(&folder, name, &["1"]));
    let diff = stdout_of(
        gcprobe().args(["diff", "--format=json", "--fail-over=10%"]).args([&storm, &cured]),
    );
    let first = &serde_json::from_str::<Value>(&diff).unwrap()["rows"][0];
    assert_eq!(first["name"], "new_buffer");
    assert!(first["growth"].as_f64().unwrap() < -0.99, "{first}");
    assert_eq!(outcome(gcprobe().args(["diff", "--fail-over=10%"]).args([&cured, &storm])).0, 3);
}

#[test]
fn real_lines_are_right_under_recursion_and_inlining_and_odd_names_stay_text() {
    let folder = TempDir::new().unwrap();
    let file = recorded(&folder, "odd_lines", &[]);
    let calls_at = |function: &str, source: &str| {
        let listing = stdout_of(gcprobe().arg("annotate").arg(&file).arg(function));
        let line = listing.lines().find(|line| line.ends_with(source)).expect(&listing);
        line.split("KiB").last().unwrap().split_whitespace().next().unwrap().to_string()
    };
    assert_eq!(calls_at("grow", "sink = malloc(1000);"), "8");
    assert_eq!(calls_at("descend", "grow();"), "8");
    assert_eq!(calls_at("descend", "descend(depth - 1);"), "7");

    let report = Report::on(&file, &[]);
    let odd_file = report.site("oddly_placed").stack[0].file.as_ref().unwrap();
    assert!(odd_file.ends_with("=<b>\"a\",b;\n\x1b[2J\u{fffd}.c"), "{odd_file:?}");
    for format in ["text", "csv", "folded", "svg", "html"] {
        let options = ["--group-by=line", "--format", format];
        let document = stdout_of(gcprobe().arg("report").arg(&file).args(options));
        assert!(
            document.contains("\\n\\u{1b}[2J\u{fffd}.c") && !document.contains('\x1b'),
            "{format}"
        );
    }
}

#[test]
fn a_signal_ends_the_recording_whole_and_leaves_the_service_running() {
    let mut service = calm_service();
    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        let mut recorder = recorder_with_a_tick(&service);
        recorder.gcprobe.signal(signal);
        recorder.gcprobe.succeed();
        assert!(recorder.gcprobe.stderr().contains("; watched "));
        assert_eq!(warnings_on(&recorder.file()).unwrap(), "");
    }
    assert!(!service.has_ended());
}

#[test]
fn after_a_kill_the_recording_opens_with_a_warning() {
    let service = calm_service();
    let mut recorder = recorder_with_a_tick(&service);
    recorder.gcprobe.signal(Signal::SIGKILL);
    recorder.gcprobe.wait();
    assert!(warnings_on(&recorder.file()).unwrap().contains("cut off"));
    assert!(recorder.report(&[]).allocated_by("settled").calls > 0);
}

#[test]
fn a_failed_write_stops_the_capture_and_keeps_what_was_written() {
    let service = calm_service();
    let mut recorder = recorder_with_a_tick(&service);
    // Its stderr is a file too, and shorter than this.
    let limit = format!("--fsize={}", recorder.file().metadata().unwrap().len() + 10);
    stdout_of(Command::new("prlimit").args([&limit, "--pid", &recorder.gcprobe.pid().to_string()]));
    assert_eq!(recorder.gcprobe.wait().code(), Some(1));
    assert!(recorder.gcprobe.stderr().contains("the capture was stopped"));
    assert!(warnings_on(&recorder.file()).unwrap().contains("cut off"));
}

#[test]
fn a_pipe_shows_a_capture_live_and_its_closing_ends_it_quietly() {
    let service = calm_service();
    let script = r#"("$0" record --pid "$1" -o - 2>/dev/null; echo "ended with $?" >&2) | "$0" view -; read _"#;
    let terminal =
        Terminal::open(120, 40, &["sh", "-c", script, &gcprobe_path(), &service.pid().to_string()]);
    terminal.wait_for("settled");
    terminal.press("q");
    terminal.wait_for("ended with 0");
}

#[test]
fn the_file_is_checked_before_launching_and_belongs_to_whoever_ran_sudo() {
    const CALLER: u32 = 65534;
    take_turn();
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("recording");
    fs::write(&file, "precious").unwrap();
    let record = |options: &[&str]| {
        let mut record = gcprobe();
        record.env("SUDO_UID", CALLER.to_string()).env("SUDO_GID", CALLER.to_string());
        record.args(["record", "-o"]).arg(&file).args(options);
        record
    };
    let mut refused = Running::start(&mut record(&["--", "echo", "launched"]));
    assert!(!refused.wait().success() && refused.stderr().contains("--force"));
    assert_eq!(refused.stdout(), "");
    refusal_of(&mut record(&["--force", "/no/such/service"]));
    assert_eq!(fs::read_to_string(&file).unwrap(), "precious");

    let (code, _) = outcome(&mut record(&["--force", "--", "sh", "-c", "exit 7"]));
    let written = file.metadata().unwrap();
    assert_eq!((code, written.uid(), written.gid()), (7, CALLER, CALLER));
    assert!(
        refusal_of(gcprobe().args(["record", "-o", "-", "--", "true"])).contains("name a file")
    );
}
