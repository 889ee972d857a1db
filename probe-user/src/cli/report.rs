//! `gcprobe report`

use std::{num::NonZeroUsize, path::PathBuf, process::ExitCode};

use anyhow::{Result, ensure};
use clap::{ValueEnum, builder::PossibleValuesParser};

use super::files::{self, CHECK_FAILED, OutputArgs, SelectionArgs};
use crate::{
    diagnose::{Kind, Verdict},
    profile::{Direction, GroupBy, Metric},
    report::{Format, Options},
    source::Sources,
    stdio::say,
};

/// Turn a recording into text, JSON, CSV, folded stacks, pprof, a flame graph or a page
#[derive(clap::Args)]
#[command(after_help = "Examples:
  gcprobe report storm.gcprobe
  gcprobe report storm.gcprobe -o storm.html --with-source
  gcprobe report storm.gcprobe --from 1m --to 90s --metric cpu --tree
  gcprobe report ci.gcprobe --fail-on gc-thrash,leak,unseen")]
pub struct Args {
    /// A recording, or - for stdin
    file: PathBuf,
    /// [default: by the extension of OUT, or else text]
    #[arg(short, long)]
    format: Option<Format>,
    #[command(flatten)]
    output: OutputArgs,
    /// What ranks the rows and gives a flame graph its widths [default: bytes; in html, that of the first finding]
    #[arg(long, value_enum)]
    metric: Option<Metric>,
    /// What a row stands for
    #[arg(long, value_enum, default_value_t)]
    group_by: GroupBy,
    /// Only the N heaviest rows [default: 10 in text, 500 in html, or else all]
    #[arg(long, value_name = "N")]
    top: Option<NonZeroUsize>,
    /// In text, show a call tree with self and total instead of the sites
    #[arg(long, conflicts_with = "group_by")]
    tree: bool,
    /// The same tree, from the innermost functions to their callers
    #[arg(long, conflicts_with = "group_by")]
    bottom_up: bool,
    /// In text, show every frame of frameworks and interpreters
    #[arg(long)]
    all_frames: bool,
    /// In html, include the source of the heaviest functions
    #[arg(long)]
    with_source: bool,
    /// Look for source files under this folder first
    #[arg(long, value_name = "FOLDER", requires = "with_source", value_parser = files::folder)]
    source_root: Option<PathBuf>,
    /// Exit with 3 if there is a finding of this kind; or with `unseen`, if anything could not be watched
    #[arg(long, value_name = "KIND", value_delimiter = ',', value_parser = gates())]
    fail_on: Vec<String>,
    #[command(flatten)]
    selection: SelectionArgs,
}

fn gates() -> PossibleValuesParser {
    let kinds = Kind::value_variants().iter().map(|kind| kind.label());
    PossibleValuesParser::new(kinds.chain([Verdict::Unseen.label()]))
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        let format = self.format()?;
        self.output.check(&[&self.file])?;
        let run = self.selection.load(&self.file)?;
        files::check_metric(&run, self.metric.unwrap_or_default())?;
        let findings = run.findings();
        let options = Options {
            metric: self.metric.unwrap_or_default(),
            all_frames: self.all_frames,
            group_by: self.group_by,
            top: self.top.map(NonZeroUsize::get),
            tree: self.tree(),
            sources: self
                .with_source
                .then(|| Sources::new(self.source_root.as_deref(), &run.totals)),
        };
        let mut report = run.report(&findings, options);
        if format == Format::Html && self.metric.is_none() {
            report.options.metric = report.telling_metric();
        }
        self.output.write(|out| report.write(format, out))?;
        if matches!(format, Format::Csv | Format::Folded) {
            // These have no place for remarks. The damage has been told already.
            report.caveats().iter().skip(run.damage.iter().count()).for_each(|caveat| say(caveat));
        }
        let fails_on = |label: &str| self.fail_on.iter().any(|gate| gate == label);
        if let Some(found) = findings.iter().find(|finding| fails_on(finding.kind.label())) {
            say(&format!("found {}: {}", found.kind.label(), found.summary()));
            return Ok(CHECK_FAILED.into());
        }
        let unseen = report.assessment().sentences();
        if fails_on(Verdict::Unseen.label()) && !unseen.is_empty() {
            unseen.iter().for_each(|sentence| say(sentence));
            return Ok(CHECK_FAILED.into());
        }
        if !self.fail_on.is_empty() {
            files::check_can_pass(&run)?;
        }
        Ok(ExitCode::SUCCESS)
    }

    fn tree(&self) -> Option<Direction> {
        self.bottom_up.then_some(Direction::BottomUp).or(self.tree.then_some(Direction::TopDown))
    }

    fn format(&self) -> Result<Format> {
        let format = self.output.format(self.format)?;
        ensure!(self.tree().is_none() || format == Format::Text, "a tree needs --format text");
        ensure!(!self.with_source || format == Format::Html, "--with-source needs --format html");
        ensure!(
            format != Format::Pprof || !self.output.is_terminal(),
            "pprof is not text; name a file with -o"
        );
        Ok(format)
    }
}
