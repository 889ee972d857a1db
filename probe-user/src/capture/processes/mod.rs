//! Follows the target's processes as they come, change and go, and has their probes armed.

mod arming;
mod changes;
mod holding;
mod memory;
mod reports;
mod ticks;
mod vitals;
mod young;

use std::{collections::BTreeMap, io, path::PathBuf};

use anyhow::{Context, Result, ensure};
use gcprobe_ebpf::PAGE_BYTES;
use rustc_hash::FxHashMap;

use self::{holding::Holding, young::Young};
use super::{
    memory::MemoryReader,
    notes::Notes,
    points::Points,
    tally::DenseCalls,
    traced::Traced,
    warden::{Command, Warden},
};
use crate::{
    kernel::{Capability, Maps, now_ns},
    profile::{Unseen, Vitals},
    runtimes::{ModuleId, Modules, nothing_to_probe},
    stacks::AddressSpace,
    target::{FileLimit, PidFd, Process, Selector, has_spare_files},
};

const SEE_DOCTOR: &str = "See `gcprobe doctor` and `gcprobe probes`.";
const MAX_PROCESSES: usize = 1024;
const KNOWN_STACK_PAGES: u64 = 4;
/// Descriptors that are kept free for the recording and for brief reads. A new process must leave
/// more, or its files would find none.
const SPARE_FILES: u64 = 12;
const SPARE_FILES_FOR_A_PROCESS: u64 = 20;

/// A newly mapped file is waited for until its mapping is this old, so examining never puts the
/// rings further behind than that. Stacks that reach a file that takes longer end there meanwhile.
const EXAMINATION_PATIENCE_NS: u64 = 100_000_000;

pub struct ProcessTable {
    pub selector: Selector,
    pub traced: BTreeMap<u32, Traced>,
    /// Kept until the end of the tick.
    pub ended: Vec<Traced>,
    young: Young,
    holding: Option<Holding>,
    pub points: Points,
    pub maps: Maps,
    pub warden: Warden,
    pub notes: Notes,
    /// What was missed during this tick, in no one process.
    missed: Vitals,
    /// The capture has begun, so whatever is armed from now on has already been running.
    is_under_way: bool,
    pub relink_at_ns: Option<u64>,
    /// The process whose counters were read last.
    counted_pid: u32,
    /// By program.
    dense_calls: FxHashMap<Option<ModuleId>, DenseCalls>,
    modules: Modules,
    memory_reader: MemoryReader,
    /// See `EXAMINATION_PATIENCE_NS`.
    examine_until_ns: u64,
}

impl ProcessTable {
    pub fn new(
        selector: Selector,
        modules: Modules,
        points: Points,
        maps: Maps,
        warden: Warden,
        has_budget: bool,
    ) -> Result<Self> {
        let mut notes = Notes::default();
        if selector.is_open_ended() && !Capability::SYS_PTRACE.is_held() {
            notes.say("Without CAP_SYS_PTRACE, the processes of other users can't be seen.");
        }
        Ok(Self {
            selector,
            traced: BTreeMap::new(),
            ended: Vec::new(),
            young: Young::new(has_budget),
            holding: None,
            points,
            maps,
            warden,
            notes,
            missed: Vitals::default(),
            is_under_way: false,
            relink_at_ns: None,
            counted_pid: 0,
            dense_calls: FxHashMap::default(),
            modules,
            memory_reader: MemoryReader::start().context("can't start a thread")?,
            examine_until_ns: 0,
        })
    }

    /// Takes on every process that the selector means now, and is not traced yet.
    pub fn attach_all(&mut self) -> Result<()> {
        self.attach_each(self.selector.pids())
    }

    fn attach_each(&mut self, pids: impl IntoIterator<Item = u32>) -> Result<()> {
        let listed_ns = now_ns();
        self.examine_until_ns = listed_ns + EXAMINATION_PATIENCE_NS;
        pids.into_iter().try_for_each(|pid| self.attach(pid, listed_ns, false))
    }

    /// Also examines a program that is still awaited, which makes attaching to it quicker.
    pub fn ensure_something_to_probe(&mut self) -> Result<()> {
        match &self.selector {
            _ if !self.traced.is_empty() => {
                let modules = self.traced.values().flat_map(|traced| traced.space.modules());
                ensure!(
                    self.traced.values().any(|traced| !traced.probes.is_empty()),
                    nothing_to_probe(modules.map(|(module, _)| module))
                );
            }
            Selector::File(path) => {
                let modules = self.modules.of_program(path)?;
                ensure!(
                    modules.iter().any(|module| {
                        module.armed_probes().next().is_some() || !module.binary.needed.is_empty()
                    }),
                    nothing_to_probe(modules.iter())
                );
            }
            Selector::Family(_) | Selector::Cgroup(_) => {}
        }
        Ok(())
    }

    /// From now on the rings fill, so nothing may be waited for.
    pub fn begin(&mut self) -> Result<()> {
        self.is_under_way = true;
        self.modules.stop_blocking().context("can't start a thread")
    }

    /// Fails for a `--probe` whose function the target does not have. If the target is a wrapper,
    /// the function may be in one of the programs that are `behind` it.
    pub fn check_custom(&mut self, behind: &[PathBuf]) -> Result<()> {
        let mapped = self.traced.values().flat_map(|traced| traced.space.modules());
        let mut modules: Vec<_> = match &self.selector {
            _ if !self.traced.is_empty() => mapped.map(|(module, _)| module.clone()).collect(),
            Selector::File(path) => self.modules.of_program(path)?,
            Selector::Family(_) | Selector::Cgroup(_) => return Ok(()),
        };
        self.modules.check_custom(&modules).or_else(|_| {
            modules.extend(behind.iter().flat_map(|it| self.modules.of_program(it)).flatten());
            self.modules.check_custom(&modules)
        })
    }

