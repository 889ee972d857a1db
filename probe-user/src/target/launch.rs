//! Starts a command, and holds it until the probes are in place.
//!
//! It is held where its loader has mapped every library and run none of them, so nothing about them
//! has to be guessed, and even their constructors are seen.

use std::{
    ffi::{CString, OsStr, OsString},
    fs::File,
    io,
    os::unix::{
        ffi::OsStrExt,
        process::{CommandExt, ExitStatusExt},
    },
    path::PathBuf,
    process::{Child, Command, ExitCode, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use nix::{
    sys::{
        ptrace,
        signal::{SigSet, Signal},
        wait::{WaitStatus, waitpid},
    },
    unistd::{self, Pid, Uid, User},
};

use super::{
    FileLimit, Holder, Mapping, PidFd, Process, Selector,
    holder::{ALARM_PERIOD, next_stop},
    selector::read_binary,
};
use crate::{
    elf::{Binary, arch},
    kernel::{Alarm, Capability},
};

/// How long a command has to act on a Ctrl-C of its own, and then on our SIGTERM.
const GRACE: [Duration; 2] = [Duration::from_millis(200), Duration::from_secs(3)];

/// From link.h: where `r_debug` keeps `r_state`, and its value once all libraries are mapped.
const R_STATE_OFFSET: u64 = 24;
const LIBRARIES_ARE_CONSISTENT: i32 = 0;

/// The function that a loader calls for debuggers, and the state that it then announces.
struct Hook {
    function: u64,
    state: Option<u64>,
}

pub struct Launch {
    pub command: Vec<OsString>,
    pub user: Option<String>,
    /// Takes its output. With a log it has no stdin, and a process group of its own.
    pub log: Option<File>,
}

pub struct Launched {
    child: Child,
    pub pidfd: PidFd,
    /// The words of its command line that may name the program behind a wrapper.
    pub words: Vec<PathBuf>,
    /// Present while it is held.
    alarm: Option<Alarm>,
}

impl Launch {
    /// The calling thread must also be the one that releases it.
    pub fn start(self, file_limit: FileLimit) -> Result<Launched> {
        let program = &self.command[0];
        let mut command = Command::new(program);
        command.args(&self.command[1..]);
        if let Some(log) = &self.log {
            command
                .stdin(Stdio::null())
                .stdout(log.try_clone()?)
                .stderr(log.try_clone()?)
                .process_group(0);
        }
        let identity = self.user()?.map(|user| -> Result<_> {
            command.env("HOME", &user.dir).env("USER", &user.name).env("LOGNAME", &user.name);
            Ok((unistd::getgrouplist(&CString::new(user.name)?, user.gid)?, user.gid, user.uid))
        });
        let identity = identity.transpose()?;
        let prepare = move || {
            file_limit.restore()?;
            // While we are privileged, or a set-uid command would lose its effect.
            ptrace::traceme()?;
            if let Some((groups, gid, uid)) = &identity {
                unistd::setgroups(groups)?;
                unistd::setgid(*gid)?;
                unistd::setuid(*uid)?;
            }
            // Capabilities that were granted for tracing are not the command's.
            // SAFETY: the call takes only numbers.
            unsafe { libc::prctl(libc::PR_CAP_AMBIENT, libc::PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0) };
            Ok(SigSet::empty().thread_set_mask()?)
        };
        let alarm = Some(Alarm::every(ALARM_PERIOD).context("can't set a timer")?);
        // SAFETY: `prepare` only makes system calls, and allocates nothing.
        let child = unsafe { command.pre_exec(prepare) }.spawn().map_err(|error| {
            let fix = match error.kind() {
                io::ErrorKind::NotFound => "check its path",
                _ => "check that its user may run it, or choose another with --user",
            };
            anyhow::anyhow!("can't launch {}: {error}; {fix}", program.display())
        })?;
        let words = (self.command[1..].iter())
            .flat_map(|argument| argument.as_bytes().split(|byte| b" ;'\"".contains(byte)))
            .map(|word| OsStr::from_bytes(word).into());
        let pidfd = PidFd::gone(child.id());
        let mut launched = Launched { child, pidfd, words: words.collect(), alarm };
        launched.pidfd = PidFd::open(launched.pid())?;
        launched
            .run_until_loaded()
            .with_context(|| format!("can't launch {}", program.display()))?;
        Ok(launched)
    }

    /// `None` to stay who we are.
    fn user(&self) -> Result<Option<User>> {
        let by_number = |text: &str| User::from_uid(Uid::from_raw(text.parse().ok()?)).ok()?;
        let user = match (&self.user, std::env::var("SUDO_UID")) {
            (Some(name), _) => (User::from_name(name)?.or_else(|| by_number(name)))
                .with_context(|| format!("there is no user {name}; check --user"))?,
            (None, Ok(uid)) if unistd::geteuid().is_root() => {
                by_number(&uid).with_context(|| {
                    format!("SUDO_UID {uid} is no known user; name one with --user")
                })?
            }
            (None, _) => return Ok(None),
        };
        Ok(Some(user).filter(|user| user.uid != unistd::geteuid()))
    }
}

impl Launched {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    fn task(&self) -> Pid {
        Pid::from_raw(self.pid() as i32)
    }

    fn run_until_loaded(&self) -> Result<()> {
        let task = self.task();
        self.wait_for_trap()?;
        ptrace::setoptions(task, ptrace::Options::PTRACE_O_EXITKILL)?;
        read_binary(format!("/proc/{task}/exe").as_ref())?;
        let Some(Hook { function, state }) = self.loader_hook()? else { return Ok(()) };
        let address = function as ptrace::AddressType;
        loop {
            let original = ptrace::read(task, address)?;
            ptrace::write(task, address, arch::with_breakpoint(original))?;
            ptrace::cont(task, None)?;
            self.wait_for_trap()?;
            ptrace::write(task, address, original)?;
            ptrace::setregs(task, arch::resuming_at(ptrace::getregs(task)?, function))?;
            let state =
                state.map(|at| ptrace::read(task, at as ptrace::AddressType)).transpose()?;
            if state.is_none_or(|state| state as i32 == LIBRARIES_ARE_CONSISTENT) {
                return Ok(());
            }
            ptrace::step(task, None)?;
            self.wait_for_trap()?;
        }
    }

    /// `None` for a static program, which is whole as soon as it is executed.
    fn loader_hook(&self) -> Result<Option<Hook>> {
        let Some((base, mapping)) = loader_of(self.pid())? else { return Ok(None) };
        let process = Process::open(self.pid())?;
        let loader = Binary::read(process.open_mapped(&mapping)?, &mapping.path)?;
        let address = |name| Some(base + loader.symbols.matching(name).next()?.addresses.start);
        let state = address("_r_debug").map(|debug| debug + R_STATE_OFFSET);
        Ok(address("_dl_debug_state").map(|function| Hook { function, state }))
    }

    fn wait_for_trap(&self) -> Result<()> {
        loop {
            match waitpid(self.task(), None)? {
                WaitStatus::Stopped(_, Signal::SIGTRAP) => return Ok(()),
                WaitStatus::Stopped(task, signal) => ptrace::cont(task, signal)?,
                WaitStatus::Exited(_, code) => {
                    bail!("it ended with status {code} while loading its libraries")
                }
                WaitStatus::Signaled(_, signal, _) => {
                    bail!("{signal} ended it while it loaded its libraries")
                }
                _ => {}
            }
        }
    }

    /// Lets it run. One that `may_exec` is held again whenever it does, by the returned holder.
    pub fn release(&mut self, may_exec: bool) -> Result<Option<Holder>> {
        // Traced without that capability, a set-uid program would lose its effect.
        let is_followed = may_exec && Capability::SYS_PTRACE.is_held();
        // It changes tracers while a signal has it stopped. It has no handlers yet to notice that.
        let signal = is_followed.then_some(Signal::SIGSTOP);
        ptrace::detach(self.task(), signal).context("can't let the command run")?;
        let hand_over = || {
            next_stop(self.task())?;
            Holder::start(self.task())
        };
        let holder = is_followed.then(hand_over).transpose()?;
        self.alarm = None;
        Ok(holder)
    }

    /// Its exit status as a shell gives it. One that still runs is ended with its descendants,
    /// and that is a success.
    pub fn finish(mut self, running: &[PidFd]) -> Result<ExitCode> {
        if self.child.try_wait()?.is_some() {
            // What it left behind has another parent by now, so only the caller knows them.
            running.iter().for_each(|process| process.signal(Signal::SIGTERM));
        }
        let mut was_ended = false;
        for (grace, signal) in GRACE.into_iter().zip([Signal::SIGTERM, Signal::SIGKILL]) {
            let deadline = Instant::now() + grace;
            while self.child.try_wait()?.is_none() && Instant::now() < deadline {
                std::thread::sleep(Duration::from_millis(5));
            }
            if self.child.try_wait()?.is_none() {
                // Who is in the family both before and after being held is no stranger.
                let family = Selector::Family(vec![self.pidfd.clone()]);
                let held = Vec::from_iter(family.pids().into_iter().flat_map(PidFd::open));
                let members = family.pids();
                held.iter().filter(|it| members.contains(&it.pid)).for_each(|it| it.signal(signal));
                was_ended = true;
            }
        }
        let status = self.child.wait()?;
        Ok(match (status.code(), status.signal()) {
            (Some(code), _) => ExitCode::from(code as u8),
            (None, Some(signal)) if !was_ended => ExitCode::from(128 + signal as u8),
            _ => ExitCode::SUCCESS,
        })
    }
}

/// The load address and the code of a process's loader. `None` for a static program.
pub(super) fn loader_of(pid: u32) -> Result<Option<(u64, Mapping)>> {
    let auxv = procfs::process::Process::new(pid as i32)?.auxv()?;
    let Some(&base) = auxv.get(&libc::AT_BASE).filter(|&&base| base != 0) else { return Ok(None) };
    let code = Process::open(pid)?.mappings()?.into_iter().find(|it| it.addresses.start >= base);
    Ok(Some((base, code.context("its loader is not mapped")?)))
}

impl Drop for Launched {
    /// A command whose capture could not start never runs.
    fn drop(&mut self) {
        if self.alarm.is_some()
            && matches!(self.child.try_wait(), Ok(None))
            && self.child.kill().is_ok()
        {
            _ = self.child.wait();
        }
    }
}
