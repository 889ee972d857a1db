//! `gcprobe heap`

use std::{cmp::Reverse, path::PathBuf, process::ExitCode, time::Duration};

use anyhow::{Context, Result, bail};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::{capture::TargetArgs, files};
use crate::{
    heap,
    runtimes::{Modules, ProbeOptions},
    show, stdio,
    target::{Process, Selector, Target},
};

/// So many are named when a target has several.
const LISTED_PROCESSES: usize = 5;

/// Show what is in a running process's heap, who holds it, and what has leaked; it is never stopped
#[derive(clap::Args)]
#[command(after_help = "Examples:
  sudo gcprobe heap --pid 4100
  sudo gcprobe heap /usr/bin/redis-server --format json")]
#[command(mut_arg("path", |it| it.help("The one process that runs this executable or library")))]
#[command(mut_arg("pid", |it| it.help("This process")))]
#[command(mut_arg("cgroup", |it| it.help("The one process in this cgroup")))]
#[command(mut_arg("unit", |it| it.help("The one process of this systemd unit")))]
#[command(mut_arg("command", |it| it.hide(true)))]
pub struct Args {
    /// How to print it
    #[arg(short, long, value_enum, default_value_t)]
    format: Format,
    /// How many holders and types the text shows
    #[arg(long, value_name = "N", default_value_t = 10)]
    top: usize,
    /// Leave out the heap of a JVM or of Node, or one that can't be read, and read the rest
    #[arg(long)]
    partial: bool,
    /// Also look for debug files in this folder; may be given more than once
    #[arg(long, value_name = "FOLDER", value_parser = files::folder)]
    debug_dir: Vec<PathBuf>,
    #[command(flatten)]
    target: TargetArgs,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    /// What stands out, and the largest holders and types
    #[default]
    Text,
    /// Every figure, for programs
    Json,
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        let process = self.process()?;
        let mut modules =
            Modules::new(ProbeOptions { debug_folders: self.debug_dir, ..ProbeOptions::default() });
        // Nothing is attached, so a signal may simply end it.
        let progress = ProgressBar::new_spinner()
            .with_style(ProgressStyle::with_template("{spinner} {msg}, {bytes} read")?)
            .with_finish(ProgressFinish::AndClear);
        if !progress.is_hidden() {
            progress.enable_steady_tick(Duration::from_millis(100));
        }
        let census = heap::census(&process, &mut modules, self.partial, &progress);
        progress.finish_and_clear();
        let output = match self.format {
            Format::Text => census?.text(self.top),
            Format::Json => serde_json::to_string_pretty(&census?)? + "\n",
        };
        stdio::print(output).map(|()| ExitCode::SUCCESS)
    }

    fn process(&self) -> Result<Process> {
        if !self.target.is_given() || self.target.launches() {
            bail!("name a process that is running: the path of its binary, or --pid N");
        }
        let target = self.target.resolve(None, None)?;
        let mut pids = match &target {
            Target::Running(Selector::Family(roots)) => roots.iter().map(|it| it.pid).collect(),
            Target::Running(selector) => selector.pids(),
            Target::Command(_) => Vec::new(),
        };
        pids.retain(|&pid| pid != std::process::id());
        match pids[..] {
            [] => bail!(
                "no process that you may read runs as {target}; start it, or run this again with sudo"
            ),
            [pid] => Process::open(pid)
                .with_context(|| format!("can't read pid {pid}; run it again with sudo")),
            _ => bail!(
                "{target} has {} processes; choose one with --pid: {}",
                pids.len(),
                largest(&pids)
            ),
        }
    }
}

/// `4100 (1.2 GiB), 4101 (80 MiB)`
fn largest(pids: &[u32]) -> String {
    let resident = |&pid: &u32| Some((Process::open(pid).ok()?.rss_bytes()?, pid));
    let mut processes = Vec::from_iter(pids.iter().filter_map(resident));
    processes.sort_by_key(|&(bytes, pid)| (Reverse(bytes), pid));
    let shown = |&(bytes, pid): &(u64, u32)| format!("{pid} ({})", show::bytes(bytes as f64));
    Vec::from_iter(processes.iter().take(LISTED_PROCESSES).map(shown)).join(", ")
}
