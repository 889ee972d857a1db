//! The markers of pauses.

use super::{Caller, Events, Record};
use crate::{
    capture::{
        points::Known,
        tally::{Marked, Sample, What},
        traced::Traced,
    },
    profile::Accuracy,
    runtimes::{Pauses, Seen, Trap},
};

impl Events {
    pub(super) fn marker(
        &mut self,
        record: &Record,
        (known, trap): (&Known, &Trap),
        pauses: &Pauses,
        caller: Option<Caller>,
        traced: &mut Traced,
    ) {
        let Some(marker) = trap.marker else { return };
        let seen = Seen {
            process: &traced.subject.process,
            tid: record.event.tid,
            values: trap.values(record.event),
        };
        let mut detail = (marker.describe)(&seen);
        if caller.as_ref().is_some_and(|caller| caller.was_asked_to_collect) {
            detail.explicit = Some(true);
        }
        traced.subject.inspect(known.runtime, |it| it.describe(marker, &seen, &mut detail));
        let ended = traced.pauses.mark(Marked {
            runtime: known.runtime,
            thread: record.thread(),
            is_per_thread: pauses.is_per_thread,
            in_window: record.in_window(),
            at_ns: record.event.at_ns,
            signal: marker.signal,
            detail,
            trigger: caller.map(|caller| caller.stack),
        });
        let Some(mut ended) = ended else { return };
        let earlier = traced.subject.inspect(known.runtime, |it| it.complete(&mut ended)).flatten();
        for collection in earlier.into_iter().chain([ended]) {
            let (thread, at_ns) = (collection.thread, collection.start_ns);
            traced.thread(thread.tid);
            let sample = record.sample(known, What::Collection(collection.into()));
            let sample = Sample { thread, at_ns, ..sample };
            traced.estimator.observe(sample, record.in_window(), Accuracy::Exact, &mut self.rows);
        }
    }
}
