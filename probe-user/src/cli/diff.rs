//! `gcprobe diff`

use std::{num::NonZeroUsize, path::PathBuf, process::ExitCode};

use anyhow::{Result, ensure};

use super::{
    files::{self, CHECK_FAILED, OutputArgs, SelectionArgs, is_standard_stream},
    units,
};
use crate::{
    profile::{GroupBy, Metric},
    report::{Format, Options, diff::Diff},
    show,
    stdio::say,
};

/// Show what grew and what shrank between two recordings, per second
#[derive(clap::Args)]
#[command(after_help = "Examples:
  gcprobe diff storm.gcprobe fixed.gcprobe
  gcprobe diff storm.gcprobe fixed.gcprobe -o change.svg
  gcprobe diff main.gcprobe branch.gcprobe --from 5s --fail-over 10%")]
pub struct Args {
    /// The earlier recording
    before: PathBuf,
    /// The later recording
    after: PathBuf,
    /// text, json or svg [default: by the extension of OUT, or else text]
    #[arg(short, long, hide_possible_values = true)]
    format: Option<Format>,
    #[command(flatten)]
    output: OutputArgs,
    /// What to compare
    #[arg(long, value_enum, default_value_t)]
    metric: Metric,
    /// What a row stands for
    #[arg(long, value_enum, default_value_t = GroupBy::Function)]
    group_by: GroupBy,
    /// Only the N largest changes [default: 20 in text, or else all]
    #[arg(long, value_name = "N")]
    top: Option<NonZeroUsize>,
    /// Exit with 3 if the metric's total grew by more than this: 10%
    #[arg(long, value_name = "PERCENT", value_parser = units::percent)]
    fail_over: Option<f64>,
    #[command(flatten)]
    selection: SelectionArgs,
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        ensure!(
            !(is_standard_stream(&self.before) && is_standard_stream(&self.after)),
            "only one recording can come from stdin; name a file for the other"
        );
        let format = self.output.format(self.format)?;
        self.output.check()?;
        let runs = [self.selection.load(&self.before)?, self.selection.load(&self.after)?];
        runs.iter().try_for_each(|run| files::check_metric(run, self.metric))?;
        if runs[0].header.min_size != runs[1].header.min_size {
            say("warning: the recordings differ in --min-size, so they count different calls");
        }
        let (metric, group_by, top) = (self.metric, self.group_by, self.top.map(NonZeroUsize::get));
        let options = Options { metric, group_by, top, ..Options::default() };
        let findings = runs.each_ref().map(|run| run.findings());
        let [before, after] =
            [0, 1].map(|side| runs[side].report(&findings[side], options.clone()));
        let diff = Diff { before, after };
        self.output.write(|out| diff.write(format, out))?;
        if let Some(limit) = self.fail_over {
            if diff.total(metric).growth() > limit {
                say(&format!("{}, over the limit of {}", diff.headline(), show::percent(limit)));
                return Ok(CHECK_FAILED.into());
            }
            runs.iter().try_for_each(files::check_can_pass)?;
        }
        Ok(ExitCode::SUCCESS)
    }
}
