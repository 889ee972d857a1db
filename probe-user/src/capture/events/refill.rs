//! Refills, which stand for many allocations, and the watched runs that keep their shares fair.

use gcprobe_ebpf::Register;

use super::{Caller, Events, Record};
use crate::{
    capture::{
        points::{Known, Points},
        tally::{Bump, Object, RUN_LENGTH, Rows, What},
        traced::Traced,
    },
    kernel::{Maps, now_ns},
    profile::Accuracy,
    runtimes::{Refill, Seen, Trap, Weight},
    stacks::{Likeness, Stacks},
};

impl Events {
    pub(super) fn refill(
        &mut self,
        record: &Record,
        (known, trap): (&Known, &Trap),
        refill: &Refill,
        caller: &Caller,
        (traced, maps): (&mut Traced, &mut Maps),
    ) {
        let (tid, at_ns) = (record.event.tid, record.event.at_ns);
        let seen =
            Seen { process: &traced.subject.process, tid, values: trap.values(record.event) };
        let Some(mut batch) = (refill.weigh)(&seen) else { return };
        let is_inspected =
            traced.subject.inspect(known.runtime, |it| it.weigh(&seen, &mut batch)).is_some();
        let top = traced.subject.inspect(known.runtime, |it| it.top_address(&seen)).flatten();
        let is_one_call = matches!(batch.weight, Weight::Shared { is_one_call: true, .. });
        let bytes = match batch.weight {
            Weight::Shared { .. }
                if self.is_answered_by_calls(record, known, caller, is_one_call, traced) =>
            {
                return;
            }
            Weight::Bytes(bytes) | Weight::Shared { bytes, .. } => bytes,
        };
        if bytes == 0 || traced.pauses.is_collecting(tid) {
            return;
        }
        traced.thread(tid);
        let likeness = self.stacks.likeness(caller.stack);
        if let Some(top) = top {
            self.watch_if_due(record, likeness, top, traced, maps);
        }
        let has_counter = is_inspected || traced.subject.variables.contains_key(&known.runtime);
        let (object_bytes, type_name) = (batch.object_bytes.max(1), batch.type_name);
        let alone = [Object { stack: caller.stack, likeness, bytes: object_bytes, type_name }];
        let cycle = top.and_then(|_| traced.cycles.around(&alone[0], at_ns));
        let objects = cycle.as_deref().unwrap_or(&alone);
        let turns = bytes as f64 / objects.iter().map(|object| object.bytes).sum::<u64>() as f64;
        for object in objects {
            if object.bytes < self.min_size {
                continue;
            }
            let (site, other) = match caller.is_backing(known) {
                true => (Rows::BACKING, Rows::BACKING),
                false => (
                    self.typed_site(known, object.stack, object.type_name.clone()),
                    self.site(known, Stacks::OTHER),
                ),
            };
            let what = What::Allocation {
                site,
                other,
                size: object.bytes,
                rounded: true,
                // Under --min-size the runtime's counter has bytes that we leave out.
                heap_bytes: (has_counter && self.min_size == 0).then_some(object.bytes),
                batch: (!is_one_call).then_some(turns),
            };
            let (sample, in_window) = (record.sample(known, what), record.in_window());
            traced.estimator.observe(sample, in_window, Accuracy::Estimate, &mut self.rows);
        }
    }

    /// Has the thread's next allocations reported one by one, through a watchpoint on its `top`.
    fn watch_if_due(
        &mut self,
        record: &Record,
        stack: Likeness,
        top: u64,
        traced: &mut Traced,
        maps: &mut Maps,
    ) {
        let (tid, at_ns) = (record.event.tid, record.event.at_ns);
        // In a nested pid namespace the number is the host's, and here it may be another thread's.
        let is_ours = traced.subject.process.threads.contains(&tid);
        if !is_ours || at_ns < self.next_run_ns || !traced.cycles.is_run_due(stack, at_ns) {
            return;
        }
        self.next_run_ns = now_ns() + self.rates.run_period_ns;
        traced.cycles.begin_run(now_ns());
        match maps.watch(tid, top, RUN_LENGTH as u32) {
            Ok(watchpoint) => traced.watchpoint = Some(watchpoint),
            Err(error) => {
                let code = error.downcast_ref().and_then(std::io::Error::raw_os_error);
                let has_ended = code == Some(libc::ESRCH);
                traced.watch_failure = (!has_ended).then(|| error.root_cause().to_string());
            }
        }
    }

    pub(super) fn bump(&mut self, record: &Record, traced: &mut Traced, points: &Points) {
        let (event, subject) = (record.event, &traced.subject);
        self.walk.fold(&self.stacks, 0);
        let stack = self.caller(points, 0).stack;
        let header = [event.peeks[0], event.peeks[1]];
        let type_of =
            |&runtime| subject.inspect(runtime, |it| it.type_of(&subject.process, header));
        let bump = Bump {
            stack,
            likeness: self.stacks.likeness(stack),
            top: event.registers.get(Register::TOP).unwrap_or(0),
            previous_type: subject.runtimes.iter().find_map(|runtime| type_of(runtime)?),
        };
        traced.cycles.add(bump, event.at_ns);
    }
}
