//! The markers of pauses.

use super::{Caller, Events, Record};
use crate::{
    capture::{
        points::InstalledProbe,
        tally::{MarkerHit, Sample, What},
        traced::Traced,
    },
    profile::Accuracy,
    runtimes::{Edge, Marker, PauseMarkers, Signal, Trap},
};

impl Events {
    pub(super) fn marker(
        &mut self,
        record: &Record,
        (installed, trap): (&InstalledProbe, &Trap),
        markers: &'static PauseMarkers,
        caller: Option<Caller>,
        traced: &mut Traced,
    ) {
        let Some(&Marker { hook, signal, describe, .. }) = trap.marker else { return };
        let hit = record.hook_hit(&hook, trap, &traced.reader.process);
        let mut detail = describe(&hit);
        if caller.as_ref().is_some_and(|caller| caller.was_asked_to_collect) {
            detail.explicit = Some(true);
        }
        if let Some(reader) =
            traced.reader.inspector(installed.runtime).and_then(|it| it.pauses.as_ref())
        {
            detail.update(reader.borrow_mut().describe(&hit));
        }
        let edge = record.call_edge(trap);
        let has_exits = installed.located.traps.iter().any(|trap| trap.edge == Edge::Exit);
        let ended = traced.pauses.mark(MarkerHit {
            runtime: installed.runtime,
            markers,
            signal,
            thread: record.thread(),
            at_ns: if matches!(signal, Signal::Begin(_)) { edge.at_ns } else { hit.at_ns },
            frame: (has_exits && trap.stack_depth.is_some()).then_some(edge.frame),
            detail,
            trigger: caller.map(|caller| caller.stack),
        });
        for collection in ended {
            let (thread, at_ns) = (collection.thread, collection.start_ns);
            traced.thread(thread.tid);
            let sample = record.sample(installed, What::Collection(collection.into()));
            let sample = Sample { thread, at_ns, ..sample };
            traced.estimator.observe(sample, record.in_window(), Accuracy::Exact, &mut self.rows);
        }
    }
}