    /// The process that had this pid at `at_ns`. `is_new` if it mapped all its code during the capture.
    fn attach(&mut self, pid: u32, at_ns: u64, is_new: bool) -> Result<()> {
        if !self.has_room_for(pid) {
            return Ok(());
        }
        let opened =
            Process::open_as_of(pid, at_ns).and_then(|process| Ok((process.mappings()?, process)));
        match opened {
            // It has moved on to another program since it was chosen.
            Ok((mappings, _)) if !mappings.is_empty() && !self.selector.admits(pid, &mappings) => {}
            Ok((mappings, process)) => {
                let mut traced = Traced::new(process, AddressSpace::default());
                let new = mappings.iter().filter(|_| is_new);
                traced.new_mappings.extend(new.map(|mapping| mapping.addresses.start));
                self.start_tracing(traced);
                mappings.iter().for_each(|mapping| self.map(pid, mapping));
            }
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                let refusal = format!("can't read pid {pid}; use sudo, or see `gcprobe doctor`");
                if !self.is_under_way {
                    return Err(error).context(refusal);
                }
                self.miss(None, "a process", &refusal, "Then record again.");
            }
            Err(_) => {
                let note = "A process ended before it could be probed, so it was missed.";
                self.miss(None, "a process", note, "Launch it under gcprobe, with -- COMMAND.")
            }
        }
        Ok(())
    }

    fn has_room_for(&mut self, pid: u32) -> bool {
        if [0, std::process::id(), self.warden.pid()].contains(&pid)
            || self.traced.contains_key(&pid)
            || self.young.is_waiting(pid)
        {
            return false;
        }
        if self.traced.len() >= MAX_PROCESSES {
            let note = format!(
                "Only {MAX_PROCESSES} processes are traced at once; the others are left out."
            );
            self.miss(None, "some processes", &note, "Choose fewer, with --pid.");
            return false;
        }
        let has_room = self.traced.is_empty() || has_spare_files(SPARE_FILES_FOR_A_PROCESS);
        if !has_room {
            let note = "The limit on open files leaves room for no more processes; the others are \
                        left out.";
            self.miss(None, "some processes", note, FileLimit::CURE);
        }
        has_room
    }

    fn start_tracing(&mut self, mut traced: Traced) {
        let (pid, task) = (traced.reader.process.pid, traced.linked_task);
        if !traced.reader.process.pidfd.has_its_pid() {
            // It is listed, and the events that it left are read, but its pid is left alone.
            self.traced.insert(pid, traced);
            return;
        }
        // A stack whose end is unknown is copied in full, and many new workers would fill the ring.
        if let Some(end) = traced.reader.process.main_stack_end() {
            for page in 0..KNOWN_STACK_PAGES {
                self.maps.set_stack_end(pid, end.saturating_sub(page * PAGE_BYTES), end);
            }
        }
        if let Err(error) = self.maps.sample(pid) {
            let note = format!("The CPU time of pid {pid} can't be sampled: {error}");
            self.notes.say(&note);
            traced.vitals.miss(Unseen::new("its CPU time", format!("{note}. {SEE_DOCTOR}")));
        }
        let start_time = traced.reader.process.start_time;
        self.warden.send(&Command::Watch { pid, start_time, task, probes: Vec::new() });
        self.traced.insert(pid, traced);
    }

    pub fn running(&self) -> Vec<PidFd> {
        let traced = self.traced.values().map(|traced| traced.reader.process.pidfd.clone());
        let waiting = (self.young.waiting())
            .filter_map(|(pid, born_ns)| Some(Process::open_as_of(pid, born_ns).ok()?.pidfd));
        traced.chain(waiting).collect()
    }

    /// Whether no process is left, and none can come.
    pub fn is_over(&self) -> bool {
        self.traced.is_empty()
            && self.young.waiting().next().is_none()
            && !self.selector.is_open_ended()
    }

    /// Call at the end of a tick. A process's files are kept until the end of the next one, by when
    /// the warden has long forgotten it.
    pub fn forget_ended(&mut self) {
        let installed = self.traced.values().chain(&self.ended).flat_map(|it| it.probes.values());
        self.points
            .keep_only(&installed.map(|installed| installed.module.id).collect(), &mut self.maps);
        self.ended.clear();
        self.modules.forget_unused();
    }

    /// One process a call, in turn, since a counter can't be read once its process has ended.
    pub fn read_counters(&mut self) {
        let in_turn = self.traced.range(self.counted_pid + 1..).chain(&self.traced);
        let mut sampled = in_turn.filter(|(_, traced)| traced.estimator.is_sampling());
        self.counted_pid = sampled.next().map_or(0, |(&pid, _)| pid);
        if let Some(traced) = self.traced.get_mut(&self.counted_pid) {
            traced.read_counters();
        }
    }

    /// Moves links off threads that have ended.
    pub fn relink(&mut self) {
        self.relink_at_ns = None;
        for (&pid, traced) in &mut self.traced {
            let process = &traced.reader.process;
            if !process.threads.contains(&traced.linked_task) {
                traced.linked_task = process.task();
                self.warden.send(&Command::Relink { pid, task: traced.linked_task });
            }
        }
    }
}
