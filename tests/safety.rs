//! However a capture ends, the target runs on as before and nothing of ours is left.

use std::{fs, process::Command, thread, time::Instant};

use nix::sys::signal::{SigHandler, Signal, signal};
use procfs::process::Process;
use tempfile::TempDir;

use crate::support::*;

const WAVES: u64 = 50;
const AT_ONCE: u64 = 4;

fn is_running(pid: u32) -> bool {
    Process::new(pid as i32).and_then(|process| process.stat()).is_ok_and(|stat| stat.state != 'Z')
}

/// The ids of the eBPF programs that a process holds.
fn programs_of(pid: u32) -> Vec<u32> {
    let descriptors = fs::read_dir(format!("/proc/{pid}/fdinfo")).into_iter().flatten().flatten();
    let texts: String = descriptors.filter_map(|one| fs::read_to_string(one.path()).ok()).collect();
    texts.lines().filter_map(|line| line.strip_prefix("prog_id:")?.trim().parse().ok()).collect()
}

fn attach(pid: u32, mode: &str, folder: &TempDir) -> Running {
    let mut command = gcprobe();
    command.args(["record", mode, "-o", "/dev/null", "--pid", &pid.to_string()]);
    Running::start(command.current_dir(folder).env("TMPDIR", folder.path()))
}

#[test]
fn two_hundred_captures_that_end_at_random_moments_leave_no_trace() {
    // As a script's background job we would pass SIGINT on as ignored, and an early one be lost.
    // SAFETY: the default action runs no code of ours.
    unsafe { signal(Signal::SIGINT, SigHandler::SigDfl) }.unwrap();
    let mut target = Running::start(&mut Command::new(workload("self_check")));
    wait_until("its first result", || target.stdout().contains("ready"));
    let (pid, folder) = (target.pid(), TempDir::new().unwrap());
    let mut random = fastrand::Rng::with_seed(6);
    let mut ended_while_probed = 0;
    let mut attaching_took = None;
    for wave in 0..WAVES {
        let modes = ["--budget=2%", "--budget=20%", "--exact", "--leaks"];
        let began = Instant::now();
        let mut captures: Vec<_> =
            (0..AT_ONCE).map(|_| attach(pid, modes[random.usize(..4)], &folder)).collect();
        // Every other wave is cut short somewhere in its start, and the rest once probes are in.
        if wave % 2 == 0 {
            wait_until("the first probe", || breakpoints_in(pid) > 0);
            attaching_took = Some(began.elapsed());
        }
        let (mut wardens, mut programs) = (Vec::new(), Vec::new());
        for capture in &captures {
            thread::sleep(attaching_took.unwrap().mul_f64(random.f64() / 2.0));
            wardens.extend(children_of(capture.pid()));
            programs.extend(programs_of(capture.pid()));
            ended_while_probed += u64::from(breakpoints_in(pid) > 0);
            capture.signal([Signal::SIGKILL, Signal::SIGINT][random.usize(..2)]);
        }
        for capture in &mut captures {
            assert!(capture.wait().code().is_none_or(|code| code == 0), "{}", capture.stderr());
        }
        wait_until("the wardens to end", || !wardens.iter().any(|&warden| is_running(warden)));
        wait_until("the probes to go", || breakpoints_in(pid) == 0);
        wait_until("the programs to go", || {
            !aya::programs::loaded_programs().flatten().any(|one| programs.contains(&one.id()))
        });
        let threads = Process::new(pid as i32).unwrap().tasks().unwrap();
        assert!(threads.flatten().all(|thread| !"TtZ".contains(thread.stat().unwrap().state)));
    }
    assert!(ended_while_probed >= WAVES * AT_ONCE / 4, "{ended_while_probed}");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
    let account = account_in(&target.succeed());
    assert!(account["wrong"] == 0 && account["results"].as_u64() > Some(1000), "{account}");
}
