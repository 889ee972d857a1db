//! gcprobe's end of the warden.

use std::{
    io::Write,
    os::{
        fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd},
        unix::{
            net::UnixStream,
            process::{CommandExt, ExitStatusExt},
        },
    },
    process::Child,
};

use anyhow::{Context, Result};
use nix::{
    fcntl::{FcntlArg, FdFlag, fcntl},
    poll::{PollFd, PollFlags, PollTimeout, poll},
};

use super::{
    Command, Report,
    protocol::{Inbox, encode},
};
use crate::kernel::{Anchors, Linker};

const GONE: &str = "the process that owns the probes has ended, and they have been removed";

pub struct Warden {
    process: Child,
    inbox: Inbox,
    /// With their times.
    reports: Vec<(u64, Report)>,
}

impl Warden {
    pub fn start(linker: &Linker, charges: RawFd, budget: Option<f64>) -> Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        let for_multi = linker.for_multi.as_ref().map(AsRawFd::as_raw_fd);
        let inherited = [
            ("charges", Some(charges)),
            ("for-perf", Some(linker.for_perf.as_raw_fd())),
            ("for-multi", for_multi),
            ("relay-cookie", linker.relays.as_ref().map(|relays| relays.cookie.as_raw_fd())),
            ("relay-target", linker.relays.as_ref().map(|relays| relays.target.as_raw_fd())),
        ];
        let mut command = std::process::Command::new("/proc/self/exe");
        // Another name, or `pkill -STOP gcprobe` would stop it too.
        command
            .arg0("probe-warden")
            .arg("warden")
            // Not /dev/null, which a bare chroot lacks. It prints nothing.
            .stdout(OwnedFd::from(theirs.try_clone()?))
            .stdin(OwnedFd::from(theirs));
        command.args(budget.map(|share| format!("--budget={share}")));
        command.args(inherited.iter().filter_map(|&(name, fd)| Some(format!("--{name}={}", fd?))));
        let prepare = move || {
            for descriptor in inherited.iter().filter_map(|&(_, descriptor)| descriptor) {
                // SAFETY: the caller's borrows keep these open until the spawn has returned.
                let descriptor = unsafe { BorrowedFd::borrow_raw(descriptor) };
                fcntl(descriptor, FcntlArg::F_SETFD(FdFlag::empty()))?;
            }
            Ok(nix::unistd::setsid().map(drop)?)
        };
        // SAFETY: `prepare` only makes system calls, and allocates nothing.
        let process = unsafe { command.pre_exec(prepare) }
            .spawn()
            .context("can't start the probes' warden")?;
        Ok(Self { process, inbox: Inbox::new(ours), reports: Vec::new() })
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    pub fn descriptor(&self) -> RawFd {
        self.inbox.socket.as_raw_fd()
    }

    pub fn send(&mut self, command: &Command) {
        // If it has gone, the next read says so.
        _ = self.inbox.socket.write_all(&encode(command));
    }

    /// Waits until every command so far has been carried out.
    pub fn sync(&mut self) -> Result<()> {
        self.send(&Command::Sync);
        loop {
            self.reports.extend(self.inbox.take(u64::MAX).context(GONE)?);
            if let Some(at) = self.reports.iter().position(|(_, report)| *report == Report::Synced)
            {
                self.reports.remove(at);
                return Ok(());
            }
            let socket = std::os::fd::AsFd::as_fd(&self.inbox.socket);
            // A signal only means one more round.
            _ = poll(&mut [PollFd::new(socket, PollFlags::POLLIN)], PollTimeout::NONE);
        }
    }

    pub fn reports(&mut self) -> Result<Vec<(u64, Report)>> {
        self.reports.extend(self.inbox.take(u64::MAX).context(GONE)?);
        Ok(std::mem::take(&mut self.reports))
    }
}

impl Drop for Warden {
    /// Returns once the probes are gone.
    fn drop(&mut self) {
        _ = self.inbox.socket.shutdown(std::net::Shutdown::Both);
        if self.process.wait().is_ok_and(|status| status.signal().is_some()) {
            // Opening them clears away what a killed warden has left in tracefs.
            _ = Anchors::open();
        }
    }
}
