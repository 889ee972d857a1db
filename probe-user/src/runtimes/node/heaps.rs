//! V8's own counts of collections and of young bytes, summed over a process's heaps.
//!
//! No `v8dbg_` constant describes a heap, so the offsets are read from the code that updates the
//! counts. Nothing exported leads to a heap either: each is known from its thread's first hit.

use gcprobe_ebpf::Register;
use rustc_hash::FxHashMap;

use crate::{
    elf::arch::{Instruction, grown_fields},
    kernel::now_ns,
    runtimes::{CounterReader, Counters, HookHit, Module},
    target::Process,
};

pub const PAGE_BYTES: u64 = 256 << 10;
const MAX_HEAPS: usize = 4096;
/// A larger count of pages in use is not read from a young space.
const MAX_YOUNG_BYTES: u64 = 16 << 30;

/// Offsets in a `Heap`, but for the last.
#[derive(Clone, Copy)]
struct YoungFields {
    space: u64,
    /// Up to the latest collection.
    allocated: u64,
    /// In the space: the size of the pages that it has begun to fill.
    begun: u64,
}

/// One running total of several heaps.
#[derive(Default)]
struct Total {
    sum: u64,
    /// By the heap's address.
    heaps: FxHashMap<u64, Reading>,
}

struct Reading {
    /// The heap goes with this thread.
    tid: u32,
    first_read_ns: u64,
    /// By how much that was after its first hit.
    delay_ns: u64,
    value: Option<u64>,
}

pub struct Heaps {
    collections_field: Option<u64>,
    young_fields: Option<YoungFields>,
    collections: Total,
    young_bytes: Total,
}

fn code_of(module: &Module, functions: &[&str]) -> Vec<Instruction> {
    let start = functions.iter().find_map(|function| module.starts(function).pop_first());
    start.and_then(|start| module.binary.body(start)).map(|it| it.instructions).unwrap_or_default()
}

fn only_grown_field(module: &Module, function: &str, amount: u64, bytes: usize) -> Option<u64> {
    let mut fields = grown_fields(&code_of(module, &[function]), amount, bytes);
    fields.pop_first().filter(|_| fields.is_empty())
}

impl YoungFields {
    fn of(module: &Module) -> Option<Self> {
        const GETTERS: [&str; 2] = [
            v8!("4Heap25NewSpaceAllocationCounterEv"),
            "_ZNK2v88internal4Heap25NewSpaceAllocationCounterEv",
        ];
        let getter = code_of(module, &GETTERS);
        let fields = getter.iter().filter_map(|it| it.field_of(Register::ARGUMENTS[0]));
        let [allocated, space, ..] = Vec::from_iter(fields)[..] else { return None };
        let add_page = v8!("17SemiSpaceNewSpace12AddFreshPageEv");
        Some(Self { space, allocated, begun: only_grown_field(module, add_page, PAGE_BYTES, 8)? })
    }

    /// Too high by what survived the latest collection, which does not add up over time.
    fn read(self, process: &Process, heap: u64) -> Option<u64> {
        let field = |object: u64, offset| process.word(object.checked_add(offset)?);
        // In this order, a collection in between makes the sum too low, and a later one mends that.
        let allocated = field(heap, self.allocated)?;
        let begun = field(field(heap, self.space)?, self.begun)?;
        (begun.is_multiple_of(PAGE_BYTES) && begun <= MAX_YOUNG_BYTES).then_some(())?;
        allocated.checked_add(begun)
    }
}

impl Total {
    /// A hit that adds `amount` to a heap's count. It is added here if the first reading included
    /// it already, or if the count can't be read.
    fn hit(&mut self, hit: &HookHit, heap: u64, amount: u64, read: impl Fn() -> Option<u64>) {
        let is_known = self.heaps.get(&heap).is_some_and(|reading| reading.tid == hit.tid);
        if !is_known && self.heaps.len() < MAX_HEAPS {
            let (value, first_read_ns) = (read(), now_ns());
            let delay_ns = first_read_ns.saturating_sub(hit.at_ns);
            let reading = Reading { tid: hit.tid, first_read_ns, delay_ns, value };
            self.heaps.insert(heap, reading);
        }
        let is_to_come = |it: &Reading| it.value.is_some() && hit.at_ns > it.first_read_ns;
        if !self.heaps.get(&heap).is_some_and(is_to_come) {
            self.sum = self.sum.saturating_add(amount);
        }
    }

    /// `None` while the sum is not the present one: the process has gone, or hits from before a
    /// first reading may still be waiting.
    fn update(&mut self, process: &Process, read: impl Fn(u64) -> Option<u64>) -> Option<u64> {
        self.heaps.retain(|_, reading| process.threads.contains(&reading.tid));
        for (&heap, reading) in &mut self.heaps {
            if let (Some(before), Some(now)) = (&mut reading.value, read(heap)) {
                self.sum = self.sum.saturating_add(now.saturating_sub(*before));
                *before = now.max(*before);
            }
        }
        let is_current = |(&heap, reading): (&u64, &Reading)| {
            now_ns() >= reading.first_read_ns + reading.delay_ns && process.word(heap).is_some()
        };
        self.heaps.iter().all(is_current).then_some(self.sum)
    }
}

fn collections_of(process: &Process, heap: u64, field: u64) -> Option<u64> {
    Some((process.word(heap.checked_add(field)?)? as u32).into())
}

impl Heaps {
    pub fn new(module: &Module) -> Self {
        let prologue = v8!("4Heap36GarbageCollectionPrologueInSafepointEv");
        Self {
            collections_field: only_grown_field(module, prologue, 1, 4),
            young_fields: YoungFields::of(module),
            collections: Total::default(),
            young_bytes: Total::default(),
        }
    }

    pub fn began_collection(&mut self, hit: &HookHit, heap: u64) {
        let read = || collections_of(hit.process, heap, self.collections_field?);
        self.collections.hit(hit, heap, 1, read);
    }

    pub fn filled_page(&mut self, hit: &HookHit, heap: u64) {
        let read = || self.young_fields?.read(hit.process, heap);
        self.young_bytes.hit(hit, heap, PAGE_BYTES, read);
        let read = || collections_of(hit.process, heap, self.collections_field?);
        self.collections.hit(hit, heap, 0, read);
    }
}

impl CounterReader for Heaps {
    fn counters(&mut self, process: &Process) -> Counters {
        Counters {
            collections: self.collections_field.and_then(|field| {
                self.collections.update(process, |heap| collections_of(process, heap, field))
            }),
            allocated_bytes: (self.young_fields).and_then(|fields| {
                self.young_bytes.update(process, |heap| fields.read(process, heap))
            }),
            ..Counters::default()
        }
    }
}
