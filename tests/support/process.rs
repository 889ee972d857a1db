//! Child processes that never outlive their test.

use std::{
    fs,
    io::Write,
    os::unix::process::CommandExt,
    process::{Child, Command, ExitStatus, Stdio},
};

use nix::{
    sys::signal::{Signal, kill, killpg},
    unistd::Pid,
};
use tempfile::NamedTempFile;

use super::wait_for;

/// A process in a group of its own, with its output kept. Dropping it kills the group.
pub struct Running {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Running {
    #[track_caller]
    pub fn start(command: &mut Command) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        command.stdout(stdout.as_file().try_clone().unwrap());
        command.stderr(stderr.as_file().try_clone().unwrap());
        match command.stdin(Stdio::piped()).process_group(0).spawn() {
            Ok(child) => Self { child, stdout, stderr },
            Err(error) => {
                panic!("{command:?}: {error}; `cargo xtask test` installs what is needed")
            }
        }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid() as i32), signal).unwrap();
    }

    pub fn send_line(&mut self, line: &str) {
        writeln!(self.child.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    /// All that it has printed so far.
    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stdout).unwrap()).into_owned()
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stderr).unwrap()).into_owned()
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Closes its stdin, and waits for its end.
    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        self.child.stdin = None;
        wait_for("a process to end", || self.child.try_wait().unwrap())
    }

    /// Waits for its end, which must be a success, and gives its stdout.
    #[track_caller]
    pub fn succeed(&mut self) -> String {
        let status = self.wait();
        assert!(status.success(), "{status}\n{}{}", self.stdout(), self.stderr());
        self.stdout()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = killpg(Pid::from_raw(self.pid() as i32), Signal::SIGKILL);
        _ = self.child.wait();
    }
}

/// Runs a command that must succeed.
#[track_caller]
pub fn stdout_of(command: &mut Command) -> String {
    Running::start(command).succeed()
}

/// Runs a command that must be refused in one line, and gives that line.
#[track_caller]
pub fn refusal_of(command: &mut Command) -> String {
    let mut running = Running::start(command);
    let (status, said) = (running.wait(), running.stderr());
    assert!(status.code().is_some_and(|code| code != 0), "{status}: {said}");
    assert!(said.starts_with("gcprobe: ") && said.lines().count() == 1, "{said}");
    said
}

/// Stops a process, and gives its runtime's own count of collections as gcprobe reads it.
#[track_caller]
pub fn own_collections(process: &Running) -> Option<u64> {
    process.signal(Signal::SIGSTOP);
    let found = stdout_of(super::gcprobe().args(["probes", "--pid", &process.pid().to_string()]));
    let line =
        found.lines().find(|line| line.contains("own counters") && line.contains("collections"))?;
    line.split_once(": ")?.1.split(' ').next()?.parse().ok()
}

/// As `ps` shows it: `T` when it is stopped.
pub fn state_of(pid: u32) -> Option<char> {
    Some(procfs::process::Process::new(pid as i32).ok()?.stat().ok()?.state)
}
