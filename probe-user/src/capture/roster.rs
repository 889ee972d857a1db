//! Follows the target's processes as they come, change and go, and has their probes armed.

use std::{collections::BTreeMap, io, os::unix::fs::MetadataExt, sync::Arc};

use anyhow::{Context, Result};
use gcprobe_ebpf::PAGE_BYTES;
use indexmap::IndexSet;

use super::{
    points::Points,
    tally::Rows,
    traced::Traced,
    warden::{Command, Coverage, Report, Warden},
};
use crate::{
    kernel::{Capability, Maps, raise_file_limit},
    runtimes::{Module, Modules},
    show,
    stacks::AddressSpace,
    target::{Change, Mapping, Process, Selector},
};

const MAX_PROCESSES: usize = 1024;
const MAX_NOTES: usize = 100;
const KNOWN_STACK_PAGES: u64 = 4;
/// When a process ends, its threads go one by one. Wait this long before moving links off one.
const RELINK_DELAY_NS: u64 = 5_000_000;

pub struct Roster {
    pub selector: Selector,
    pub traced: BTreeMap<u32, Traced>,
    /// Kept until the end of the tick.
    pub ended: Vec<Traced>,
    pub points: Points,
    pub maps: Maps,
    pub warden: Warden,
    pub notes: Notes,
    /// The capture has begun, so whatever is armed from now on has already been running.
    is_under_way: bool,
    pub relink_at_ns: Option<u64>,
    modules: Modules,
}

/// Says each thing once.
#[derive(Default)]
pub struct Notes {
    said: IndexSet<String>,
    taken: usize,
}

impl Notes {
    pub fn say(&mut self, note: impl Into<String>) {
        if self.said.len() < MAX_NOTES {
            self.said.insert(note.into());
        }
    }

    pub fn take(&mut self) -> Vec<String> {
        let first = std::mem::replace(&mut self.taken, self.said.len());
        self.said.iter().skip(first).cloned().collect()
    }
}

impl Roster {
    pub fn new(
        selector: Selector,
        modules: Modules,
        points: Points,
        maps: Maps,
        warden: Warden,
    ) -> Self {
        // Only now, so that a launched command has not inherited it.
        raise_file_limit();
        let mut notes = Notes::default();
        if selector.is_open_ended() && !Capability::SYS_PTRACE.is_held() {
            notes.say("Without CAP_SYS_PTRACE, the processes of other users can't be seen.");
        }
        Self {
            selector,
            traced: BTreeMap::new(),
            ended: Vec::new(),
            points,
            maps,
            warden,
            notes,
            is_under_way: false,
            relink_at_ns: None,
            modules,
        }
    }

    /// Takes on every process that the selector means now, and is not traced yet.
    pub fn enlist_all(&mut self) -> Result<()> {
        self.selector.pids().into_iter().try_for_each(|pid| self.enlist(pid))
    }

    /// Also examines a program that is still awaited, which makes attaching to it quicker.
    pub fn has_something_to_probe(&mut self) -> Result<bool> {
        Ok(match &self.selector {
            _ if !self.traced.is_empty() => {
                self.traced.values().any(|traced| !traced.probes.is_empty())
            }
            Selector::File(path) => {
                let modules = self.modules.of_program(path)?;
                modules.iter().any(|module| {
                    module.armed_probes().next().is_some() || !module.binary.needed.is_empty()
                })
            }
            Selector::Family(_) | Selector::Cgroup(_) => true,
        })
    }

    /// From now on the rings fill, so nothing may be waited for.
    pub fn begin(&mut self) {
        self.is_under_way = true;
        self.modules.debug_files.stop_waiting();
    }

    /// Fails for a `--probe` whose function the target does not have.
    pub fn check_custom(&mut self) -> Result<()> {
        let mapped = self.traced.values().flat_map(|traced| traced.space.modules());
        let modules = match &self.selector {
            _ if !self.traced.is_empty() => mapped.map(|(module, _)| module.clone()).collect(),
            Selector::File(path) => self.modules.of_program(path)?,
            Selector::Family(_) | Selector::Cgroup(_) => return Ok(()),
        };
        self.modules.check_custom(&modules)
    }

