//! `gcprobe record`

use std::{
    fs::File,
    io::{self, ErrorKind, IsTerminal},
    os::fd::AsFd,
    path::PathBuf,
    process::ExitCode,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use signal_hook::{
    consts::{SIGHUP, SIGINT, SIGTERM, SIGTSTP, SIGXFSZ},
    iterator::Signals,
};

use super::{
    capture::{CaptureArgs, Front},
    files::{is_standard_stream, say},
};
use crate::{
    feed::{Control, Feed},
    owner::Draft,
    profile::Selection,
    recording::Writer,
    report::{self, Run},
    show,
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
        // First, so that a signal while attaching waits its turn and leaves no empty file.
        let signals = Signals::new(heeded_signals()?)?;
        let draft = self.draft()?;
        let front =
            Front { tick_length: Duration::from_secs(1), is_watched: false, command_log: None };
        let (feed, ending) = self.capture.start(front)?;
        let control = feed.control.clone().context("a live capture has a control")?;
        let is_over = Arc::new(AtomicBool::new(false));
        obey(signals, control.clone(), is_over.clone())?;

        let recorded = self.record(&feed, draft);
        control.stop();
        let is_closed_pipe = |error: &anyhow::Error| {
            error.downcast_ref::<io::Error>().is_some_and(|io| io.kind() == ErrorKind::BrokenPipe)
        };
        // Said now, since a launched command may be slow to end.
        let failure = recorded.err().filter(|error| !is_closed_pipe(error));
        failure.iter().for_each(|error| say(&format!("{error:#}")));
        feed.ticks.iter().for_each(drop);
        is_over.store(true, Ordering::Relaxed);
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

    fn record(&self, feed: &Feed, draft: Option<Draft>) -> Result<()> {
        let name = draft.as_ref().map_or("stdout".into(), |_| self.output.display().to_string());
        let stopped = || format!("the capture was stopped, since writing to {name} failed");
        let file = match &draft {
            Some(draft) => draft.file().try_clone()?,
            None => File::from(io::stdout().as_fd().try_clone_to_owned()?),
        };
        let mut writer = Writer::new(file, &feed.header).with_context(stopped)?;
        // The terminal may be in use: by a launched command, or by whatever reads the pipe.
        let status = status_line(draft.is_some() && !self.capture.target.launches())?;
        draft.map(Draft::keep).transpose()?;
        let mut run = Run::new(feed.header.clone(), Selection::default());
        for tick in &feed.ticks {
            let tick = tick?;
            writer.write(&tick).with_context(stopped)?;
            run.add(&tick);
            tick.notes.iter().for_each(|note| status.suspend(|| say(note)));
            if !status.is_hidden() {
                let finding = run.findings().first().map(|finding| format!("; {}", finding.title));
                let size = show::bytes(writer.bytes_written() as f64);
                let (counts, finding) = (report::counts(&run), finding.unwrap_or_default());
                status.set_message(format!("{size}: {counts}{finding}"));
            }
        }
        let size = show::bytes(writer.bytes_written() as f64);
        writer.finish().with_context(stopped)?;
        drop(status);
        let duration = show::duration(run.totals.duration_ns);
        say(&format!("recorded {duration} to {name} ({size}): {}", report::counts(&run)));
        say(&report::verdict(&run.catalog, &run.totals, &run.findings()));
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

/// Leaves out those that we inherited as ignored, as under nohup: a launched command must
/// inherit that too.
pub fn heeded_signals() -> Result<Vec<i32>> {
    let ignored = procfs::process::Process::myself()?.status()?.sigign;
    let signals = [SIGINT, SIGTERM, SIGHUP, SIGTSTP, SIGXFSZ].into_iter();
    Ok(signals.filter(|signal| ignored & (1 << (signal - 1)) == 0).collect())
}

pub fn obey(
    mut signals: Signals,
    control: Arc<dyn Control>,
    is_over: Arc<AtomicBool>,
) -> Result<()> {
    // A script's background job starts with SIGINT ignored, and is still ended by `kill -INT`.
    signals.add_signal(SIGINT)?;
    thread::spawn(move || {
        for signal in &mut signals {
            match signal {
                // The write fails too, and that says why.
                SIGXFSZ => {}
                _ if is_over.load(Ordering::Relaxed) => {
                    _ = signal_hook::low_level::emulate_default_handler(signal);
                }
                SIGTSTP => control.suspend(),
                _ => control.stop(),
            }
        }
    });
    Ok(())
}
