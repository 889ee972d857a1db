//! Events, process changes and the warden's reports, merged in the order of their times.
//!
//! The flood is read in place. Everything else is rare, so it is copied and held until the flood
//! has been read up to its time.

use std::{
    collections::{BTreeMap, VecDeque},
    os::fd::{AsRawFd, OwnedFd, RawFd},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use tokio::{
    io::{Interest, unix::AsyncFd},
    sync::Notify,
    task::AbortHandle,
};
use zerocopy::IntoBytes;

use super::{
    events::{Events, Record},
    processes::ProcessTable,
    warden::Report,
};
use crate::{
    kernel::{Rings, now_ns},
    target::{Change, Changes},
};

/// A drain that takes longer than this has a backlog; a shorter one has only met a steady trickle.
const BACKLOG_NS: u64 = 1_000_000;
/// Under a budget, process changes wake us at most this often. Each process that runs on the host
/// makes several, and pays for waking us.
const CHANGES_REST: Duration = Duration::from_millis(10);

pub struct Sources {
    rings: Rings,
    pub changes: Changes,
    held: Held,
    /// Is notified whenever there is reason to drain.
    pub readable: Arc<Notify>,
    /// The tasks that wait for each CPU's changes.
    listeners: BTreeMap<u32, AbortHandle>,
}

#[derive(Default)]
struct Held(VecDeque<(u64, Item)>);

enum Item {
    Change(Change),
    Report(Report),
    /// As words, to keep its alignment.
    Event(Vec<u64>),
}

impl Sources {
    pub fn new(rings: Rings, changes: Changes) -> Self {
        let (held, readable, listeners) = Default::default();
        Self { rings, changes, held, readable, listeners }
    }

    /// Has `readable` notified for events and reports.
    ///
    /// # Safety
    /// The sources and the process table must outlive the current tokio runtime.
    pub unsafe fn watch(&self, processes: &ProcessTable) -> Result<()> {
        let own: [RawFd; 3] = [
            self.rings.flood.as_raw_fd(),
            self.rings.rare.as_raw_fd(),
            processes.warden.descriptor(),
        ];
        for descriptor in own {
            // SAFETY: the caller keeps the descriptor's owner until this task is dropped.
            let source =
                unsafe { AsyncFd::register_with_interest(descriptor, Interest::READABLE) }?;
            let readable = self.readable.clone();
            tokio::spawn(async move {
                while let Ok(mut ready) = source.readable().await {
                    ready.clear_ready();
                    readable.notify_one();
                    tokio::task::yield_now().await;
                }
            });
        }
        Ok(())
    }

    /// The same for the process changes on the CPUs that are `wanted`.
    pub fn watch_changes(&mut self, wanted: impl Fn(u32) -> bool, has_budget: bool) {
        let rest = has_budget.then_some(CHANGES_REST);
        for (cpu, ring) in self.changes.descriptors().filter(|&(cpu, _)| wanted(cpu)) {
            let listener = tokio::spawn(listen(ring.clone(), rest, self.readable.clone()));
            self.listeners.insert(cpu, listener.abort_handle()).inspect(AbortHandle::abort);
        }
    }

    /// Handles all that happened up to `horizon_ns`, and says whether more is waiting.
    pub fn drain(
        &mut self,
        horizon_ns: u64,
        processes: &mut ProcessTable,
        events: &mut Events,
    ) -> Result<bool> {
        let Self { rings: Rings { flood, rare, log, .. }, changes, held, .. } = self;
        log.flush();
        let mut gather = |Held(held): &mut Held, processes: &mut ProcessTable| {
            while let Some(bytes) = rare.next() {
                let words = bytes.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word));
                let at_ns = Record::parse(&bytes).map(|record| record.event.at_ns);
                held.extend(at_ns.map(|at_ns| (at_ns, Item::Event(words.collect()))));
            }
            // After the ring, so that no event gets here before the mapping of its code.
            changes.drain(|at_ns, change| held.push_back((at_ns, Item::Change(change))));
            let reports = processes.warden.reports()?;
            held.extend(reports.into_iter().map(|(at_ns, report)| (at_ns, Item::Report(report))));
            held.make_contiguous().sort_by_key(|&(at_ns, _)| at_ns);
            anyhow::Ok(())
        };
        gather(held, processes)?;
        let mut is_past_horizon = false;
        while !is_past_horizon && let Some(bytes) = flood.next() {
            let Some(record) = Record::parse(&bytes) else { continue };
            // It can't be put back, so what came before it is fetched too.
            is_past_horizon = record.event.at_ns > horizon_ns;
            if is_past_horizon {
                gather(held, processes)?;
            }
            held.release(record.event.at_ns, processes, events)?;
            dispatch(&record, processes, events);
        }
        held.release(horizon_ns, processes, events)?;
        processes.attach_grown(horizon_ns)?;
        processes.arm_examined();
        if processes.relink_at_ns.is_some_and(|at_ns| at_ns <= horizon_ns) {
            processes.relink();
        }
        Ok(!held.0.is_empty() || (is_past_horizon && now_ns() - horizon_ns > BACKLOG_NS))
    }
}

/// If it fails, the changes are still drained at the next poll.
async fn listen(ring: Arc<OwnedFd>, rest: Option<Duration>, readable: Arc<Notify>) -> Option<()> {
    loop {
        // SAFETY: the source shares in owning its descriptor.
        let source = unsafe { AsyncFd::register_with_interest(ring.clone(), Interest::READABLE) };
        let source = source.ok()?;
        // Registering takes the news of whatever came during the rest.
        readable.notify_one();
        let rest = loop {
            source.readable().await.ok()?.clear_ready();
            readable.notify_one();
            match rest {
                Some(rest) => break rest,
                None => tokio::task::yield_now().await,
            }
        };
        drop(source);
        tokio::time::sleep(rest).await;
    }
}

impl Held {
    fn release(
        &mut self,
        until_ns: u64,
        processes: &mut ProcessTable,
        events: &mut Events,
    ) -> Result<()> {
        while let Some((at_ns, item)) = self.0.pop_front_if(|(at_ns, _)| *at_ns <= until_ns) {
            match item {
                Item::Change(change) => processes.handle_change(at_ns, change)?,
                Item::Report(report) => processes.handle_report(at_ns, report, &mut events.rows),
                Item::Event(words) => {
                    Record::parse(words.as_bytes())
                        .inspect(|record| dispatch(record, processes, events));
                }
            }
        }
        Ok(())
    }
}

fn dispatch(record: &Record, processes: &mut ProcessTable, events: &mut Events) {
    let pid = record.event.cookie.pid();
    // A record can be held up in its ring, behind one that another thread is still writing.
    // One from after the end is of the pid's next owner.
    let ended = processes.ended.iter_mut().rev().filter(|traced| {
        traced.reader.process.pid == pid && traced.ended_ns >= Some(record.event.at_ns)
    });
    if let Some(traced) = processes.traced.get_mut(&pid).into_iter().chain(ended).next() {
        events.handle(record, traced, &processes.points, &mut processes.maps);
    }
}
