//! Completes a tick with each process's memory, and has blocks sampled in those that grow.

use rustc_hash::FxHashMap;

use super::ProcessTable;
use crate::{
    capture::warden::{Command, Coverage},
    profile::{Accuracy, Allocations, Thread, Tick},
};

const UNREADABLE_NOTE: &str = "A process's page map can't be read, so its sites have no live \
    bytes. See `gcprobe doctor`.";

impl ProcessTable {
    /// The tick must have its rows and its vitals. `now_ns` is on the kernel's clock.
    pub fn add_memory(&mut self, tick: &mut Tick, now_ns: u64, samples_blocks: bool) {
        let mut allocations = FxHashMap::<u32, Vec<_>>::default();
        for row in tick.allocations.iter().filter(|row| samples_blocks && row.calls > 0) {
            allocations.entry(row.thread.pid).or_default().push(row);
        }
        let (span, mut uncounted) = (now_ns.saturating_sub(tick.length_ns)..now_ns, Vec::new());
        let all = self.ended.iter_mut().chain(self.traced.values_mut());
        for (traced, process) in all.zip(&mut tick.processes) {
            let memory = &mut traced.memory;
            for row in allocations.remove(&process.pid).unwrap_or_default() {
                memory.survivors.allocated(row);
                traced.moved.allocated(row);
            }
            tick.live.extend(traced.moved.cut(process, span.clone()));
            let sources = (&traced.reader, &traced.space);
            for change in memory.cut(sources, &self.memory_reader, process, span.clone()) {
                let (site, thread) = (change.live.site, Thread { pid: process.pid, tid: 0 });
                let ((calls, bytes), accuracy) = (change.uncounted, Accuracy::Estimate);
                let row =
                    Allocations { site, thread, calls, bytes, accuracy, ..Default::default() };
                uncounted.extend((calls > 0).then_some(row));
                tick.live.push(change.live);
            }
            if memory.is_unreadable && (!memory.probes.is_empty() || memory.follows_objects()) {
                self.notes.say(UNREADABLE_NOTE);
            }
        }
        tick.allocations.append(&mut uncounted);
        if samples_blocks {
            self.sample_blocks_where_growing(now_ns);
        }
    }

    fn sample_blocks_where_growing(&mut self, now_ns: u64) {
        for (&pid, traced) in &mut self.traced {
            let (memory, process) = (&mut traced.memory, &traced.reader.process);
            memory.follow_objects_once_grown(&self.memory_reader.nursery);
            if !memory.is_growing(now_ns)
                || memory.needs_windows_for_objects(&traced.reader, now_ns)
            {
                let probes = Vec::from_iter(memory.probes.drain().map(|(key, _)| key));
                if !probes.is_empty() {
                    memory.watch_frees(now_ns);
                    self.warden.send(&Command::Unwatch { pid, probes });
                }
                continue;
            }
            let modules = traced.probes.values().map(|it| (it.module.id, &it.module));
            let mut probes = Vec::new();
            for module in FxHashMap::from_iter(modules).into_values() {
                let installed = self.points.install_for_blocks(module, &mut self.maps);
                for installed in installed.unwrap_or_else(|error| {
                    let path = module.binary.path.display();
                    self.notes.say(format!("The blocks from {path} have no live bytes: {error}"));
                    &[]
                }) {
                    memory.probes.entry(installed.spec.key).or_insert_with(|| {
                        probes.push(installed.spec.clone());
                        (installed.clone(), Coverage::Blind)
                    });
                }
            }
            if !probes.is_empty() && process.pidfd.has_its_pid() {
                memory.watch_frees(now_ns);
                let (start_time, task) = (process.start_time, traced.linked_task);
                self.warden.send(&Command::Watch { pid, start_time, task, probes });
            }
        }
    }
}
