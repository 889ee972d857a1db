//! One binary with all that was found in it, shared by every process that maps it.

use std::{
    collections::BTreeSet,
    fs::File,
    ops::Range,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::Result;
use gcprobe_ebpf::PEEKS;
use rustc_hash::FxHashMap;

use super::{
    Counters, Located, Mark, RUNTIMES, Role, Runtime, Variables, Work, locate::Locator,
    recover::Recovered,
};
use crate::{
    elf::Binary,
    target::{DebugFiles, DebugInfo, FileId, Mapping, Process, binary_with_libraries},
};

/// Past this many, modules that no process maps are let go.
const MODULES_KEPT: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ModuleId(u32);

pub struct Module {
    pub id: ModuleId,
    pub binary: Binary,
    pub debug: DebugInfo,
    pub runtimes: Vec<Found>,
    pub probes: Vec<Arc<Located>>,
    recovered: Recovered,
}

pub struct Found {
    pub runtime: &'static Runtime,
    pub variables: Option<Variables>,
    /// What can't be seen in this binary, and what would supply it.
    pub missing: Vec<String>,
    /// From its first known function to its last.
    code: Range<u64>,
}

/// What the code at one address is, to the runtimes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Class {
    pub work: Option<Work>,
    /// The index in `Module::probes` of the allocation function that it is part of.
    pub allocation: Option<u16>,
}

/// What the user asked for, as far as it changes the probes.
#[derive(Clone, Default)]
pub struct Wanted {
    pub min_size: u64,
    pub frees: bool,
    pub debug_folders: Vec<PathBuf>,
}

impl Module {
    fn examine(id: ModuleId, binary: Binary, debug: DebugInfo, wanted: &Wanted) -> Self {
        let mut module = Self {
            id,
            binary,
            debug,
            runtimes: Vec::new(),
            probes: Vec::new(),
            recovered: Recovered::default(),
        };
        for runtime in RUNTIMES {
            let is_present = runtime.marks.iter().any(|mark| match mark {
                Mark::Symbol(name) => module.binary.symbols.has(name),
                Mark::Text(text) => (module.binary.find_text(text).first())
                    .is_some_and(|string| !module.binary.users_of(string).is_empty()),
            });
            if is_present {
                module.add(runtime, wanted);
            }
        }
        module
    }

    fn add(&mut self, runtime: &'static Runtime, wanted: &Wanted) {
        let binary = &self.binary;
        self.recovered.add(binary, runtime.hidden);
        let variables = runtime.counters.as_ref().and_then(|counters| variables(binary, counters));
        let recovered = &self.recovered;
        let locator = Locator { binary, recovered, runtime, variables: variables.as_ref(), wanted };
        let mut missing = Vec::new();
        for &probe in runtime.probes {
            let versions = locator.locate(probe);
            let has_stand_in = || {
                let stand_ins =
                    runtime.probes.iter().filter(|other| other.unless == Some(probe.function));
                stand_ins.into_iter().any(|other| binary.symbols.has(other.function))
            };
            if let Some(purpose) =
                probe.needed_for.filter(|_| versions.is_empty() && !has_stand_in())
            {
                missing.push(format!(
                    "{} was not found with certainty in {}, so {purpose} are not seen; its debug \
                     symbols would supply it",
                    probe.function,
                    binary.file_name()
                ));
            }
            for located in versions {
                // Aliases are one function.
                if !self.probes.iter().any(|known| known.address == located.address) {
                    self.probes.push(Arc::new(located));
                }
            }
        }
        let parts = runtime.parts.iter().filter(|part| part.work != Work::Interpreting);
        let patterns = parts.flat_map(|part| part.functions);
        let starts: Vec<u64> =
            patterns.flat_map(|pattern| recovered.starts(binary, pattern)).collect();
        let end =
            starts.iter().max().and_then(|&last| binary.function(last)).map_or(0, |last| last.end);
        let code = starts.into_iter().min().unwrap_or(0)..end;
        self.runtimes.push(Found { runtime, variables, missing, code });
    }

    /// The symbol around an address, or the name that was recovered for it.
    pub fn function_name(&self, address: u64) -> Option<&str> {
        self.binary
            .symbols
            .covering(address)
            .map(|symbol| symbol.name)
            .or_else(|| Some(self.recovered.0.get(&self.binary.function(address)?.start)?.function))
    }

