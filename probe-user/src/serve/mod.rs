//! A capture that runs for days: metrics and profiles over HTTP, and a recording of each incident.
//!
//! Nothing here grows with time. All is bounded by minutes, by labels, or by the catalog, which
//! goes when its capture is renewed.

mod counters;
mod departures;
mod folder;
mod functions;
mod http;
mod incidents;
mod memory;
mod metrics;
mod profiles;
mod recent;
mod routes;
#[cfg(test)]
mod tests;
mod waiting;
mod watch;

use std::{
    net::TcpListener,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use anyhow::Result;

pub use self::folder::Folder;
use self::{
    departures::Departures, incidents::Incidents, metrics::Metrics, waiting::Waiting, watch::Watch,
};
use crate::profile::{Header, Tick};

pub struct Server {
    shared: Arc<Shared>,
    incidents: Option<Incidents>,
    departures: Departures,
}

/// What requests are answered from.
struct Shared {
    watch: Mutex<Watch>,
    metrics: Mutex<Metrics>,
    waiting: Waiting,
    cpu_period_ns: u64,
}

/// A request that failed half way has changed nothing, so the data behind its lock is whole.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Server {
    /// Answers on a thread of its own, until gcprobe ends.
    pub fn start(
        listener: TcpListener,
        header: Header,
        cpu_period_ns: u64,
        folder: Option<Folder>,
    ) -> Result<Self> {
        let metrics = Metrics::new(&header).into();
        let (watch, waiting) = (Watch::new(header).into(), Waiting::default());
        let shared = Arc::new(Shared { watch, metrics, waiting, cpu_period_ns });
        http::spawn(listener, shared.clone())?;
        Ok(Self {
            shared,
            incidents: folder.map(Incidents::new),
            departures: Departures::default(),
        })
    }

    /// Gives what there is to tell: notes, processes that ended, findings that began or ended, and incidents.
    pub fn add(&mut self, tick: Tick) -> Vec<String> {
        let mut news = tick.notes.clone();
        news.extend(self.departures.since_last(&tick));
        let mut watch = lock(&self.shared.watch);
        let changes = watch.add(tick);
        lock(&self.shared.metrics).add(&watch, &changes.began);
        for finding in &changes.began {
            news.push(format!("began: {}: {}", finding.title, finding.summary()));
        }
        for finding in &changes.ended {
            let how = if finding.ended_ns.is_some() { "ended" } else { "withdrawn as a start-up" };
            news.push(format!("{how}: {}: {}", finding.title, finding.summary()));
        }
        let Some(incidents) = &mut self.incidents else { return news };
        let outcome = incidents.follow(&watch, &changes.began);
        let deleted = incidents.deleted.drain(..);
        news.extend(deleted.map(|path| format!("deleted {} to keep the quota", path.display())));
        news.extend(outcome.map(|outcome| self.tell(outcome)));
        news
    }

    /// Whether no incident is being recorded, so that the capture can be renewed.
    pub fn is_quiet(&self) -> bool {
        self.incidents.as_ref().is_none_or(|incidents| !incidents.is_open())
    }

    /// The processes of the latest tick.
    pub fn pids(&self) -> Vec<u32> {
        let watch = lock(&self.shared.watch);
        watch.recent.latest().iter().flat_map(|tick| &tick.processes).map(|it| it.pid).collect()
    }

    /// The ticks from now on are another capture's. Only the metrics go on, and they own up to the
    /// time between the two.
    pub fn renew(&mut self, header: Header, unwatched: Duration) {
        lock(&self.shared.metrics).count_unwatched(unwatched);
        *lock(&self.shared.watch) = Watch::new(header);
    }

    /// Ends the incident that is being recorded, after a capture's last tick.
    pub fn finish(&mut self) -> Option<String> {
        let outcome = self.incidents.as_mut()?.close(&lock(&self.shared.watch))?;
        Some(self.tell(outcome))
    }

    fn tell(&self, outcome: Result<std::path::PathBuf>) -> String {
        lock(&self.shared.metrics).count_incident(outcome.is_ok());
        match outcome {
            Ok(path) => format!("recorded an incident to {}", path.display()),
            Err(error) => format!("an incident was not recorded whole: {error:#}"),
        }
    }
}
