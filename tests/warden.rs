//! What the process that owns the probes guards against: debuggers, being stopped, slow links,
//! CPU quotas and crowds.

use std::{fs, path::Path, process::Command, time::Instant};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tempfile::TempDir;

use crate::support::*;

fn attach(links: &str, pid: u32, options: &[&str]) -> Recorder {
    let mut gcprobe = gcprobe();
    gcprobe.env("GCPROBE_LINKS", links);
    Recorder::start_as(gcprobe, [options, &["--pid", &pid.to_string()]].concat())
}

fn debug(service: &Obedient) -> Running {
    let mut gdb = Command::new("gdb");
    Running::start(gdb.env_remove("DEBUGINFOD_URLS").args([
        "-nx",
        "-q",
        "-p",
        &service.pid().to_string(),
    ]))
}

fn warden_of(recorder: &Recorder) -> Pid {
    Pid::from_raw(children_of(recorder.gcprobe.pid())[0] as i32)
}

#[test]
fn a_debugger_that_outlasts_the_capture_leaves_no_breakpoint() {
    for links in LINKS {
        let mut service = Obedient::start();
        let recorder = attach(links, service.pid(), &[]);
        let mut gdb = debug(&service);
        wait_until("the probes to give way", || breakpoints_in(service.pid()) == 0);
        gdb.send_line("set breakpoint always-inserted on\nbreak *malloc\nbreak malloc");
        wait_until("gdb's breakpoint", || breakpoints_in(service.pid()) > 0);
        let report = recorder.stop().report;
        report.assert_notes("debugger");
        assert_eq!(report.other["verdict"], "unseen");
        gdb.send_line("detach");
        gdb.succeed();
        assert_eq!(breakpoints_in(service.pid()), 0);
        service.obey("work");
    }
}

#[test]
fn probes_stay_out_while_a_debugger_is_attached_and_come_back_after_it() {
    let mut service = Obedient::start();
    let mut gdb = debug(&service);
    wait_until("gdb's prompt", || gdb.stdout().contains("(gdb)"));
    let recorder = service.attach(&["--exact"]);
    assert_eq!(breakpoints_in(service.pid()), 0);
    gdb.succeed();
    wait_until_probed(service.pid(), "malloc");
    service.obey("work");
    assert_eq!(recorder.stop().report.allocated_by("handle_request").calls, WORK_CALLS);
}

#[test]
fn a_warden_that_is_stopped_inside_a_window_still_closes_it() {
    for links in LINKS {
        let service = start_churn("1e12");
        let (malloc, recorder) = (Malloc::of(service.pid()), attach(links, service.pid(), &[]));
        let warden = warden_of(&recorder);
        for is_gcprobe_stopped in [false, false, true] {
            // A window is too short to be caught by a poll that sleeps.
            let began = Instant::now();
            while !malloc.is_probed() {
                assert!(began.elapsed().as_secs() < 30, "no window opened");
            }
            kill(warden, Signal::SIGSTOP).unwrap();
            if is_gcprobe_stopped {
                recorder.gcprobe.signal(Signal::SIGSTOP);
            }
            wait_until("the window to close", || !malloc.is_probed());
        }
        recorder.gcprobe.signal(Signal::SIGCONT);
        recorder.stop();
    }
}

#[test]
fn perf_links_name_a_lookup_storm_and_a_hot_loop_and_leave_no_definition() {
    let perf = [("GCPROBE_LINKS", "perf")];
    let run =
        record_with(&perf, &[], &[&workload("lookup_storm"), &workload("libnatives.so"), "3"]);
    assert_eq!(run.report.verdicts()[0], "lookup-storm: find_caller");
    let service = start_churn("1e12");
    let recorder = attach("perf", service.pid(), &[]);
    wait_until("a finding", || !Report::so_far(recorder.file()).findings.is_empty());
    assert_eq!(recorder.stop().report.verdicts()[0], "allocation-storm: parse_token");
    assert_eq!(definitions(), 0);
}

#[test]
fn what_a_killed_capture_leaves_in_tracefs_probes_nothing_and_goes_at_the_next_start() {
    let mut service = Obedient::start();
    let mut recorder = attach("perf", service.pid(), &[]);
    let (warden, left) = (warden_of(&recorder), definitions());
    assert!(left > 0);
    recorder.gcprobe.signal(Signal::SIGSTOP);
    kill(warden, Signal::SIGKILL).unwrap();
    wait_until("the warden's end", || children_of(recorder.gcprobe.pid()).is_empty());
    recorder.gcprobe.signal(Signal::SIGKILL);
    recorder.gcprobe.wait();
    wait_until("the probes to go", || breakpoints_in(service.pid()) == 0);
    service.obey("work");
    // Another thread of the warden may still be closing its links.
    wait_until("a start to clear them away", || {
        attach("perf", service.pid(), &[]).stop();
        definitions() == 0
    });
}

#[test]
fn under_a_cpu_quota_the_budget_is_a_share_of_that() {
    let service = start_churn("1e12");
    let (folder, file, quota) = match Path::new("/sys/fs/cgroup/cpu/tasks").exists() {
        true => ("/sys/fs/cgroup/cpu", "cpu.cfs_quota_us", "10000"),
        false => ("/sys/fs/cgroup", "cpu.max", "10000 100000"),
    };
    let cgroup = TempDir::with_prefix_in("gcprobe-test-", folder).unwrap().keep();
    fs::write(cgroup.join(file), quota).expect("the cpu controller must be enabled");
    fs::write(cgroup.join("cgroup.procs"), service.pid().to_string()).unwrap();
    let run = attach("", service.pid(), &["--budget=5%", "-d3s"]).finish();
    drop(service);
    wait_until("the cgroup to be empty", || fs::remove_dir(&cgroup).is_ok());
    // Of one core. The budget allows it 0.5%, and without the quota ten times that.
    let overhead = run.report.other["overhead_share"].as_f64().unwrap();
    assert!(overhead < 0.015, "{overhead}");
}

#[test]
fn among_500_workers_few_stay_probed_and_all_are_reported() {
    for links in LINKS {
        let service = Running::start(Command::new(workload("workers")).args(["500", "1", "60"]));
        wait_until("the workers", || children_of(service.pid()).len() == 500);
        let recorder = attach(links, service.pid(), &[]);
        wait_until("figures", || Report::so_far(recorder.file()).duration_s > 1.0);
        let sample = children_of(service.pid()).into_iter().step_by(10);
        assert!(sample.filter(|&pid| Malloc::of(pid).is_probed()).count() < 10);
        let report = recorder.stop().report;
        assert_eq!(report.pids().len(), 501);
        assert_ne!(report.allocated_by("handle").accuracy, Accuracy::Exact);
        report.assert_notes("too many processes");
    }
}
