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
    RawSite, SpotId,
    line_tables::LineTables,
    table::{Place, RawStack},
};
use crate::{
    elf::demangle,
    profile::{Catalog, Frame, FrameId, Live, Name, Site, SiteId, Stack, StackId, Tick},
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
    spots: Vec<NamedSpot>,
    stack_ids: Vec<(StackId, Option<Name>)>,
    site_ids: Vec<SiteId>,
    /// The latest row of each raw site, under the site that it became.
    live: FxHashMap<(u32, SiteId), FxHashMap<SiteId, Live>>,
}

struct NamedSpot {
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
            self.spots.truncate(self.spots.len() - again.places.len());
            self.stack_ids.truncate(self.stack_ids.len() - again.stacks.len());
            self.site_ids.truncate(self.site_ids.len() - again.sites.len());
            unnamed = again.followed_by(unnamed);
        }
        let new = &mut tick.new_names;
        for place in &unnamed.places {
            let spot = self.name_place(place, new);
            self.spots.push(spot);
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

    fn name_place(&mut self, place: &Place, new: &mut Catalog) -> NamedSpot {
        match place {
            Place::Named(frame) => {
                let id = FrameId(intern(&mut self.frames, &mut new.frames, frame.clone()));
                NamedSpot { frames: [id].into(), call: None }
            }
            &Place::Code { ref module, address, is_return } => NamedSpot {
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
        let truncated = raw.spots.last() == Some(&SpotId::TRUNCATED);
        // With no frame at all, the marker stands in for one.
        let spots = &raw.spots[..(raw.spots.len() - usize::from(truncated)).max(1)];
        let (mut frames, called) = match raw.is_caller {
            true => self.follow_call(spots[0], new).unwrap_or_default(),
            false => Default::default(),
        };
        frames.extend(spots.iter().flat_map(|spot| &self.spots[spot.0 as usize].frames));
        (StackId(intern(&mut self.stacks, &mut new.stacks, Stack { frames, truncated })), called)
    }

    /// `return malloc(size)` compiles to a jump, which leaves the very function to blame off the
    /// stack. Its caller's call instruction still names it.
    fn follow_call(
        &mut self,
        spot: SpotId,
        new: &mut Catalog,
    ) -> Option<(Vec<FrameId>, Option<Name>)> {
        let (module, return_address) = self.spots[spot.0 as usize].call.clone()?;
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
        for row in &tick.live {
            let key = (row.pid, self.site_ids[row.site.0 as usize]);
            self.live.entry(key).or_default().insert(row.site, row.clone());
            changed.insert(key);
        }
        let merged = changed.into_iter().map(|(pid, site)| {
            let mut sum = Live { site, pid, ..Live::default() };
            for part in self.live.entry((pid, site)).or_default().values_mut() {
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
