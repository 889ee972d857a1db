//! One binary with all that was found in it, shared by every process that maps it.

use std::{
    collections::BTreeSet, mem::discriminant, ops::Range, os::unix::fs::MetadataExt, sync::Arc,
};

use gcprobe_ebpf::Register;

use super::{
    BlockProbe, CodeTable, Located, Mark, ProbeOptions, RUNTIMES, Role, Runtime, Work,
    custom::CUSTOM, locate::Locator, locate_hooks::HookLocator, recover::Recovered,
    unsupported::unsupported_in,
};
use crate::{
    elf::{Binary, Rule},
    profile::Unseen,
    target::{DebugInfo, FileId},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ModuleId(pub(super) u32);

pub struct Module {
    pub id: ModuleId,
    /// As it was when it was read.
    pub file: FileId,
    pub binary: Binary,
    pub debug: DebugInfo,
    pub runtimes: Vec<DetectedRuntime>,
    pub probes: Vec<Arc<Located>>,
    /// Armed only while a process grows.
    pub block_probes: Vec<BlockProbe>,
    pub table: Option<Box<dyn CodeTable>>,
    /// What can't be watched in a process that maps it.
    pub unseen: Vec<Unseen>,
    recovered: Recovered,
}

pub struct DetectedRuntime {
    pub runtime: &'static Runtime,
    /// What can't be seen in this binary, and what would supply it.
    pub missing: Vec<String>,
    /// The name of its probe for collections, if that is missing.
    pub unseen_collections: Option<&'static str>,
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
    /// It is the loop that runs an interpreter's frames.
    pub is_loop: bool,
    /// An interpreter's own code without an unwind entry, which its compiler made ahead of time.
    pub is_builtin: bool,
}

impl Module {
    pub(super) fn examine(
        id: ModuleId,
        binary: Binary,
        debug: DebugInfo,
        wanted: &ProbeOptions,
    ) -> Self {
        let mut module = Self {
            id,
            file: binary.file.metadata().map(|file| FileId::of(&file)).unwrap_or_default(),
            binary,
            debug,
            runtimes: Vec::new(),
            probes: Vec::new(),
            block_probes: Vec::new(),
            table: None,
            unseen: Vec::new(),
            recovered: Recovered::default(),
        };
        for runtime in RUNTIMES {
            // A runtime may have several descriptions, of which the first that fits counts.
            let is_new = module.runtimes.iter().all(|found| found.runtime.name != runtime.name);
            match runtime.marks.iter().find(|mark| is_new && module.has(mark)) {
                Some(_) if let Some(reason) = runtime.obstacle() => {
                    module.runtimes.push(DetectedRuntime::blind(runtime, reason))
                }
                Some(Mark::Table { read, .. }) => match read(&module.binary) {
                    Ok(table) => {
                        module.binary.symbols.add_functions(table.functions());
                        module.table = Some(table);
                        module.add(runtime, wanted, Vec::new());
                    }
                    Err(reason) => module.runtimes.push(DetectedRuntime::blind(runtime, reason)),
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
        for found in &mut module.runtimes {
            let own = module.probes.iter().filter(|it| std::ptr::eq(it.runtime, found.runtime));
            found.missing.extend(own.filter_map(|located| located.refusal.clone()));
            let what = format!("part of the runtime \"{}\"", found.runtime.name);
            let unseen = |missing| {
                Unseen::new(
                    &*what,
                    format!(
                        "A probe is missing: {missing}. Meanwhile, use the runtime's own counters."
                    ),
                )
            };
            module.unseen.extend(found.missing.iter().map(unseen));
        }
        // Mono may be built with Boehm's collector, which is watched.
        if !module.probes.iter().any(|located| located.probe.role.times_collections()) {
            module.unseen.extend(unsupported_in(&module.binary));
        }
        module
    }

    fn has(&self, mark: &Mark) -> bool {
        let allocates = |located: &Arc<Located>| matches!(located.probe.role, Role::Allocation(_));
        match mark {
            Mark::Symbol(name) => self.binary.symbols.has(name),
            Mark::SymbolWithout(name, other) => {
                self.binary.symbols.has(name) && !self.binary.symbols.has(other)
            }
            Mark::Text(text) => (self.binary.find_text(text).first())
                .is_some_and(|string| !self.binary.users_of(string).is_empty()),
            Mark::Unclaimed(name) => {
                self.binary.symbols.has(name) && !self.probes.iter().any(allocates)
            }
            Mark::Table { section, .. } => self.binary.has_section(section),
        }
    }

    fn add_custom(&mut self, wanted: &ProbeOptions) {
        let (binary, recovered) = (&self.binary, &self.recovered);
        let locator = Locator { binary, recovered, runtime: &CUSTOM, wanted };
        let known = self.probes.len();
        for custom in &wanted.custom {
            for body in custom.starts(binary).into_iter().filter_map(|start| binary.body(start)) {
                let table =
                    self.table.as_ref().filter(|it| it.frames(body.addresses.start).is_some());
                let probe =
                    custom.probe(&table.map_or(Register::ARGUMENTS, |it| it.arguments()), &body);
                keep(&mut self.probes, locator.locate_in(probe, body));
            }
        }
        if self.probes.len() > known {
            self.runtimes.push(DetectedRuntime::bare(&CUSTOM, Vec::new()));
        }
    }

    fn add(&mut self, runtime: &'static Runtime, wanted: &ProbeOptions, mut missing: Vec<String>) {
        let binary = &self.binary;
        self.recovered.add(binary, runtime.hidden);
        let recovered = &self.recovered;
        let locator = Locator { binary, recovered, runtime, wanted };
        let mut unseen_collections = None;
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
                if probe.role.times_collections() {
                    unseen_collections = Some(probe.function);
                }
                let is_found_by_shape = matches!(probe.role, Role::Inlined(_));
                let cure = match probe.role.misfit(binary) {
                    Some(misfit) => misfit,
                    None if binary.has_section(".symtab") || is_found_by_shape => {
                        "this version or build is not supported"
                    }
                    None => "its debug symbols would supply it",
                };
                missing.push(match (HookLocator { binary, recovered }).refusal(probe) {
                    Some(refusal) => format!("{refusal}; so {purpose} are not seen"),
                    None => format!(
                        "{} was not found with certainty in {}, so {purpose} are not seen; {cure}",
                        probe.function,
                        binary.file_name()
                    ),
                });
            }
            versions.into_iter().for_each(|located| keep(&mut self.probes, located));
        }
        // One that only passes its calls on would cost a second trap, and show nothing more.
        let all = self.probes.clone();
        self.probes.retain(|outer| {
            let next = binary.forwards_to(outer.address).filter(|_| is_entry_point(outer));
            !all.iter().filter(|inner| inner.refusal.is_none()).any(|inner| {
                Some(inner.address) == next && is_entry_point(inner) && is_like(inner, outer)
            })
        });
        if wanted.samples_blocks {
            let wanted = &ProbeOptions { frees: true, ..wanted.clone() };
            self.block_probes.extend(Locator { wanted, ..locator }.locate_blocks(&self.probes));
        }
        let parts = runtime.parts.iter().filter(|part| part.work != Work::Interpreting);
        let patterns = parts.flat_map(|part| part.functions);
        let starts: Vec<u64> =
            patterns.flat_map(|pattern| recovered.starts(binary, pattern)).collect();
        let end =
            starts.iter().max().and_then(|&last| binary.function(last)).map_or(0, |last| last.end);
        let code = starts.into_iter().min().unwrap_or(0)..end;
        self.runtimes.push(DetectedRuntime { runtime, missing, unseen_collections, code });
    }

    /// Whether its file has been neither deleted nor changed.
    pub fn is_current(&self) -> bool {
        let now = self.binary.file.metadata();
        now.is_ok_and(|now| now.nlink() > 0 && FileId::of(&now) == self.file)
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
        let is_custom = |located: &Located| std::ptr::eq(located.runtime, &CUSTOM);
        // A function that is only timed is still the program's.
        let probes =
            || self.probes.iter().enumerate().filter(|(_, p)| !is_custom(p) || is_entry_point(p));
        let probed =
            probes().find(|(_, p)| is_own(p)).or_else(|| probes().find(|(_, p)| around(p)));
        let name = self.function_name(address);
        // A tail that has a name of its own is shared with other callers. A lookup's is still one.
        let keeps_tails = |it: &Located| is_custom(it) || matches!(it.probe.role, Role::Lookup(_));
        let probed = probed.filter(|(_, it)| is_own(it) || name.is_none() || keeps_tails(it));
        let is_pool = probed.is_some_and(|(_, located)| is_custom(located));
        let (by_role, allocation) = match probed.map(|(index, located)| (index, located.probe.role))
        {
            Some((index, Role::Allocation(_))) => (Some(Work::Allocating), Some(index as u16)),
            Some((_, Role::Free(_))) => (Some(Work::Allocating), None),
            Some((_, Role::Lookup(_))) => (Some(Work::LookingUp), None),
            Some((_, Role::Pauses(_) | Role::Refill(_) | Role::Inlined(_) | Role::Stall))
            | None => (None, None),
        };
        let by_place = || self.runtimes.iter().any(|found| found.code.contains(&address));
        let work = by_role.or_else(|| match name {
            Some(name) => self.work_of(name),
            None if self.runtimes.iter().any(|found| found.runtime.interprets()) => {
                Some(Work::Interpreting)
            }
            // Foreign code that lost its names, in a file whose own callers have kept theirs.
            None if self.table.is_some() => Some(Work::Wrapping),
            None => by_place().then_some(Work::Helping),
        });
        let is_builtin =
            work == Some(Work::Interpreting) && self.binary.frames.function(address).is_none();
        let is_loop = name.is_some_and(super::python::is_loop);
        Class { work, allocation, is_pool, is_loop, is_builtin }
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

    /// Whether every probe that one of its runtimes needs was found.
    pub fn is_complete(&self, runtime: &Runtime) -> bool {
        self.runtimes.iter().any(|it| std::ptr::eq(it.runtime, runtime) && it.missing.is_empty())
    }

    /// The probes that have something to trap.
    pub fn armed_probes(&self) -> impl Iterator<Item = (u16, &Arc<Located>)> {
        (0..).zip(&self.probes).filter(|(_, located)| !located.traps.is_empty())
    }
}

impl DetectedRuntime {
    fn bare(runtime: &'static Runtime, missing: Vec<String>) -> Self {
        Self { runtime, missing, unseen_collections: None, code: 0..0 }
    }

    /// One that gets no probe at all.
    fn blind(runtime: &'static Runtime, reason: String) -> Self {
        let pauses = runtime.probes.iter().find(|it| it.role.times_collections());
        let unseen_collections = pauses.map(|probe| probe.function);
        Self { unseen_collections, ..Self::bare(runtime, vec![reason]) }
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
fn is_entry_point(located: &Located) -> bool {
    match located.probe.role {
        Role::Allocation(allocation) => allocation.path == super::Path::Entry,
        role => matches!(role, Role::Free(_)),
    }
}
