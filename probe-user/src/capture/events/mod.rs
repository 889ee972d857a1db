//! What each event means, by the role of its probe.

mod allocation;
mod collection;
mod cpu;
mod lookup;
mod marker;
mod record;
mod refill;
mod stack;

use gcprobe_ebpf::{Cookie, Event, Register};
pub use record::Record;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    Rates,
    keys::Keys,
    points::{Known, Points},
    tally::{Hit, Rows},
    traced::Traced,
    warden::ProbeKey,
};
use crate::{
    kernel::Maps,
    profile::{Name, SiteId, StackId},
    runtimes::{Block, Role, Work},
    stacks::{RawSite, Stacks, Walk},
};

/// The tables that all processes share.
pub struct Events {
    pub stacks: Stacks,
    pub keys: Keys,
    pub rows: Rows,
    walk: Walk,
    min_size: u64,
    rates: Rates,
    /// No run of allocations is watched before this.
    next_run_ns: u64,
    /// For each allocation probe, how many events came and how many were calls of their own.
    own_calls: FxHashMap<ProbeKey, (u64, u64)>,
    /// Where an allocation function has been seen to be called.
    called_sites: FxHashSet<SiteId>,
}

/// A stack cut at the runtime's door.
struct Caller<'a> {
    stack: StackId,
    /// The outermost allocation function that the runtime was entered through, if not this one.
    through: Option<&'a Known>,
    was_asked_to_collect: bool,
    is_collecting: bool,
    is_in_pool: bool,
}

impl Caller<'_> {
    /// Whether another allocator is getting memory to hand out, which is counted when it does.
    fn is_backing(&self, known: &Known) -> bool {
        self.is_in_pool || self.through.is_some_and(|outer| outer.runtime != known.runtime)
    }
}

impl Events {
    pub fn new(min_size: u64, rates: Rates) -> Self {
        Self {
            stacks: Stacks::new(),
            keys: Keys::default(),
            rows: Rows::default(),
            walk: Walk::default(),
            min_size,
            rates,
            next_run_ns: 0,
            own_calls: FxHashMap::default(),
            called_sites: FxHashSet::default(),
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
        let Some((known, trap)) = points.get(event.cookie.point()) else {
            self.unwind(record, None, traced, maps);
            return match event.cookie.point() {
                Cookie::CPU_SAMPLE => self.cpu_sample(record, traced),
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
        let caller = (event.stack_bytes > 0).then(|| {
            self.unwind(record, trap.stack_depth, traced, maps);
            self.walk.fold(&self.stacks, 1);
            self.caller(points, 1)
        });
        let register = |register| event.registers.get(register).unwrap_or(0);
        match (known.located.probe.role, caller) {
            (Role::Allocation(allocation), Some(caller)) => {
                self.allocation(record, (known, trap), allocation, &caller, traced)
            }
            (Role::Allocation(allocation), None) => {
                let has_failed =
                    allocation.block == Block::Stored && register(Register::RESULT) as u32 != 0;
                let address = if has_failed { 0 } else { event.peeks[0] };
                traced.blocks.returned(event.tid, record.opening(trap).frame, address);
            }
            (Role::Free(block), _) => traced.blocks.free(register(block), event.at_ns),
            (Role::Collection(_), caller) => self.collection(record, (known, trap), caller, traced),
            (Role::Pauses(pauses), caller) => {
                self.marker(record, (known, trap), pauses, caller, traced)
            }
            (Role::Refill(refill), Some(caller)) => {
                self.refill(record, (known, trap), refill, &caller, (traced, maps))
            }
            (Role::Refill(_), None) => {}
            // A collector looks for its roots this way, which is part of the collection.
            (Role::Lookup(_), Some(caller)) if caller.is_collecting => {}
            (Role::Lookup(key), Some(caller)) => {
                self.lookup(record, (known, trap), key, caller.stack, traced)
            }
            (Role::Lookup(_), None) => {
                self.lookup_returned(record, (known, trap), hit.trap_ns, traced)
            }
        }
    }

    /// The first `probed` frames are the runtime's, whatever they are called.
    fn caller<'a>(&mut self, points: &'a Points, probed: usize) -> Caller<'a> {
        let spots = &self.walk.spots;
        let work = |spot| self.stacks.spot(spot).class.work;
        let is_inside = |&spot: &_| {
            work(spot).is_some_and(|work| !matches!(work, Work::Wrapping | Work::Interpreting))
        };
        let inside = probed + spots[probed..].iter().take_while(|spot| is_inside(spot)).count();
        let through = spots[probed..inside].iter().rev().find_map(|&spot| {
            let spot = self.stacks.spot(spot);
            points.in_module(spot.module?, spot.class.allocation?)
        });
        let works = || spots.iter().filter_map(|&spot| work(spot));
        let was_asked_to_collect = works().any(|work| work == Work::CollectingOnRequest);
        let is_collecting = works().any(|work| matches!(work, Work::Collecting(_)));
        let is_in_pool = spots[probed..].iter().any(|&spot| self.stacks.spot(spot).class.is_pool);
        // A runtime's own thread has no caller outside it.
        let outside = &spots[inside.min(spots.len() - 1)..];
        Caller {
            stack: self.stacks.stack(outside, true),
            through,
            was_asked_to_collect,
            is_collecting,
            is_in_pool,
        }
    }

    fn site(&mut self, known: &Known, stack: StackId) -> SiteId {
        self.typed_site(known, stack, None)
    }

    fn typed_site(&mut self, known: &Known, stack: StackId, type_name: Option<Name>) -> SiteId {
        let (runtime, api) = (known.located.runtime, known.located.probe.function);
        self.stacks.site(known.runtime, RawSite { stack, probe: known.id, runtime, api, type_name })
    }
}
