//! `top` on real workloads.

use std::process::Command;

use nix::sys::signal::Signal;

use super::{gcprobe_with, is_stopped, pty::Pty};
use crate::support::*;

#[test]
fn a_storm_is_named_and_leads_to_its_line() {
    let mut service = Running::start(Command::new(workload("poll_storm")).args(["60", "4"]));
    let folder = tempfile::tempdir().unwrap();
    let recording = folder.path().join("recording");
    let mut top = gcprobe_with(&["top", "--pid", &service.pid().to_string(), "-o"]);
    let mut terminal = Pty::start(top.arg(&recording));
    terminal.wait_for(&["● live", "Nothing wrong found", "boehm"]);
    terminal.wait_for(&["GC thrash", "new_buffer (poll_storm.c:"]);
    terminal.press("\r");
    terminal.wait_for(&["› new_buffer", "GC_malloc_atomic(BUFFER_BYTES)"]);

    terminal.press("\x1a");
    terminal.wait_until("a stop", |terminal| is_stopped(terminal) && terminal.is_restored());
    terminal.signal(Signal::SIGCONT);
    terminal.press("5");
    terminal.wait_for(&["● live", "Triggered by", "new_buffer"]);

    terminal.press("q");
    assert!(terminal.wait_for_exit().success() && terminal.is_restored());
    terminal.wait_for(&["GC thrash", "recorded to"]);
    assert!(!service.has_ended());
    assert_eq!(Report::on(&recording, &[]).verdicts()[0], "gc-thrash: new_buffer");
}

#[test]
fn the_screen_outlives_a_launched_command_whose_status_is_passed_on() {
    take_turn();
    let script = "echo to stdout; echo to stderr >&2; exit 7";
    let mut terminal = Pty::start(&mut gcprobe_with(&["top", "--", "sh", "-c", script]));
    terminal.wait_for(&["■ ended"]);
    terminal.press("8");
    terminal.wait_for(&["Output of the command", "│ to stdout", "│ to stderr"]);
    terminal.press("q");
    assert_eq!(terminal.wait_for_exit().code(), Some(7));
}

#[test]
fn quitting_ends_a_launched_command() {
    take_turn();
    let script = "echo my pid is $$ now; exec sleep 600";
    let mut terminal = Pty::start(&mut gcprobe_with(&["top", "--", "sh", "-c", script]));
    terminal.wait_for(&["● live"]);
    terminal.press("8");
    terminal.wait_for(&["│ my pid is", " now"]);
    let text = terminal.text();
    let pid = text.split("│ my pid is ").nth(1).and_then(|rest| rest.split(' ').next()).unwrap();
    assert!(std::fs::exists(format!("/proc/{pid}")).unwrap());
    terminal.press("q");
    terminal.wait_for_exit();
    assert!(!std::fs::exists(format!("/proc/{pid}")).unwrap());
}

#[test]
fn without_a_target_one_is_picked_from_a_list() {
    let program = workload("poll_storm");
    let service = Running::start(Command::new(&program).args(["0", "600"]));
    let maps = format!("/proc/{}/maps", service.pid());
    wait_until("its libraries", || std::fs::read_to_string(&maps).unwrap().contains("libgc"));
    let mut terminal = Pty::start(&mut gcprobe_with(&["top"]));
    terminal.wait_for(&["Which process"]);
    // The pid with the user after it matches this process alone.
    terminal.press(&format!("/{} root boehm", service.pid()));
    terminal.wait_for(&[" 1 process ", &format!("{}  root", service.pid())]);
    terminal.press("\r");
    terminal.wait_for(&["● live", &format!("pid {}", service.pid())]);
    terminal.press("q");
    assert!(terminal.wait_for_exit().success() && terminal.is_restored());
}

#[test]
fn without_a_terminal_top_prints_summaries() {
    let [program, library] = ["lookup_storm", "libnatives.so"].map(workload);
    let mut top = Running::start(&mut gcprobe_with(&["top", "--", &program, &library, "60"]));
    wait_until("the finding", || top.stdout().contains("Lookup storm, since"));
    top.signal(Signal::SIGTERM);
    top.wait();
    let text = top.stdout();
    assert!(text.contains("  allocating ") && text.contains("gcprobe report:"), "{text}");
    assert!(text.contains("find_caller") && !text.contains('\x1b'), "{text}");
    assert!(refusal_of(&mut gcprobe_with(&["top"])).contains("name a target"));
}
