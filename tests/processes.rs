//! Threads, forks and execs.

use nix::sys::signal::Signal;

use crate::support::*;

fn family(shape: &str) -> Report {
    record(&["--exact"], &[&workload("family"), shape]).report
}

#[track_caller]
fn assert_all_seen(shape: &str) {
    let seen = family(shape).allocated_by("worker");
    assert_eq!((seen.calls, seen.bytes), (1000, 4_000_000), "{seen:?}");
}

#[test]
fn a_thread_is_followed() {
    assert_all_seen("thread");
}

#[test]
fn an_exec_is_followed() {
    assert_all_seen("exec");
}

#[test]
fn a_process_is_followed_past_the_end_of_its_main_thread() {
    assert_all_seen("leader-exit");
}

#[test]
fn a_fork_is_followed_and_its_missed_start_is_admitted() {
    let report = family("fork");
    let seen = report.allocated_by("worker");
    assert!((950..=1000).contains(&seen.calls), "{seen:?}");
    assert_ne!(seen.accuracy, Accuracy::Exact);
    report.assert_notes("first moments");
}

#[test]
fn each_of_64_workers_is_counted() {
    let mut service = Obedient::start();
    service.obey("fork 64");
    let recorder = service.attach(&["--exact"]);
    service.obey("work");
    let report = recorder.stop().report;
    let seen = report.allocated_by("handle_request");
    assert_eq!((seen.calls, seen.accuracy), (65 * WORK_CALLS, Accuracy::Exact));
    assert_eq!(report.pids().len(), 65);
}

#[test]
fn workers_share_one_budget() {
    let mut service = Obedient::start();
    let recorder = service.attach(&[]);
    service.obey("fork 64");
    let (worker, said) = (Malloc::of(children_of(service.pid())[32]), service.0.stdout());
    service.0.send_line("storm");
    // One worker's calls cost more than twice the budget. With a budget of its own it would be
    // probed for a third of the time, and with a 65th of it only until it is first found hot.
    let probed_share = worker.probed_share(|| service.0.stdout() != said);
    assert!(probed_share < 0.15, "{probed_share}");
    let run = recorder.stop();
    assert_eq!(run.report.pids().len(), 65);
    assert_ne!(run.report.site("flood").accuracy, Accuracy::Exact);
}

#[test]
fn short_lived_children_leave_their_parent_exact() {
    let mut service = Obedient::start();
    let recorder = service.attach(&["--exact"]);
    service.obey("brood 500");
    service.obey("work");
    let report = recorder.stop().report;
    assert_eq!(report.allocated_by("handle_request").calls, WORK_CALLS);
    assert_eq!(report.pids().len(), 501);
    report.assert_notes("missed");
}

#[test]
fn a_reused_pid_is_a_new_process() {
    let mut service = Obedient::start();
    service.obey("fork 1");
    let [worker] = children_of(service.pid())[..] else { panic!("not one worker") };
    let recorder = service.attach(&["--exact"]);
    service.obey("work");
    service.obey("reuse");
    assert_eq!(children_of(service.pid()), [worker]);
    // A child inherits breakpoints, so they don't show that it has links of its own.
    wait_until("the new worker's probes", || {
        Report::so_far(recorder.file()).other["notes"].to_string().contains("first moments")
    });
    service.obey("work");
    assert_eq!(recorder.stop().report.allocated_by("handle_request").calls, 4 * WORK_CALLS);
}

#[test]
fn a_stranger_that_gets_a_childs_pid_is_neither_probed_nor_read() {
    let (mut service, mut stranger) = (Obedient::start(), Obedient::start());
    let recorder = service.attach(&["--exact"]);
    recorder.gcprobe.signal(Signal::SIGSTOP);
    wait_until("gcprobe to stop", || state_of(recorder.gcprobe.pid()) == Some('T'));
    service.obey("fork 1");
    let [pid] = children_of(service.pid())[..] else { panic!("not one worker") };
    service.obey("retire");
    // /proc gives the start of a process in hundredths of a second.
    std::thread::sleep(std::time::Duration::from_millis(30));
    stranger.obey(&format!("claim {pid}"));
    recorder.gcprobe.signal(Signal::SIGCONT);
    wait_until("the child's entry", || Report::so_far(recorder.file()).pids().contains(&pid));
    assert_eq!(breakpoints_in(pid), 0);
    stranger.obey("work");
    service.obey("work");
    let report = recorder.stop().report;
    assert_eq!(report.allocated_by("handle_request").calls, WORK_CALLS);
    let processes = report.other["processes"].as_array().unwrap();
    let child = processes.iter().find(|process| process["pid"] == pid).unwrap();
    assert_eq!(child["rss_bytes"], 0, "{child}");
}

#[test]
fn by_default_short_lived_children_are_left_alone_and_a_lasting_one_is_probed() {
    let mut service = Obedient::start();
    let recorder = service.attach(&[]);
    service.obey("brood 500");
    service.obey("fork 1");
    let [worker] = children_of(service.pid())[..] else { panic!("not one worker") };
    wait_until("the worker", || Report::so_far(recorder.file()).pids().contains(&worker));
    let report = recorder.stop().report;
    assert!(report.pids().len() < 50, "{:?}", report.pids());
    report.assert_notes("were not probed, to keep them fast");
    assert!(report.other["unseen"].to_string().contains("short-lived processes"));
}

#[test]
fn a_child_that_waits_for_its_probes_keeps_the_capture_going_after_its_parent() {
    let script = r#"/bin/true; /bin/true; "$0" thread &"#;
    let report = record(&[], &["sh", "-c", script, &workload("family")]).report;
    assert!(report.allocated_by("worker").calls > 0);
}

#[test]
fn several_pids_are_traced_and_a_recording_named_as_a_page_says_so() {
    let services = [(); 3].map(|()| Obedient::start());
    let [first, second, third] = services.each_ref().map(|it| it.pid());
    let folder = tempfile::tempdir().unwrap();
    let mut record = gcprobe();
    record.args(["record", "-d", ".3s", "-o", "out.html", "--pid", &format!("{first},{second}")]);
    let mut record = Running::start(record.arg(format!("--pid={third}")).current_dir(&folder));
    record.succeed();
    let recording = folder.path().join("out.html");
    assert_eq!(Report::on(&recording, &[]).pids().len(), 3);
    let mut chosen = Report::on(&recording, &[&format!("--pid={first},{third}")]).pids();
    chosen.retain(|pid| [first, third].contains(pid));
    assert_eq!(chosen.len(), 2);

    let said = record.stderr();
    let (_, arguments) = said.rsplit_once(": gcprobe ").expect(&said);
    let script = format!("{} {arguments}", gcprobe_path());
    stdout_of(std::process::Command::new("sh").args(["-c", &script]).current_dir(&folder));
    let page = std::fs::read_to_string(folder.path().join("report-out.html")).unwrap();
    assert!(page.starts_with("<!doctype html>"));
}
