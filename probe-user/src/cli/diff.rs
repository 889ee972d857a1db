//! `gcprobe diff`

use std::{
    fs::File,
    io::Read,
    num::NonZeroUsize,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result, ensure};

use super::{
    files::{self, CHECK_FAILED, OutputArgs, SelectionArgs, is_standard_stream},
    units,
};
use crate::{
    profile::{GroupBy, Metric},
    report::{
        Format, Options,
        diff::{CensusDiff, Diff, SavedCensus},
    },
    show,
    stdio::say,
};

/// No census is near this: one of a JVM with 100,000 classes has about 20 MB.
const MAX_CENSUS_BYTES: u64 = 256 << 20;

/// Show what grew and what shrank between two recordings, or between two censuses of a heap
#[derive(clap::Args)]
#[command(after_help = "Examples:
  gcprobe diff storm.gcprobe fixed.gcprobe
  gcprobe diff storm.gcprobe fixed.gcprobe --per 1200,42000    # requests served in each
  gcprobe diff storm.gcprobe fixed.gcprobe -o change.svg
  gcprobe diff main.gcprobe branch.gcprobe --from 5s --fail-over 10%
  gcprobe diff morning.json noon.json    # both from `gcprobe heap --format json`")]
pub struct Args {
    /// The earlier recording or census
    before: PathBuf,
    /// The later one
    after: PathBuf,
    /// text, json or svg [default: by the extension of OUT, or else text]
    #[arg(short, long, hide_possible_values = true)]
    format: Option<Format>,
    #[command(flatten)]
    output: OutputArgs,
    /// What to compare
    #[arg(long, value_enum, default_value_t)]
    metric: Metric,
    /// Compare per unit of work, not per second: N units were done before, and M after
    #[arg(long, value_name = "N,M", value_parser = units::work)]
    per: Option<[f64; 2]>,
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
        self.output.check(&[&self.before, &self.after])?;
        if is_json(&self.before) || is_json(&self.after) {
            return self.compare_censuses(format);
        }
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
        let diff = Diff { before, after, work: self.per };
        self.output.write(|out| diff.write(format, out))?;
        if let Some(limit) = self.fail_over {
            if diff.total(metric).growth() > limit {
                say(&format!("{}, over the limit of {}", diff.headline(), show::percent(limit)));
                diff.work_warning()
                    .iter()
                    .filter(|_| !self.output.is_terminal())
                    .for_each(|it| say(it));
                return Ok(CHECK_FAILED.into());
            }
            runs.iter().try_for_each(files::check_can_pass)?;
            ensure!(
                !diff.before.is_filtered
                    || runs.iter().any(|it| !it.totals.entries(&it.catalog).is_empty()),
                "a selection that matches nothing cannot pass a check; correct its spelling"
            );
        }
        Ok(ExitCode::SUCCESS)
    }

    fn compare_censuses(&self, format: Format) -> Result<ExitCode> {
        let (before, after) = (read_census(&self.before)?, read_census(&self.after)?);
        ensure!(
            !self.selection.is_given() && self.per.is_none(),
            "a census has no times, stacks, threads or units of work; leave those options out"
        );
        let diff = CensusDiff { before, after, top: self.top.map(NonZeroUsize::get) };
        self.output.write(|out| diff.write(format, out))?;
        if let Some(limit) = self.fail_over.filter(|&limit| diff.total().growth() > limit) {
            say(&format!("{}, over the limit of {}", diff.headline(), show::percent(limit)));
            return Ok(CHECK_FAILED.into());
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// A pipe is not looked into, since that would take its first bytes away.
fn is_json(path: &Path) -> bool {
    let mut start = [0; 8];
    path.is_file()
        && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && start.contains(&b'{')
}

fn read_census(path: &Path) -> Result<SavedCensus> {
    let (name, mut saved) = (path.display(), Vec::new());
    (File::open(path).and_then(|file| file.take(MAX_CENSUS_BYTES).read_to_end(&mut saved)))
        .with_context(|| format!("can't read {name}"))?;
    let limit = show::bytes(MAX_CENSUS_BYTES as f64);
    ensure!((saved.len() as u64) < MAX_CENSUS_BYTES, "{name} is over {limit}, so it is no census");
    SavedCensus::parse(&saved).with_context(|| {
        format!(
            "{name} is no whole census; compare two recordings, or two files from `gcprobe heap \
             --format json`"
        )
    })
}
