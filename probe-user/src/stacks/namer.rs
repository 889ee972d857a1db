//! Replaces the raw numbers in a tick by catalog entries. Equal names get one entry, so two calls
//! on one line, or in two runs of a program, are one site.

use std::{
    hash::Hash,
    sync::{Arc, Weak},
    time::Duration,
};

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::{
    LocationId, RawSite,
    line_tables::LineTables,
    table::{Place, RawStack},
};
use crate::{
    elf::demangle,
    profile::{Basis, Catalog, Frame, FrameId, Live, Name, Site, SiteId, Stack, StackId, Tick},
    runtimes::Module,
};

/// What got a raw number since the last tick, in the order of those numbers.
#[derive(Default)]
pub struct Unnamed {
    pub(super) places: Vec<Place>,
    pub(super) stacks: Vec<RawStack>,
    pub(super) sites: Vec<RawSite>,
}

impl Unnamed {
    fn followed_by(mut self, later: Self) -> Self {
        self.places.extend(later.places);
        self.stacks.extend(later.stacks);
        self.sites.extend(later.sites);
        self
    }
}

#[derive(Default)]
pub struct Namer {
    lines: LineTables,
    /// What was named while some lines were still being read, to be named again.
    provisional: Unnamed,
    texts: FxHashSet<Name>,
    frames: IndexSet<Frame, FxBuildHasher>,
    stacks: IndexSet<Stack, FxBuildHasher>,
    sites: IndexSet<Site, FxBuildHasher>,
    // By raw number.
    locations: Vec<NamedLocation>,
    stack_ids: Vec<(StackId, Option<Name>)>,
    site_ids: Vec<SiteId>,
    /// The latest row of each raw site, under the site that it became.
    live: FxHashMap<(u32, SiteId), FxHashMap<SiteId, Live>>,
}

#[derive(Clone)]
struct NamedLocation {
    frames: Box<[FrameId]>,
    /// For a return address, where to look at the call.
    call: Option<(Weak<Module>, u64)>,
}

fn intern<T: Hash + Eq + Clone>(
    all: &mut IndexSet<T, FxBuildHasher>,
    new: &mut Vec<T>,
    entry: T,
) -> u32 {
    let (index, is_new) = all.insert_full(entry);
    if is_new {
        new.push(all[index].clone());
    }
    index as u32
}

impl Namer {
    /// `patience` is how long a tick may wait for debug information. A site that was named without
    /// it becomes another site once it is there.
    pub fn new(patience: Option<Duration>) -> Self {
        Self { lines: LineTables::new(patience), ..Self::default() }
    }

    pub fn name(&mut self, mut tick: Tick, mut unnamed: Unnamed) -> Tick {
        self.lines.begin_tick();
        if self.lines.are_all_read() {
            let again = std::mem::take(&mut self.provisional);
            self.locations.truncate(self.locations.len() - again.places.len());
            self.stack_ids.truncate(self.stack_ids.len() - again.stacks.len());
            self.site_ids.truncate(self.site_ids.len() - again.sites.len());
            unnamed = again.followed_by(unnamed);
        }
        let new = &mut tick.new_names;
        for place in &unnamed.places {
            let location = self.name_place(place, new);
            self.locations.push(location);
        }
        for stack in &unnamed.stacks {
            let named = self.name_stack(stack, new);
            self.stack_ids.push(named);
        }
        for raw in &unnamed.sites {
            let (stack, called) = &self.stack_ids[raw.stack.0 as usize];
            let called = called.as_deref().filter(|called| raw.runtime.owns(called));
            let api = demangle(called.unwrap_or(raw.api).trim_end_matches('*')).into();
            let site = Site {
                stack: *stack,
                probe: raw.probe,
                api: self.text(api),
                type_name: raw.type_name.clone(),
            };
            self.site_ids.push(SiteId(intern(&mut self.sites, &mut new.sites, site)));
        }
        tick.notes.append(&mut self.lines.notes);
        if !self.lines.are_all_read() {
            self.provisional = std::mem::take(&mut self.provisional).followed_by(unnamed);
        }

        let site = |raw: &mut SiteId| *raw = self.site_ids[raw.0 as usize];
        let stack = |raw: &mut StackId| *raw = self.stack_ids[raw.0 as usize].0;
        tick.allocations.iter_mut().for_each(|row| site(&mut row.site));
        tick.lookups.iter_mut().for_each(|row| site(&mut row.site));
        tick.cpu.iter_mut().for_each(|row| stack(&mut row.stack));
        tick.collections
            .iter_mut()
            .filter_map(|collection| collection.trigger.as_mut())
            .for_each(stack);
        tick.live = self.merge_live(&tick);
        tick
    }

