//! Events, process changes and the warden's reports, merged in the order of their times.
//!
//! The flood is read in place. Everything else is rare, so it is copied and held until the flood
//! has been read up to its time.

use std::{
    collections::VecDeque,
    os::fd::{AsRawFd, RawFd},
    sync::Arc,
};

use anyhow::Result;
use tokio::{
    io::{Interest, unix::AsyncFd},
    sync::Notify,
};
use zerocopy::IntoBytes;

use super::{
    events::{Events, Record},
    roster::Roster,
    warden::Report,
};
use crate::{
    kernel::{Rings, now_ns},
    target::{Change, Changes},
};

/// A drain that takes longer than this has a backlog; a shorter one has only met a steady trickle.
const BACKLOG_NS: u64 = 1_000_000;

pub struct Sources {
    rings: Rings,
    changes: Changes,
    held: Held,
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
        Self { rings, changes, held: Held::default() }
    }

    /// Is notified whenever there is reason to drain.
    ///
    /// # Safety
    /// The sources and the roster must outlive the current tokio runtime.
    pub unsafe fn watch(&self, roster: &Roster) -> Result<Arc<Notify>> {
        let own: [RawFd; 3] =
            [self.rings.flood.as_raw_fd(), self.rings.rare.as_raw_fd(), roster.warden.descriptor()];
        let readable = Arc::new(Notify::new());
        for descriptor in own.into_iter().chain(self.changes.descriptors()) {
            // SAFETY: the caller keeps the descriptor's owner until this task is dropped.
            let source =
                unsafe { AsyncFd::register_with_interest(descriptor, Interest::READABLE) }?;
            let readable = readable.clone();
            tokio::spawn(async move {
                while let Ok(mut ready) = source.readable().await {
                    ready.clear_ready();
                    readable.notify_one();
                    tokio::task::yield_now().await;
                }
            });
        }
        Ok(readable)
    }

    /// Handles all that happened up to `horizon_ns`, and says whether more is waiting.
    pub fn drain(
        &mut self,
        horizon_ns: u64,
        roster: &mut Roster,
        events: &mut Events,
    ) -> Result<bool> {
        let Self { rings: Rings { flood, rare, log, .. }, changes, held } = self;
        log.flush();
        let mut gather = |Held(held): &mut Held, roster: &mut Roster| {
            while let Some(bytes) = rare.next() {
                let words = bytes.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word));
                let at_ns = Record::parse(&bytes).map(|record| record.event.at_ns);
                held.extend(at_ns.map(|at_ns| (at_ns, Item::Event(words.collect()))));
            }
            // After the ring, so that no event gets here before the mapping of its code.
            changes.drain(|at_ns, change| held.push_back((at_ns, Item::Change(change))));
            let reports = roster.warden.reports()?;
            held.extend(reports.into_iter().map(|(at_ns, report)| (at_ns, Item::Report(report))));
            held.make_contiguous().sort_by_key(|&(at_ns, _)| at_ns);
            anyhow::Ok(())
        };
        gather(held, roster)?;
        let mut is_past_horizon = false;
        while !is_past_horizon && let Some(bytes) = flood.next() {
            let Some(record) = Record::parse(&bytes) else { continue };
            // It can't be put back, so what came before it is fetched too.
            is_past_horizon = record.event.at_ns > horizon_ns;
            if is_past_horizon {
                gather(held, roster)?;
            }
            held.release(record.event.at_ns, roster, events)?;
            dispatch(&record, roster, events);
        }
        held.release(horizon_ns, roster, events)?;
        if roster.relink_at_ns.is_some_and(|at_ns| at_ns <= horizon_ns) {
            roster.relink();
        }
        Ok(!held.0.is_empty() || (is_past_horizon && now_ns() - horizon_ns > BACKLOG_NS))
    }
}

impl Held {
    fn release(&mut self, until_ns: u64, roster: &mut Roster, events: &mut Events) -> Result<()> {
        while let Some((at_ns, item)) = self.0.pop_front_if(|(at_ns, _)| *at_ns <= until_ns) {
            match item {
                Item::Change(change) => roster.follow(at_ns, change, &mut events.rows)?,
                Item::Report(report) => roster.heed(at_ns, report, &mut events.rows),
                Item::Event(words) => {
                    Record::parse(words.as_bytes())
                        .inspect(|record| dispatch(record, roster, events));
                }
            }
        }
        Ok(())
    }
}

fn dispatch(record: &Record, roster: &mut Roster, events: &mut Events) {
    let pid = record.event.cookie.pid();
    // A record can be held up in its ring, behind one that another thread is still writing.
    let ended = roster.ended.iter_mut().rev().filter(|traced| traced.subject.process.pid == pid);
    if let Some(traced) = roster.traced.get_mut(&pid).into_iter().chain(ended).next() {
        events.handle(record, traced, &roster.points, &mut roster.maps);
    }
}
