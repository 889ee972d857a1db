//! The target and the options that every capturing command takes.

use std::{ffi::OsString, fs::File, path::PathBuf, time::Duration};

use anyhow::{Result, bail};

use super::{files, units};
use crate::{
    capture::{self, Ending, Options},
    feed::Feed,
    runtimes::{CustomProbe, Wanted},
    target::{Launch, Process, Selector, Target},
};

const DEFAULT_BUDGET: &str = "2%";
/// Below this a window would open less than once in ten seconds.
const LEAST_BUDGET: f64 = 0.0001;

#[derive(clap::Args)]
#[command(next_help_heading = "Target")]
#[group(multiple = false)]
pub struct TargetArgs {
    /// Every process that runs this executable or library, now or later
    path: Option<PathBuf>,
    /// This process and its descendants
    #[arg(short, long, value_name = "N")]
    pub pid: Option<u32>,
    /// Every process in this cgroup, such as a container's
    #[arg(long, value_name = "PATH")]
    cgroup: Option<PathBuf>,
    /// Every process of this systemd unit
    #[arg(long, value_name = "NAME")]
    unit: Option<String>,
    /// Launch this with the probes in place; its exit status is passed on
    #[arg(last = true)]
    command: Vec<OsString>,
}

#[derive(clap::Args)]
pub struct CaptureArgs {
    #[command(flatten)]
    pub target: TargetArgs,
    /// Launch COMMAND as this user [default: whoever ran sudo]
    #[arg(long, value_name = "NAME", conflicts_with_all = ["path", "pid", "cgroup", "unit"])]
    user: Option<String>,
    /// Stop after this long, such as 30s or 2m
    #[arg(short, long, value_name = "TIME", value_parser = duration, help_heading = "Capture")]
    duration: Option<Duration>,
    /// The time that probes may cost: of one core, or of the target's CPU use where that is more
    #[arg(long, value_name = "PERCENT", value_parser = budget, default_value = DEFAULT_BUDGET, help_heading = "Capture")]
    budget: f64,
    /// Set the budget aside and see every call; a busy allocator can get 100 times slower
    #[arg(long, help_heading = "Capture")]
    exact: bool,
    #[command(flatten)]
    probes: ProbeArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Capture")]
pub struct ProbeArgs {
    /// Follow frees too, to report live bytes by site; implies --exact
    #[arg(long)]
    leaks: bool,
    /// Leave out smaller requests, such as 4KiB
    #[arg(long, value_name = "SIZE", value_parser = units::size)]
    min_size: Option<u64>,
    /// Also look for debug files in this folder; may be given more than once
    #[arg(long, value_name = "FOLDER", value_parser = files::folder)]
    debug_dir: Vec<PathBuf>,
    /// Also time this function; or with a size, count it as an allocator (arg0 is its first argument)
    #[arg(long, value_name = "[LIBRARY:]FUNCTION[:size=argN]")]
    probe: Vec<CustomProbe>,
}

/// How a command wants its capture.
pub struct Front {
    pub tick_length: Duration,
    /// Someone sees each tick as it comes.
    pub is_watched: bool,
    /// Where a launched command's output goes. With a log it gets no stdin; without one it keeps
    /// gcprobe's own stdin, stdout and stderr.
    pub command_log: Option<File>,
}

fn duration(typed: &str) -> Result<Duration, String> {
    let duration = units::duration(typed)?;
    if duration.is_zero() { Err("a capture must last longer than 0".into()) } else { Ok(duration) }
}

fn budget(typed: &str) -> Result<f64, String> {
    let share = units::percent(typed)?;
    match (LEAST_BUDGET..=1.0).contains(&share) {
        true => Ok(share),
        false => Err("a budget is from 0.01% to 100%; --exact sets it aside".into()),
    }
}

impl TargetArgs {
    pub fn is_given(&self) -> bool {
        self.path.is_some()
            || self.pid.is_some()
            || self.cgroup.is_some()
            || self.unit.is_some()
            || self.launches()
    }

    pub fn launches(&self) -> bool {
        !self.command.is_empty()
    }

    pub fn resolve(&self, user: Option<String>, log: Option<File>) -> Result<Target> {
        Ok(Target::Running(match self {
            Self { path: Some(path), .. } => Selector::file(path)?,
            Self { pid: Some(pid), .. } => Selector::family(*pid)?,
            Self { cgroup: Some(cgroup), .. } => Selector::cgroup(cgroup)?,
            Self { unit: Some(unit), .. } => Selector::unit(unit)?,
            Self { command, .. } if self.launches() => {
                return Ok(Target::Command(Launch { command: command.clone(), user, log }));
            }
            _ => bail!("name a target: the path of a binary, --pid N, or -- COMMAND"),
        }))
    }
}

impl ProbeArgs {
    pub fn wanted(&self) -> Wanted {
        Wanted {
            min_size: self.min_size.unwrap_or(0),
            frees: self.leaks,
            debug_folders: self.debug_dir.clone(),
            custom: self.probe.clone(),
        }
    }
}

impl CaptureArgs {
    /// Whether a second capture would go on where one that is stopped now leaves off.
    /// It would not find an orphan among `traced`, nor a release that a link has left behind.
    pub fn can_start_again(&self, traced: &[u32]) -> bool {
        if self.probes.leaks || self.duration.is_some() {
            return false;
        }
        let Ok(Target::Running(selector)) = self.target.resolve(None, None) else { return false };
        let found = selector.pids();
        traced.iter().all(|&pid| found.contains(&pid) || Process::open(pid).is_err())
    }

    pub fn start(&self, front: Front) -> Result<(Feed, Ending)> {
        let options = Options {
            wanted: self.probes.wanted(),
            budget: (!self.exact && !self.probes.leaks).then_some(self.budget),
            duration: self.duration,
            tick_length: front.tick_length,
            is_watched: front.is_watched,
        };
        capture::start(self.target.resolve(self.user.clone(), front.command_log)?, options)
    }
}
