//! One binary with all that was found in it, shared by every process that maps it.

use std::{
    collections::BTreeSet,
    fs::File,
    mem::discriminant,
    ops::Range,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::Result;
use gcprobe_ebpf::{PEEKS, Register};
use rustc_hash::FxHashMap;

use super::{
    CodeTable, Counters, CustomProbe, Located, Mark, RUNTIMES, Role, Runtime, Variables, Work,
    custom::CUSTOM, locate::Locator, recover::Recovered,
};
use crate::{
    elf::{Binary, Rule},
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
    pub table: Option<Box<dyn CodeTable>>,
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
    /// That function is the user's own, and all that it calls works for it.
    pub is_pool: bool,
}

/// What the user asked for, as far as it changes the probes.
#[derive(Clone, Default)]
pub struct Wanted {
    pub min_size: u64,
    pub frees: bool,
    pub debug_folders: Vec<PathBuf>,
    pub custom: Vec<CustomProbe>,
}

impl Module {
    fn examine(id: ModuleId, binary: Binary, debug: DebugInfo, wanted: &Wanted) -> Self {
        let mut module = Self {
            id,
            binary,
            debug,
            runtimes: Vec::new(),
            probes: Vec::new(),
            table: None,
            recovered: Recovered::default(),
        };
        for runtime in RUNTIMES {
            // A runtime may have several descriptions, of which the first that fits counts.
            let is_new = module.runtimes.iter().all(|found| found.runtime.name != runtime.name);
            match runtime.marks.iter().find(|mark| is_new && module.has(mark)) {
                Some(Mark::Table { read, .. }) => match read(&module.binary) {
                    Ok(table) => {
                        module.binary.symbols.add_functions(table.functions());
                        module.table = Some(table);
                        module.add(runtime, wanted, Vec::new());
                    }
                    Err(reason) => module.runtimes.push(Found::bare(runtime, vec![reason])),
                },
                Some(Mark::Unclaimed(_)) => {
                    let doubt = format!(
                        "the allocator in {} was not recognised, so only its standard functions are seen",
                        module.binary.file_name()
                    );
                    module.add(runtime, wanted, vec![doubt]);
                }
                Some(_) => module.add(runtime, wanted, Vec::new()),
                None => {}
            }
        }
        module.add_custom(wanted);
        module
    }

    fn has(&self, mark: &Mark) -> bool {
        let allocates = |located: &Arc<Located>| matches!(located.probe.role, Role::Allocation(_));
        match mark {
            Mark::Symbol(name) => self.binary.symbols.has(name),
            Mark::Text(text) => (self.binary.find_text(text).first())
                .is_some_and(|string| !self.binary.users_of(string).is_empty()),
            Mark::Unclaimed(name) => {
                self.binary.symbols.has(name) && !self.probes.iter().any(allocates)
            }
            Mark::Table { section, .. } => self.binary.has_section(section),
        }
    }

    fn add_custom(&mut self, wanted: &Wanted) {
        let (binary, recovered) = (&self.binary, &self.recovered);
        let locator = Locator { binary, recovered, runtime: &CUSTOM, variables: None, wanted };
        let known = self.probes.len();
        for custom in &wanted.custom {
            for body in custom.starts(binary).into_iter().filter_map(|start| binary.body(start)) {
                let table =
                    self.table.as_ref().filter(|it| it.frames(body.addresses.start).is_some());
                let probe = custom.probe(&table.map_or(Register::ARGUMENTS, |it| it.arguments()));
                keep(&mut self.probes, locator.locate_in(probe, body));
            }
        }
        if self.probes.len() > known {
            self.runtimes.push(Found::bare(&CUSTOM, Vec::new()));
        }
    }

    fn add(&mut self, runtime: &'static Runtime, wanted: &Wanted, mut missing: Vec<String>) {
        let binary = &self.binary;
        self.recovered.add(binary, runtime.hidden);
        let variables = runtime.counters.as_ref().and_then(|counters| variables(binary, counters));
        let recovered = &self.recovered;
        let locator = Locator { binary, recovered, runtime, variables: variables.as_ref(), wanted };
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
            versions.into_iter().for_each(|located| keep(&mut self.probes, located));
        }
        // One that only passes its calls on would cost a second trap, and show nothing more.
        let all = self.probes.clone();
        self.probes.retain(|outer| {
            let next = binary.forwards_to(outer.address).filter(|_| is_door(outer));
            !all.iter()
                .any(|inner| Some(inner.address) == next && is_door(inner) && is_like(inner, outer))
        });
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
        let is_custom = |located: &Located| located.runtime.name == CUSTOM.name;
        // A function that is only timed is still the program's.
        let probes = || self.probes.iter().enumerate().filter(|(_, p)| !is_custom(p) || is_door(p));
        let probed =
            probes().find(|(_, p)| is_own(p)).or_else(|| probes().find(|(_, p)| around(p)));
        let name = self.function_name(address);
        // A tail that has a name of its own is shared with other callers.
        let probed =
            probed.filter(|(_, located)| is_own(located) || name.is_none() || is_custom(located));
        let is_pool = probed.is_some_and(|(_, located)| is_custom(located));
        let (by_role, allocation) = match probed.map(|(index, located)| (index, located.probe.role))
        {
            Some((index, Role::Allocation(_))) => (Some(Work::Allocating), Some(index as u16)),
            Some((_, Role::Free(_))) => (Some(Work::Allocating), None),
            Some((_, Role::Lookup(_))) => (Some(Work::LookingUp), None),
            Some((_, Role::Collection(_) | Role::Pauses(_) | Role::Refill(_))) | None => {
                (None, None)
            }
        };
        let by_place = || self.runtimes.iter().any(|found| found.code.contains(&address));
        let work = by_role.or_else(|| match name {
            Some(name) => self.work_of(name),
            None if self.runtimes.iter().any(|found| found.runtime.interprets()) => {
                Some(Work::Interpreting)
            }
            None => by_place().then_some(Work::Helping),
        });
        Class { work, allocation, is_pool }
    }

    pub fn work_of(&self, function: &str) -> Option<Work> {
        self.runtimes.iter().find_map(|found| found.runtime.work_of(function))
    }

    /// How to find the caller of the code at an address.
    pub fn rule(&self, address: u64) -> Option<Rule> {
        (self.binary.frames.rule(address))
            .or_else(|| self.table.as_ref()?.rule(address))
            .or_else(|| self.binary.derived_rule(address))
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

impl Found {
    fn bare(runtime: &'static Runtime, missing: Vec<String>) -> Self {
        Self { runtime, variables: None, missing, code: 0..0 }
    }
}

/// Aliases are one function.
fn keep(probes: &mut Vec<Arc<Located>>, new: Located) {
    if !probes.iter().any(|known| known.address == new.address && is_like(known, &new)) {
        probes.push(Arc::new(new));
    }
}

fn is_like(one: &Located, other: &Located) -> bool {
    discriminant(&one.probe.role) == discriminant(&other.probe.role)
}

/// Programs call it to get memory or to give it back.
fn is_door(located: &Located) -> bool {
    match located.probe.role {
        Role::Allocation(allocation) => allocation.path == super::Path::Entry,
        role => matches!(role, Role::Free(_)),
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

    /// Fails for a `--probe` whose function is in none of these.
    pub fn check_custom(&self, modules: &[Arc<Module>]) -> Result<()> {
        self.wanted
            .custom
            .iter()
            .try_for_each(|custom| custom.check(modules.iter().map(Arc::as_ref)))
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
