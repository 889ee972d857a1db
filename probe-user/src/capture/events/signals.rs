//! The markers of pauses, and refills that stand for many allocations.

use super::{Caller, Events, Record};
use crate::{
    capture::{
        points::Known,
        tally::{Marked, Rows, Sample, What},
        traced::Traced,
    },
    profile::Accuracy,
    runtimes::{Pauses, Refill, Seen, Trap, Weight},
    stacks::Stacks,
};

/// Of one process; there may be one for each thread that ever ran.
const MAX_COUNTERS: usize = 1 << 16;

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

    pub(super) fn refill(
        &mut self,
        record: &Record,
        (known, trap): (&Known, &Trap),
        refill: &Refill,
        caller: &Caller,
        traced: &mut Traced,
    ) {
        let seen = Seen {
            process: &traced.subject.process,
            tid: record.event.tid,
            values: trap.values(record.event),
        };
        let Some(mut batch) = (refill.weigh)(&seen) else { return };
        let is_inspected =
            traced.subject.inspect(known.runtime, |it| it.weigh(&seen, &mut batch)).is_some();
        let is_one_call = matches!(batch.weight, Weight::Shared { is_one_call: true, .. });
        let bytes = match batch.weight {
            Weight::Bytes(bytes) => bytes,
            Weight::Shared { bytes, .. } => {
                if self.is_answered_by_calls(record, known, caller, is_one_call, traced) {
                    return;
                }
                bytes
            }
            Weight::Growth { counter, bytes } => {
                if traced.refill_counters.len() >= MAX_COUNTERS {
                    traced.refill_counters.clear();
                }
                let last = (bytes, record.in_window());
                let before = traced.refill_counters.insert((known.runtime, counter), last);
                before.map_or(0, |(before, _)| bytes.saturating_sub(before))
            }
        };
        let (size, tid) = (batch.object_bytes.max(1), record.event.tid);
        if bytes == 0 || size < self.min_size || traced.pauses.is_collecting(tid) {
            return;
        }
        traced.thread(tid);
        let has_counter = is_inspected || traced.subject.variables.contains_key(&known.runtime);
        let (site, other) = match caller.is_backing(known) {
            true => (Rows::BACKING, Rows::BACKING),
            false => (
                self.typed_site(known, caller.stack, batch.type_name),
                self.site(known, Stacks::OTHER),
            ),
        };
        let what = What::Allocation {
            site,
            other,
            size,
            rounded: true,
            // Under --min-size the runtime's counter has bytes that we leave out.
            heap_bytes: (has_counter && self.min_size == 0).then_some(size),
            batch: (!is_one_call).then(|| bytes as f64 / size as f64),
        };
        let sample = record.sample(known, what);
        traced.estimator.observe(sample, record.in_window(), Accuracy::Estimate, &mut self.rows);
    }
}
