//! All that is kept about one traced process.

use std::{
    cell::{Cell, RefCell},
    sync::Arc,
};

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    keys::KeyCache,
    points::{Known, Points},
    tally::{Blocks, Collections, Cycles, Estimator, OpenPauses, Opening, Outside, Rows},
    warden::ProbeKey,
};
use crate::{
    elf::x86::Term,
    kernel::{Watchpoint, now_ns},
    profile::{self, Accuracy, Gap, Name, ProbeId, RuntimeId, SiteId, StackId, Tick},
    runtimes::{Activation, Inspector, Role, Step, Unwinding, Variables, sum_of},
    stacks::{AddressSpace, PerfMap, SourceNames},
    target::Process,
};

pub struct Traced {
    pub subject: Subject,
    pub space: AddressSpace,
    /// What the warden has been given.
    pub probes: FxHashMap<ProbeKey, Arc<Known>>,
    /// The thread that its links were made through.
    pub linked_task: u32,
    pub estimator: Estimator,
    pub collections: Collections,
    pub pauses: OpenPauses,
    /// The probes for collections that could not be found.
    pub unseen_collections: FxHashSet<ProbeId>,
    pub cycles: Cycles,
    /// The latest, which has most likely had its hits.
    pub watchpoint: Option<Watchpoint>,
    pub watch_failure: Option<String>,
    pub interpreter: Option<(RuntimeId, SourceNames)>,
    pub perf_map: PerfMap,
    pub blocks: Blocks,
    pub keys: KeyCache,
    pub threads: FxHashMap<u32, ThreadState>,
    pub new_threads: Vec<(u32, Name)>,
    pub sampled_cpu_ns: u64,
    cpu_ns: u64,
    rss_bytes: u64,
}

/// The process, and the runtimes in it.
pub struct Subject {
    pub process: Process,
    pub runtimes: Vec<RuntimeId>,
    /// With the load bias of their module.
    pub variables: FxHashMap<RuntimeId, (Variables, u64)>,
    pub inspectors: FxHashMap<RuntimeId, RefCell<Box<dyn Inspector>>>,
    /// When `busy_share` was last asked, and the CPU time then.
    busy_since_ns: Cell<(u64, u64)>,
    /// The same for `waiting_share`, by thread.
    waiting_since_ns: RefCell<FxHashMap<u32, (u64, u64)>>,
}

#[derive(Default)]
pub struct ThreadState {
    pub last_allocation: Option<LastAllocation>,
    /// Innermost last: a library's constructor can look things up inside `dlopen`.
    pub open_lookups: Vec<(Opening, ProbeKey, SiteId)>,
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

impl Subject {
    pub fn inspect<T>(
        &self,
        runtime: RuntimeId,
        ask: impl FnOnce(&mut dyn Inspector) -> T,
    ) -> Option<T> {
        // The pid of a process that has ended may be another's by now.
        let inspector =
            self.inspectors.get(&runtime).filter(|_| !self.process.threads.is_empty())?;
        Some(ask(inspector.borrow_mut().as_mut()))
    }

    pub fn step(&self, frame: Activation, walk: &mut dyn Unwinding) -> Step {
        let mut steps =
            self.inspectors.values().map(|it| it.borrow_mut().step(&self.process, frame, walk));
        steps.find(|step| !matches!(step, Step::NotMine)).unwrap_or(Step::NotMine)
    }

    fn heap_bytes(&self, runtime: RuntimeId) -> Option<u64> {
        self.read(runtime, |variables| &variables.heap)
            .or_else(|| self.inspect(runtime, |it| it.heap_bytes(&self.process))?)
    }

    fn read(&self, runtime: RuntimeId, terms: fn(&Variables) -> &[Term]) -> Option<u64> {
        let (variables, bias) = self.variables.get(&runtime)?;
        let read = || {
            let words = terms(variables)
                .iter()
                .map(|term| self.process.word(term.address.wrapping_add(*bias)));
            Some(sum_of(terms(variables), words.collect::<Option<Vec<_>>>()?))
        };
        // A collection moves bytes from one term to another, so one reading in three may be torn.
        let mut readings = [read()?, read()?, read()?];
        readings.sort_unstable();
        Some(readings[1])
    }
}

impl Outside for Subject {
    fn counter(&self, runtime: RuntimeId) -> Option<u64> {
        self.read(runtime, |variables| &variables.allocated)
            .or_else(|| self.inspect(runtime, |it| it.allocated_bytes(&self.process))?)
    }

    fn busy_share(&self) -> f64 {
        let now = (now_ns(), Process::cpu_ns_of(self.process.pid).unwrap_or(u64::MAX));
        share_between(self.busy_since_ns.replace(now), now)
    }

