//! Numbers for the code addresses, stacks and sites that have been seen.
//!
//! Every table is bounded. What finds no room becomes the `(other)` stack, so totals stay right.

use std::{hash::BuildHasher, sync::Arc};

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::Unnamed;
use crate::{
    elf::Rule,
    profile::{Frame, FrameKind, Name, ProbeId, RuntimeId, SiteId, StackId},
    runtimes::{Class, Module, ModuleId, Runtime, Work},
};

const MAX_SPOTS: usize = 500_000;
const MAX_STACKS: usize = 250_000;
/// Of all stacks together.
const MAX_FRAMES: usize = 5_000_000;

/// One place in the code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SpotId(pub(super) u32);

impl SpotId {
    const OTHER: Self = Self(0);
    const LOST: Self = Self(1);
    pub(super) const GENERATED: Self = Self(2);
    /// Ends a stack whose outer frames are missing. It is no frame.
    pub(super) const TRUNCATED: Self = Self(3);
    pub(super) const UNREADABLE: Self = Self(4);
}

#[derive(Clone, Copy, Default)]
pub struct Spot {
    pub rule: Option<Rule>,
    pub class: Class,
    pub module: Option<ModuleId>,
}

/// What the namer needs to know of a spot.
pub enum Place {
    /// `address` is within the instruction: one before a return address.
    Code {
        module: Arc<Module>,
        address: u64,
        is_return: bool,
    },
    Named(Frame),
}

/// The same for stacks that may be one, but were cut off at different depths.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Likeness(pub u64);

pub struct RawStack {
    pub spots: Arc<[SpotId]>,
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
    spots: Vec<Spot>,
    spot_ids: FxHashMap<(ModuleId, u64, bool), SpotId>,
    named_spots: FxHashMap<Frame, SpotId>,
    stacks: IndexMap<Arc<[SpotId]>, (), FxBuildHasher>,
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
            spots: Vec::new(),
            spot_ids: FxHashMap::default(),
            named_spots: FxHashMap::default(),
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
            ("(generated code)", wrapper),
            ("(unknown)", wrapper),
            ("(freed code)", program),
        ] {
            table.add_spot(
                Spot::default(),
                Place::Named(Frame { function: function.into(), kind, ..Frame::default() }),
            );
        }
        table.stack(&[SpotId::OTHER], false);
        table.stack(&[SpotId::LOST], false);
        table
    }

    pub fn is_half_full(&self) -> bool {
        let stacks = self.stacks.len().max(self.sites.len());
        stacks > MAX_STACKS / 2
            || self.spots.len() > MAX_SPOTS / 2
            || self.frame_count > MAX_FRAMES / 2
    }

    fn add_spot(&mut self, spot: Spot, place: Place) -> SpotId {
        self.spots.push(spot);
        self.unnamed.places.push(place);
        SpotId(self.spots.len() as u32 - 1)
    }

    pub fn spot(&self, id: SpotId) -> &Spot {
        &self.spots[id.0 as usize]
    }

    pub(super) fn spot_in(
        &mut self,
        module: &Arc<Module>,
        address: u64,
        is_return: bool,
    ) -> SpotId {
        let key = (module.id, address, is_return);
        if let Some(&id) = self.spot_ids.get(&key) {
            return id;
        }
        if self.spots.len() >= MAX_SPOTS {
            return SpotId::OTHER;
        }
        let rule = module.rule(address);
        let spot = Spot { rule, class: module.class(address), module: Some(module.id) };
        let id = self.add_spot(spot, Place::Code { module: module.clone(), address, is_return });
        self.spot_ids.insert(key, id);
        id
    }

    /// A frame that a runtime has named itself.
    pub fn named_spot(&mut self, frame: Frame, work: Option<Work>) -> SpotId {
        if let Some(&id) = self.named_spots.get(&frame) {
            return id;
        }
        if self.spots.len() >= MAX_SPOTS {
            return SpotId::OTHER;
        }
        let spot = Spot { class: Class { work, ..Class::default() }, ..Spot::default() };
        let id = self.add_spot(spot, Place::Named(frame.clone()));
        self.named_spots.insert(frame, id);
        id
    }

    pub(super) fn follows_indirect_call(&mut self, module: &Module, address: u64) -> bool {
        if self.indirect_calls.len() >= MAX_SPOTS {
            self.indirect_calls.clear();
        }
        *self
            .indirect_calls
            .entry((module.id, address))
            .or_insert_with(|| module.binary.follows_indirect_call(address))
    }

    /// `spots` is not empty.
    pub fn stack(&mut self, spots: &[SpotId], is_caller: bool) -> StackId {
        if let Some(index) = self.stacks.get_index_of(spots) {
            return StackId(index as u32);
        }
        if self.stacks.len() >= MAX_STACKS || self.frame_count >= MAX_FRAMES {
            return Self::OTHER;
        }
        let spots: Arc<[SpotId]> = spots.into();
        self.frame_count += spots.len();
        self.unnamed.stacks.push(RawStack { spots: spots.clone(), is_caller });
        StackId(self.stacks.insert_full(spots, ()).0 as u32)
    }

    pub fn likeness(&self, stack: StackId) -> Likeness {
        const COMPARED_FRAMES: usize = 32;
        let spots = self.stacks.get_index(stack.0 as usize).map_or(&[][..], |(spots, ())| spots);
        let inner = spots.get(..COMPARED_FRAMES).filter(|_| spots.ends_with(&[SpotId::TRUNCATED]));
        Likeness(inner.map_or(stack.0.into(), |inner| FxBuildHasher.hash_one(inner)))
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
