//! Timed calls: counted when they begin, and timed if their end is seen.

use super::{Events, Record};
use crate::{
    capture::{
        keys::LookupArguments,
        points::{InstalledProbe, Points},
        tally::{Sample, What},
        traced::{CallEdge, Traced},
        warden::ProbeKey,
    },
    profile::{Accuracy, StackId},
    runtimes::{Edge, Key, Trap},
    stacks::Stacks,
};

const MAX_OPEN_LOOKUPS: usize = 8;

impl Events {
    pub(super) fn lookup(
        &mut self,
        record: &Record,
        (installed, trap): (&InstalledProbe, &Trap),
        key: Key,
        stack: StackId,
        traced: &mut Traced,
    ) {
        let (site, other) = (self.site(installed, stack), self.site(installed, Stacks::OTHER));
        let opening = record.call_edge(trap);
        let open = &mut traced.thread(opening.tid).open_lookups;
        // Calls at this depth or below have ended, though we did not see it.
        open.retain(|(earlier, ..)| earlier.frame > opening.frame);
        if open.len() < MAX_OPEN_LOOKUPS {
            open.push((opening, installed.spec.key, site));
        }
        let arguments =
            LookupArguments { key, registers: &record.event.registers, text: record.text };
        let key =
            self.keys.name(&arguments, &traced.reader.process, &traced.space, &mut traced.keys);
        let sample = record.sample(installed, What::Lookup { site, other, key });
        traced.estimator.observe(sample, record.in_window(), Accuracy::Exact, &mut self.rows);
    }

    pub(super) fn lookup_returned(
        &mut self,
        record: &Record,
        (installed, trap): (&InstalledProbe, &Trap),
        points: &Points,
        traced: &mut Traced,
    ) {
        let closing = record.call_edge(trap);
        let open = &mut traced.thread(closing.tid).open_lookups;
        let is_its_call = |(opening, probe, _): &(CallEdge, ProbeKey, _)| {
            opening.frame == closing.frame && *probe == installed.spec.key
        };
        let Some(index) = open.iter().rposition(is_its_call) else { return };
        let (opening, _, site) = open[index];
        open.truncate(index);
        // The way back from the entry's trap and the way into the exit's make one trap. The exit is
        // stepped only after its time is taken. At least a tenth of the time is left to the call.
        let entry = installed.located.traps.iter().rfind(|it| it.edge == Edge::Entry);
        let trap_ns = points.trap_ns(entry.unwrap_or(trap));
        let seen_ns = closing.at_ns.saturating_sub(opening.at_ns);
        let ns = seen_ns - u64::from(trap_ns).min(seen_ns * 9 / 10);
        let sample =
            Sample { at_ns: opening.at_ns, ..record.sample(installed, What::Latency { site, ns }) };
        traced.estimator.observe(sample, record.in_window(), Accuracy::Exact, &mut self.rows);
    }
}
