//! What each event means, by the role of its probe.

mod allocation;
mod blocks;
mod cpu;
mod inlined;
mod lookup;
mod marker;
mod record;
mod refill;
mod repeats;
mod stack;

pub use blocks::BlockRequest;
use gcprobe_ebpf::{Cookie, Event, Register};
pub use inlined::LastBlock;
pub use record::Record;
use repeats::Repeats;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    Rates,
    keys::Keys,
    points::{InstalledProbe, Points},
    tally::{Hit, Rows},
    traced::Traced,
    warden::ProbeKey,
};
use crate::{
    kernel::Maps,
    profile::{Name, SiteId, StackId},
    runtimes::{Block, Edge, Role, Work},
    stacks::{RawSite, Stacks, Walk},
};

/// The tables that all processes share.
pub struct Events {
    pub stacks: Stacks,
    pub keys: Keys,
    pub rows: Rows,
    pub repeats: Repeats,
    walk: Walk,
    min_size: u64,
    rates: Rates,
    /// No run of allocations is watched before this.
    next_run_ns: u64,
    /// For each allocation probe, how many events came and how many were calls of their own.
    own_calls: FxHashMap<ProbeKey, (u64, u64)>,
    /// Where an allocation function has been seen to be called.
    called_sites: FxHashSet<SiteId>,
    /// For a caller and a probe: the wrapper, of another runtime, that was seen to jump in between.
    jumps_from: FxHashMap<(StackId, ProbeKey), ProbeKey>,
    block_types: inlined::BlockTypes,
}

/// A stack without the runtime's own innermost frames, and what those showed.
struct Caller<'a> {
    stack: StackId,
    /// The outermost allocation function that the runtime was entered through, if not this one.
    through: Option<&'a InstalledProbe>,
    was_asked_to_collect: bool,
    is_collecting: bool,
    is_in_pool: bool,
}

impl Caller<'_> {
    /// Whether another allocator is getting memory to hand out, which is counted when it does.
    fn is_backing(&self, installed: &InstalledProbe) -> bool {
        self.is_in_pool || self.through.is_some_and(|outer| outer.runtime != installed.runtime)
    }
}

impl Events {
    pub fn new(min_size: u64, rates: Rates) -> Self {
        Self {
            stacks: Stacks::new(),
            keys: Keys::default(),
            rows: Rows::default(),
            repeats: Repeats::default(),
            walk: Walk::default(),
            min_size,
            rates,
            next_run_ns: 0,
            own_calls: FxHashMap::default(),
            called_sites: FxHashSet::default(),
            jumps_from: FxHashMap::default(),
            block_types: Default::default(),
        }
    }

    pub fn handle(
        &mut self,
        record: &Record,
        traced: &mut Traced,
        points: &Points,
        maps: &mut Maps,
    ) {
        let event = record.event;
        let Some((installed, trap)) = points.get(event.cookie.point()) else {
            self.unwind(record, None, traced, maps);
            return match event.cookie.point() {
                Cookie::CPU_SAMPLE => self.cpu_sample(record, traced, points),
                Cookie::BUMP => self.bump(record, traced, points),
                _ => {}
            };
        };
        let hit = Hit {
            tid: event.tid,
            at_ns: event.at_ns,
            run_ns: event.run_ns,
            trap_ns: points.trap_ns(trap),
        };
        traced.estimator.hit(hit, record.in_window());
        if event.flags & Event::FILTERED != 0 {
            return;
        }
        if let Some(call) = installed.block_call {
            return self.block_call(record, (installed, trap), call, (traced, points, maps));
        }
        self.repeats.catch_up(record, traced);
        let caller = (event.stack_bytes > 0).then(|| {
            self.unwind(record, trap.stack_depth, traced, maps);
            self.walk.fold(&self.stacks, 1);
            self.caller(points, 1)
        });
        let register = |register| event.registers.get(register).unwrap_or(0);
        match (installed.located.probe.role, caller) {
            (Role::Allocation(allocation), Some(caller)) => {
                let sample =
                    self.allocation(record, (installed, trap), allocation, &caller, traced);
                if let Some(tables) = &mut maps.repeats {
                    let (place, call) =
                        ((installed, trap, hit.trap_ns), (allocation, &caller, sample));
                    self.expect_repeats(record, place, call, traced, tables);
                }
            }
            (Role::Allocation(allocation), None) => {
                let has_failed =
                    allocation.block == Block::Stored && register(Register::RESULT) as u32 != 0;
                let address = if has_failed { 0 } else { event.peeks[0] };
                traced.blocks.returned(event.tid, record.call_edge(trap).frame, address);
            }
            (Role::Free(block), _) => traced.blocks.free(register(block), event.at_ns),
            (Role::Pauses(pauses), caller) => {
                self.marker(record, (installed, trap), pauses, caller, traced)
            }
            (Role::Refill(refill), Some(caller)) => {
                self.refill(record, (installed, trap), refill, &caller, (traced, maps))
            }
            (Role::Inlined(allocator), Some(caller)) => {
                self.inlined_allocation(record, (installed, trap), allocator, &caller, traced)
            }
            (Role::Refill(_) | Role::Inlined(_), None) => {}
            (Role::Stall, _) => {
                let is_entry = trap.edge == Edge::Entry;
                traced.vitals.stall_edge(event.tid, event.at_ns, is_entry, record.in_window())
            }
            // A collector looks for its roots this way, which is part of the collection.
            (Role::Lookup(_), Some(caller)) if caller.is_collecting => {}
            (Role::Lookup(key), Some(caller)) => {
                self.lookup(record, (installed, trap), key, caller.stack, traced)
            }
            (Role::Lookup(_), None) => {
                self.lookup_returned(record, (installed, trap), points, traced)
            }
        }
    }

    /// The first `probed` frames are the runtime's, whatever they are called.
    fn caller<'a>(&mut self, points: &'a Points, probed: usize) -> Caller<'a> {
        let locations = &self.walk.locations;
        let work = |location| self.stacks.location(location).class.work;
        let is_inside = |&location: &_| {
            work(location).is_some_and(|work| !matches!(work, Work::Wrapping | Work::Interpreting))
        };
        let inside =
            probed + locations[probed..].iter().take_while(|location| is_inside(location)).count();
        let through = locations[probed..inside].iter().rev().find_map(|&location| {
            let location = self.stacks.location(location);
            points.in_module(location.module?, location.class.allocation?)
        });
        let works = || locations.iter().filter_map(|&location| work(location));
        let was_asked_to_collect = works().any(|work| work == Work::CollectingOnRequest);
        let is_collecting = works().any(|work| matches!(work, Work::Collecting(_)));
        let is_in_pool = locations[probed..]
            .iter()
            .any(|&location| self.stacks.location(location).class.is_pool);
        // A runtime's own thread has no caller outside it.
        let outside = &locations[inside.min(locations.len() - 1)..];
        Caller {
            stack: self.stacks.stack(outside, true),
            through,
            was_asked_to_collect,
            is_collecting,
            is_in_pool,
        }
    }

    fn site(&mut self, installed: &InstalledProbe, stack: StackId) -> SiteId {
        self.typed_site(installed, stack, None)
    }

    fn typed_site(
        &mut self,
        installed: &InstalledProbe,
        stack: StackId,
        type_name: Option<Name>,
    ) -> SiteId {
        let (runtime, api) = (installed.located.runtime, installed.located.probe.function);
        self.stacks.site(
            installed.runtime,
            RawSite { stack, probe: installed.id, runtime, api, type_name },
        )
    }
}
