//! Refills, which stand for many allocations, and the watched runs that keep their shares fair.

use gcprobe_ebpf::Register;

use super::{Caller, Events, Record};
use crate::{
    capture::{
        points::{InstalledProbe, Points},
        tally::{Bump, Object, RUN_LENGTH, Rows, SizedSite, Unshared, What},
        traced::Traced,
    },
    kernel::{Maps, now_ns},
    profile::Accuracy,
    runtimes::{Hook, Inspector, Overlap, Trap},
    stacks::{StackKey, Stacks},
    target::Process,
};

impl Events {
    pub(super) fn refill(
        &mut self,
        record: &Record,
        (installed, trap): (&InstalledProbe, &Trap),
        hook: &Hook,
        caller: &Caller,
        (traced, maps): (&mut Traced, &mut Maps),
    ) {
        let (tid, at_ns) = (record.event.tid, record.event.at_ns);
        let hit = record.hook_hit(hook, trap, &traced.reader.process);
        let reader = traced.reader.inspector(installed.runtime).and_then(|it| it.refills.as_ref());
        let Some(batch) = reader.and_then(|reader| reader.borrow_mut().weigh(&hit)) else { return };
        let (bytes, top) = (batch.bytes, batch.top_address);
        let is_one_call = batch.overlap == Some(Overlap::OneCall);
        let is_seen_in_calls = batch.overlap.is_some()
            && self.is_answered_by_calls(record, installed, caller, is_one_call, traced);
        if is_seen_in_calls || bytes == 0 || traced.pauses.is_collecting(tid) {
            return;
        }
        traced.thread(tid);
        let stack_key = self.stacks.stack_key(caller.stack);
        if let Some(top) = top {
            self.watch_if_due(record, stack_key, top, traced, maps);
        }
        let (object_bytes, type_name) = (batch.object_bytes.max(1), batch.type_name);
        let alone = [Object { stack: caller.stack, stack_key, bytes: object_bytes, type_name }];
        if let Some(address) = batch.object_address.filter(|_| self.rates.has_budget) {
            let process = &traced.reader.process;
            let refills =
                traced.reader.inspector(installed.runtime).and_then(|it| it.refills.as_ref());
            traced.moved.start(process, at_ns, || refills?.borrow_mut().copying_heap(process));
            traced.moved.sample(&alone[0], address, at_ns);
        }
        let cycle = top.and_then(|_| traced.cycles.around(&alone[0], at_ns));
        let objects = cycle.as_deref().unwrap_or(&alone);
        let turns = bytes as f64 / objects.iter().map(|object| object.bytes).sum::<u64>() as f64;
        for object in objects {
            if object.bytes < self.min_size {
                continue;
            }
            let (site, other) = match caller.is_backing(installed) {
                true => (Rows::BACKING, Rows::BACKING),
                false => (
                    self.typed_site(installed, object.stack, object.type_name.clone()),
                    self.site(installed, Stacks::OTHER),
                ),
            };
            if top.is_some() && cycle.is_none() && site != Rows::BACKING && self.min_size == 0 {
                traced.cycles.note_unshared(site, installed.spec.key, object);
            }
            traced.moved.name_site(site, object);
            super::blocks::sample_object(record, (installed, trap), site, traced);
            let what = What::Allocation {
                site,
                other,
                size: object.bytes,
                rounded: true,
                // Under --min-size the runtime's counter has bytes that we leave out.
                heap_bytes: (self.min_size == 0 && !batch.is_beside_counter)
                    .then_some(object.bytes),
                batch: (!is_one_call).then_some(turns),
            };
            let (sample, in_window) = (record.sample(installed, what), record.in_window());
            traced.estimator.observe(sample, in_window, Accuracy::Estimate, &mut self.rows);
        }
    }

    /// Has the thread's next allocations reported one by one, through a watchpoint on its `top`.
    fn watch_if_due(
        &mut self,
        record: &Record,
        stack: StackKey,
        top: u64,
        traced: &mut Traced,
        maps: &mut Maps,
    ) {
        let (tid, at_ns) = (record.event.tid, record.event.at_ns);
        // In a nested pid namespace the number is the host's, and here it may be another thread's.
        let is_ours = traced.reader.process.threads.contains(&tid);
        if !is_ours || at_ns < self.next_run_ns || !traced.cycles.is_run_due(stack, at_ns) {
            return;
        }
        // The event may be old, and the thread's number someone else's by now.
        if !traced.reader.process.has_thread(tid) {
            return;
        }
        let allowed_cores = Process::allowed_cores_of(tid);
        self.next_run_ns = now_ns() + (self.rates.run_period_ns as f64 / allowed_cores) as u64;
        traced.cycles.begin_run(now_ns());
        traced.moved.begin_run();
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
        let (event, reader) = (record.event, &traced.reader);
        self.walk.fold(&self.stacks, 0);
        let stack = self.caller(points, 0).stack;
        let header = [event.peeks[0], event.peeks[1]];
        let type_of = |inspector: &Inspector| {
            inspector.types.as_ref()?.borrow_mut().type_of(&reader.process, header)
        };
        let bump = Bump {
            stack,
            stack_key: self.stacks.stack_key(stack),
            top: event.registers.get(Register::TOP).unwrap_or(0),
            previous_type: reader.inspectors().find_map(type_of),
        };
        traced.moved.bump(&bump, event.at_ns);
        if traced.cycles.add(bump, event.at_ns) {
            self.share_out(traced, event.at_ns);
        }
    }

    /// The refills that came before their cycle was known.
    fn share_out(&mut self, traced: &mut Traced, at_ns: u64) {
        for Unshared { site, object_bytes, probe, cycle } in traced.cycles.take_unshared(at_ns) {
            let Some(installed) = traced.probes.get(&probe) else { continue };
            let sized = |it: &Object| -> SizedSite {
                (self.typed_site(installed, it.stack, it.type_name.clone()), it.bytes)
            };
            let turn = Vec::from_iter(cycle.iter().map(sized));
            traced.estimator.share_out(probe, (site, object_bytes), turn);
        }
    }
}
