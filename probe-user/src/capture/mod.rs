//! A live capture: from a target to a feed of ticks.
//!
//! One thread follows the processes and drains the rings, a second names what it found, a third
//! reads their memory, and the warden, a process of its own, holds the links.

mod events;
mod keys;
mod memory;
mod moved;
mod notes;
mod points;
mod processes;
mod rates;
mod session;
#[cfg(test)]
mod simulation;
mod sources;
mod tally;
mod traced;
mod vitals;
pub mod warden;

use std::{
    process::ExitCode,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
        mpsc,
    },
    thread::{self, JoinHandle},
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, raise};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

pub use self::rates::Rates;
use self::session::{Request, Session};
use crate::{
    feed::{Control, Feed},
    profile::Header,
    runtimes::ProbeOptions,
    stacks::Namer,
    target::Target,
};

/// Ticks that may wait for each later stage. When they are stuck, the rings fill and count their loss.
const WAITING_TICKS: usize = 600;
const NAMING_PATIENCE: Duration = Duration::from_millis(700);

pub struct Options {
    pub wanted: ProbeOptions,
    /// `None` keeps every probe armed.
    pub budget: Option<f64>,
    pub duration: Option<Duration>,
    pub tick_length: Duration,
    /// Figures soon matter more than their lines.
    pub is_watched: bool,
    pub blame_through: Vec<String>,
}

pub struct Ending(JoinHandle<Result<ExitCode>>);

impl Ending {
    /// Call after the last tick: a launched command's exit status, or else success.
    pub fn wait(self) -> Result<ExitCode> {
        self.0.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

/// Returns once the probes are in place.
pub fn start(target: Target, options: Options) -> Result<(Feed, Ending)> {
    let header = Header {
        target: target.to_string(),
        host: nix::unistd::gethostname()?.to_string_lossy().into_owned(),
        started: SystemTime::now(),
        budget: options.budget,
        leaks: options.wanted.frees,
        min_size: options.wanted.min_size,
    };
    // Peaks and short lives can't move from one site to another.
    let patience = (options.is_watched && !options.wanted.frees).then_some(NAMING_PATIENCE);
    let blame_through = options.blame_through.clone();
    let (requests, waiting_requests) = unbounded_channel();
    let (unnamed_ticks, to_name) = mpsc::sync_channel(WAITING_TICKS);
    let (named_ticks, ticks) = mpsc::sync_channel(WAITING_TICKS);
    let (has_started, started) = mpsc::channel();
    let is_half_full = Arc::new(AtomicBool::new(false));
    let remote = Remote { requests, is_half_full: is_half_full.clone() };
    let ending = Ending(thread::Builder::new().name("capture".into()).spawn(move || {
        let session = Session::start(target, options, is_half_full)?;
        has_started.send(())?;
        session.run(waiting_requests, unnamed_ticks)
    })?);
    if started.recv().is_err() {
        return ending.wait().and_then(|_| None.context("the capture ended before it began"));
    }
    thread::Builder::new().name("namer".into()).spawn(move || {
        let mut namer = Namer::new(patience);
        let name = |next: Result<_>| {
            next.map(|(tick, unnamed)| {
                let mut tick = namer.name(tick, unnamed);
                tick.new_names.blame_through(&blame_through);
                tick
            })
        };
        to_name.into_iter().map(name).try_for_each(|tick| named_ticks.send(tick).map_err(drop))
    })?;
    Ok((Feed { header, ticks, control: Some(Arc::new(remote)) }, ending))
}

/// A request fails only when the capture has ended, and then there is nothing left to do.
struct Remote {
    requests: UnboundedSender<Request>,
    is_half_full: Arc<AtomicBool>,
}

impl Control for Remote {
    fn stop(&self) {
        _ = self.requests.send(Request::Stop);
    }

    fn is_half_full(&self) -> bool {
        self.is_half_full.load(Ordering::Relaxed)
    }

    fn suspend(&self) {
        let (is_disarmed, disarmed) = mpsc::channel();
        _ = self.requests.send(Request::Pause(is_disarmed));
        // If the capture thread is stuck, the warden disarms on seeing us stopped.
        _ = disarmed.recv_timeout(Duration::from_secs(2));
        _ = raise(Signal::SIGSTOP);
        _ = self.requests.send(Request::Resume);
    }
}
