//! Starts a command, and holds it at its entry point until the probes are in place.
//!
//! By then its loader has mapped its libraries, so nothing about them has to be guessed.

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
        signal::{SigSet, Signal, kill, killpg},
        wait::{WaitStatus, waitpid},
    },
    unistd::{self, Pid, Uid, User},
};

use super::selector::read_binary;
use crate::elf::x86;

/// How long a command has to act on a Ctrl-C of its own, and then on our SIGTERM.
const GRACE: [Duration; 2] = [Duration::from_millis(200), Duration::from_secs(3)];

pub struct Launch {
    pub command: Vec<OsString>,
    pub user: Option<String>,
    /// Takes its output. With a log it has no stdin, and a process group of its own.
    pub log: Option<File>,
}

pub struct Launched {
    child: Child,
    has_own_group: bool,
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
        let launched = Launched { child, has_own_group: self.log.is_some(), is_held: true };
        launched.run_to_entry().with_context(|| format!("can't launch {}", program.display()))?;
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

    fn run_to_entry(&self) -> Result<()> {
        let task = self.task();
        self.wait_for_trap()?;
        ptrace::setoptions(task, ptrace::Options::PTRACE_O_EXITKILL)?;
        read_binary(format!("/proc/{task}/exe").as_ref())?;
        let auxv = procfs::process::Process::new(task.as_raw())?.auxv()?;
        let entry = *auxv.get(&libc::AT_ENTRY).context("it has no entry point")?;
        let address = entry as ptrace::AddressType;
        let original = ptrace::read(task, address)?;
        ptrace::write(task, address, original & !0xff | i64::from(x86::BREAKPOINT))?;
        ptrace::cont(task, None)?;
        self.wait_for_trap()?;
        ptrace::write(task, address, original)?;
        Ok(ptrace::setregs(task, x86::resuming_at(ptrace::getregs(task)?, entry))?)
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

    /// Its exit status as a shell gives it. One that still runs is ended, and that is a success.
    pub fn finish(mut self) -> Result<ExitCode> {
        let mut was_ended = false;
        for (grace, signal) in GRACE.into_iter().zip([Signal::SIGTERM, Signal::SIGKILL]) {
            let deadline = Instant::now() + grace;
            while self.child.try_wait()?.is_none() && Instant::now() < deadline {
                std::thread::sleep(Duration::from_millis(5));
            }
            if self.child.try_wait()?.is_none() {
                if self.has_own_group {
                    killpg(self.task(), signal)
                } else {
                    kill(self.task(), signal)
                }?;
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
