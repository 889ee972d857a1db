//! All that is kept about one traced process.

use std::{ops::Range, sync::Arc};

use indexmap::IndexMap;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    events::{BlockRequest, LastBlock},
    keys::KeyCache,
    memory::MemoryMeter,
    moved::MovedObjects,
    points::InstalledProbe,
    tally::{Blocks, Cycles, DenseCalls, Estimator, PauseTracker, PeerRates, Rows, TickEnd},
    vitals::VitalsMeter,
    warden::{ProbeKey, ProbeKind},
};
use crate::{
    kernel::{Watchpoint, now_ns},
    profile::{self, Accuracy, Gap, Name, ProbeId, RuntimeId, SiteId, StackId, Tick},
    runtimes::{Counters, FrameReader, Inspector, ModuleId, Role},
    stacks::{AddressSpace, PerfMap, SourceNames},
    target::Process,
};

pub struct Traced {
    pub reader: ProcessReader,
    pub space: AddressSpace,
    /// The starts of those that it made during the capture, until they have been examined.
    pub new_mappings: FxHashSet<u64>,
    /// What the warden has been given.
    pub probes: FxHashMap<ProbeKey, Arc<InstalledProbe>>,
    /// The thread that its links were made through.
    pub linked_task: u32,
    pub estimator: Estimator,
    pub pauses: PauseTracker,
    /// The probes for collections that could not be found.
    pub unseen_collections: FxHashSet<ProbeId>,
    pub cycles: Cycles,
    /// The latest, which has most likely had its hits.
    pub watchpoint: Option<Watchpoint>,
    pub watch_failure: Option<String>,
    pub source_names: SourceNames,
    pub perf_map: PerfMap,
    pub blocks: Blocks,
    pub memory: MemoryMeter,
    pub moved: MovedObjects,
    pub keys: KeyCache,
    pub vitals: VitalsMeter,
    pub threads: FxHashMap<u32, ThreadState>,
    pub new_threads: Vec<(u32, Name)>,
    pub sampled_cpu_ns: u64,
    /// On the kernel's clock.
    pub ended_ns: Option<u64>,
    cpu_ns: u64,
    rss_bytes: u64,
}

/// Reads a running process, and the runtimes in it.
pub struct ProcessReader {
    pub process: Process,
    pub runtimes: Vec<RuntimeId>,
    /// In the order in which they were mapped, with the module and load bias that each reads.
    pub inspectors: IndexMap<RuntimeId, (Inspector, (ModuleId, u64))>,
}

#[derive(Default)]
pub struct ThreadState {
    pub last_allocation: Option<LastAllocation>,
    pub last_block: Option<LastBlock>,
    pub block_request: Option<BlockRequest>,
    /// Innermost last: a library's constructor can look things up inside `dlopen`.
    pub open_lookups: Vec<(CallEdge, ProbeKey, SiteId)>,
}

/// The moment at which a function was entered or left.
#[derive(Clone, Copy)]
pub struct CallEdge {
    pub tid: u32,
    pub at_ns: u64,
    /// Where its return address is, which is the same at both edges of one call.
    pub frame: u64,
}

#[derive(Clone, Copy)]
pub struct LastAllocation {
    pub runtime: RuntimeId,
    pub stack: StackId,
    pub size: u64,
    /// The deepest that it has reached, and the probe there.
    pub layer: u8,
    pub probe: ProbeKey,
    pub has_old_block: bool,
    pub at_ns: u64,
    pub in_window: bool,
}

impl ProcessReader {
    pub fn is_alive(&self) -> bool {
        !self.process.threads.is_empty()
    }

    /// `None` once the process has ended, since its pid may be another's by now.
    pub fn inspector(&self, runtime: RuntimeId) -> Option<&Inspector> {
        self.inspectors.get(&runtime).filter(|_| self.is_alive()).map(|(inspector, _)| inspector)
    }

    pub fn inspectors(&self) -> impl DoubleEndedIterator<Item = &Inspector> {
        self.inspectors.values().map(|(inspector, _)| inspector)
    }

    pub fn frame_readers(&self) -> impl DoubleEndedIterator<Item = &FrameReader> {
        self.inspectors().filter_map(|inspector| inspector.frames.as_ref())
    }

