//! A launched command is held across `exec`, and never for longer than gcprobe attends to it.

use std::process::Command;

use nix::sys::signal::Signal;
use procfs::process::Process;

use crate::support::*;

fn is_traced(pid: u32) -> bool {
    Process::new(pid as i32).unwrap().status().unwrap().tracerpid != 0
}

/// A shell that runs `then` after a line of input, with `churn` as `$0`. Also gives its pid.
fn waiting_shell(then: &str) -> (Recorder, u32) {
    let script = format!("echo $$; read line; {then}");
    let recorder = Recorder::start(["--exact", "--", "sh", "-c", &script, &workload("churn")]);
    let pid = wait_for("its pid", || recorder.gcprobe.stdout().trim().parse().ok());
    (recorder, pid)
}

#[test]
fn a_preloaded_allocator_is_seen_from_its_first_call() {
    let preload = format!("LD_PRELOAD={}", system_library("libjemalloc.so.2"));
    let run = record(&["--exact"], &["env", &preload, &workload("churn"), "2000"]);
    run.counted_functions().for_each(|function| run.assert_exact(function));
    assert_eq!(run.report.site("parse_token").runtime, "jemalloc");
    assert!(!run.report.other["notes"].to_string().contains("first moments"));
}

#[test]
fn a_program_behind_several_wrappers_is_seen_whole_however_it_is_linked() {
    for program in ["churn_gc", "churn_static", "churn_musl"].map(workload) {
        let command = ["nice", "taskset", "-c", "0", "sh", "-c", r#"exec "$0" 500"#, &program];
        let run = record(&["--exact"], &command);
        run.counted_functions().for_each(|function| run.assert_exact(function));
    }
}

#[test]
fn a_function_of_the_program_behind_a_wrapper_can_be_probed() {
    let run = record(&["--exact", "--probe=pool_get:size=arg1"], &["env", &workload("pool")]);
    run.assert_exact("add_node");
}

#[test]
fn a_wrapper_gets_its_signals_and_passes_on_its_status() {
    let script = r#"trap 'echo caught' USR1; kill -USR1 $$; kill -STOP $$; exit 7"#;
    let (mut recorder, pid) = waiting_shell(script);
    recorder.gcprobe.send_line("go");
    wait_until("its stop", || state_of(pid) == Some('T'));
    assert!(recorder.gcprobe.stdout().ends_with("caught\n"));
    stdout_of(Command::new("sh").args(["-c", &format!("kill -CONT {pid}")]));
    assert_eq!(recorder.gcprobe.wait().code(), Some(7));
}

#[test]
fn a_program_that_cannot_exec_is_left_free_for_a_debugger() {
    let recorder = Recorder::start(["--", "env", &workload("awkward")]);
    wait_until("its start", || recorder.gcprobe.stdout().contains("ready"));
    let pid = Report::so_far(recorder.file()).pids()[0];
    assert!(!is_traced(pid));
}

#[test]
fn a_wrapper_goes_on_when_gcprobe_is_stopped_suspended_or_killed() {
    for signal in [Signal::SIGSTOP, Signal::SIGTSTP, Signal::SIGKILL] {
        let (mut recorder, pid) = waiting_shell(r#"exec env "$0" 100"#);
        assert!(is_traced(pid));
        recorder.gcprobe.signal(signal);
        recorder.gcprobe.send_line("go");
        wait_until("the program's end", || account_in(&recorder.gcprobe.stdout()).is_object());
    }
}

#[test]
fn a_command_is_not_kept_from_starting_by_a_stop_of_gcprobe() {
    let program = workload("churn");
    let mut record = gcprobe();
    let running = Running::start(record.args(["record", "-o/dev/null", "--", &program, "100"]));
    let is_held = |pid| state_of(pid) == Some('t');
    let has_run = || account_in(&running.stdout()).is_object();
    wait_until("the hold", || children_of(running.pid()).into_iter().any(is_held) || has_run());
    running.signal(Signal::SIGSTOP);
    wait_until("the program's end", has_run);
}

#[test]
fn a_command_inherits_the_limit_on_open_files_that_gcprobe_was_given() {
    let mut limited = Command::new("prlimit");
    limited.args(["--nofile=20:2000", &gcprobe_path()]);
    let mut recorder = Recorder::start_as(limited, ["--", "sh", "-c", "ulimit -Sn; ulimit -Hn"]);
    assert_eq!(recorder.gcprobe.succeed(), "20\n2000\n");
}

#[test]
fn a_shell_that_runs_many_commands_is_let_go_and_misses_none_of_them() {
    let script = "for n in $(seq 100); do /bin/true & wait $!; done; echo done $n; read line";
    let (mut recorder, pid) = waiting_shell(script);
    recorder.gcprobe.send_line("go");
    wait_until("the commands", || recorder.gcprobe.stdout().ends_with("done 100\n"));
    assert!(!is_traced(pid));
}
