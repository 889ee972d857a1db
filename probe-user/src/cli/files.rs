//! What the commands that read a recording share: choosing a part of it, and writing a document.

use std::{
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::{
    blame::BlameArgs,
    units::{self, Pids},
};
use crate::{
    owner::{self, Draft},
    profile::{Metric, Selection},
    recording::Reader,
    report::{Format, Run},
    show,
    stdio::{self, say},
};

/// The exit code when `--fail-on` or `--fail-over` is met.
pub const CHECK_FAILED: u8 = 3;

pub fn is_standard_stream(path: &Path) -> bool {
    path == Path::new("-")
}

#[derive(clap::Args)]
#[command(next_help_heading = "Selection")]
pub struct SelectionArgs {
    /// Leave out what happened before this time since the start: 1.5s, 2m
    #[arg(long, value_name = "TIME", value_parser = units::duration)]
    from: Option<Duration>,
    /// Leave out what happened after this time since the start
    #[arg(long, value_name = "TIME", value_parser = units::duration)]
    to: Option<Duration>,
    /// Only stacks through a function whose name contains this
    #[arg(long, value_name = "TEXT")]
    function: Option<String>,
    /// Only stacks through an executable or library whose path contains this
    #[arg(long, value_name = "TEXT")]
    module: Option<String>,
    /// Only these processes
    #[arg(long, visible_alias = "process", value_parser = units::pids)]
    pid: Vec<Pids>,
    /// Only this thread
    #[arg(long, visible_alias = "thread")]
    tid: Option<u32>,
    #[command(flatten)]
    blame: BlameArgs,
}

impl SelectionArgs {
    pub fn is_given(&self) -> bool {
        let texts = [&self.function, &self.module].into_iter().flatten();
        self.from.or(self.to).is_some()
            || !self.pid.is_empty()
            || self.tid.is_some()
            || texts.count() > 0
    }

    /// Sums the selected part of a recording. Damage past the first tick is a warning.
    pub fn load(&self, path: &Path) -> Result<Run> {
        let selection = self.selection()?;
        let mut reader = Reader::open(path)?;
        let mut run = Run::new(reader.header().clone(), selection.clone());
        let progress = progress_bar(path)?;
        let mut end_ns = None;
        while let Some(tick) = reader.next() {
            match tick {
                Ok(mut tick) => {
                    tick.new_names.blame_through(&self.blame.blame_through);
                    end_ns = Some(tick.end_ns());
                    run.add(&tick);
                }
                Err(error) if end_ns.is_none() => return Err(error),
                Err(error) => run.damage = Some(format!("{error:#}")),
            }
            progress.set_position(reader.bytes_read());
        }
        drop(progress);
        if let Some(damage) = &run.damage {
            say(&format!("warning: {damage}"));
        }
        let (name, totals) = (path.display(), &run.totals);
        if totals.duration_ns == 0 && (self.from.is_some() || self.to.is_some()) {
            let end = show::duration(end_ns.unwrap_or(0));
            bail!("--from and --to select nothing of {name}, which ends at {end}");
        }
        if let Some(pid) = selection.pids.first().filter(|_| totals.processes.is_empty()) {
            bail!("{name} has no process {pid} in that time; a report without --pid lists them");
        }
        let filters_rows = selection.filters_stacks() || selection.tid.is_some();
        if filters_rows && totals.entries(&run.catalog).is_empty() {
            say(&format!("warning: no stack in {name} matches the selection"));
        }
        Ok(run)
    }

    fn selection(&self) -> Result<Selection> {
        let ns = |time: Duration| u64::try_from(time.as_nanos()).unwrap_or(u64::MAX);
        let is_in_order = self.from.zip(self.to).is_none_or(|(from, to)| from < to);
        ensure!(is_in_order, "--from must be before --to");
        Ok(Selection {
            from_ns: self.from.map(ns),
            to_ns: self.to.map(ns),
            pids: self.pid.concat(),
            tid: self.tid,
            function: self.function.clone(),
            module: self.module.clone(),
        })
    }
}

/// Drawn on a terminal only, and only for a file that takes a while.
fn progress_bar(path: &Path) -> Result<ProgressBar> {
    const QUICK_BYTES: u64 = 4 << 20;
    let size = path.metadata().map_or(0, |file| file.len());
    let bar = if size < QUICK_BYTES { ProgressBar::hidden() } else { ProgressBar::new(size) };
    let style = ProgressStyle::with_template("reading {wide_bar} {percent}%")?;
    Ok(bar.with_style(style).with_finish(ProgressFinish::AndClear))
}

pub fn check_metric(run: &Run, metric: Metric) -> Result<()> {
    ensure!(
        metric != Metric::Live || run.header.leaks || run.totals.has_sampled_live(),
        "--metric live needs a recording of growing memory, or one made with --leaks"
    );
    Ok(())
}

/// What is missing from a recording could have failed the check.
pub fn check_can_pass(run: &Run) -> Result<()> {
    ensure!(run.damage.is_none(), "an incomplete recording cannot pass a check; record again");
    ensure!(
        !run.totals.processes.is_empty(),
        "a recording of no process cannot pass a check; record while the target runs"
    );
    Ok(())
}

/// What to say of a recording whose name is that of a report.
pub fn misnamed(recording: &Path) -> Option<String> {
    Format::of_path(recording)?;
    let name = recording.to_string_lossy();
    let report = recording.with_file_name(format!("report-{}", recording.file_name()?.display()));
    let [from, to] =
        [&name, &report.to_string_lossy()].map(|it| format!("'{}'", it.replace('\'', r"'\''")));
    Some(format!(
        "{name} is a recording, whatever its name; make that format with: gcprobe report {from} -o {to}"
    ))
}

pub fn folder(typed: &str) -> Result<PathBuf, &'static str> {
    Some(PathBuf::from(typed)).filter(|path| path.is_dir()).ok_or("there is no such folder")
}

