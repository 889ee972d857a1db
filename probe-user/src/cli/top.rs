//! `gcprobe top`

use std::{
    io::{self, IsTerminal},
    os::fd::AsFd,
    path::PathBuf,
    process::ExitCode,
    sync::mpsc,
    thread::{self, JoinHandle},
    time::Duration,
};

use anyhow::{Context, Result, ensure};

use super::{
    capture::{CaptureArgs, Front},
    files,
    signals::SignalHandler,
};
use crate::{
    feed::Feed,
    owner::Draft,
    recording::Writer,
    runtimes,
    stdio::say,
    tui::{self, CommandLog, Events, Origin},
};

const TICK_LENGTH: Duration = Duration::from_millis(500);
/// Recorded ticks that may wait to be shown. Past that the recorder waits, and in the end the
/// capture does, which then counts the events that it loses.
const WAITING_TICKS: usize = 16;

/// Watch a live service: what is wrong, who does it, and what to try
#[derive(clap::Args)]
#[command(after_help = "Examples:
  sudo gcprobe top                       choose from the running processes
  sudo gcprobe top /usr/bin/the-service
  sudo gcprobe top --pid 4100 -o storm.gcprobe
  sudo gcprobe top --leaks -- ./benchmark --quick

When stdout is no terminal, a summary is printed every two seconds.")]
pub struct Args {
    /// Also write a recording
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Replace FILE if it exists
    #[arg(long, requires = "output")]
    force: bool,
    /// Look for source files under this folder first
    #[arg(long, value_name = "FOLDER", value_parser = files::folder)]
    source_root: Option<PathBuf>,
    #[command(flatten)]
    capture: CaptureArgs,
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        if io::stdout().is_terminal() { self.on_a_terminal() } else { self.in_plain_text() }
    }

    fn on_a_terminal(mut self) -> Result<ExitCode> {
        if io::stderr().is_terminal() {
            log::set_max_level(log::LevelFilter::Off);
        }
        let events = Events::listen()?;
        if !self.capture.target.is_given() {
            let Some(pid) = tui::picker::choose(runtimes::survey(), &events)? else {
                return Ok(ExitCode::SUCCESS);
            };
            self.capture.target.pid = vec![vec![pid]];
        }
        let command_log = self.capture.target.launches().then(CommandLog::new).transpose()?;
        let writer = command_log.as_ref().map(CommandLog::writer).transpose()?;
        self.watch(
            Front { tick_length: TICK_LENGTH, is_watched: true, command_log: writer },
            |feed, origin| tui::run(feed, Origin { command_log, ..origin }, &events),
        )
    }

    /// A launched command's output goes to stderr, and leaves stdout to the summaries.
    fn in_plain_text(self) -> Result<ExitCode> {
        ensure!(
            self.capture.target.is_given(),
            "name a target: a path, --pid N or -- COMMAND; choosing one needs a terminal"
        );
        let handler = SignalHandler::new()?;
        let command_log = Some(io::stderr().as_fd().try_clone_to_owned()?.into());
        self.watch(
            Front { tick_length: TICK_LENGTH, is_watched: true, command_log },
            |feed, origin| {
                handler.direct_to(&feed)?;
                tui::plain::run(feed, origin)
            },
        )
    }

    fn watch(
        self,
        front: Front,
        show: impl FnOnce(Feed, Origin) -> Result<()>,
    ) -> Result<ExitCode> {
        let output = self.output.as_deref();
        ensure!(
            !output.is_some_and(files::is_standard_stream),
            "`top` uses stdout itself; name a file"
        );
        let draft = output.map(|path| Draft::new(path, self.force)).transpose()?;
        let (mut feed, ending) = self.capture.start(front)?;
        let recorder = draft.map(|draft| record_on_the_way(&mut feed, draft));
        let (header, source_root) = (feed.header.clone(), self.source_root);
        let shown = show(feed, Origin { header, is_live: true, source_root, command_log: None });
        let code = shown.and(ending.wait());
        if let Some((recorder, path)) = recorder.zip(output) {
            let recorded = recorder.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            recorded.with_context(|| format!("the recording in {} ends early", path.display()))?;
            say(&format!("recorded to {}", path.display()));
            files::misnamed(path).iter().for_each(|hint| say(hint));
        }
        code
    }
}

/// Writes each tick before the feed passes it on. If writing fails, a note says so and the
/// ticks keep coming.
fn record_on_the_way(feed: &mut Feed, draft: Draft) -> JoinHandle<Result<()>> {
    let (onward, recorded) = mpsc::sync_channel(WAITING_TICKS);
    let (ticks, header) = (std::mem::replace(&mut feed.ticks, recorded), feed.header.clone());
    thread::spawn(move || {
        let mut writer = draft.keep().and_then(|file| Ok(Writer::new(file, &header)?));
        let mut has_told = false;
        for mut item in ticks {
            if let Ok(tick) = &mut item {
                writer = writer.and_then(|mut writer| Ok(writer.write(tick).map(|()| writer)?));
                if let Some(error) = writer.as_ref().err().filter(|_| !has_told) {
                    tick.notes.push(format!("the recording has stopped: {error:#}"));
                    has_told = true;
                }
            }
            _ = onward.send(item);
        }
        writer?.finish()?;
        Ok(())
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        profile::{Header, SECOND_NS, scenario::Scenario},
        recording::Reader,
    };

    #[test]
    fn a_stalled_screen_holds_the_recorder_up_and_loses_no_tick() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("run.gcprobe");
        let ((target, host), started) = (Default::default(), std::time::UNIX_EPOCH);
        let header = Header { target, host, started, budget: None, leaks: false, min_size: 0 };
        let (capture, ticks) = mpsc::sync_channel(0);
        let mut feed = Feed { header, ticks, control: None };
        let recorder = record_on_the_way(&mut feed, Draft::new(&path, false).unwrap());
        let mut scenario = Scenario::default();
        // The recorder holds one more tick than may wait.
        (0..=WAITING_TICKS).for_each(|_| capture.send(Ok(scenario.tick(SECOND_NS))).unwrap());
        assert!(capture.try_send(Ok(scenario.tick(SECOND_NS))).is_err());
        drop(capture);
        assert_eq!(feed.ticks.iter().count(), WAITING_TICKS + 1);
        recorder.join().unwrap().unwrap();
        assert_eq!(Reader::open(&path).unwrap().flatten().count(), WAITING_TICKS + 1);
    }
}
