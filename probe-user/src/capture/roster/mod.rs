//! Follows the target's processes as they come, change and go, and has their probes armed.

mod arming;
mod reports;

use std::{collections::BTreeMap, io};

use anyhow::{Context, Result};
use gcprobe_ebpf::PAGE_BYTES;

use super::{
    notes::Notes,
    points::Points,
    tally::Rows,
    traced::Traced,
    warden::{Command, Warden},
};
use crate::{
    kernel::{Capability, Maps, now_ns, raise_file_limit},
    runtimes::Modules,
    stacks::AddressSpace,
    target::{Change, Process, Selector},
};

const MAX_PROCESSES: usize = 1024;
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
    /// The process whose counters were read last.
    counted_pid: u32,
    modules: Modules,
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
            counted_pid: 0,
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
                let refusal = format!("can't read pid {pid}; use sudo, or see `gcprobe doctor`");
                if !self.is_under_way {
                    return Err(error).context(refusal);
                }
                self.notes.say(refusal);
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
                traced.end_thread(tid);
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
                // Its links are of files that were replaced, and must not be kept for the new ones.
                (Some(traced), _) if traced.probes.values().any(|it| !it.module.is_current()) => {
                    traced.blocks.clear();
                    self.release(pid, at_ns, rows);
                    self.enlist(pid)?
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

    /// Call at the end of a tick. A process's files are kept until the end of the next one, by when
    /// the warden has long forgotten it.
    pub fn forget_ended(&mut self) {
        let known = self.traced.values().chain(&self.ended).flat_map(|it| it.probes.values());
        self.points.keep_only(&known.map(|known| known.module.id).collect(), &mut self.maps);
        self.ended.clear();
        self.modules.forget_unused();
    }

    /// One process a call, in turn.
    pub fn read_counters(&mut self) {
        let later = self.traced.range(self.counted_pid + 1..);
        self.counted_pid = later.chain(&self.traced).next().map_or(0, |(&pid, _)| pid);
        if let Some(traced) = self.traced.get_mut(&self.counted_pid) {
            traced.estimator.read_counters(&traced.subject, now_ns());
        }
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
}