    /// Shares one copy of each text.
    fn text(&mut self, text: Name) -> Name {
        self.texts.get(&text).cloned().unwrap_or_else(|| {
            self.texts.insert(text.clone());
            text
        })
    }

    fn name_place(&mut self, place: &Place, new: &mut Catalog) -> NamedLocation {
        match place {
            Place::Named(frame) => {
                let id = FrameId(intern(&mut self.frames, &mut new.frames, frame.clone()));
                NamedLocation { frames: [id].into(), call: None }
            }
            &Place::Pending { ref examination, file_offset, is_return } => {
                let module = examination.wait(Duration::MAX).and_then(Result::ok).flatten();
                let place = module.and_then(|module| {
                    let address = module.binary.code_address(file_offset)?;
                    Some(Place::Code { module, address, is_return })
                });
                match place {
                    Some(place) => self.name_place(&place, new),
                    None => self.locations[LocationId::GENERATED.0 as usize].clone(),
                }
            }
            &Place::Code { ref module, address, is_return } => NamedLocation {
                frames: self.frames_at(module, address, is_return, new).into(),
                call: is_return.then(|| (Arc::downgrade(module), address + 1)),
            },
        }
    }

    fn frames_at(
        &mut self,
        module: &Arc<Module>,
        address: u64,
        is_return: bool,
        new: &mut Catalog,
    ) -> Vec<FrameId> {
        (self.lines.of(module).frames(module, address, is_return).into_iter())
            .map(|frame| {
                let (function, file) =
                    (self.text(frame.function), frame.file.map(|file| self.text(file)));
                FrameId(intern(
                    &mut self.frames,
                    &mut new.frames,
                    Frame { function, file, ..frame },
                ))
            })
            .collect()
    }

    /// Also gives the name of the function that the innermost frame called.
    fn name_stack(&mut self, raw: &RawStack, new: &mut Catalog) -> (StackId, Option<Name>) {
        let truncated = raw.locations.last() == Some(&LocationId::TRUNCATED);
        // With no frame at all, the marker stands in for one.
        let locations = &raw.locations[..(raw.locations.len() - usize::from(truncated)).max(1)];
        let (mut frames, called) = match raw.is_caller {
            true => self.follow_call(locations[0], new).unwrap_or_default(),
            false => Default::default(),
        };
        frames.extend(
            locations.iter().flat_map(|location| &self.locations[location.0 as usize].frames),
        );
        (StackId(intern(&mut self.stacks, &mut new.stacks, Stack { frames, truncated })), called)
    }

    /// `return malloc(size)` compiles to a jump, which leaves the very function to blame off the
    /// stack. Its caller's call instruction still names it.
    fn follow_call(
        &mut self,
        location: LocationId,
        new: &mut Catalog,
    ) -> Option<(Vec<FrameId>, Option<Name>)> {
        let (module, return_address) = self.locations[location.0 as usize].call.clone()?;
        let module = module.upgrade()?;
        let callee = module.binary.callee(return_address)?;
        let is_probed = |start| module.probes.iter().any(|located| located.address == start);
        let is_programs = |&start: &u64| module.class(start).work.is_none() && !is_probed(start);
        let Some(start) = callee.start.filter(is_programs) else {
            return Some((Vec::new(), Some(self.text(callee.name.into()))));
        };
        let (address, called) = match module.binary.tail_calls(start)[..] {
            [(jump, only)] => (jump, Some(self.text(only.name.into()))),
            _ => (start, None),
        };
        Some((self.frames_at(&module, address, false, new), called))
    }

