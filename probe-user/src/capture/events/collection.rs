//! Collections and their phases.

use super::{Caller, Events, Record};
use crate::{
    capture::{
        points::Known,
        tally::{HeapAfter, Sample, What},
        traced::Traced,
    },
    profile::{Accuracy, Collection},
    runtimes::{Edge, Trap, sum_of},
};

impl Events {
    pub(super) fn collection(
        &mut self,
        record: &Record,
        (known, trap): (&Known, &Trap),
        caller: Option<Caller>,
        traced: &mut Traced,
    ) {
        let (moment, peeks) = (record.opening(trap), record.event.peeks);
        let blank = Collection {
            runtime: known.runtime,
            thread: record.thread(),
            count: 1,
            ..Collection::default()
        };
        let variables =
            traced.subject.variables.get(&known.runtime).map(|(variables, _)| variables);
        let ended = match (trap.edge, trap.phase) {
            (Edge::Entry, Some(phase)) => return traced.collections.begin_phase(moment, phase),
            (Edge::Exit, Some(phase)) => traced.collections.end_phase(moment, phase, blank),
            (Edge::Entry, None) => {
                let explicit = caller.as_ref().is_some_and(|caller| caller.was_asked_to_collect);
                let collection =
                    Collection { explicit, trigger: caller.map(|caller| caller.stack), ..blank };
                let allocated = variables.map(|variables| sum_of(&variables.allocated, peeks));
                return traced.collections.begin(moment, collection, allocated);
            }
            (Edge::Exit, None) => {
                let heap = variables.map_or(HeapAfter::default(), |variables| {
                    let bytes = sum_of(&variables.heap, peeks);
                    let free =
                        sum_of(&variables.free, peeks.into_iter().skip(variables.heap.len()));
                    HeapAfter { bytes: Some(bytes), used_bytes: bytes.checked_sub(free) }
                });
                let has_phases = known.located.traps.iter().any(|trap| trap.phase.is_some());
                traced.collections.end(moment, has_phases, heap)
            }
        };
        if let Some(collection) = ended {
            traced.thread(record.event.tid);
            let at_ns = collection.start_ns;
            let sample =
                Sample { at_ns, ..record.sample(known, What::Collection(collection.into())) };
            traced.estimator.observe(sample, record.in_window(), Accuracy::Exact, &mut self.rows);
        }
    }
}