    pub fn class(&self, address: u64) -> Class {
        let around = |located: &Located| located.extent.iter().any(|code| code.contains(&address));
        let is_own =
            |located: &Located| located.extent.first().is_some_and(|own| own.contains(&address));
        let probes = || self.probes.iter().enumerate();
        let probed =
            probes().find(|(_, p)| is_own(p)).or_else(|| probes().find(|(_, p)| around(p)));
        let name = self.function_name(address);
        // A tail that has a name of its own is shared with other callers.
        let probed = probed.filter(|(_, located)| is_own(located) || name.is_none());
        let (by_role, allocation) = match probed.map(|(index, located)| (index, located.probe.role))
        {
            Some((index, Role::Allocation(_))) => (Some(Work::Allocating), Some(index as u16)),
            Some((_, Role::Free(_))) => (Some(Work::Allocating), None),
            Some((_, Role::Lookup(_))) => (Some(Work::LookingUp), None),
            Some((_, Role::Collection(_) | Role::Pauses(_) | Role::Refill(_))) | None => {
                (None, None)
            }
        };
        let by_name = |name| self.runtimes.iter().find_map(|found| found.runtime.work_of(name));
        let by_place = || self.runtimes.iter().any(|found| found.code.contains(&address));
        let work = by_role.or_else(|| match name {
            Some(name) => by_name(name),
            None if self.runtimes.iter().any(|found| found.runtime.interprets()) => {
                Some(Work::Interpreting)
            }
            None => by_place().then_some(Work::Helping),
        });
        Class { work, allocation }
    }

    /// Every definition of a function, whether it has a symbol or was recovered.
    pub(super) fn starts(&self, function: &str) -> BTreeSet<u64> {
        self.recovered.starts(&self.binary, function)
    }

    pub fn recovered_names(&self) -> impl Iterator<Item = &str> {
        self.recovered.0.values().map(|hidden| hidden.function)
    }

    /// The probes that have something to trap.
    pub fn armed_probes(&self) -> impl Iterator<Item = (u16, &Arc<Located>)> {
        (0..).zip(&self.probes).filter(|(_, located)| !located.traps.is_empty())
    }
}

fn variables(binary: &Binary, counters: &Counters) -> Option<Variables> {
    let terms = |getter| binary.getter(getter).filter(|terms| terms.len() <= PEEKS / 2);
    Some(Variables {
        allocated: terms(counters.allocated)?,
        heap: terms(counters.heap)?,
        free: terms(counters.free)?,
        heap_bytes_of: counters.heap_bytes_of,
    })
}

/// Examines each file once.
#[derive(Default)]
pub struct Modules {
    pub debug_files: DebugFiles,
    wanted: Wanted,
    by_file: FxHashMap<FileId, Arc<Module>>,
    vdso: Option<Arc<Module>>,
    examined: u32,
}

impl Modules {
    pub fn new(wanted: Wanted) -> Self {
        Self { debug_files: DebugFiles::new(&wanted.debug_folders), wanted, ..Self::default() }
    }

    /// A program that is not running, with the libraries that it would load.
    pub fn of_program(&mut self, path: &Path) -> Result<Vec<Arc<Module>>> {
        let keep = |binary: Binary| {
            let id = FileId::of(&binary.file.metadata()?);
            let module = self.examine(binary, None);
            Ok(self.by_file.entry(id).or_insert(module).clone())
        };
        binary_with_libraries(path)?.into_iter().map(keep).collect()
    }

    fn examine(&mut self, mut binary: Binary, process: Option<&Process>) -> Arc<Module> {
        self.examined += 1;
        let debug = self.debug_files.find(&mut binary, process);
        let mut module = Module::examine(ModuleId(self.examined), binary, debug, &self.wanted);
        // A stripped program may hold a runtime that nothing else gives away.
        let needs_symbols = module.binary.is_program
            || module.runtimes.iter().any(|found| !found.missing.is_empty());
        if needs_symbols && self.debug_files.fetch(&mut module.binary, &mut module.debug) {
            module = Module::examine(module.id, module.binary, module.debug, &self.wanted);
        }
        Arc::new(module)
    }

    /// `None` for code that is in no file, such as a JIT's.
    pub fn mapped(&mut self, process: &Process, mapping: &Mapping) -> Result<Option<Arc<Module>>> {
        if mapping.is_vdso() {
            return self.vdso(process, mapping).map(Some);
        }
        if mapping.inode == 0 {
            return Ok(None);
        }
        let file = process.open_mapped(mapping)?;
        let id = FileId::of(&file.metadata()?);
        if let Some(module) = self.by_file.get(&id) {
            return Ok(Some(module.clone()));
        }
        if self.by_file.len() >= MODULES_KEPT {
            self.by_file.retain(|_, module| Arc::strong_count(module) > 1);
        }
        let module = self.examine(Binary::read(file, &mapping.path)?, Some(process));
        Ok(Some(self.by_file.entry(id).or_insert(module).clone()))
    }

    /// It is the same in every process, and an ELF file that exists only in memory.
    fn vdso(&mut self, process: &Process, mapping: &Mapping) -> Result<Arc<Module>> {
        if let Some(module) = &self.vdso {
            return Ok(module.clone());
        }
        let mut image =
            vec![0; (mapping.addresses.end - mapping.addresses.start).min(1 << 20) as usize];
        process.read(mapping.addresses.start, &mut image);
        let flags = nix::sys::memfd::MFdFlags::MFD_CLOEXEC;
        let mut file = File::from(nix::sys::memfd::memfd_create("vdso", flags)?);
        std::io::Write::write_all(&mut file, &image)?;
        let module = self.examine(Binary::read(file, Path::new("[vdso]"))?, None);
        Ok(self.vdso.insert(module).clone())
    }
}