    /// A `Live` row replaces the one before, so the raw sites of one site must be added up.
    fn merge_live(&mut self, tick: &Tick) -> Vec<Live> {
        let mut changed = IndexSet::<_, FxBuildHasher>::default();
        // A site gets another number once its lines have been read, and its blocks go along.
        let mut moved = Vec::new();
        for (&key, parts) in &mut self.live {
            for (_, row) in parts.extract_if(|raw, _| self.site_ids[raw.0 as usize] != key.1) {
                changed.insert(key);
                moved.push(row);
            }
        }
        for row in moved.iter().chain(&tick.live) {
            let key = (row.pid, self.site_ids[row.site.0 as usize]);
            self.live.entry(key).or_default().insert(row.site, row.clone());
            changed.insert(key);
        }
        let merged = changed.into_iter().map(|(pid, site)| {
            let mut sum = Live { site, pid, basis: Basis::Unknown, ..Live::default() };
            for part in self.live.entry((pid, site)).or_default().values_mut() {
                sum.basis = sum.basis.max(part.basis);
                sum.bytes += part.bytes;
                sum.blocks += part.blocks;
                sum.peak_bytes += std::mem::replace(&mut part.peak_bytes, part.bytes);
                sum.short_lived += std::mem::take(&mut part.short_lived);
            }
            sum
        });
        let merged = merged.collect();
        self.live.retain(|&(pid, _), _| tick.processes.iter().any(|process| process.pid == pid));
        merged
    }
}

#[cfg(test)]
mod tests {
    use gcprobe_ebpf::{Register, Registers};

    use super::*;
    use crate::{
        runtimes::{Code, Modules, Step},
        stacks::{AddressSpace, Ending, Snapshot, Stacks, Walk},
        target::Process,
    };

    #[inline(never)]
    fn sampled_too_early() -> u64 {
        sampled_too_early as *const () as u64
    }

    /// This test's own binary takes long enough to examine.
    #[test]
    fn code_that_is_hit_before_its_file_is_examined_still_gets_its_name() {
        let (process, ip) = (Process::open(std::process::id()).unwrap(), sampled_too_early());
        let mappings = process.mappings().unwrap();
        let mapping = mappings.iter().find(|it| it.addresses.contains(&ip)).unwrap();
        let (mut modules, mut space) = (Modules::default(), AddressSpace::default());
        modules.stop_blocking().unwrap();
        let code = modules.mapped(&process, mapping, Duration::ZERO);
        assert!(matches!(code, Code::Pending(_)));
        space.map(mapping, &code);

        let (mut stacks, mut walk, mut registers) =
            (Stacks::new(), Walk::default(), Registers::default());
        registers.0[usize::from(Register::IP.0)] = ip;
        let snapshot = Snapshot { registers: &registers, stack: &[], stack_depth: None };
        let ending = walk.unwind(&mut stacks, &space, &snapshot, |_, _| Step::NotMine);
        assert_eq!(ending, Ending::Unexamined);
        stacks.stack(&walk.locations, false);

        // Without patience it does not wait for this binary's lines.
        let tick = Namer::new(Some(Duration::ZERO)).name(Tick::default(), stacks.take_unnamed());
        let Catalog { stacks, frames, .. } = tick.new_names;
        let stack = stacks.last().unwrap();
        let function = &frames[stack.frames.last().unwrap().0 as usize].function;
        assert!(function.ends_with("sampled_too_early") && stack.truncated, "{function}");
        assert!(
            modules.collect_examined() && space.pending().all(|(_, it)| it.outcome().is_some())
        );
    }
}