#[derive(clap::Args)]
pub struct OutputArgs {
    /// Write to this file instead of stdout
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
    /// Replace OUT if it exists
    #[arg(long)]
    force: bool,
}

impl OutputArgs {
    fn path(&self) -> Option<&Path> {
        self.output.as_deref().filter(|path| !is_standard_stream(path))
    }

    /// The format that was asked for, or else the one that the file's extension stands for.
    pub fn format(&self, asked: Option<Format>) -> Result<Format> {
        match (asked, self.path().filter(|path| path.extension().is_some())) {
            (Some(format), _) => Ok(format),
            (None, None) => Ok(Format::Text),
            (None, Some(path)) => Format::of_path(path).with_context(|| {
                format!(
                    "the name {} stands for no format; choose one with --format",
                    path.display()
                )
            }),
        }
    }

    pub fn is_terminal(&self) -> bool {
        self.path().is_none() && io::IsTerminal::is_terminal(&io::stdout())
    }

    /// Call before long work, so that a bad name is refused at once.
    pub fn check(&self, inputs: &[&Path]) -> Result<()> {
        let Some(path) = self.path() else { return Ok(()) };
        let is_input =
            |real: PathBuf| inputs.iter().any(|it| it.canonicalize().is_ok_and(|it| it == real));
        ensure!(
            !(path.is_file() && path.canonicalize().is_ok_and(is_input)),
            "{} is what is being read, and would be lost; choose another name",
            path.display()
        );
        owner::check(path, self.force)
    }

    /// A failure leaves no file behind, and a closed pipe is no failure.
    pub fn write(&self, document: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
        let draft = self.path().map(|path| Draft::new(path, self.force)).transpose()?;
        let name = self.path().unwrap_or(Path::new("the output")).display();
        let mut out = BufWriter::new(match &draft {
            Some(draft) => Box::new(draft.file()) as Box<dyn Write>,
            None => Box::new(io::stdout().lock()),
        });
        let written = document(&mut out).and_then(|()| Ok(out.flush()?));
        drop(out);
        let Err(error) = written else { return draft.map_or(Ok(()), |it| it.keep().map(drop)) };
        let is_writing = error.is::<io::Error>();
        stdio::unless_closed(Err(if is_writing {
            error.context(format!("cannot write {name}"))
        } else {
            error
        }))
    }
}
