//! From a mapped file to its runtimes and their armed probes.

use std::{io, sync::Arc};

use super::Roster;
use crate::{capture::warden::Command, profile::Probe, runtimes::Module, target::Mapping};

impl Roster {
    pub(super) fn map(&mut self, pid: u32, mapping: &Mapping) {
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

    pub(super) fn arm(&mut self, pid: u32, module: &Arc<Module>, bias: u64) {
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
            traced.unseen_collections.extend(found.unseen_collections.map(|function| {
                self.points.probe_id(Probe { runtime, function: function.into() })
            }));
            found.missing.iter().for_each(|missing| self.notes.say(missing));
        }
        // A file that was only renamed or given new rights is a new module, and is probed already.
        let is_its_twin =
            |other: &Module| other.id != module.id && other.file.is_same_inode(module.file);
        if !module.probes.is_empty()
            && traced.probes.values().any(|known| is_its_twin(&known.module))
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
}
