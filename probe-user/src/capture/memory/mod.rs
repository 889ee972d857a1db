//! What one process's memory is made of, and which of its sampled blocks are still there.

mod account;
mod classes;
mod growth;
mod look;
mod mappings;
mod nursery;
mod objects;
mod reader;
mod trend;

use std::{
    ops::Range,
    sync::{
        Arc,
        mpsc::{Receiver, TryRecvError},
    },
};

use rustc_hash::FxHashMap;

use self::{
    account::Accountant,
    growth::Growth,
    mappings::{Mappings, MissedMappings},
    objects::Objects,
    reader::{Job, Reading},
    trend::Trend,
};
pub use self::{
    mappings::MappingCall,
    objects::{Birth, object_reader},
    reader::MemoryReader,
};
use super::{
    points::InstalledProbe,
    tally::{Change, Pool, Rows, Survivors},
    traced::ProcessReader,
    warden::{Coverage, ProbeKey, Window},
};
use crate::{
    profile::{Accuracy, Live, Process},
    runtimes::{Allocation, Block, BlockCall},
    stacks::AddressSpace,
};

#[derive(Default)]
pub struct MemoryMeter {
    pub survivors: Survivors,
    /// The probes for blocks that the warden has been given.
    pub probes: FxHashMap<ProbeKey, (Arc<InstalledProbe>, Coverage)>,
    /// Its page map can't be read, so no block can be looked at.
    pub is_unreadable: bool,
    /// Of its RSS, and of what malloc has handed out.
    trends: [Trend; 2],
    /// It goes to the reader's thread with each job.
    accountant: Accountant,
    /// With when it was asked for, and the collector's count then.
    awaited: Option<(Receiver<Reading>, u64, u64)>,
    growth: Growth,
    objects: Objects,
    program_break: Option<u64>,
    pub missed_mappings: MissedMappings,
    rows: Vec<Live>,
}

/// The pool whose blocks a call may give back.
fn pool_freed_by(call: BlockCall) -> Option<Pool> {
    match call {
        BlockCall::Free(_) | BlockCall::Allocate(Allocation { block: Block::Replacing(_), .. }) => {
            Some(Pool::Malloc)
        }
        BlockCall::Munmap | BlockCall::Mremap | BlockCall::Brk => Some(Pool::Mapped),
        BlockCall::Allocate(_) | BlockCall::Mmap | BlockCall::Object => None,
    }
}

fn add_estimates(missed: Vec<Mappings>, rows: &mut Rows) {
    for Mappings { site, thread, calls, bytes } in missed {
        rows.add_allocations(site, thread, (calls, bytes), Accuracy::Estimate);
    }
}

impl MemoryMeter {
    pub fn is_growing(&self, now_ns: u64) -> bool {
        self.trends.iter().any(|trend| trend.is_growing(now_ns))
    }

    pub fn set_coverage(&mut self, key: ProbeKey, coverage: Coverage, at_ns: u64) {
        let Some((installed, known)) = self.probes.get_mut(&key) else { return };
        if std::mem::replace(known, coverage) == Coverage::Armed {
            self.survivors.disarmed(at_ns);
        }
        if matches!(installed.block_call, Some(BlockCall::Brk)) {
            self.program_break = None;
        }
        if matches!(
            installed.block_call,
            Some(BlockCall::Mmap | BlockCall::Mremap | BlockCall::Brk)
        ) {
            self.missed_mappings.set_coverage(key, coverage, at_ns);
            self.growth.begin_mappings(at_ns);
        }
        self.watch_frees(at_ns);
    }

    /// A breakpoint outlives the decision to take it out.
    pub fn is_armed(&self, key: ProbeKey) -> bool {
        self.probes.get(&key).is_some_and(|&(_, coverage)| coverage == Coverage::Armed)
    }

    /// Call when a probe has come, gone or changed.
    pub fn watch_frees(&mut self, at_ns: u64) {
        for pool in [Pool::Malloc, Pool::Mapped] {
            let frees = |it: &InstalledProbe| it.block_call.and_then(pool_freed_by) == Some(pool);
            let mut own = self.probes.values().filter(|(it, _)| frees(it)).peekable();
            let sees_all = own.peek().is_some() && own.all(|&(_, it)| it == Coverage::Armed);
            self.survivors.watch_frees(pool, sees_all, at_ns);
        }
    }

