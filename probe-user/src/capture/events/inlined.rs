//! Blocks from an inlined allocator, and their types.
//!
//! A block is still empty when its probe fires. Its thread's next event brings what it holds by then,
//! and that type is given to the next block from the same place. So a place that makes several
//! types gets each as often as it should.

use gcprobe_ebpf::PreviousBlock;
use rustc_hash::FxHashMap;

use super::{Caller, Events, Record};
use crate::{
    capture::{
        memory::Birth,
        points::InstalledProbe,
        tally::{Rows, What},
        traced::Traced,
    },
    profile::{Accuracy, Name, SiteId, StackId},
    runtimes::{InlinedAllocator, Role, Trap},
    stacks::Stacks,
};

/// Between two events that are this close, no window has closed and no other thread has run.
const BACK_TO_BACK_NS: u64 = 50_000;
const MAX_PLACES: usize = 250_000;

/// A stack, a block's size, and the point of the allocator's copy, if that shows the block.
type Place = (StackId, u64, Option<u16>);

#[derive(Default)]
pub struct BlockTypes {
    latest: FxHashMap<Place, Option<Name>>,
    /// The thread of the latest block.
    tid: u32,
}

#[derive(Clone, Copy)]
pub struct LastBlock {
    place: Place,
    address: u64,
    at_ns: u64,
    in_window: bool,
    /// `None` for one that is not counted.
    site: Option<SiteId>,
}

impl Events {
    pub(super) fn inlined_allocation(
        &mut self,
        record: &Record,
        (installed, trap): (&InstalledProbe, &Trap),
        allocator: &InlinedAllocator,
        caller: &Caller,
        traced: &mut Traced,
    ) {
        let (event, in_window) = (record.event, record.in_window());
        let Some(size) = (allocator.block_bytes)(trap.values(event)) else { return };
        let address = event.registers.get(trap.point.text);
        let place = (caller.stack, size, address.map(|_| event.cookie.point()));
        let this = address.map(|address| LastBlock {
            place,
            address,
            at_ns: event.at_ns,
            in_window,
            site: None,
        });
        let last = std::mem::replace(&mut traced.thread(event.tid).last_block, this);
        if let Some((last, previous)) = last.zip(record.previous_block())
            && last.address == previous.address
            && self.is_untouched(&last, record, traced)
        {
            self.learn_type(last.place, previous, installed, traced);
            sample_block(&last, previous, installed, traced);
        }
        if let Some(address) = address.filter(|_| traced.memory.follows_objects()) {
            traced.memory.survivors.handed_out(address, event.at_ns);
        }
        self.block_types.tid = event.tid;
        if size < self.min_size {
            return;
        }
        let type_name = self.block_types.latest.get(&place).cloned().flatten();
        let (site, other) = match caller.is_backing(installed) {
            true => (Rows::BACKING, Rows::BACKING),
            false => (
                self.typed_site(installed, caller.stack, type_name),
                self.site(installed, Stacks::OTHER),
            ),
        };
        if let Some(this) = &mut traced.thread(event.tid).last_block {
            this.site = Some(site);
        }
        let what =
            What::Allocation { site, other, size, rounded: true, heap_bytes: None, batch: None };
        let sample = record.sample(installed, what);
        traced.estimator.observe(sample, in_window, Accuracy::Exact, &mut self.rows);
    }

    /// Whether the block can't have been handed out again without an event.
    fn is_untouched(&self, last: &LastBlock, record: &Record, traced: &Traced) -> bool {
        let is_close = record.event.at_ns.saturating_sub(last.at_ns) < BACK_TO_BACK_NS;
        let sees_every_block = || {
            !traced.estimator.is_sampling()
                || traced.probes.iter().all(|(&key, installed)| {
                    !matches!(installed.located.probe.role, Role::Inlined(_))
                        || traced.estimator.sees_every_call(key)
                })
        };
        (is_close && (last.in_window || record.in_window()))
            || ((is_close || self.block_types.tid == record.event.tid) && sees_every_block())
    }

    fn learn_type(
        &mut self,
        place @ (stack, size, _): Place,
        block: &PreviousBlock,
        installed: &InstalledProbe,
        traced: &Traced,
    ) {
        let inspector = traced.reader.inspector(installed.runtime);
        let Some(reader) = inspector.and_then(|it| it.blocks.as_ref()) else { return };
        let type_name = reader.borrow_mut().type_in(&traced.reader.process, &block.words, size);
        let latest = &mut self.block_types.latest;
        if latest.len() >= MAX_PLACES {
            latest.clear();
        }
        latest.insert((stack, size, None), type_name.clone());
        latest.insert(place, type_name);
    }
}

fn sample_block(
    block: &LastBlock,
    start: &PreviousBlock,
    installed: &InstalledProbe,
    Traced { reader, memory, .. }: &mut Traced,
) {
    let site = block.site.filter(|_| memory.follows_objects());
    if let Some(birth) = site.and_then(|it| Birth::of(reader, installed.runtime, it, block.at_ns)) {
        memory.sample_block(&birth, (block.address, block.place.1), &start.words);
    }
}
