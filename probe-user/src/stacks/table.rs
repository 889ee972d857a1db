//! Numbers for the code addresses, stacks and sites that have been seen.
//!
//! Every table is bounded. What finds no room becomes the `(other)` stack, so totals stay right.

use std::{
    hash::{BuildHasher, Hasher},
    sync::Arc,
};

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::Unnamed;
use crate::{
    elf::{Rule, arch},
    profile::{Frame, FrameKind, Name, ProbeId, RuntimeId, SiteId, StackId},
    runtimes::{Class, Examination, Module, ModuleId, Runtime, Work},
};

const MAX_LOCATIONS: usize = 500_000;
const MAX_STACKS: usize = 250_000;
/// Of all stacks together.
const MAX_FRAMES: usize = 5_000_000;

/// One place in the code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LocationId(pub(super) u32);

impl LocationId {
    const OTHER: Self = Self(0);
    const LOST: Self = Self(1);
    pub(super) const GENERATED: Self = Self(2);
    /// Ends a stack whose outer frames are missing. It is no frame.
    pub(super) const TRUNCATED: Self = Self(3);
    pub(super) const UNREADABLE: Self = Self(4);
}

#[derive(Clone, Copy, Default)]
pub struct Location {
    pub rule: Option<Rule>,
    pub class: Class,
    pub module: Option<ModuleId>,
}

impl Location {
    /// At a trap the depth of the stack is known, whatever the unwind tables say.
    pub(super) fn rule_at(&self, known_depth: Option<u64>) -> Option<Rule> {
        known_depth.map(|depth| arch::at_trap(depth, self.rule)).or(self.rule)
    }
}

/// What the namer needs to know of a location.
pub enum Place {
    /// `address` is within the instruction: one before a return address.
    Code {
        module: Arc<Module>,
        address: u64,
        is_return: bool,
    },
    /// The same, in a file that was still being examined.
    Pending {
        examination: Arc<Examination>,
        file_offset: u64,
        is_return: bool,
    },
    Named(Frame),
}

/// The same for stacks that may be one, but were cut off at different depths, or have other calls
/// inlined since a JIT compiled them again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StackKey(pub u64);

pub struct RawStack {
    pub locations: Arc<[LocationId]>,
    /// It was cut to start at the caller of a runtime's function.
    pub is_caller: bool,
}

pub struct RawSite {
    pub stack: StackId,
    pub probe: ProbeId,
    pub runtime: &'static Runtime,
    /// The probed function, for when the call itself names none of the runtime's.
    pub api: &'static str,
    pub type_name: Option<Name>,
}

/// The ids that it hands out are raw ones, which the namer replaces.
pub struct Stacks {
    locations: Vec<Location>,
    /// Each location's part of a `StackKey`.
    location_keys: Vec<u64>,
    location_ids: FxHashMap<(ModuleId, u64, bool), LocationId>,
    /// By file offset rather than by address.
    pending_ids: FxHashMap<(ModuleId, u64, bool), LocationId>,
    named_locations: FxHashMap<Frame, LocationId>,
    stacks: IndexMap<Arc<[LocationId]>, (), FxBuildHasher>,
    frame_count: usize,
    indirect_calls: FxHashMap<(ModuleId, u64), bool>,
    sites: FxHashMap<(StackId, RuntimeId, Option<Name>), SiteId>,
    unnamed: Unnamed,
}

impl Stacks {
    pub const OTHER: StackId = StackId(0);
    pub const LOST: StackId = StackId(1);

    pub fn new() -> Self {
        let mut table = Self {
            locations: Vec::new(),
            location_keys: Vec::new(),
            location_ids: FxHashMap::default(),
            pending_ids: FxHashMap::default(),
            named_locations: FxHashMap::default(),
            stacks: IndexMap::default(),
            frame_count: 0,
            indirect_calls: FxHashMap::default(),
            sites: FxHashMap::default(),
            unnamed: Unnamed::default(),
        };
        let (program, wrapper) = (FrameKind::Program, FrameKind::Wrapper);
        for (function, kind) in [
            (Frame::OTHER, program),
            (Frame::LOST, program),
            (Frame::GENERATED, wrapper),
            ("(unknown)", wrapper),
            ("(freed code)", program),
        ] {
            table.add_location(
                Location::default(),
                Place::Named(Frame { function: function.into(), kind, ..Frame::default() }),
            );
        }
        table.stack(&[LocationId::OTHER], false);
        table.stack(&[LocationId::LOST], false);
        table
    }

    pub fn is_half_full(&self) -> bool {
        let stacks = self.stacks.len().max(self.sites.len());
        stacks > MAX_STACKS / 2
            || self.locations.len() > MAX_LOCATIONS / 2
            || self.frame_count > MAX_FRAMES / 2
    }

