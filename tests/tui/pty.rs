//! A program on a pseudo-terminal, and the screen that a user would see.

use std::{
    fs::File,
    io::{self, Read, Write},
    os::{
        fd::{AsFd, AsRawFd, FromRawFd},
        unix::process::CommandExt,
    },
    process::{Child, Command, ExitStatus, Stdio},
    time::{Duration, Instant},
};

use nix::{
    poll::{PollFd, PollFlags, poll},
    sys::signal::{Signal, kill},
    unistd::Pid,
};

const PATIENCE: Duration = Duration::from_secs(60);

/// The program is killed when this is dropped.
pub struct Pty {
    pub child: Child,
    pub parser: vt100::Parser,
    master: File,
    slave: File,
}

impl Pty {
    pub fn start(command: &mut Command) -> Self {
        Self::start_with_stdin(command, None)
    }

    pub fn start_with_stdin(command: &mut Command, stdin: Option<Stdio>) -> Self {
        let master = File::options().read(true).write(true).open("/dev/ptmx").unwrap();
        // SAFETY: `master` is open, and the descriptor that the kernel returns is ours alone.
        let slave = unsafe {
            assert_eq!(libc::unlockpt(master.as_raw_fd()), 0);
            let flags = libc::O_RDWR | libc::O_NOCTTY | libc::O_CLOEXEC;
            let slave = libc::ioctl(master.as_raw_fd(), libc::TIOCGPTPEER, flags);
            assert!(slave >= 0, "{}", io::Error::last_os_error());
            File::from_raw_fd(slave)
        };
        set_size(&master, 100, 30);
        let stream = || Stdio::from(slave.try_clone().unwrap());
        command.stdin(stdin.unwrap_or_else(stream)).stdout(stream()).stderr(stream());
        // SAFETY: the closure makes two system calls, which is safe after a fork.
        unsafe {
            command.pre_exec(|| {
                libc::setsid();
                libc::ioctl(libc::STDOUT_FILENO, libc::TIOCSCTTY, 0);
                Ok(())
            })
        };
        let parser = vt100::Parser::new(30.try_into().unwrap(), 100.try_into().unwrap(), 0);
        Self { child: command.spawn().unwrap(), parser, master, slave }
    }

    pub fn press(&mut self, keys: &str) {
        self.master.write_all(keys.as_bytes()).unwrap();
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id() as i32), signal).unwrap();
    }

    pub fn resize(&mut self, width: u16, height: u16) {
        self.parser.set_size(height.max(1).try_into().unwrap(), width.max(1).try_into().unwrap());
        set_size(&self.master, width, height);
    }

    pub fn text(&self) -> String {
        self.parser.screen().contents()
    }

    /// Returns whether there was any.
    fn take_output(&mut self) -> bool {
        let is_ready =
            poll(&mut [PollFd::new(self.master.as_fd(), PollFlags::POLLIN)], 20u8) == Ok(1);
        if is_ready {
            let mut bytes = [0; 1 << 16];
            let length = self.master.read(&mut bytes).unwrap();
            self.parser.process(&bytes[..length]);
        }
        is_ready
    }

    pub fn wait_until(&mut self, what: &str, mut holds: impl FnMut(&mut Self) -> bool) {
        let deadline = Instant::now() + PATIENCE;
        while !holds(self) {
            assert!(Instant::now() < deadline, "never saw {what} in:\n{}", self.text());
            self.take_output();
        }
    }

    /// Until the screen shows all of these at once.
    pub fn wait_for(&mut self, parts: &[&str]) {
        self.wait_until(&format!("{parts:?}"), |terminal| {
            let text = terminal.text();
            parts.iter().all(|part| text.contains(part))
        });
    }

    pub fn wait_for_exit(&mut self) -> ExitStatus {
        self.wait_until("the exit", |terminal| terminal.child.try_wait().unwrap().is_some());
        while self.take_output() {}
        self.child.wait().unwrap()
    }

    /// Whether a shell would find the terminal as it left it.
    pub fn is_restored(&self) -> bool {
        // SAFETY: zeroes are a valid termios, which the call then fills in.
        let modes = unsafe {
            let mut modes: libc::termios = std::mem::zeroed();
            assert_eq!(libc::tcgetattr(self.slave.as_raw_fd(), &mut modes), 0);
            modes.c_lflag
        };
        let screen = self.parser.screen();
        modes & (libc::ECHO | libc::ICANON) == libc::ECHO | libc::ICANON
            && !screen.alternate_screen()
            && !screen.hide_cursor()
            && screen.mouse_protocol_mode() == vt100::MouseProtocolMode::None
    }
}

impl Drop for Pty {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

fn set_size(master: &File, width: u16, height: u16) {
    let size = libc::winsize { ws_row: height, ws_col: width, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: the call only reads `size`.
    assert_eq!(unsafe { libc::ioctl(master.as_raw_fd(), libc::TIOCSWINSZ, &size) }, 0);
}
