//! What forks, execs, exits and moves between cgroups mean for the traced processes.

use anyhow::Result;

use super::{EXAMINATION_PATIENCE_NS, ProcessTable, young::SHORT_LIFE_NS};
use crate::{
    capture::{traced::Traced, warden::Command},
    kernel::now_ns,
    show,
    target::{Change, Selector, cgroup},
};

/// When a process ends, its threads go one by one. Wait this long before moving links off one.
const RELINK_DELAY_NS: u64 = 5_000_000;

impl ProcessTable {
    pub fn handle_change(&mut self, at_ns: u64, change: Change) -> Result<()> {
        self.examine_until_ns = at_ns + EXAMINATION_PATIENCE_NS;
        if let Change::Exec { pid } = change {
            self.note_exec(pid);
            self.young.exec(pid);
        }
        match change {
            Change::Forked { parent, pid } => self.forked(parent, pid, at_ns),
            Change::Exec { pid } | Change::Mapped { pid, .. } if self.young.is_waiting(pid) => {}
            Change::ThreadStarted { pid, tid } => {
                self.young.start_thread(pid, tid);
                self.traced
                    .entry(pid)
                    .and_modify(|traced| _ = traced.reader.process.threads.insert(tid));
            }
            Change::ThreadEnded { pid, tid } => {
                if self.young.end_thread(pid, tid, at_ns) {
                    self.miss_short_life();
                }
                let Some(traced) = self.traced.get_mut(&pid) else { return Ok(()) };
                traced.end_thread(tid);
                if traced.reader.process.threads.is_empty() {
                    self.detach(pid, at_ns);
                } else if tid == traced.linked_task {
                    self.relink_at_ns.get_or_insert(at_ns + RELINK_DELAY_NS);
                }
            }
            Change::Exec { pid } => match (self.traced.get_mut(&pid), &self.selector) {
                // It is taken on again if the new program is the selected one too.
                (Some(traced), Selector::File(_)) => {
                    traced.blocks.clear();
                    self.detach(pid, at_ns);
                }
                // Its links are of files that were replaced, and must not be kept for the new ones.
                (Some(traced), _) if traced.probes.values().any(|it| !it.module.is_current()) => {
                    traced.blocks.clear();
                    self.detach(pid, at_ns);
                    self.attach(pid, at_ns, false)?
                }
                (Some(traced), _) => {
                    self.maps.stop_walking(pid);
                    traced.exec()
                }
                (None, Selector::Cgroup(folder)) if cgroup::has_member(folder, pid) => {
                    self.join(pid, at_ns)?
                }
                (None, _) => {}
            },
            Change::Mapped { pid, mapping } if let Some(traced) = self.traced.get_mut(&pid) => {
                traced.new_mappings.insert(mapping.addresses.start);
                self.map(pid, &mapping)
            }
            Change::Mapped { pid, mapping } if self.selector.is_file_of(pid, &mapping) => {
                self.join(pid, at_ns)?
            }
            Change::Mapped { .. } => {}
            Change::Overflow => {
                let note = "Processes started faster than they could be followed; short-lived ones \
                            may be missing.";
                self.miss(None, "some processes", note, "Choose fewer, with --pid.");
                self.reread(at_ns)?
            }
        }
        Ok(())
    }

    /// The child runs its parent's code, but no link follows a fork.
    fn forked(&mut self, parent: u32, pid: u32, at_ns: u64) {
        let is_ours = self.traced.contains_key(&parent) || self.young.is_waiting(parent);
        // A reading of /proc may have found it first.
        if !is_ours || self.traced.contains_key(&pid) || self.young.add(pid, at_ns, false) {
            return;
        }
        if !self.has_room_for(pid) {
            return;
        }
        if let Some(parent) = self.traced.get(&parent) {
            let child = Traced::new(parent.reader.process.forked(pid, at_ns), parent.space.clone());
            let modules: Vec<_> = child.space.modules().cloned().collect();
            self.start_tracing(child);
            modules.iter().for_each(|(module, bias)| self.arm(pid, module, *bias, false));
        } else {
            // It fails only before the capture has begun.
            _ = self.attach(pid, at_ns, false);
        }
    }

    /// A process has begun to run a program that makes it ours.
    fn join(&mut self, pid: u32, at_ns: u64) -> Result<()> {
        if self.young.add(pid, at_ns, false) { Ok(()) } else { self.attach(pid, at_ns, false) }
    }

    /// Takes on the young processes that have waited long enough.
    pub fn attach_grown(&mut self, until_ns: u64) -> Result<()> {
        for (pid, newborn) in self.young.take_grown(until_ns) {
            self.examine_until_ns = until_ns + EXAMINATION_PATIENCE_NS;
            self.attach(pid, newborn.born_ns, newborn.has_new_program)?;
        }
        Ok(())
    }

    fn miss_short_life(&mut self) {
        let note = format!(
            "Processes that lived for less than {} were not probed, to keep them fast, so their \
             calls were missed.",
            show::duration(SHORT_LIFE_NS)
        );
        self.miss(
            None,
            "short-lived processes",
            &note,
            "Launch one under gcprobe, with -- COMMAND.",
        );
    }

    /// Nothing announces a move between cgroups, so call this once a tick.
    pub fn follow_cgroup(&mut self) -> Result<()> {
        let Selector::Cgroup(folder) = &self.selector else { return Ok(()) };
        let Ok(members) = cgroup::members(folder) else { return Ok(()) };
        let mut left =
            Vec::from_iter(self.traced.keys().copied().filter(|it| !members.contains(it)));
        // One that moves within the cgroup can slip past a listing, and one that ends is announced.
        if !left.is_empty() {
            let again = cgroup::members(folder);
            left.retain(|pid| again.as_ref().is_ok_and(|again| !again.contains(pid)));
            left.retain(|pid| self.traced[pid].reader.process.is_running());
        }
        left.into_iter().for_each(|pid| self.detach(pid, now_ns()));
        self.attach_each(members)
    }

    /// Changes on a CPU were not announced until now.
    pub fn cpu_came_online(&mut self) -> Result<()> {
        let note = "A CPU came online. Until gcprobe noticed, its CPU samples were missed, and so \
                    were processes that began and ended on it.";
        self.miss(None, "part of a CPU's time", note, "Select a time after that.");
        self.reread(now_ns())
    }

    fn detach(&mut self, pid: u32, at_ns: u64) {
        let Some(mut traced) = self.traced.remove(&pid) else { return };
        self.warden.send(&Command::Forget { pid });
        self.maps.stop_sampling(pid);
        self.maps.stop_walking(pid);
        traced.reader.process.threads.clear();
        traced.ended_ns = Some(at_ns);
        self.ended.push(traced);
    }

    fn reread(&mut self, at_ns: u64) -> Result<()> {
        for pid in self.traced.keys().copied().collect::<Vec<_>>() {
            let Some(traced) = self.traced.get_mut(&pid) else { continue };
            traced.reader.process.recount_threads();
            match traced.reader.process.mappings() {
                Ok(mappings) if !mappings.is_empty() => {
                    mappings.iter().for_each(|m| self.map(pid, m))
                }
                _ => self.detach(pid, at_ns),
            }
        }
        self.relink_at_ns = Some(at_ns);
        self.attach_all()
    }
}
