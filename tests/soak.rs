//! Random rounds of attach, stop, kill and exec. `cargo xtask soak` runs thousands.
//!
//! Each round has a target of its own, and its number as its seed.

use std::{
    env,
    process::Command,
    sync::atomic::{AtomicBool, AtomicU64, Ordering},
    thread,
    time::Duration,
};

use nix::sys::signal::{SigHandler, Signal, signal};
use rustix::process::{Pid, PidfdFlags, pidfd_open, pidfd_send_signal};
use tempfile::TempDir;

use crate::support::*;

const AT_ONCE: usize = 6;
const MODES: [&str; 4] = ["--budget=1%", "--budget=20%", "--exact", "--leaks"];

struct Round<'a> {
    random: fastrand::Rng,
    target: Running,
    /// The line that the target answers with when it is not traced, and how often it is due.
    answer: &'a str,
    answers: usize,
    gcprobe: Running,
    /// With its pid. It is not looked for in a capture that is cut short while it starts.
    warden: Option<(std::os::fd::OwnedFd, u32)>,
}

impl<'a> Round<'a> {
    fn start(seed: u64, program: &str, answer: &'a str, folder: &TempDir) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let target = Running::start(&mut Command::new(program));
        wait_until("the target's start", || !target.stdout().is_empty());
        let file = folder.path().join("recording");
        let mut record = gcprobe();
        record.env("GCPROBE_LINKS", LINKS[seed as usize % LINKS.len()]);
        record.args(["record", MODES[random.usize(..MODES.len())], "-o"]).arg(&file);
        let mut gcprobe = Running::start(record.arg(format!("--pid={}", target.pid())));
        let mut warden = None;
        if random.u8(..4) == 0 {
            thread::sleep(Duration::from_millis(random.u64(..800)));
        } else {
            wait_until("the capture", || {
                assert!(!gcprobe.has_ended(), "{}", gcprobe.stderr());
                file.metadata().is_ok_and(|file| file.len() > 0)
            });
            let pid = children_of(gcprobe.pid())[0];
            let held = pidfd_open(Pid::from_raw(pid as i32).unwrap(), PidfdFlags::empty());
            warden = Some((held.unwrap(), pid));
        }
        Self { random, target, answer, answers: 1, gcprobe, warden }
    }

    fn signal_warden(&self, signal: rustix::process::Signal) {
        self.warden.iter().for_each(|(warden, _)| _ = pidfd_send_signal(warden, signal));
    }

    fn ask(&mut self, order: &str) {
        self.target.send_line(order);
        self.answers += 1;
        wait_until(order, || {
            assert!(!self.target.has_ended(), "the target ended at {order}");
            self.target.stdout().lines().count() >= self.answers
        });
    }

    fn disturb(&mut self) {
        match self.random.u8(..9) {
            0 | 1 => self.ask("exec"),
            2 => self.ask("fork"),
            3 => self.gcprobe.signal(Signal::SIGSTOP),
            4 => self.gcprobe.signal(Signal::SIGTSTP),
            5 => self.gcprobe.signal(Signal::SIGCONT),
            6 => self.signal_warden(rustix::process::Signal::STOP),
            7 => {
                self.target.signal(Signal::SIGSTOP);
                self.linger();
                self.target.signal(Signal::SIGCONT);
            }
            _ => self.ask("work"),
        }
        self.linger();
    }

    fn linger(&mut self) {
        thread::sleep(Duration::from_millis(self.random.u64(..60)));
    }

    /// Ends the capture in one of six ways, and checks what is left.
    fn finish(mut self) {
        let way = self.random.u8(..6);
        let (kills_warden, ends_target) = (matches!(way, 2 | 3) && self.warden.is_some(), way > 3);
        if kills_warden {
            self.signal_warden(rustix::process::Signal::KILL);
        }
        match way {
            0 | 2 => self.gcprobe.signal(Signal::SIGINT),
            1 | 3 => self.gcprobe.signal(Signal::SIGKILL),
            4 => self.target.signal(Signal::SIGKILL),
            _ => _ = self.target.succeed(),
        }
        wait_until("gcprobe's end", || {
            self.gcprobe.has_ended() || {
                self.gcprobe.signal(Signal::SIGCONT);
                false
            }
        });
        // It may fail for want of its warden, or of a target that changed before it had begun.
        let (code, said) = (self.gcprobe.wait().code(), self.gcprobe.stderr());
        let may_fail = kills_warden || (self.warden.is_none() && said.contains("ended"));
        let may_fail = may_fail || (self.warden.is_none() && ends_target);
        assert!(code.is_none_or(|code| code == 0 || (code == 1 && may_fail)), "{code:?}: {said}");
        if let Some(&(_, pid)) = self.warden.as_ref() {
            wait_until("the warden's end", || state_of(pid).is_none_or(|state| state == 'Z'));
        }
        if !ends_target {
            wait_until("the probes to go", || breakpoints_in(self.target.pid()) == 0);
            self.ask("work");
            self.target.succeed();
        }
        assert_eq!(self.target.stdout(), self.answer.repeat(self.answers));
    }
}

#[test]
fn random_rounds_leave_the_output_unchanged_and_no_probe_behind() {
    // As a script's background job we would pass SIGINT on as ignored, and an early one be lost.
    // SAFETY: the default action runs no code of ours.
    unsafe { signal(Signal::SIGINT, SigHandler::SigDfl) }.unwrap();
    let number = |name, usual| env::var(name).map_or(usual, |text| text.parse::<u64>().unwrap());
    let (first, rounds) = (number("GCPROBE_SOAK_FIRST", 0), number("GCPROBE_SOAK_ROUNDS", 18));
    let program = workload("phoenix");
    let answer = stdout_of(&mut Command::new(&program));
    let (next, has_failed) = (AtomicU64::new(first), AtomicBool::new(false));
    let play = |seed| {
        let folder = TempDir::new().unwrap();
        let mut round = Round::start(seed, &program, &answer, &folder);
        (0..round.random.u8(1..6)).for_each(|_| round.disturb());
        round.finish();
    };
    let play_rounds = || {
        while let seed = next.fetch_add(1, Ordering::Relaxed)
            && seed < first + rounds
            && !has_failed.load(Ordering::Relaxed)
        {
            if std::panic::catch_unwind(|| play(seed)).is_err() {
                has_failed.store(true, Ordering::Relaxed);
                panic!(
                    "round {seed} failed; `cargo xtask soak --first {seed} --rounds 1` repeats it"
                );
            }
        }
    };
    thread::scope(|scope| (0..AT_ONCE).for_each(|_| _ = scope.spawn(play_rounds)));
    // The kernel may still be closing the links of a killed warden.
    wait_until("a start to clear tracefs", || {
        record_with(&[("GCPROBE_LINKS", "perf")], &[], &[&program]);
        definitions() == 0
    });
}
