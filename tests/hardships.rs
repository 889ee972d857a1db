//! Odd names, few descriptors, readers that don't read, and CPUs that come late: a capture carries
//! on, or stops with a clear error and a whole recording.

use std::{
    ffi::OsStr,
    fs::{self, File},
    io::{Read, Write},
    os::unix::{ffi::OsStrExt, fs::OpenOptionsExt},
    path::{Path, PathBuf},
    process::Command,
};

use nix::sys::{signal::Signal, stat::Mode};
use tempfile::TempDir;

use crate::support::*;

#[test]
fn a_name_path_and_command_line_that_are_not_utf8_are_carried_as_text() {
    let folder = TempDir::new().unwrap();
    let name = OsStr::from_bytes(b"caf\xe9) \xff");
    let path = install(workload("obedient"), folder.path().join(name).join(name));
    let mut service = Obedient::start_by(Command::new(&path).arg(name));
    let pid = format!("--pid={}", service.pid());
    for target in [pid.as_ref(), path.as_os_str()] {
        assert!(stdout_of(gcprobe().arg("probes").arg(target)).contains("malloc"));
        let recorder = Recorder::start(["--exact".as_ref(), target]);
        service.obey("work");
        let report = recorder.stop().report;
        assert_eq!(report.allocated_by("handle_request").calls, WORK_CALLS);
        let process = &report.other["processes"][0];
        assert!(process["threads"].to_string().contains("caf\u{fffd}) \u{fffd}"), "{process}");
    }
    let mut recorder = Recorder::start(["--exact".as_ref(), "--".as_ref(), path.as_os_str(), name]);
    recorder.gcprobe.send_line("work");
    assert_eq!(recorder.finish().report.allocated_by("handle_request").calls, WORK_CALLS);
}

fn with_files(limit: usize) -> Command {
    let mut limited = Command::new("prlimit");
    limited.args([format!("--nofile={limit}"), gcprobe_path()]);
    limited
}

#[test]
fn too_few_files_are_refused_and_few_leave_processes_out() {
    let mut service = Obedient::start();
    let pid = format!("--pid={}", service.pid());
    let said = refusal_of(with_files(20).args(["record", "-o/dev/null", &pid]));
    assert!(said.contains("limit on open files is 20") && said.contains("ulimit -n"), "{said}");
    let least = said.split("at least ").nth(1).and_then(|it| it.split('.').next()?.parse().ok());
    service.obey("fork 64");
    let recorder = Recorder::start_as(with_files(least.unwrap()), ["--exact", &pid]);
    service.obey("work");
    let report = recorder.stop().report;
    assert!(report.allocated_by("handle_request").calls >= WORK_CALLS);
    report.assert_notes("limit on open files leaves room for no more processes");
    assert!(report.other["unseen"].to_string().contains("ulimit -n"));
}

/// A pipe that is full, and that nobody reads.
struct Blocked {
    path: PathBuf,
    pipe: File,
    _folder: TempDir,
}

impl Blocked {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let path = folder.path().join("pipe");
        nix::unistd::mkfifo(&path, Mode::S_IRWXU).unwrap();
        let mut options = File::options();
        let mut pipe =
            options.read(true).write(true).custom_flags(libc::O_NONBLOCK).open(&path).unwrap();
        while pipe.write(&[b'\n'; libc::PIPE_BUF]).is_ok() {}
        Self { path, pipe, _folder: folder }
    }

    /// gcprobe, with a redirection such as `2>` to the pipe.
    fn gcprobe(&self, redirection: &str) -> Command {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!(r#"exec "$@" {redirection}"$0""#)]);
        shell.arg(&self.path).arg(gcprobe_path());
        shell
    }
}

#[track_caller]
fn assert_whole(recording: &Path) {
    let mut report = Running::start(gcprobe().arg("report").arg(recording).arg("--format=json"));
    let json: Report = serde_json::from_str(&report.succeed()).unwrap();
    assert_eq!(json.allocated_by("handle_request").calls, WORK_CALLS);
    assert_eq!(report.stderr(), "");
    assert!(!json.other["notes"].to_string().contains("cut"), "{}", json.other["notes"]);
}

