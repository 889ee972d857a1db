//! From a mapped file to its runtimes and their armed probes.

use std::{sync::Arc, time::Duration};

use super::{ProcessTable, SEE_DOCTOR, SPARE_FILES};
use crate::{
    capture::{
        traced::Traced,
        warden::{Command, ProbeSpec},
    },
    kernel::now_ns,
    profile::{Probe, Unseen},
    runtimes::{Code, FrameReader, Module},
    target::{FileLimit, Mapping, has_spare_files},
};

pub(super) const LATE_NOTE: &str = "A process or library started during the capture. Its first \
    moments, until its probes were in, were missed.";

impl ProcessTable {
    pub(super) fn map(&mut self, pid: u32, mapping: &Mapping) {
        let Some(traced) = self.traced.get(&pid) else { return };
        if mapping.inode != 0 && !has_spare_files(SPARE_FILES) {
            let note = "The limit on open files leaves room for no more binaries, so some have no \
                        probes and no names.";
            self.miss(Some(pid), "a mapped file", note, FileLimit::CURE);
            return self.place(pid, mapping, Code::Examined(Ok(None)));
        }
        let patience = Duration::from_nanos(self.examine_until_ns.saturating_sub(now_ns()));
        let code = self.modules.mapped(&traced.reader.process, mapping, patience);
        self.place(pid, mapping, code);
    }

    /// Arms the files whose examination has ended since they were mapped.
    pub fn arm_examined(&mut self) {
        if !self.modules.collect_examined() {
            return;
        }
        let mut examined = Vec::new();
        for (&pid, traced) in &mut self.traced {
            for (mapping, examination) in traced.space.pending() {
                examined.extend(examination.outcome().map(|outcome| (pid, mapping, outcome)));
                // The file's symbols have had no library.
                traced.keys = Default::default();
            }
        }
        for (pid, mapping, outcome) in examined {
            self.place(pid, &mapping, Code::Examined(outcome));
        }
    }

    fn place(&mut self, pid: u32, mapping: &Mapping, code: Code) {
        let Some(traced) = self.traced.get_mut(&pid) else { return };
        traced.space.map(mapping, &code);
        if mapping.inode != 0 {
            // It may have the addresses and the handle of a library that was closed.
            traced.keys = Default::default();
        }
        // The variables of an unloaded library are someone else's memory now.
        let is_loaded = |loaded| traced.space.modules().any(|(it, bias)| (it.id, *bias) == loaded);
        traced.reader.inspectors.retain(|_, (_, loaded)| is_loaded(*loaded));
        let is_new = !matches!(code, Code::Pending(_))
            && traced.new_mappings.remove(&mapping.addresses.start);
        match code {
            Code::Examined(Ok(Some(module))) => {
                if mapping.is_moved && !module.probes.is_empty() {
                    let name = module.binary.file_name();
                    let note = format!(
                        "Code of {name} was moved to anonymous memory, where no probe fires."
                    );
                    self.miss(
                        Some(pid),
                        "calls in moved code",
                        &note,
                        "Run it without huge pages for code.",
                    );
                }
                // V8 maps a part of its code again for each thread. Its variables have not moved.
                let is_part =
                    module.binary.code_address(mapping.file_offset.wrapping_sub(1)).is_some();
                let is_read = |traced: &Traced| {
                    traced.reader.inspectors.values().any(|(_, (id, _))| *id == module.id)
                };
                if !(is_part && self.traced.get(&pid).is_some_and(is_read))
                    && let Some(bias) =
                        module.binary.load_bias(&mapping.addresses, mapping.file_offset)
                {
                    self.arm(pid, &module, bias, is_new);
                }
            }
            Code::Examined(Err(error)) => {
                let path = mapping.path.display();
                let note =
                    format!("{path} can't be read ({error}), so it has no probes and no names.");
                self.miss(Some(pid), "a mapped file", &note, SEE_DOCTOR)
            }
            Code::Examined(Ok(None)) | Code::Pending(_) => {}
        }
    }

    /// `is_new` if the process has mapped it during the capture.
    pub(super) fn arm(&mut self, pid: u32, module: &Arc<Module>, bias: u64, is_new: bool) {
        let is_late = self.arms_late(pid);
        let Some(traced) = self.traced.get_mut(&pid) else { return };
        for found in &module.runtimes {
            let runtime = self.points.runtime_id(found.runtime);
            if !traced.reader.runtimes.contains(&runtime) {
                traced.reader.runtimes.push(runtime);
            }
            // Of two copies of a runtime the first is read. One that was loaded again has moved.
            let read = traced.reader.inspectors.get(&runtime).map(|&(_, loaded)| loaded);
            if let Some(new) =
                found.runtime.new_inspector().filter(|_| read.is_none_or(|it| it.0 == module.id))
                && read != Some((module.id, bias))
            {
                let inspector = new(module, bias);
                if let Some(FrameReader::Interpreted(walker, _) | FrameReader::Suspended(walker)) =
                    inspector.frames
                    && let Err(error) = self.maps.walk(pid, walker)
                {
                    self.notes
                        .say(format!("The source frames of pid {pid} can't be read: {error}"));
                }
                traced.reader.inspectors.insert(runtime, (inspector, (module.id, bias)));
                let counters = traced.reader.counters(runtime);
                traced.estimator.begin_counters(runtime, now_ns(), counters, is_new);
            }
            traced.unseen_collections.extend(found.unseen_collections.map(|function| {
                self.points.probe_id(Probe { runtime, function: function.into() })
            }));
            found.missing.iter().for_each(|missing| self.notes.say(missing));
        }
        // A file that was only renamed or given new rights is a new module, and is probed already.
        let is_its_twin =
            |other: &Module| other.id != module.id && other.file.is_same_inode(module.file);
        if !module.probes.is_empty()
            && traced.probes.values().any(|installed| is_its_twin(&installed.module))
        {
            return;
        }
        let installed = self.points.install(module, &mut self.maps).unwrap_or_else(|error| {
            let note = format!("{} is not probed: {error}", module.binary.path.display());
            traced.vitals.miss(Unseen::new("a mapped file", format!("{note}. {SEE_DOCTOR}")));
            self.notes.say(note);
            Vec::new()
        });
        let mut probes = Vec::new();
        for installed in installed {
            if traced.probes.insert(installed.spec.key, installed.clone()).is_none() {
                let ProbeSpec { key, kind, .. } = installed.spec;
                traced.estimator.expect(key, installed.runtime, kind, is_late);
                probes.push(installed.spec.clone());
            }
        }
        if !probes.is_empty() {
            if traced.reader.process.pidfd.has_its_pid() {
                let (start_time, task) = (traced.reader.process.start_time, traced.linked_task);
                self.warden.send(&Command::Watch { pid, start_time, task, probes });
            } else {
                traced.miss_calls();
            }
            if is_late {
                self.notes.say(LATE_NOTE);
            }
        }
    }
}
