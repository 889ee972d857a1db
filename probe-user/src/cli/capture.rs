//! The target and the options that every capturing command takes.

use std::{fs::File, process::ExitCode, time::Duration};

use anyhow::{Result, bail};

use crate::feed::Feed;

#[derive(clap::Args)]
pub struct CaptureArgs {
    #[arg(long)]
    pub pid: Option<u32>,
    #[arg(last = true)]
    command: Vec<std::ffi::OsString>,
}

/// How a command wants its capture.
pub struct Front {
    pub tick_length: Duration,
    /// Where a launched command's output goes. With a log it gets no stdin, and stopping the
    /// capture ends it; without one it keeps gcprobe's own stdin, stdout and stderr.
    pub command_log: Option<File>,
}

pub struct Ending;

impl Ending {
    /// Call after the last tick: a launched command's exit status, or else success.
    pub fn wait(self) -> Result<ExitCode> {
        Ok(ExitCode::SUCCESS)
    }
}

impl CaptureArgs {
    pub fn has_target(&self) -> bool {
        self.pid.is_some() || self.launches()
    }

    pub fn launches(&self) -> bool {
        !self.command.is_empty()
    }

    pub fn start(&self, _front: Front) -> Result<(Feed, Ending)> {
        bail!("capture is not built yet")
    }
}