#[test]
fn record_goes_on_and_ends_while_stderr_is_blocked() {
    let (mut service, blocked) = (Obedient::start(), Blocked::new());
    let pid = format!("--pid={}", service.pid());
    let recorder = Recorder::start_as(blocked.gcprobe("2>"), ["--exact", &pid]);
    service.obey("brood 1");
    wait_until("a note", || Report::so_far(recorder.file()).other["notes"][0].is_string());
    service.obey("work");
    assert_eq!(recorder.stop().report.allocated_by("handle_request").calls, WORK_CALLS);
}

#[test]
fn top_finishes_its_recording_while_stdout_is_blocked() {
    for is_read_in_the_end in [true, false] {
        let (mut service, mut blocked) = (Obedient::start(), Blocked::new());
        let recording = blocked.path.with_file_name("recording");
        let mut top = blocked.gcprobe(">");
        top.args(["top", "--exact", "--pid", &service.pid().to_string(), "-o"]).arg(&recording);
        let mut top = Running::start(&mut top);
        wait_until("the recording", || recording.metadata().is_ok_and(|file| file.len() > 0));
        service.obey("work");
        if is_read_in_the_end {
            service.0.succeed();
            let mut printed = Vec::new();
            wait_until("its end", || {
                let has_ended = top.has_ended();
                _ = blocked.pipe.read_to_end(&mut printed);
                has_ended
            });
            assert!(top.wait().success());
            assert!(String::from_utf8_lossy(&printed).contains("handle_request"));
        } else {
            top.signal(Signal::SIGTERM);
            assert_eq!(top.wait().code(), Some(1));
            assert!(top.stderr().contains("output is blocked"), "{}", top.stderr());
            assert_eq!(breakpoints_in(service.pid()), 0);
        }
        assert_whole(&recording);
    }
}

#[test]
fn a_signal_ends_a_recording_to_a_blocked_stdout() {
    let (service, blocked) = (Obedient::start(), Blocked::new());
    let mut record = blocked.gcprobe(">");
    let mut record =
        Running::start(record.args(["record", "-o-", &format!("-p{}", service.pid())]));
    wait_until_probed(service.pid(), "malloc");
    record.signal(Signal::SIGTERM);
    assert_eq!(record.wait().code(), Some(1));
    assert!(record.stderr().contains("output is blocked"), "{}", record.stderr());
    assert_eq!(breakpoints_in(service.pid()), 0);
}

/// gcprobe is shown a list of CPUs of the test's own, since taking one offline would upset the host.
#[test]
fn a_cpu_that_comes_online_is_sampled_and_its_forks_are_followed() {
    const ONLINE: &str = "/sys/devices/system/cpu/online";
    let allowed = procfs::process::Process::myself().unwrap().status().unwrap().cpus_allowed_list;
    let late = allowed.unwrap().last().unwrap().1;
    assert!(late > 0, "this test takes two CPUs");
    let mut pinned = Command::new("taskset");
    let mut service =
        Obedient::start_by(pinned.args(["-c", &late.to_string(), &workload("obedient")]));
    let list = tempfile::NamedTempFile::new().unwrap();
    fs::write(&list, "0-0\n").unwrap();
    let mut shown = Command::new("unshare");
    shown.args(["--mount", "sh", "-c", &format!(r#"mount --bind "$0" {ONLINE} && exec "$@""#)]);
    shown.arg(list.path()).arg(gcprobe_path());
    let recorder = Recorder::start_as(shown, ["--exact", "--pid", &service.pid().to_string()]);
    service.obey("fork 1");
    // In place and in one write, so that gcprobe never reads half a list.
    let mut file = File::options().write(true).open(&list).unwrap();
    file.write_all(&fs::read(ONLINE).unwrap()).unwrap();
    wait_until("the first worker", || Report::so_far(recorder.file()).pids().len() == 2);
    service.obey("fork 1");
    wait_until("the second", || Report::so_far(recorder.file()).pids().len() == 3);
    service.0.send_line("storm");
    wait_until("a CPU sample", || {
        Report::so_far(recorder.file()).other["totals"]["cpu_ns"].as_u64() > Some(0)
    });
    recorder.stop().report.assert_notes("A CPU came online");
}