    /// All `None` once the process has ended.
    pub fn counters(&self, runtime: RuntimeId) -> Counters {
        let reader = self.inspector(runtime).and_then(|inspector| inspector.counters.as_ref());
        reader.map(|reader| reader.borrow_mut().counters(&self.process)).unwrap_or_default()
    }
}

impl Traced {
    pub fn new(process: Process, space: AddressSpace) -> Self {
        let cpu_ns = process.cpu_ns().unwrap_or(0);
        let mut vitals = VitalsMeter::default();
        vitals.begin(&process);
        Self {
            linked_task: process.task(),
            rss_bytes: process.rss_bytes().unwrap_or(0),
            reader: ProcessReader { process, runtimes: Vec::new(), inspectors: IndexMap::new() },
            space,
            new_mappings: FxHashSet::default(),
            probes: FxHashMap::default(),
            estimator: Estimator::default(),
            pauses: PauseTracker::default(),
            unseen_collections: FxHashSet::default(),
            cycles: Cycles::default(),
            watchpoint: None,
            watch_failure: None,
            source_names: SourceNames::default(),
            perf_map: PerfMap::default(),
            blocks: Blocks::default(),
            memory: MemoryMeter::default(),
            moved: MovedObjects::default(),
            keys: KeyCache::default(),
            vitals,
            threads: FxHashMap::default(),
            new_threads: Vec::new(),
            sampled_cpu_ns: 0,
            ended_ns: None,
            cpu_ns,
        }
    }

    pub fn thread(&mut self, tid: u32) -> &mut ThreadState {
        self.threads.entry(tid).or_insert_with(|| {
            let name = self.reader.process.thread_name(tid);
            self.new_threads.extend(name.map(|name| (tid, name.into())));
            ThreadState::default()
        })
    }

    pub fn end_thread(&mut self, tid: u32) {
        self.reader.process.threads.remove(&tid);
        self.threads.remove(&tid);
        self.blocks.end_thread(tid);
        self.pauses.end_thread(tid);
    }

    /// Its links stay, since the new program may well use the same libraries.
    pub fn exec(&mut self) {
        self.reader.process.threads = [self.reader.process.pid].into();
        self.reader.process.refresh();
        self.reader.runtimes.clear();
        self.vitals.exec();
        self.memory.exec(self.reader.process.pid);
        (self.space, self.keys, self.threads) = Default::default();
        (self.reader.inspectors, self.pauses, self.cycles, self.watchpoint) = Default::default();
        (self.source_names, self.perf_map, self.unseen_collections) = Default::default();
        self.blocks.clear();
        self.moved.exec();
    }

    /// Its figures of this tick are no longer exact.
    pub fn miss_calls(&mut self) {
        self.probes.keys().for_each(|&key| self.estimator.lost_events(key));
    }

    /// What the user should be told by now.
    pub fn notes(&self) -> impl Iterator<Item = String> {
        let unwatched = self.watch_failure.iter().map(|error| {
            format!(
                "No hardware watchpoint can be set ({error}), so in a loop that allocates in a \
                 fixed order, one site may be given the bytes of the others."
            )
        });
        let limits = [
            (
                self.perf_map.is_full,
                "A perf map has too many entries to keep; older code has no names.",
            ),
            (
                self.blocks.is_full,
                "Too many blocks are live to follow them all; live bytes are too low. Use --min-size.",
            ),
        ];
        let limits = limits.into_iter().filter(|&(is_met, _)| is_met).map(|(_, note)| note.into());
        let sources = self.reader.inspectors().filter_map(|inspector| inspector.notes.as_ref());
        sources
            .flat_map(|it| it.borrow().notes())
            .chain(unwatched)
            .chain(limits.chain(self.moved.note()))
    }

    /// A process without any probe may only be between programs.
    pub fn is_missing_its_allocator(&self) -> bool {
        let is_lookup = |installed: &Arc<InstalledProbe>| {
            matches!(installed.located.probe.role, Role::Lookup(_))
        };
        !self.probes.is_empty()
            && self.probes.values().all(is_lookup)
            && self.space.pending().next().is_none()
    }

