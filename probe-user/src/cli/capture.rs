//! The target and the options that every capturing command takes.

use std::{ffi::OsString, fs::File, path::PathBuf, time::Duration};

use anyhow::{Result, bail};

use super::{
    blame::BlameArgs,
    files,
    units::{self, Pids},
};
use crate::{
    capture::{self, Ending, Options},
    feed::Feed,
    runtimes::{CustomProbe, ProbeOptions},
    target::{Launch, Process, Selector, Target},
};

const DEFAULT_BUDGET: &str = "1%";
/// Below this a window would open less than once in ten seconds.
const LEAST_BUDGET: f64 = 0.0001;

#[derive(clap::Args)]
#[command(next_help_heading = "Target")]
#[group(multiple = false)]
pub struct TargetArgs {
    /// Every process that runs this executable or library, now or later
    path: Option<PathBuf>,
    /// These processes and their descendants: 4100, or 4100,4200
    #[arg(short, long, value_name = "N", value_parser = units::pids)]
    pub pid: Vec<Pids>,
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
    #[command(flatten)]
    blame: BlameArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Capture")]
pub struct ProbeArgs {
    /// Follow every free, for exact live bytes by site; implies --exact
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
            || !self.pid.is_empty()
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
            Self { pid, .. } if !pid.is_empty() => Selector::family(&pid.concat())?,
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
    pub fn wanted(&self) -> ProbeOptions {
        ProbeOptions {
            min_size: self.min_size.unwrap_or(0),
            frees: self.leaks,
            debug_folders: self.debug_dir.clone(),
            custom: self.probe.clone(),
            ..ProbeOptions::default()
        }
    }
}

impl CaptureArgs {
    pub fn has_duration(&self) -> bool {
        self.duration.is_some()
    }

    /// Whether a second capture would go on where one that is stopped now leaves off.
    /// It would miss a process of `traced` that has lost its parent, or that runs an old release
    /// behind a symbolic link.
    pub fn can_start_again(&self, traced: &[u32]) -> bool {
        if self.probes.leaks || self.has_duration() {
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
            blame_through: self.blame.blame_through.clone(),
        };
        capture::start(self.target.resolve(self.user.clone(), front.command_log)?, options)
    }
}

#[cfg(test)]
mod tests {
    use std::process::{Command, Stdio};

    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Typed {
        #[command(flatten)]
        capture: CaptureArgs,
    }

    #[test]
    fn a_capture_starts_again_only_if_it_would_lose_nothing() {
        let mut child = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
        let (parent, pid) = (std::process::id(), child.id());
        let can = |options: String, traced: &[u32]| {
            let words = ["gcprobe"].into_iter().chain(options.split(' '));
            Typed::parse_from(words).capture.can_start_again(traced)
        };
        assert!(can(format!("--pid {parent}"), &[parent, pid]));
        // One that does not descend from the target, as an orphan no longer does.
        assert!(!can(format!("--pid {pid}"), &[parent, pid]));
        assert!(!can(format!("--pid {pid} --leaks"), &[pid]));
        assert!(!can(format!("--pid {pid} --duration 1h"), &[pid]));
        assert!(!can("-- cat".into(), &[]));
        child.wait().unwrap();
        assert!(can(format!("--pid {parent}"), &[parent, pid]));
    }
}