    fn enlist(&mut self, pid: u32) -> Result<()> {
        if !self.has_room_for(pid) {
            return Ok(());
        }
        let opened = Process::open(pid).and_then(|process| Ok((process.mappings()?, process)));
        match opened {
            // It has moved on to another program since it was chosen.
            Ok((mappings, _)) if !mappings.is_empty() && !self.selector.admits(pid, &mappings) => {}
            Ok((mappings, process)) => {
                self.admit(Traced::new(process, AddressSpace::default()));
                mappings.iter().for_each(|mapping| self.map(pid, mapping));
            }
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                return Err(error).with_context(|| {
                    format!("can't read pid {pid}; use sudo, or see `gcprobe doctor`")
                });
            }
            Err(_) => {
                self.notes.say("A process ended before it could be probed, so it was missed.")
            }
        }
        Ok(())
    }

    fn has_room_for(&mut self, pid: u32) -> bool {
        if self.traced.len() >= MAX_PROCESSES {
            self.notes.say(format!(
                "Only {MAX_PROCESSES} processes are traced at once; the others are left out."
            ));
            return false;
        }
        pid != 0
            && pid != std::process::id()
            && pid != self.warden.pid()
            && !self.traced.contains_key(&pid)
    }

    fn admit(&mut self, traced: Traced) {
        let (pid, task) = (traced.subject.process.pid, traced.linked_task);
        // Or many workers' first copies, each of the greatest size, would fill the ring at once.
        if let Some(end) = traced.subject.process.main_stack_end() {
            for page in 0..KNOWN_STACK_PAGES {
                self.maps.set_stack_end(pid, end.saturating_sub(page * PAGE_BYTES), end);
            }
        }
        if let Err(error) = self.maps.sample(pid) {
            self.notes.say(format!("The CPU time of pid {pid} can't be sampled: {error}"));
        }
        self.warden.send(&Command::Watch { pid, task, probes: Vec::new() });
        self.traced.insert(pid, traced);
    }

    fn map(&mut self, pid: u32, mapping: &Mapping) {
        let Some(traced) = self.traced.get_mut(&pid) else { return };
        let module =
            self.modules.mapped(&traced.subject.process, mapping).unwrap_or_else(|error| {
                // JIT compilers map their code from files that are no ELF.
                if error.is::<io::Error>() && !mapping.is_vdso() {
                    let path = mapping.path.display();
                    self.notes.say(format!(
                        "{path} can't be read ({error}), so it has no probes and no names."
                    ));
                }
                None
            });
        traced.space.map(mapping, module.clone());
        // The counters of an unloaded library are someone else's memory now.
        let is_loaded = |bias: u64| traced.space.modules().any(|&(_, loaded)| loaded == bias);
        traced.subject.variables.retain(|_, (_, bias)| is_loaded(*bias));
        if let Some(module) = module
            && let Some(bias) = module.binary.load_bias(&mapping.addresses, mapping.file_offset)
        {
            self.arm(pid, &module, bias);
        }
    }

    fn arm(&mut self, pid: u32, module: &Arc<Module>, bias: u64) {
        let Some(traced) = self.traced.get_mut(&pid) else { return };
        for found in &module.runtimes {
            let runtime = self.points.runtime_id(found.runtime);
            if !traced.subject.runtimes.contains(&runtime) {
                traced.subject.runtimes.push(runtime);
            }
            if let Some(variables) = &found.variables {
                traced.subject.variables.insert(runtime, (variables.clone(), bias));
                traced.estimator.has_counter(runtime, &traced.subject);
            }
            if let Some(new) = found.runtime.inspector
                && !traced.subject.inspectors.contains_key(&runtime)
            {
                let inspector = new(module, bias);
                if let Some(walker) = inspector.walker() {
                    traced.interpreter = Some((runtime, Default::default()));
                    if let Err(error) = self.maps.walk(pid, walker) {
                        self.notes
                            .say(format!("The source frames of pid {pid} can't be read: {error}"));
                    }
                }
                traced.subject.inspectors.insert(runtime, inspector.into());
                traced.estimator.has_counter(runtime, &traced.subject);
            }
            found.missing.iter().for_each(|missing| self.notes.say(missing));
        }
        // A file that was only renamed or given new rights is a new module, and is probed already.
        let inode = |module: &Module| {
            module.binary.file.metadata().map(|file| (file.dev(), file.ino())).ok()
        };
        if !module.probes.is_empty()
            && traced
                .probes
                .values()
                .any(|known| known.module.id != module.id && inode(&known.module) == inode(module))
        {
            return;
        }
        let installed = self.points.install(module, &mut self.maps).unwrap_or_else(|error| {
            self.notes.say(format!("{} is not probed: {error}", module.binary.path.display()));
            Vec::new()
        });
        let mut probes = Vec::new();
        for known in installed {
            if traced.probes.insert(known.spec.key, known.clone()).is_none() {
                traced.estimator.expect(known.spec.key, self.is_under_way);
                probes.push(known.spec.clone());
            }
        }
        if !probes.is_empty() {
            self.warden.send(&Command::Watch { pid, task: traced.linked_task, probes });
            if self.is_under_way {
                self.notes.say(
                    "A process or library started during the capture. Its first moments, until its \
                     probes were in, were missed.",
                );
            }
        }
    }

    pub fn follow(&mut self, at_ns: u64, change: Change, rows: &mut Rows) -> Result<()> {
        match change {
            Change::Forked { parent, pid } => self.forked(parent, pid),
            Change::ThreadStarted { pid, tid } => {
                self.traced
                    .entry(pid)
                    .and_modify(|traced| _ = traced.subject.process.threads.insert(tid));
            }
            Change::ThreadEnded { pid, tid } => {
                let Some(traced) = self.traced.get_mut(&pid) else { return Ok(()) };
                traced.subject.process.threads.remove(&tid);
                traced.threads.remove(&tid);
                if traced.subject.process.threads.is_empty() {
                    self.release(pid, at_ns, rows);
                } else if tid == traced.linked_task {
                    self.relink_at_ns.get_or_insert(at_ns + RELINK_DELAY_NS);
                }
            }
            Change::Exec { pid } => match (self.traced.get_mut(&pid), &self.selector) {
                // It is taken on again if the new program is the selected one too.
                (Some(traced), Selector::File(_)) => {
                    traced.blocks.clear();
                    self.release(pid, at_ns, rows);
                }
                (Some(traced), _) => {
                    self.maps.stop_walking(pid);
                    traced.exec()
                }
                (None, Selector::Cgroup(_)) => self.enlist_all()?,
                (None, _) => {}
            },
            Change::Mapped { pid, mapping } if self.traced.contains_key(&pid) => {
                self.map(pid, &mapping)
            }
            Change::Mapped { pid, mapping } if self.selector.is_file_of(pid, &mapping) => {
                self.enlist(pid)?
            }
            Change::Mapped { .. } => {}
            Change::Overflow => self.reread(at_ns, rows)?,
        }
        Ok(())
    }

    /// The child runs its parent's code, but no link follows a fork.
    fn forked(&mut self, parent: u32, pid: u32) {
        let Some(parent) = self.traced.get(&parent) else { return };
        let child = Traced::new(parent.subject.process.forked(pid), parent.space.clone());
        if self.has_room_for(pid) {
            let modules: Vec<_> = child.space.modules().cloned().collect();
            self.admit(child);
            modules.iter().for_each(|(module, bias)| self.arm(pid, module, *bias));
        }
    }

    fn release(&mut self, pid: u32, at_ns: u64, rows: &mut Rows) {
        let Some(mut traced) = self.traced.remove(&pid) else { return };
        self.warden.send(&Command::Forget { pid });
        self.maps.stop_sampling(pid);
        self.maps.stop_walking(pid);
        traced.subject.process.threads.clear();
        // Its pid may be another process's by now.
        traced.subject.variables.clear();
        traced.estimator.finish(at_ns, &traced.subject, rows);
        self.ended.push(traced);
    }

    fn reread(&mut self, at_ns: u64, rows: &mut Rows) -> Result<()> {
        self.notes.say("Processes started faster than they could be followed; short-lived ones may be missing.");
        for pid in self.traced.keys().copied().collect::<Vec<_>>() {
            let Some(traced) = self.traced.get_mut(&pid) else { continue };
            traced.subject.process.recount_threads();
            match traced.subject.process.mappings() {
                Ok(mappings) if !mappings.is_empty() => {
                    mappings.iter().for_each(|m| self.map(pid, m))
                }
                _ => self.release(pid, at_ns, rows),
            }
        }
        self.relink_at_ns = Some(at_ns);
        self.enlist_all()
    }

    /// Moves links off threads that have ended.
    pub fn relink(&mut self) {
        self.relink_at_ns = None;
        for (&pid, traced) in &mut self.traced {
            let process = &traced.subject.process;
            if !process.threads.contains(&traced.linked_task) {
                traced.linked_task = process.task();
                self.warden.send(&Command::Relink { pid, task: traced.linked_task });
            }
        }
    }

    pub fn heed(&mut self, at_ns: u64, report: Report, rows: &mut Rows) {
        match report {
            Report::Covers { pid, probe, coverage } => {
                let Some(traced) = self.traced.get_mut(&pid) else { return };
                traced.estimator.set_coverage(probe, coverage, at_ns);
                let is_collection =
                    self.points.probe(probe).is_some_and(|known| known.spec.is_precious);
                if is_collection && coverage != Coverage::Continuous {
                    traced.collections.abandon();
                    traced.pauses = Default::default();
                }
                if let Some(known) = self.points.probe(probe) {
                    traced.refill_counters.retain(|&(runtime, _), _| runtime != known.runtime);
                }
            }
            Report::Window { pid, opened_ns } => {
                let Some(traced) = self.traced.get_mut(&pid) else { return };
                traced.pauses.close_window();
                traced.refill_counters.retain(|_, &mut (_, in_window)| !in_window);
                let was_paced = traced.estimator.rhythm.pace.is_some();
                traced.estimator.close_window(opened_ns, at_ns, &traced.subject, rows);
                let rhythm = &traced.estimator.rhythm;
                if was_paced || rhythm.pace.is_some() {
                    self.warden.send(&Command::Pace { pid, pace: rhythm.pace });
                }
                if rhythm.misses_ends_of_bursts {
                    self.notes.say(
                        "Calls come in bursts too dense to follow within the budget, so sites late in \
                         a burst are under-counted or missed. --exact sees them.",
                    );
                }
            }
            Report::Failed { pid, probe, error } if self.traced.contains_key(&pid) => {
                let Some(known) = self.points.probe(probe) else { return };
                let module =
                    show::file_name(known.module.binary.path.to_str().unwrap_or("its module"));
                self.notes.say(format!(
                    "{} in {module} can't be probed: {error}",
                    known.located.probe.function
                ));
            }
            Report::Spent { cost_ns } => rows.overhead_ns += cost_ns,
            Report::Paused => self.notes.say(
                "The probes were out while gcprobe was stopped, so that time's calls are missing.",
            ),
            Report::Failed { .. } | Report::Synced => {}
        }
    }
}
