//! Go's allocator: what a refill stands for, and the runtime's own counters.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    LARGE, NEWEST_TESTED, REFILL, code_of, goroutine, minor_version,
    spans::{Layout, Spans},
};
use crate::{
    elf::{
        Binary,
        arch::{Instruction, atomic_sums},
    },
    runtimes::{
        Batch, CounterReader, Counters, FrameReader, HookHit, Inspector, Module, RefillReader,
        shared,
    },
    target::Process,
};

pub const PAGE_BYTES: u64 = 8192;

/// By size class, since Go 1.16. It is looked for in each binary.
const OBJECT_BYTES: [u16; 68] = [
    0, 8, 16, 24, 32, 48, 64, 80, 96, 112, 128, 144, 160, 176, 192, 208, 224, 240, 256, 288, 320,
    352, 384, 416, 448, 480, 512, 576, 640, 704, 768, 896, 1024, 1152, 1280, 1408, 1536, 1792,
    2048, 2304, 2688, 3072, 3200, 3456, 4096, 4864, 5376, 6144, 6528, 6784, 6912, 8192, 9472, 9728,
    10240, 10880, 12288, 13568, 14336, 16384, 18432, 19072, 20480, 21760, 24576, 27264, 28672,
    32768,
];

const SPAN_PAGES: [u8; 68] = [
    0, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1,
    1, 1, 1, 2, 1, 2, 1, 2, 1, 3, 2, 3, 1, 3, 2, 3, 4, 5, 6, 1, 7, 6, 5, 4, 3, 5, 7, 2, 9, 7, 5, 8,
    3, 10, 7, 4,
];

/// The size of a span's objects, and how many it has room for.
pub fn size_class(span_class: u8) -> Option<(u64, u64)> {
    // The lowest bit says whether the objects hold pointers.
    let class = usize::from(span_class >> 1);
    let object_bytes = u64::from(*OBJECT_BYTES.get(class)?);
    Some((object_bytes, (u64::from(SPAN_PAGES[class]) * PAGE_BYTES).checked_div(object_bytes)?))
}

struct Refills(Option<Layout>);

impl RefillReader for Refills {
    /// Without a layout a span that is reused passes for an empty one, which the counter makes up for.
    fn weigh(&mut self, hit: &HookHit) -> Option<Batch> {
        let (object_bytes, objects) = match self.0 {
            Some(layout) => layout.span_at(hit).map(|it| (it.object_bytes, it.free_objects))?,
            None => size_class(hit.values[0] as u8)?,
        };
        Some(Batch { bytes: objects.checked_mul(object_bytes)?, object_bytes, ..Batch::default() })
    }
}

/// Addresses in the process.
struct Variables {
    /// `gcController.totalAlloc`.
    allocated_bytes: Option<u64>,
    /// `work.cycles`, of 32 bits.
    cycles: Option<u64>,
    /// `gcController.heapInUse` and `heapFree`: all of the heap that it has not given back.
    heap_parts: Option<[u64; 2]>,
}

impl CounterReader for Variables {
    fn counters(&mut self, process: &Process) -> Counters {
        let read = |address: Option<u64>| process.word(address?);
        Counters {
            allocated_bytes: read(self.allocated_bytes),
            collections: read(self.cycles).map(|word| u64::from(word as u32)),
            heap_bytes: (self.heap_parts)
                .and_then(|[in_use, free]| process.word(in_use)?.checked_add(process.word(free)?)),
            ..Counters::default()
        }
    }
}

pub fn inspector(module: &Arc<Module>, bias: u64) -> Inspector {
    let (binary, name) = (&module.binary, module.binary.file_name());
    let minor = minor_version(binary).unwrap_or(0);
    let sizes = OBJECT_BYTES.map(u16::to_le_bytes);
    let knows_classes = binary.find_bytes(sizes.as_flattened()).next().is_some();
    // Before 1.19 the two slow paths shared another variable.
    let allocated = byte_counter(binary).filter(|_| knows_classes && minor >= 19);
    // A library's goroutines are left alone, since its host may be an interpreter.
    let walker = binary.is_program.then(|| goroutine::walker(binary, bias));
    let layout = Layout::find(binary).map(|(layout, _)| layout);
    let doubts = [
        (minor > NEWEST_TESTED, "is newer than those tested"),
        (!knows_classes, "has unknown size classes, so only objects over 32 KiB are seen"),
        (
            knows_classes && allocated.is_none(),
            "has no counter of bytes that could be found, so a fragmented heap makes estimates too high",
        ),
        (layout.is_none(), "takes its spans in an unknown way, so its sites have no live bytes"),
        (
            matches!(walker, Some(None)),
            "keeps its threads in an unknown way, so C code and new goroutines are shown without their Go callers",
        ),
    ];
    let notes = doubts.iter().filter(|(holds, _)| *holds);
    let notes =
        Vec::from_iter(notes.map(|(_, doubt)| format!("The Go 1.{minor} of {name} {doubt}.")));
    let [allocated_bytes, cycles] =
        [allocated, cycle_counter(binary)].map(|address| Some(address?.wrapping_add(bias)));
    let heap_parts = allocated.and_then(|allocated| heap_parts(binary, allocated));
    let heap_parts = heap_parts.map(|parts| parts.map(|address| address.wrapping_add(bias)));
    Inspector {
        counters: Some(shared(Variables { allocated_bytes, cycles, heap_parts })),
        frames: walker.flatten().map(FrameReader::Suspended),
        heap_bytes_of: Some(|size| size.checked_next_multiple_of(PAGE_BYTES).unwrap_or(size)),
        refills: knows_classes.then(|| shared(Refills(layout)) as _),
        objects: layout
            .filter(|_| knows_classes)
            .map(|layout| Arc::new(Spans { layout, bias }) as _),
        notes: Some(shared(notes)),
        ..Inspector::default()
    }
}

fn only_common(one: &BTreeSet<u64>, other: &BTreeSet<u64>) -> Option<u64> {
    let common = one & other;
    common.first().copied().filter(|_| common.len() == 1)
}

/// The one variable that both slow paths add to atomically.
fn byte_counter(binary: &Binary) -> Option<u64> {
    let counters = |function| Some(atomic_sums(&code_of(binary, function)?));
    only_common(&counters(REFILL)?, &counters(LARGE)?)
}

/// They lie just before the counter of bytes, around the bytes that were given back. Freeing a span
/// moves bytes from the one to the other.
fn heap_parts(binary: &Binary, byte_counter: u64) -> Option<[u64; 2]> {
    let [in_use, released, free] = [24, 16, 8].map(|before| byte_counter.wrapping_sub(before));
    let code = code_of(binary, "runtime.(*mheap).freeSpanLocked")?;
    let is_used = |address| code.iter().any(|it| it.data_address() == Some(address));
    (is_used(in_use) && is_used(free) && !is_used(released)).then_some([in_use, free])
}

/// The one variable that the start of a cycle counts up, and that the test for whether a requested
/// cycle has started reads.
pub fn cycle_counter(binary: &Binary) -> Option<u64> {
    let counted =
        binary.incremented_variables(&code_of(binary, "runtime.gcStart")?, size_of::<u32>());
    let test = code_of(binary, "runtime.gcTrigger.test")?;
    only_common(&counted, &test.iter().filter_map(Instruction::data_address).collect())
}
