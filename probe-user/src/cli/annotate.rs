//! `gcprobe annotate`

use std::{num::NonZeroUsize, path::PathBuf, process::ExitCode};

use anyhow::Result;

use super::files::{self, OutputArgs, SelectionArgs};
use crate::{
    profile::Metric,
    report::{
        Options,
        annotate::{self, Unit},
    },
    source::Sources,
};

/// Show source with bytes, calls and CPU time beside each line
#[derive(clap::Args)]
#[command(after_help = "Examples:
  gcprobe annotate storm.gcprobe
  gcprobe annotate storm.gcprobe src/poll.c:25
  gcprobe annotate storm.gcprobe new_buffer --source-root ~/src/the-service --unit us")]
pub struct Args {
    /// A recording, or - for stdin
    file: PathBuf,
    /// A function's name, a part of it, or PATH:LINE [default: the heaviest functions]
    #[arg(value_name = "FUNCTION")]
    name: Option<String>,
    /// The unit of times
    #[arg(long, value_enum, default_value_t)]
    unit: Unit,
    /// Look for source files under this folder first
    #[arg(long, value_name = "FOLDER", value_parser = files::folder)]
    source_root: Option<PathBuf>,
    /// What ranks the functions
    #[arg(long, value_enum, default_value_t)]
    metric: Metric,
    /// The most functions to show [default: 5]
    #[arg(long, value_name = "N")]
    top: Option<NonZeroUsize>,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    selection: SelectionArgs,
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        self.output.check(&[&self.file])?;
        let run = self.selection.load(&self.file)?;
        files::check_metric(&run, self.metric)?;
        let options = Options {
            metric: self.metric,
            top: self.top.map(NonZeroUsize::get),
            sources: Some(Sources::new(self.source_root.as_deref(), &run.totals)),
            ..Options::default()
        };
        let report = run.report(&[], options);
        self.output.write(|out| annotate::write(&report, self.name.as_deref(), self.unit, out))?;
        Ok(ExitCode::SUCCESS)
    }
}
