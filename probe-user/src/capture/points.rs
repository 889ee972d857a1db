//! What each point number in a cookie means.

use std::{cmp::Reverse, os::fd::AsRawFd, sync::Arc};

use anyhow::Result;
use gcprobe_ebpf::Point;
use rustc_hash::{FxHashMap, FxHashSet};

use super::warden::{ProbeKey, ProbeKind, ProbeSpec};
use crate::{
    kernel::{Costs, Maps, Uprobe},
    profile::{self, Catalog, ProbeId, RuntimeId},
    runtimes::{BlockCall, Edge, Key, Located, Module, ModuleId, Role, Runtime, Trap},
};

/// A probe of one binary, as the kernel, the warden and the catalog each know it.
pub struct InstalledProbe {
    pub module: Arc<Module>,
    pub located: Arc<Located>,
    pub spec: ProbeSpec,
    pub id: ProbeId,
    pub runtime: RuntimeId,
    /// It counts no calls, and only tells where sampled blocks are.
    pub block_call: Option<BlockCall>,
}

pub struct Points {
    pub costs: Costs,
    /// With the index of the point's trap.
    by_point: FxHashMap<u16, (Arc<InstalledProbe>, usize)>,
    /// By the index in `Module::probes`.
    by_module: FxHashMap<ModuleId, FxHashMap<u16, Arc<InstalledProbe>>>,
    for_blocks: FxHashMap<ModuleId, Vec<Arc<InstalledProbe>>>,
    runtimes: Vec<&'static str>,
    probes: Vec<profile::Probe>,
    pub new_names: Catalog,
}

impl Points {
    pub fn new(costs: Costs) -> Self {
        Self {
            costs,
            by_point: FxHashMap::default(),
            by_module: FxHashMap::default(),
            for_blocks: FxHashMap::default(),
            runtimes: Vec::new(),
            probes: Vec::new(),
            new_names: Catalog::default(),
        }
    }

    pub fn get(&self, point: u16) -> Option<(&InstalledProbe, &Trap)> {
        let (installed, trap) = self.by_point.get(&point)?;
        Some((installed, &installed.located.traps[*trap]))
    }

    pub fn probe(&self, key: ProbeKey) -> Option<&InstalledProbe> {
        self.get(key.0).map(|(installed, _)| installed)
    }

    pub fn in_module(&self, module: ModuleId, index: u16) -> Option<&InstalledProbe> {
        self.by_module.get(&module)?.get(&index).map(Arc::as_ref)
    }

    pub fn trap_ns(&self, trap: &Trap) -> u32 {
        if trap.is_emulated { self.costs.emulated_ns } else { self.costs.stepped_ns }
    }

    pub fn runtime_id(&mut self, runtime: &'static Runtime) -> RuntimeId {
        let known = self.runtimes.iter().position(|&name| name == runtime.name);
        RuntimeId(known.unwrap_or_else(|| {
            let advice = profile::Advice {
                thrash: runtime.advice.thrash.into(),
                explicit_collections: runtime.advice.explicit_collections.into(),
                allocation: runtime.advice.allocation.into(),
                large_objects: runtime.advice.large_objects.into(),
                large_from_bytes: runtime.advice.large_from_bytes,
                leak: runtime.advice.leak.into(),
                long_pauses: runtime.advice.long_pauses.into(),
                page_faults: runtime.advice.page_faults.into(),
                fragmentation: runtime.advice.fragmentation.into(),
                external_memory: runtime.advice.external_memory.into(),
            };
            let resolves_symbols =
                runtime.probes.iter().any(|it| matches!(it.role, Role::Lookup(_)));
            let name = runtime.name.into();
            self.new_names.runtimes.push(profile::Runtime { name, advice, resolves_symbols });
            self.runtimes.push(runtime.name);
            self.runtimes.len() - 1
        }) as u32)
    }

    pub fn probe_id(&mut self, probe: profile::Probe) -> ProbeId {
        ProbeId(self.probes.iter().position(|known| *known == probe).unwrap_or_else(|| {
            self.new_names.probes.push(probe.clone());
            self.probes.push(probe);
            self.probes.len() - 1
        }) as u32)
    }

