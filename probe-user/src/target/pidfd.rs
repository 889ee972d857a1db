//! A handle on one process, which never comes to mean another that gets its pid.

use std::{
    io,
    os::fd::{AsFd, AsRawFd, OwnedFd},
    ptr,
    sync::Arc,
};

use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::signal::Signal,
};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

#[derive(Clone)]
pub struct PidFd {
    pub pid: u32,
    /// `None` for a process that was gone before it could be held.
    descriptor: Option<Arc<OwnedFd>>,
}

impl PidFd {
    pub fn open(pid: u32) -> io::Result<Self> {
        let number = Pid::from_raw(pid as i32).ok_or(io::ErrorKind::NotFound)?;
        let descriptor = match pidfd_open(number, PidfdFlags::empty()) {
            // The second is for a number that has become a thread's.
            Err(rustix::io::Errno::SRCH | rustix::io::Errno::INVAL) => {
                Err(io::ErrorKind::NotFound)?
            }
            opened => opened?,
        };
        Ok(Self { pid, descriptor: Some(Arc::new(descriptor)) })
    }

    pub fn gone(pid: u32) -> Self {
        Self { pid, descriptor: None }
    }

    /// Whether the pid is still this process's, as it is until the process has been reaped.
    /// Ask after using the pid: a yes then vouches for what was read.
    pub fn has_its_pid(&self) -> bool {
        self.send(0) != Err(Errno::ESRCH)
    }

    /// Also before it has been reaped.
    pub fn has_ended(&self) -> bool {
        let is_readable = |descriptor: &Arc<OwnedFd>| {
            poll(&mut [PollFd::new(descriptor.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO)
                == Ok(1)
        };
        self.descriptor.as_ref().is_none_or(is_readable)
    }

    /// Does nothing once the process has ended.
    pub fn signal(&self, signal: Signal) {
        _ = self.send(signal as i32);
    }

    fn send(&self, signal: i32) -> nix::Result<()> {
        let descriptor = self.descriptor.as_ref().ok_or(Errno::ESRCH)?.as_raw_fd();
        let no_details = ptr::null::<libc::siginfo_t>();
        // SAFETY: the call takes numbers, and a pointer that may be null.
        let result = unsafe {
            libc::syscall(libc::SYS_pidfd_send_signal, descriptor, signal, no_details, 0)
        };
        Errno::result(result).map(drop)
    }
}
