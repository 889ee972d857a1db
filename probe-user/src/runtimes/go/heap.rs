//! Go's allocator: what a refill stands for, and the runtime's own count of bytes.

use std::{collections::BTreeSet, sync::Arc};

use super::{LARGE, NEWEST_TESTED, REFILL, minor_version};
use crate::{
    elf::Binary,
    runtimes::{Batch, Inspector, Module, Seen, Weight},
    target::Process,
};

const PAGE_BYTES: u64 = 8192;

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

/// A span that is reused has fewer free objects than this, which the counter makes up for.
pub fn weigh(seen: &Seen) -> Option<Batch> {
    // The lowest bit says whether the objects hold pointers.
    let class = usize::from(seen.values[0] as u8 >> 1);
    let object_bytes = u64::from(*OBJECT_BYTES.get(class)?);
    let objects = (u64::from(SPAN_PAGES[class]) * PAGE_BYTES).checked_div(object_bytes)?;
    let weight = Weight::Bytes(objects * object_bytes);
    Some(Batch { weight, object_bytes, type_name: None })
}

pub struct Heap {
    knows_classes: bool,
    /// The address of `gcController.totalAlloc` in the process.
    allocated: Option<u64>,
    notes: Vec<String>,
}

impl Heap {
    pub fn inspect(module: &Arc<Module>, bias: u64) -> Box<dyn Inspector> {
        let (binary, name) = (&module.binary, module.binary.file_name());
        let minor = minor_version(binary).unwrap_or(0);
        let sizes = OBJECT_BYTES.map(u16::to_le_bytes);
        let knows_classes = binary.find_bytes(sizes.as_flattened()).next().is_some();
        // Before 1.19 the two shared another variable.
        let allocated = shared_counter(binary).filter(|_| knows_classes && minor >= 19);
        let doubts = [
            (minor > NEWEST_TESTED, "is newer than those tested"),
            (!knows_classes, "has unknown size classes, so only objects over 32 KiB are seen"),
            (
                knows_classes && allocated.is_none(),
                "has no counter of bytes that could be found, so a fragmented heap makes estimates too high",
            ),
        ];
        let notes = doubts.iter().filter(|(holds, _)| *holds);
        let notes =
            notes.map(|(_, doubt)| format!("The Go 1.{minor} of {name} {doubt}.")).collect();
        let allocated = allocated.map(|address| address.wrapping_add(bias));
        Box::new(Self { knows_classes, allocated, notes })
    }
}

/// The one variable that both slow paths add to atomically.
fn shared_counter(binary: &Binary) -> Option<u64> {
    let counters = |function| -> Option<BTreeSet<u64>> {
        let code = binary.body(binary.symbols.matching(function).next()?.addresses.start)?;
        let additions = code.instructions.array_windows().filter(|[_, next]| next.is_locked_add());
        Some(additions.filter_map(|[address, _]| address.data_address()).collect())
    };
    let shared = &counters(REFILL)? & &counters(LARGE)?;
    shared.first().copied().filter(|_| shared.len() == 1)
}

impl Inspector for Heap {
    fn weigh(&mut self, _: &Seen, batch: &mut Batch) {
        if !self.knows_classes {
            batch.weight = Weight::Bytes(0);
        }
    }

    fn allocated_bytes(&mut self, process: &Process) -> Option<u64> {
        process.word(self.allocated?)
    }

    fn heap_bytes_of(&self, size: u64) -> Option<u64> {
        size.checked_next_multiple_of(PAGE_BYTES)
    }

    fn notes(&mut self) -> Vec<String> {
        std::mem::take(&mut self.notes)
    }
}