    /// A module's probes, collections first. Their points go to the kernel the first time.
    pub fn install(
        &mut self,
        module: &Arc<Module>,
        maps: &mut Maps,
    ) -> Result<Vec<Arc<InstalledProbe>>> {
        if !self.by_module.contains_key(&module.id) {
            let mut probes = FxHashMap::default();
            for (index, located) in module.armed_probes() {
                probes.insert(index, self.install_probe(module, located, None, maps)?);
            }
            if probes.is_empty() {
                return Ok(Vec::new());
            }
            self.by_module.insert(module.id, probes);
        }
        let mut probes: Vec<_> = self.by_module[&module.id].iter().collect();
        probes.sort_by_key(|&(&index, installed)| (Reverse(installed.spec.kind), index));
        Ok(probes.into_iter().map(|(_, installed)| installed.clone()).collect())
    }

    /// The same for its probes that sample blocks. After a failure it has none.
    pub fn install_for_blocks(
        &mut self,
        module: &Arc<Module>,
        maps: &mut Maps,
    ) -> Result<&[Arc<InstalledProbe>]> {
        if !self.for_blocks.contains_key(&module.id) {
            self.for_blocks.insert(module.id, Vec::new());
            let probes = (module.block_probes.iter())
                .map(|it| self.install_probe(module, &it.located, Some(it.call), maps))
                .collect::<Result<_>>()?;
            self.for_blocks.insert(module.id, probes);
        }
        Ok(&self.for_blocks[&module.id])
    }

    /// Lets go of the points and the files of all other modules, or each release of a service that
    /// is redeployed for days would stay open.
    pub fn keep_only(&mut self, used: &FxHashSet<ModuleId>, maps: &mut Maps) {
        self.by_module.retain(|module, _| used.contains(module));
        self.for_blocks.retain(|module, _| used.contains(module));
        let unused =
            self.by_point.extract_if(|_, (installed, _)| !used.contains(&installed.module.id));
        unused.for_each(|(point, _)| maps.remove_point(point));
    }

    fn install_probe(
        &mut self,
        module: &Arc<Module>,
        located: &Arc<Located>,
        block_call: Option<BlockCall>,
        maps: &mut Maps,
    ) -> Result<Arc<InstalledProbe>> {
        let mut uprobes = Vec::new();
        for trap in &located.traps {
            let flags = trap.point.flags
                | match (located.probe.role, trap.edge) {
                    (Role::Allocation(_), Edge::Entry) => Point::ALLOCATES,
                    (Role::Lookup(Key::Library(_)), _) => Point::LOADS_CODE,
                    _ => 0,
                };
            let point =
                maps.add_point(Point { trap_ns: self.trap_ns(trap), flags, ..trap.point })?;
            uprobes.push(Uprobe {
                offset: trap.file_offset,
                semaphore_offset: trap.semaphore_offset,
                cookie: point.into(),
            });
        }
        let kind = match located.probe.role {
            _ if block_call.is_some() => ProbeKind::Blocks,
            Role::Inlined(_) => ProbeKind::Copies,
            role if role.times_collections() => ProbeKind::Collections,
            _ => ProbeKind::Calls,
        };
        let spec = ProbeSpec {
            key: ProbeKey(uprobes[0].cookie as u16),
            kind,
            // Our own descriptor, which holds even if the file is deleted or in another namespace.
            path: format!("/proc/{}/fd/{}", std::process::id(), module.binary.file.as_raw_fd())
                .into(),
            uprobes,
        };
        let runtime = self.runtime_id(located.runtime);
        let id = self.probe_id(profile::Probe { runtime, function: located.probe.function.into() });
        let installed = Arc::new(InstalledProbe {
            module: module.clone(),
            located: located.clone(),
            spec,
            id,
            runtime,
            block_call,
        });
        for (trap, uprobe) in installed.spec.uprobes.iter().enumerate() {
            self.by_point.insert(uprobe.cookie as u16, (installed.clone(), trap));
        }
        Ok(installed)
    }
}
