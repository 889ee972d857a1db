//! The workload `obedient`, which acts only when it is told to.

use std::{
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use super::{Recorder, Running, stdout_of, wait_until, workload};

/// The calls in `handle_request` that one `work` makes in one process.
pub const WORK_CALLS: u64 = 100;

pub struct Obedient(pub Running);

impl Obedient {
    pub fn start() -> Self {
        Self::start_at(workload("obedient"))
    }

    pub fn start_at(path: impl AsRef<OsStr>) -> Self {
        Self::start_by(&mut Command::new(path))
    }

    #[track_caller]
    pub fn start_by(command: &mut Command) -> Self {
        let mut service = Self(Running::start(command));
        service.obey("greet");
        service
    }

    pub fn pid(&self) -> u32 {
        self.0.pid()
    }

    /// Returns once it is done.
    #[track_caller]
    pub fn obey(&mut self, order: &str) {
        let before = self.0.stdout().len();
        self.0.send_line(order);
        wait_until(order, || self.0.stdout().len() > before || self.0.has_ended());
        assert!(!self.0.has_ended(), "it ended at {order}: {}", self.0.stderr());
    }

    /// Its collector's own count.
    #[track_caller]
    pub fn collections(&mut self) -> u64 {
        self.obey("count");
        self.0.stdout().split_whitespace().nth_back(1).unwrap().parse().unwrap()
    }

    #[track_caller]
    pub fn attach(&self, options: &[&str]) -> Recorder {
        Recorder::start([options, &["--pid", &self.pid().to_string()]].concat())
    }
}

/// Puts a copy of a file at `to`, as a new file. Another process writes it, because one of ours
/// that forked meanwhile would hold it open, and then it could not be run.
pub fn install(from: impl AsRef<OsStr>, to: impl AsRef<Path>) -> PathBuf {
    _ = fs::remove_file(&to);
    stdout_of(Command::new("install").arg("-D").arg(from).arg(to.as_ref()));
    to.as_ref().into()
}

/// The path of an installed library.
pub fn system_library(name: &str) -> String {
    stdout_of(Command::new("gcc").arg(format!("-print-file-name={name}"))).trim().into()
}
