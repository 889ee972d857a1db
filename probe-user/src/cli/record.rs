//! `gcprobe record`

use std::{
    fs::File,
    io::{self, IsTerminal, Write},
    os::fd::AsFd,
    path::PathBuf,
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::{
    capture::{CaptureArgs, Front},
    files::{is_standard_stream, misnamed},
    signals::SignalHandler,
};
use crate::{
    feed::Feed,
    owner::Draft,
    profile::Selection,
    recording::Writer,
    report::{self, Run},
    show,
    stdio::{self, Log, Stream, say},
};

/// Capture to a file, until Ctrl-C, --duration or the target's end
#[derive(clap::Args)]
#[command(after_help = "Examples:
  sudo gcprobe record /usr/bin/the-service --duration 30s -o storm.gcprobe
  sudo gcprobe record --exact -o run.gcprobe -- ./benchmark --quick
  ssh host sudo gcprobe record --pid 4100 -o - | gcprobe view -")]
pub struct Args {
    /// The recording to write, or - for stdout
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Replace FILE if it exists
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    capture: CaptureArgs,
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        let handler = SignalHandler::new()?;
        let draft = self.draft()?;
        let front =
            Front { tick_length: Duration::from_secs(1), is_watched: false, command_log: None };
        let (feed, ending) = self.capture.start(front)?;
        let control = handler.direct_to(&feed)?;

        // The terminal may be in use: by a launched command, or by whatever reads the pipe.
        let status = status_line(draft.is_some() && !self.capture.target.launches())?;
        let shown = status.clone();
        let mut log = Log::start_with(move |message| shown.suspend(|| say(message)))?;
        let recorded = self.record(&feed, draft, &status, &mut log);
        control.stop();
        if !stdio::is_blocked(io::stderr().as_fd(), 0) {
            status.finish_and_clear();
        }
        // Said now, since a launched command may be slow to end.
        let failure = stdio::unless_closed(recorded).err();
        failure.iter().for_each(|error| log.say(format!("{error:#}")));
        log.finish();
        feed.ticks.iter().for_each(drop);
        handler.end();
        let code = ending.wait()?;
        Ok(if failure.is_some() { ExitCode::FAILURE } else { code })
    }

    /// `None` for stdout.
    fn draft(&self) -> Result<Option<Draft>> {
        if !is_standard_stream(&self.output) {
            return Draft::new(&self.output, self.force).map(Some);
        }
        ensure!(
            !self.capture.target.launches(),
            "a launched command keeps stdout, so `-o -` can't have it; name a file"
        );
        ensure!(!io::stdout().is_terminal(), "a recording is not text; pipe it, or name a file");
        Ok(None)
    }

    fn record(
        &self,
        feed: &Feed,
        draft: Option<Draft>,
        status: &ProgressBar,
        log: &mut Log,
    ) -> Result<()> {
        let name = draft.as_ref().map_or("stdout".into(), |_| self.output.display().to_string());
        let stopped = || format!("the capture was stopped, since writing to {name} failed");
        let file = match &draft {
            Some(draft) => draft.file().try_clone()?,
            None => File::from(io::stdout().as_fd().try_clone_to_owned()?),
        };
        let out: Box<dyn Write> =
            if file.metadata()?.is_file() { Box::new(file) } else { Box::new(Stream(file)) };
        let mut writer = Writer::new(out, &feed.header).with_context(stopped)?;
        draft.map(Draft::keep).transpose()?;
        let mut run = Run::new(feed.header.clone(), Selection::default());
        for tick in &feed.ticks {
            let tick = tick?;
            writer.write(&tick).with_context(stopped)?;
            run.add(&tick);
            tick.notes.iter().for_each(|note| log.say(note.into()));
            if !stdio::is_blocked(io::stderr().as_fd(), 0) && !status.is_hidden() {
                let finding = run.findings().first().map(|finding| format!("; {}", finding.title));
                let size = show::bytes(writer.bytes_written() as f64);
                let (counts, finding) = (report::counts(&run), finding.unwrap_or_default());
                status.set_message(format!("{size}: {counts}{finding}"));
            }
        }
        let size = show::bytes(writer.bytes_written() as f64);
        writer.finish().with_context(stopped)?;
        let duration = show::duration(run.totals.duration_ns);
        log.say(format!("recorded {duration} to {name} ({size}): {}", report::counts(&run)));
        let findings = run.findings();
        let report = run.report(&findings, report::Options::default());
        let assessment = report.assessment();
        let is_said = |sentence: &String| run.totals.notes.iter().any(|it| sentence.contains(it));
        assessment.sentences().into_iter().filter(|it| !is_said(it)).for_each(|it| log.say(it));
        log.say(format!("verdict {}: {}", assessment.verdict.label(), report.headline()));
        misnamed(&self.output).into_iter().for_each(|hint| log.say(hint));
        Ok(())
    }
}

/// Drawn on a terminal only.
fn status_line(is_wanted: bool) -> Result<ProgressBar> {
    let line = if is_wanted { ProgressBar::new_spinner() } else { ProgressBar::hidden() };
    let style = ProgressStyle::with_template("{spinner} recording {elapsed}, {wide_msg}")?;
    let line = line.with_style(style).with_finish(ProgressFinish::AndClear);
    line.set_message("Ctrl-C ends it");
    Ok(line)
}