    /// Those of its runtimes that allocate, and whose frees can't be followed.
    pub fn unfollowed_runtimes(&self) -> impl Iterator<Item = &'static str> {
        let with = |is_wanted: fn(Role) -> bool| -> FxHashSet<_> {
            let probes =
                self.probes.values().filter(|installed| is_wanted(installed.located.probe.role));
            probes.map(|installed| installed.located.runtime.name).collect()
        };
        let allocating = with(|role| matches!(role, Role::Allocation(_) | Role::Refill(_)));
        (&allocating - &with(|role| matches!(role, Role::Free(_)))).into_iter()
    }

    /// Whether every call that a runtime's entry points take is being seen.
    pub fn sees_all_entries(&self, runtime: RuntimeId) -> bool {
        let mut probes = self.probes.iter().filter(|(_, installed)| installed.runtime == runtime);
        probes.all(|(&key, installed)| {
            !matches!(installed.located.probe.role, Role::Allocation(_))
                || self.estimator.sees_every_call(key)
        })
    }

    /// Gives the size of its heaps, where their runtimes tell it.
    pub fn read_counters(&mut self) -> Option<u64> {
        let heaps = self.reader.runtimes.iter().filter_map(|&runtime| {
            let counters = self.reader.counters(runtime);
            self.estimator.read_counters(runtime, now_ns(), counters);
            counters.heap_bytes
        });
        heaps.reduce(u64::saturating_add)
    }

    /// Processes that have the same are peers.
    pub fn program(&self) -> Option<ModuleId> {
        self.space.modules().find(|(module, _)| module.binary.is_program).map(|(it, _)| it.id)
    }

    /// Adds its part of a tick, except for the rows, which all processes share.
    pub fn cut(
        &mut self,
        span: Range<u64>,
        (peers, dense): (&PeerRates, &mut DenseCalls),
        rows: &mut Rows,
        tick: &mut Tick,
    ) {
        let heap_bytes = self.read_counters();
        let process = &mut self.reader.process;
        let (pid, is_alive) = (process.pid, !process.threads.is_empty());
        if is_alive {
            process.refresh();
            self.rss_bytes = process.rss_bytes().unwrap_or(self.rss_bytes);
        }
        // The kernel's account goes with the process.
        let sampled = self.cpu_ns + std::mem::take(&mut self.sampled_cpu_ns);
        let counted = process.cpu_ns().filter(|_| is_alive);
        let total_ns = counted.unwrap_or(sampled);
        let cpu_ns = total_ns.saturating_sub(std::mem::replace(&mut self.cpu_ns, total_ns));

        let span = span.start..self.ended_ns.unwrap_or(span.end).clamp(span.start, span.end);
        // Samples may have missed all that an ended process did.
        let busy_ns = cpu_ns.max(counted.is_none().into());
        let busy_share = busy_ns as f64 / (span.end - span.start).max(1) as f64;
        self.memory.add_missed_mappings(span.end, rows);
        let end = TickEnd { pid, span, busy_share, peers };
        let gaps =
            self.estimator.cut(&end, dense, rows).into_iter().filter_map(|(key, accuracy)| {
                let installed = self.probes.get(&key)?;
                let collections = installed.spec.kind == ProbeKind::Collections;
                Some(Gap { pid, probe: installed.id, collections, accuracy })
            });
        tick.gaps.extend(gaps.collect::<FxHashSet<_>>());
        let unseen = |&probe| Gap { pid, probe, collections: true, accuracy: Accuracy::AtLeast };
        tick.gaps.extend(self.unseen_collections.iter().map(unseen));
        tick.live.extend(self.blocks.cut(pid));
        tick.processes.push(profile::Process {
            pid,
            command: self.reader.process.command.as_str().into(),
            uid: self.reader.process.uid,
            root: self.reader.process.own_root.clone(),
            runtimes: self.reader.runtimes.clone(),
            cpu_ns,
            rss_bytes: self.rss_bytes,
            heap_bytes,
            new_threads: std::mem::take(&mut self.new_threads),
            vitals: Default::default(),
        });
    }

    /// Forgets what it did while the probes were going in, but for the rates that windows found.
    pub fn begin(&mut self, origin_ns: u64) {
        let mut earlier = Tick::default();
        let peers = (&PeerRates::default(), &mut DenseCalls::default());
        self.cut(0..origin_ns, peers, &mut Rows::default(), &mut earlier);
        self.new_threads = earlier.processes.into_iter().flat_map(|it| it.new_threads).collect();
        self.blocks = Blocks::default();
        self.vitals.begin(&self.reader.process);
    }
}