    /// Frees may have been among them.
    pub fn lost_events(&mut self, now_ns: u64) {
        for pool in [Pool::Malloc, Pool::Mapped] {
            self.survivors.watch_frees(pool, false, now_ns);
        }
        self.program_break = None;
        self.watch_frees(now_ns);
    }

    /// Gives where it was, if that is known.
    pub fn move_break(&mut self, to: u64) -> Option<u64> {
        std::mem::replace(&mut self.program_break, (to != 0).then_some(to)).filter(|_| to != 0)
    }

    /// A window of the probes for blocks.
    pub fn close_window(&mut self, window: &Window, rows: &mut Rows) {
        let span = window.opened_ns..window.closed_ns;
        add_estimates(self.missed_mappings.close_window(&span), rows);
        let is_brk = |it: &InstalledProbe| matches!(it.block_call, Some(BlockCall::Brk));
        if self.probes.values().any(|(it, coverage)| is_brk(it) && *coverage != Coverage::Armed) {
            self.program_break = None;
        }
        self.survivors.close_window(span);
    }

    /// Call before a tick's rows are taken.
    pub fn add_missed_mappings(&mut self, now_ns: u64, rows: &mut Rows) {
        if self.probes.is_empty() {
            self.missed_mappings = MissedMappings::default();
        }
        add_estimates(self.missed_mappings.cut(now_ns), rows);
    }

    /// Its probes stay until the next tick finds that the new program is not growing.
    pub fn exec(&mut self, pid: u32) {
        let (rows, probes) = (self.survivors.clear(pid), std::mem::take(&mut self.probes));
        *self = Self { rows, probes, ..Self::default() };
    }

    /// Ends a tick, whose calls `survivors` must have. Gives the live bytes that have changed.
    pub fn cut(
        &mut self,
        (reader, space): (&ProcessReader, &AddressSpace),
        thread: &MemoryReader,
        process: &mut Process,
        span: Range<u64>,
    ) -> Vec<Change> {
        let now_ns = span.end;
        self.growth.begin(span.start);
        self.trends[0].observe(process.rss_bytes, now_ns);
        self.take_reading(now_ns);
        self.take_fates();
        process.vitals.memory = self.growth.latest();
        let has_collector =
            space.modules().flat_map(|(it, _)| &it.runtimes).any(|it| it.runtime.collects());
        let mut rows =
            Vec::from_iter(self.rows.drain(..).map(|live| Change { live, uncounted: (0, 0) }));
        rows.extend(self.survivors.cut(process.pid, now_ns, |pool, explained| {
            self.growth.usage(pool, now_ns, explained, has_collector)
        }));
        if self.awaited.is_none() && reader.is_alive() {
            let mut accountant = std::mem::take(&mut self.accountant);
            accountant.learn(space);
            let job = Job {
                process: reader.process.clone(),
                accountant,
                blocks: self.survivors.blocks_to_look_at(),
                objects: object_reader(reader).cloned(),
                is_growing: self.is_growing(now_ns),
                heap_bytes: process.heap_bytes,
            };
            self.awaited = Some((thread.read(job), now_ns, self.collections(reader)));
        }
        rows
    }

    /// Of the collectors whose blocks are sampled, if any still are.
    fn collections(&self, reader: &ProcessReader) -> u64 {
        let mut probes = self.probes.values().map(|(installed, _)| installed);
        let collector = probes.find(|installed| installed.located.runtime.collects());
        collector.and_then(|it| reader.counters(it.runtime).collections).unwrap_or(0)
    }

    fn take_reading(&mut self, now_ns: u64) {
        let Some((answer, asked_ns, collections)) = self.awaited.take() else { return };
        let Reading { accountant, memory, looks, classes } = match answer.try_recv() {
            Ok(reading) => reading,
            Err(TryRecvError::Empty) => {
                return self.awaited = Some((answer, asked_ns, collections));
            }
            Err(TryRecvError::Disconnected) => return,
        };
        self.accountant = accountant;
        let Some(memory) = memory else { return };
        self.is_unreadable = looks.is_none();
        looks.inspect(|looks| self.survivors.looked(asked_ns, collections, looks));
        memory.allocated_bytes.inspect(|&bytes| self.trends[1].observe(bytes, now_ns));
        self.growth.add(asked_ns, memory);
        if let Some(classes) = classes.filter(|it| !it.is_empty()) {
            let usage = self.growth.usage(Pool::Objects, now_ns, 0, true);
            self.survivors.grew_in(classes, usage.grown_bytes);
        }
    }
}
