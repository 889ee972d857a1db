//! Running `gcprobe record`.

use std::{ffi::OsStr, path::PathBuf, process::Command};

use serde_json::Value;
use tempfile::TempDir;

use super::{Accuracy, Report, Running, gcprobe, stdout_of, take_turn, wait_until};

/// A `gcprobe record` that is under way.
pub struct Recorder {
    pub gcprobe: Running,
    folder: TempDir,
}

/// A finished recording.
pub struct Recording {
    pub report: Report,
    /// A launched workload's own account: its last line of output, or null if that is no JSON.
    pub truth: Value,
    recorder: Recorder,
}

/// Records a command from its start to its end, which must be a success.
#[track_caller]
pub fn record(options: &[&str], command: &[&str]) -> Recording {
    record_with(&[], options, command)
}

/// The command gets these environment variables through gcprobe.
#[track_caller]
pub fn record_with(variables: &[(&str, &str)], options: &[&str], command: &[&str]) -> Recording {
    let mut gcprobe = gcprobe();
    gcprobe.envs(variables.iter().copied());
    Recorder::start_as(gcprobe, [options, &["--"], command].concat()).finish()
}

impl Recorder {
    /// Returns once the capture has begun. `arguments` are the options and the target.
    #[track_caller]
    pub fn start(arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        Self::start_as(gcprobe(), arguments)
    }

    /// The same with a command of your own that runs gcprobe.
    #[track_caller]
    pub fn start_as(
        mut command: Command,
        arguments: impl IntoIterator<Item: AsRef<OsStr>>,
    ) -> Self {
        take_turn();
        let folder = TempDir::new().unwrap();
        let file = folder.path().join("recording");
        let gcprobe = Running::start(command.args(["record", "-o"]).arg(&file).args(arguments));
        let mut recorder = Self { gcprobe, folder };
        wait_until("the recording to begin", || {
            file.metadata().is_ok_and(|file| file.len() > 0) || recorder.gcprobe.has_ended()
        });
        recorder
    }

    pub fn file(&self) -> PathBuf {
        self.folder.path().join("recording")
    }

    /// The report on what is recorded so far.
    #[track_caller]
    pub fn report(&self, options: &[&str]) -> Report {
        Report::on(self.file(), options)
    }

    /// Ends the capture, as Ctrl-C does.
    #[track_caller]
    pub fn stop(self) -> Recording {
        self.gcprobe.signal(nix::sys::signal::Signal::SIGINT);
        self.finish()
    }

    /// Waits for the capture to end by itself.
    #[track_caller]
    pub fn finish(mut self) -> Recording {
        let truth = account_in(&self.gcprobe.succeed());
        Recording { report: self.report(&[]), truth, recorder: self }
    }
}

impl Recording {
    /// Another report on it, with options such as `--from`.
    #[track_caller]
    pub fn report_with(&self, options: &[&str]) -> Report {
        self.recorder.report(options)
    }

    /// A figure of the workload's own account, by its path: `sites/parse_token/calls`.
    #[track_caller]
    pub fn truth(&self, path: &str) -> f64 {
        let figure = self.truth.pointer(&format!("/{path}")).and_then(Value::as_f64);
        figure.unwrap_or_else(|| panic!("the workload's account has no {path}: {}", self.truth))
    }

    /// Checks that the same command gives the same checksum when it is not traced.
    #[track_caller]
    pub fn assert_untouched(&self, command: &[&str]) {
        let untraced = account_in(&stdout_of(Command::new(command[0]).args(&command[1..])));
        assert_eq!(self.truth("checksum"), untraced["checksum"].as_f64().unwrap());
    }

    /// The functions whose calls the workload counted.
    pub fn counted_functions(&self) -> impl Iterator<Item = &str> {
        self.truth["sites"].as_object().unwrap().keys().map(String::as_str)
    }

    /// Checks a function's calls against the workload's own count.
    #[track_caller]
    pub fn assert_within_factor(&self, function: &str, factor: f64) {
        let seen = self.report.allocated_by(function);
        let ratio = seen.calls as f64 / self.truth(&format!("sites/{function}/calls"));
        assert!((1.0 / factor..=factor).contains(&ratio), "{function}: {ratio} times, {seen:?}");
        assert!(seen.accuracy != Accuracy::AtLeast || ratio <= 1.0, "{function}: {seen:?}");
    }

    /// Checks that a function's calls and bytes are the workload's own, and are called exact.
    #[track_caller]
    pub fn assert_exact(&self, function: &str) {
        let seen = self.report.allocated_by(function);
        let truth = |figure| self.truth(&format!("sites/{function}/{figure}")) as u64;
        assert_eq!(
            (seen.calls, seen.bytes, seen.accuracy),
            (truth("calls"), truth("bytes"), Accuracy::Exact),
            "{function}"
        );
    }
}

/// A workload's own account, from all that it printed.
pub fn account_in(stdout: &str) -> Value {
    stdout.lines().last().and_then(|line| serde_json::from_str(line).ok()).unwrap_or_default()
}

/// Starts a workload, and waits until it says that it is ready.
#[track_caller]
pub fn ready(command: &mut Command) -> Running {
    let mut service = Running::start(command);
    wait_until("the workload's start-up", || {
        assert!(!service.has_ended(), "{}{}", service.stdout(), service.stderr());
        service.stdout().contains("ready")
    });
    service
}

#[track_caller]
pub fn watch_pid(pid: u32, seconds: u32) -> Report {
    Recorder::start([format!("--pid={pid}"), format!("--duration={seconds}s")]).finish().report
}

/// Attaches to a workload once it is ready, and then kills it.
#[track_caller]
pub fn watch(command: &mut Command, seconds: u32) -> Report {
    let service = ready(command);
    watch_pid(service.pid(), seconds)
}
