//! Timed calls: counted when they begin, and timed if their end is seen.

use super::{Events, Record};
use crate::{
    capture::{
        keys::Asked,
        points::Known,
        tally::{Opening, Sample, What},
        traced::Traced,
        warden::ProbeKey,
    },
    profile::{Accuracy, StackId},
    runtimes::{Key, Trap},
    stacks::Stacks,
};

const MAX_OPEN_LOOKUPS: usize = 8;

impl Events {
    pub(super) fn lookup(
        &mut self,
        record: &Record,
        (known, trap): (&Known, &Trap),
        key: Key,
        stack: StackId,
        traced: &mut Traced,
    ) {
        let (site, other) = (self.site(known, stack), self.site(known, Stacks::OTHER));
        let opening = record.opening(trap);
        let open = &mut traced.thread(opening.tid).open_lookups;
        // Calls at this depth or below have ended, though we did not see it.
        open.retain(|(earlier, ..)| earlier.frame > opening.frame);
        if open.len() < MAX_OPEN_LOOKUPS {
            open.push((opening, known.spec.key, site));
        }
        let asked = Asked { key, registers: &record.event.registers, text: record.text };
        let key = self.keys.name(&asked, &traced.subject.process, &traced.space, &mut traced.keys);
        let sample = record.sample(known, What::Lookup { site, other, key });
        traced.estimator.observe(sample, record.in_window(), Accuracy::Exact, &mut self.rows);
    }

    pub(super) fn lookup_returned(
        &mut self,
        record: &Record,
        (known, trap): (&Known, &Trap),
        trap_ns: u32,
        traced: &mut Traced,
    ) {
        let closing = record.opening(trap);
        let open = &mut traced.thread(closing.tid).open_lookups;
        let is_its_call = |(opening, probe, _): &(Opening, ProbeKey, _)| {
            opening.frame == closing.frame && *probe == known.spec.key
        };
        let Some(index) = open.iter().rposition(is_its_call) else { return };
        let (opening, _, site) = open[index];
        open.truncate(index);
        // Part of the two traps falls inside the call; of a very quick call, never all is theirs.
        let seen_ns = closing.at_ns.saturating_sub(opening.at_ns);
        let ns = seen_ns - u64::from(trap_ns / 2).min(seen_ns * 9 / 10);
        let sample =
            Sample { at_ns: opening.at_ns, ..record.sample(known, What::Latency { site, ns }) };
        traced.estimator.observe(sample, record.in_window(), Accuracy::Exact, &mut self.rows);
    }
}
