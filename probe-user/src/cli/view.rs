//! `gcprobe view`

use std::{
    io::{self, IsTerminal},
    path::PathBuf,
    process::ExitCode,
};

use anyhow::Result;

use super::{blame::BlameArgs, files};
use crate::{
    recording,
    tui::{self, Events, Origin},
};

/// Explore a recording in the same interface as `top`
#[derive(clap::Args)]
#[command(after_help = "Examples:
  gcprobe view storm.gcprobe
  ssh host sudo gcprobe record --pid 4100 -o - | gcprobe view -")]
pub struct Args {
    /// A recording, or - to follow one on stdin
    file: PathBuf,
    /// Look for source files under this folder first
    #[arg(long, value_name = "FOLDER", value_parser = files::folder)]
    source_root: Option<PathBuf>,
    #[command(flatten)]
    blame: BlameArgs,
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        let feed = recording::open(&self.file, self.blame.blame_through)?;
        // `view - < FILE` has nothing more to come, unlike a pipe.
        let is_file = std::fs::metadata("/dev/stdin").is_ok_and(|stdin| stdin.is_file());
        let origin = Origin {
            header: feed.header.clone(),
            is_live: files::is_standard_stream(&self.file) && !is_file,
            source_root: self.source_root,
            command_log: None,
        };
        if io::stdout().is_terminal() {
            tui::run(feed, origin, &Events::listen()?)?;
        } else {
            tui::plain::run(feed, origin)?;
        }
        Ok(ExitCode::SUCCESS)
    }
}