    fn add_location(&mut self, location: Location, place: Place) -> LocationId {
        self.location_keys.push(match &place {
            Place::Named(frame) => {
                FxBuildHasher.hash_one(Frame { inlined: false, ..frame.clone() })
            }
            _ => self.locations.len() as u64,
        });
        self.locations.push(location);
        self.unnamed.places.push(place);
        LocationId(self.locations.len() as u32 - 1)
    }

    pub fn location(&self, id: LocationId) -> &Location {
        &self.locations[id.0 as usize]
    }

    pub(super) fn location_in(
        &mut self,
        module: &Arc<Module>,
        address: u64,
        is_return: bool,
    ) -> LocationId {
        let key = (module.id, address, is_return);
        if let Some(&id) = self.location_ids.get(&key) {
            return id;
        }
        if self.locations.len() >= MAX_LOCATIONS {
            return LocationId::OTHER;
        }
        let rule = module.rule(address);
        let location = Location { rule, class: module.class(address), module: Some(module.id) };
        let id =
            self.add_location(location, Place::Code { module: module.clone(), address, is_return });
        self.location_ids.insert(key, id);
        id
    }

    /// Nothing is known of it yet, but the namer can wait for its name.
    pub(super) fn pending_location(
        &mut self,
        examination: &Arc<Examination>,
        file_offset: u64,
        is_return: bool,
    ) -> LocationId {
        let key = (examination.id, file_offset, is_return);
        if let Some(&id) = self.pending_ids.get(&key) {
            return id;
        }
        if self.locations.len() >= MAX_LOCATIONS {
            return LocationId::OTHER;
        }
        let location = Location { module: Some(examination.id), ..Location::default() };
        let place = Place::Pending { examination: examination.clone(), file_offset, is_return };
        let id = self.add_location(location, place);
        self.pending_ids.insert(key, id);
        id
    }

    /// A frame that a runtime has named itself.
    pub fn named_location(&mut self, frame: Frame, work: Option<Work>) -> LocationId {
        if let Some(&id) = self.named_locations.get(&frame) {
            return id;
        }
        if self.locations.len() >= MAX_LOCATIONS {
            return LocationId::OTHER;
        }
        let location =
            Location { class: Class { work, ..Class::default() }, ..Location::default() };
        let id = self.add_location(location, Place::Named(frame.clone()));
        self.named_locations.insert(frame, id);
        id
    }

    pub(super) fn follows_indirect_call(&mut self, module: &Module, address: u64) -> bool {
        if self.indirect_calls.len() >= MAX_LOCATIONS {
            self.indirect_calls.clear();
        }
        *self
            .indirect_calls
            .entry((module.id, address))
            .or_insert_with(|| module.binary.follows_indirect_call(address))
    }

    /// `locations` is not empty.
    pub fn stack(&mut self, locations: &[LocationId], is_caller: bool) -> StackId {
        if let Some(index) = self.stacks.get_index_of(locations) {
            return StackId(index as u32);
        }
        if self.stacks.len() >= MAX_STACKS || self.frame_count >= MAX_FRAMES {
            return Self::OTHER;
        }
        let locations: Arc<[LocationId]> = locations.into();
        self.frame_count += locations.len();
        self.unnamed.stacks.push(RawStack { locations: locations.clone(), is_caller });
        StackId(self.stacks.insert_full(locations, ()).0 as u32)
    }

    pub fn stack_key(&self, stack: StackId) -> StackKey {
        const COMPARED_FRAMES: usize = 32;
        let locations =
            self.stacks.get_index(stack.0 as usize).map_or(&[][..], |(locations, ())| locations);
        let inner = locations
            .get(..COMPARED_FRAMES)
            .filter(|_| locations.ends_with(&[LocationId::TRUNCATED]));
        let mut hasher = FxBuildHasher.build_hasher();
        for location in inner.unwrap_or(locations) {
            hasher.write_u64(self.location_keys[location.0 as usize]);
        }
        StackKey(hasher.finish())
    }

    /// A site is a stack in one runtime, whichever of its probes saw it first.
    pub fn site(&mut self, runtime: RuntimeId, mut site: RawSite) -> SiteId {
        if self.sites.len() >= MAX_STACKS
            && !self.sites.contains_key(&(site.stack, runtime, site.type_name.clone()))
        {
            (site.stack, site.type_name) = (Self::OTHER, None);
        }
        let next = SiteId(self.sites.len() as u32);
        *self.sites.entry((site.stack, runtime, site.type_name.clone())).or_insert_with(|| {
            self.unnamed.sites.push(site);
            next
        })
    }

    /// All that got a number since the last call.
    pub fn take_unnamed(&mut self) -> Unnamed {
        std::mem::take(&mut self.unnamed)
    }
}