    /// All of it, where that is not known.
    fn waiting_share(&self, tid: u32) -> f64 {
        let mut earlier = self.waiting_since_ns.borrow_mut();
        earlier.retain(|tid, _| self.process.threads.contains(tid));
        let now = self.process.waited_ns(tid).map(|waited_ns| (now_ns(), waited_ns));
        now.and_then(|now| Some(share_between(earlier.insert(tid, now)?, now))).unwrap_or(1.0)
    }
}

/// Each is a moment, and a total of time spent up to it.
fn share_between(then: (u64, u64), now: (u64, u64)) -> f64 {
    now.1.saturating_sub(then.1) as f64 / (now.0 - then.0).max(1) as f64
}

impl Traced {
    pub fn new(process: Process, space: AddressSpace) -> Self {
        let cpu_ns = Process::cpu_ns_of(process.pid).unwrap_or(0);
        Self {
            linked_task: process.task(),
            rss_bytes: process.rss_bytes().unwrap_or(0),
            subject: Subject {
                process,
                runtimes: Vec::new(),
                variables: FxHashMap::default(),
                inspectors: FxHashMap::default(),
                busy_since_ns: Cell::new((now_ns(), cpu_ns)),
                waiting_since_ns: RefCell::default(),
            },
            space,
            probes: FxHashMap::default(),
            estimator: Estimator::default(),
            collections: Collections::default(),
            pauses: OpenPauses::default(),
            unseen_collections: FxHashSet::default(),
            cycles: Cycles::default(),
            watchpoint: None,
            watch_failure: None,
            interpreter: None,
            perf_map: PerfMap::default(),
            blocks: Blocks::default(),
            keys: KeyCache::default(),
            threads: FxHashMap::default(),
            new_threads: Vec::new(),
            sampled_cpu_ns: 0,
            cpu_ns,
        }
    }

    pub fn thread(&mut self, tid: u32) -> &mut ThreadState {
        self.threads.entry(tid).or_insert_with(|| {
            let name = self.subject.process.thread_name(tid);
            self.new_threads.extend(name.map(|name| (tid, name.into())));
            ThreadState::default()
        })
    }

    pub fn end_thread(&mut self, tid: u32) {
        self.subject.process.threads.remove(&tid);
        self.threads.remove(&tid);
        self.blocks.end_thread(tid);
        self.collections.end_thread(tid);
    }

    /// Its links stay, since the new program may well use the same libraries.
    pub fn exec(&mut self) {
        self.subject.process.threads = [self.subject.process.pid].into();
        self.subject.process.refresh();
        (self.subject.runtimes, self.subject.variables) = Default::default();
        (self.space, self.keys, self.threads) = Default::default();
        (self.subject.inspectors, self.pauses, self.cycles, self.watchpoint) = Default::default();
        (self.interpreter, self.perf_map, self.unseen_collections) = Default::default();
        self.collections.abandon();
        self.blocks.clear();
    }

    /// What its reader should know by now.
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
        let inspectors = self.subject.inspectors.values();
        inspectors.flat_map(|it| it.borrow_mut().notes()).chain(unwatched).chain(limits)
    }

    /// A process without any probe may only be between programs.
    pub fn is_missing_its_allocator(&self) -> bool {
        let is_lookup = |known: &Arc<Known>| matches!(known.located.probe.role, Role::Lookup(_));
        !self.probes.is_empty() && self.probes.values().all(is_lookup)
    }

    /// Those of its runtimes that allocate, and whose frees can't be followed.
    pub fn unfollowed_runtimes(&self) -> impl Iterator<Item = &'static str> {
        let with = |is_wanted: fn(Role) -> bool| -> FxHashSet<_> {
            let probes = self.probes.values().filter(|known| is_wanted(known.located.probe.role));
            probes.map(|known| known.located.runtime.name).collect()
        };
        let allocating = with(|role| matches!(role, Role::Allocation(_) | Role::Refill(_)));
        (&allocating - &with(|role| matches!(role, Role::Free(_)))).into_iter()
    }

    /// Whether every call that a runtime's entry points take is being seen.
    pub fn sees_all_entries(&self, runtime: RuntimeId) -> bool {
        let mut probes = self.probes.iter().filter(|(_, known)| known.runtime == runtime);
        probes.all(|(&key, known)| {
            !matches!(known.located.probe.role, Role::Allocation(_))
                || self.estimator.sees_every_call(key)
        })
    }

    /// Adds its part of a tick, except for the rows, which all processes share.
    pub fn cut(&mut self, points: &Points, rows: &mut Rows, tick: &mut Tick) {
        let pid = self.subject.process.pid;
        let gaps =
            self.estimator.cut(&self.subject, rows).into_iter().filter_map(|(key, accuracy)| {
                let known = points.probe(key)?;
                Some(Gap { pid, probe: known.id, collections: known.spec.is_precious, accuracy })
            });
        tick.gaps.extend(gaps.collect::<FxHashSet<_>>());
        let unseen = |&probe| Gap { pid, probe, collections: true, accuracy: Accuracy::AtLeast };
        tick.gaps.extend(self.unseen_collections.iter().map(unseen));
        tick.live.extend(self.blocks.cut(pid));
        let process = &mut self.subject.process;
        let is_alive = !process.threads.is_empty();
        if is_alive {
            process.refresh();
            self.rss_bytes = process.rss_bytes().unwrap_or(self.rss_bytes);
        }
        // The kernel's account goes with the process.
        let sampled = self.cpu_ns + std::mem::take(&mut self.sampled_cpu_ns);
        let cpu_ns = Process::cpu_ns_of(pid).filter(|_| is_alive).unwrap_or(sampled);
        let heaps = self.subject.runtimes.iter().filter_map(|&id| self.subject.heap_bytes(id));
        tick.processes.push(profile::Process {
            pid,
            command: self.subject.process.command.as_str().into(),
            uid: self.subject.process.uid,
            runtimes: self.subject.runtimes.clone(),
            cpu_ns: cpu_ns.saturating_sub(std::mem::replace(&mut self.cpu_ns, cpu_ns)),
            rss_bytes: self.rss_bytes,
            heap_bytes: heaps.reduce(u64::saturating_add),
            new_threads: std::mem::take(&mut self.new_threads),
        });
    }
}
