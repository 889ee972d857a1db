//! Starts a command, and holds it until the probes are in place.
//!
//! It is held where its loader has mapped every library and run none of them, so nothing about them
//! has to be guessed, and even their constructors are seen.

use std::{
    ffi::{CString, OsString},
    fs::File,
    io,
    os::unix::process::{CommandExt, ExitStatusExt},
    process::{Child, Command, ExitCode, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use nix::{
    sys::{
        ptrace,
        signal::{SigSet, Signal, kill},
        wait::{WaitStatus, waitpid},
    },
    unistd::{self, Pid, Uid, User},
};

use super::{Process, Selector, selector::read_binary};
use crate::elf::{Binary, x86};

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
    is_held: bool,
}

impl Launch {
    /// The calling thread must also be the one that releases it.
    pub fn start(self) -> Result<Launched> {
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
            // First, while we are privileged, or a set-uid command would lose its effect.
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
        // SAFETY: `prepare` only makes system calls, and allocates nothing.
        let child = unsafe { command.pre_exec(prepare) }.spawn().map_err(|error| {
            let fix = match error.kind() {
                io::ErrorKind::NotFound => "check its path",
                _ => "check that its user may run it, or choose another with --user",
            };
            anyhow::anyhow!("can't launch {}: {error}; {fix}", program.display())
        })?;
        let launched = Launched { child, is_held: true };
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
            ptrace::write(task, address, original & !0xff | i64::from(x86::BREAKPOINT))?;
            ptrace::cont(task, None)?;
            self.wait_for_trap()?;
            ptrace::write(task, address, original)?;
            ptrace::setregs(task, x86::resuming_at(ptrace::getregs(task)?, function))?;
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
        let auxv = procfs::process::Process::new(self.pid() as i32)?.auxv()?;
        let Some(&base) = auxv.get(&libc::AT_BASE).filter(|&&base| base != 0) else {
            return Ok(None);
        };
        let process = Process::open(self.pid())?;
        let mapping =
            process.mappings()?.into_iter().find(|mapping| mapping.addresses.start >= base);
        let mapping = mapping.context("its loader is not mapped")?;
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

    pub fn release(&mut self) -> Result<()> {
        ptrace::detach(self.task(), None).context("can't let the command run")?;
        self.is_held = false;
        Ok(())
    }

    /// Its exit status as a shell gives it. One that still runs is ended with its descendants,
    /// and that is a success.
    pub fn finish(mut self, running: &[u32]) -> Result<ExitCode> {
        if self.child.try_wait()?.is_some() {
            // What it left behind has another parent by now, so only the caller knows them.
            running.iter().for_each(|&pid| _ = kill(Pid::from_raw(pid as i32), Signal::SIGTERM));
        }
        let mut was_ended = false;
        for (grace, signal) in GRACE.into_iter().zip([Signal::SIGTERM, Signal::SIGKILL]) {
            let deadline = Instant::now() + grace;
            while self.child.try_wait()?.is_none() && Instant::now() < deadline {
                std::thread::sleep(Duration::from_millis(5));
            }
            if self.child.try_wait()?.is_none() {
                for pid in Selector::Family(self.pid()).pids() {
                    // One may have ended meanwhile.
                    _ = kill(Pid::from_raw(pid as i32), signal);
                }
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

impl Drop for Launched {
    /// A command whose capture could not start never runs.
    fn drop(&mut self) {
        if self.is_held && matches!(self.child.try_wait(), Ok(None)) && self.child.kill().is_ok() {
            _ = self.child.wait();
        }
    }
}
