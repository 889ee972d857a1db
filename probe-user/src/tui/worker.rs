//! Runs the model on a thread of its own, so that no tick and no query holds up the screen.

use std::{
    sync::{
        Arc,
        mpsc::{self, Receiver, RecvTimeoutError, Sender},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use anyhow::Result;
use nix::time::ClockId;

use super::{
    Event,
    export::{self, Export},
    model::Model,
    origin::Status,
    panels::Snapshot,
    query::Query,
};
use crate::profile::Tick;

/// After a refresh, the worker rests this many times as long as it ran for.
const REST_FOR_WORK: u32 = 50;
const SHORTEST_REST: Duration = Duration::from_millis(150);
const LONGEST_REST: Duration = Duration::from_secs(5);
/// A terminal that has stopped reading takes no snapshots, and they must not pile up meanwhile.
const MOST_SNAPSHOTS_OUT: usize = 8;

enum Request {
    /// `None` after the last.
    Tick(Option<Result<Box<Tick>>>),
    Query(Query),
    Export(Export),
    /// Stop now, or else after the last tick.
    Finish {
        is_draining: bool,
    },
}

pub struct Worker {
    requests: Sender<Request>,
    thread: JoinHandle<Model>,
}

impl Worker {
    pub fn start(model: Model, ticks: Receiver<Result<Tick>>, events: Sender<Event>) -> Self {
        let (requests, inbox) = mpsc::channel();
        let (taken, wait_until_taken) = mpsc::channel();
        let forward = requests.clone();
        // One tick at a time, so that a query never queues behind a whole recording.
        thread::spawn(move || {
            _ = ticks.iter().map(|tick| Some(tick.map(Box::new))).chain([None]).try_for_each(
                |tick| {
                    forward.send(Request::Tick(tick)).ok()?;
                    wait_until_taken.recv().ok()
                },
            );
        });
        Self { requests, thread: thread::spawn(move || work(model, &inbox, &taken, &events)) }
    }

    /// The answer comes as an event, and again whenever ticks have changed it.
    pub fn ask(&self, query: Query) {
        _ = self.requests.send(Request::Query(query));
    }

    pub fn export(&self, export: Export) {
        _ = self.requests.send(Request::Export(export));
    }

    /// With `is_draining`, waits for the last tick.
    pub fn finish(self, is_draining: bool) -> Model {
        _ = self.requests.send(Request::Finish { is_draining });
        self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

fn work(
    mut model: Model,
    inbox: &Receiver<Request>,
    taken: &Sender<()>,
    events: &Sender<Event>,
) -> Model {
    let mut query = model.shared.origin.first_query();
    let (mut is_finishing, mut rests_until) = (false, Instant::now());
    let mut answer_due: Option<Instant> = None;
    // Freeing a large snapshot takes long, so the screen must not be its last owner.
    let mut sent: Vec<Arc<Snapshot>> = Vec::new();
    loop {
        let patience = answer_due.map(|due| due.saturating_duration_since(Instant::now()));
        let first = match inbox.recv_timeout(patience.unwrap_or(Duration::MAX)) {
            Err(RecvTimeoutError::Disconnected) => return model,
            received => received.ok(),
        };
        let waiting: Vec<_> = first.into_iter().chain(inbox.try_iter()).collect();
        for request in waiting {
            match request {
                Request::Tick(Some(Ok(tick))) => {
                    model.add(*tick);
                    answer_due = answer_due.or((!query.scope.is_frozen).then_some(rests_until));
                    _ = taken.send(());
                }
                Request::Tick(last) => {
                    let error = last.and_then(Result::err);
                    model.status =
                        error.map_or(Status::Ended, |e| Status::Failed(format!("{e:#}")));
                    answer_due = Some(Instant::now());
                }
                Request::Query(new) => (query, answer_due) = (new, Some(Instant::now())),
                Request::Export(export) => {
                    _ = events.send(Event::Exported(export::write(&model.shared, &export)));
                }
                Request::Finish { is_draining: true } => is_finishing = true,
                Request::Finish { is_draining: false } => return model,
            }
        }
        if is_finishing && model.status != Status::Running {
            return model;
        }
        if answer_due.take_if(|due| *due <= Instant::now()).is_some() {
            sent.retain(|old| Arc::strong_count(old) > 1);
            if sent.len() >= MOST_SNAPSHOTS_OUT {
                answer_due = Some(Instant::now() + SHORTEST_REST);
                continue;
            }
            let (before, snapshot) = (cpu_time(), Arc::new(model.answer(&query)));
            _ = events.send(Event::Answer(snapshot.clone()));
            sent.push(snapshot);
            let rest = cpu_time().saturating_sub(before) * REST_FOR_WORK;
            rests_until = Instant::now() + rest.clamp(SHORTEST_REST, LONGEST_REST);
        }
    }
}

/// Unlike the clock, it does not run on while a busy machine keeps this thread waiting.
fn cpu_time() -> Duration {
    ClockId::CLOCK_THREAD_CPUTIME_ID.now().map_or(Duration::ZERO, Duration::from)
}
