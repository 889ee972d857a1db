//! Splits a process's RSS into its parts.

use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::classes::ClassCounter;
use crate::{
    heap::TotalsReader,
    profile::{Accuracy, Memory},
    runtimes::{ModuleId, Role},
    stacks::AddressSpace,
    target::{Pages, Process},
};

/// Stacks take a read for each thread, and change slowly.
const STACKS_HOLD: Duration = Duration::from_secs(5);
/// jemalloc's totals are brought up to date a part at a time.
const MOST_STEPS: usize = 8;

#[derive(Default)]
pub struct Accountant {
    pub classes: ClassCounter,
    stack_bytes: Option<(u64, Instant)>,
    heap_bytes: Option<u64>,
    /// By module, load bias and name.
    allocators: FxHashMap<(ModuleId, u64, &'static str), Allocator>,
}

struct Allocator {
    /// `None` for one whose totals can't be read.
    reader: Option<TotalsReader>,
    /// In use, free, and not resident. One reading that fails is no reason to know nothing.
    totals: Option<[u64; 3]>,
    /// The C library's lies idle beside any other.
    may_be_idle: bool,
}

impl Accountant {
    /// Follows the mallocs that a process has mapped.
    pub fn learn(&mut self, space: &AddressSpace) {
        let mut known = std::mem::take(&mut self.allocators);
        for (module, bias) in space.modules() {
            let runtimes = module.runtimes.iter().map(|found| found.runtime);
            for runtime in
                runtimes.filter(|it| it.probes.iter().any(|it| matches!(it.role, Role::Free(_))))
            {
                let key = (module.id, *bias, runtime.name);
                let new = || Allocator {
                    reader: TotalsReader::of(runtime, module, *bias),
                    totals: None,
                    may_be_idle: runtime.has_chunks(),
                };
                self.allocators
                    .entry(key)
                    .or_insert_with(|| known.remove(&key).unwrap_or_else(new));
            }
        }
    }

    /// `None` unless all that are in use tell, since a part would pass for the whole.
    fn malloc_totals(&mut self, process: &Process, pages: Option<&Pages>) -> Option<[u64; 3]> {
        for it in self.allocators.values_mut() {
            let mut read = None;
            for _ in 0..if it.may_be_idle { 1 } else { MOST_STEPS } {
                read = it.reader.as_mut().and_then(|reader| reader.read(process));
                if read.as_ref().is_some_and(|totals| totals.accuracy == Accuracy::Exact) {
                    break;
                }
            }
            it.totals = read
                .map(|totals| {
                    let absent_bytes = pages.map_or(0, |pages| pages.absent_bytes(&totals.ranges));
                    [totals.used_bytes, totals.free_bytes, absent_bytes]
                })
                .or(it.totals);
        }
        let used = self.allocators.values().filter(|it| it.totals.is_some() || !it.may_be_idle);
        let all: Vec<_> = used.map(|it| it.totals).collect::<Option<_>>()?;
        all.into_iter().reduce(|a, b| std::array::from_fn(|at| a[at].saturating_add(b[at])))
    }

    /// `None` once the process is ending.
    pub fn read(
        &mut self,
        process: &Process,
        pages: Option<&Pages>,
        heap_bytes: Option<u64>,
    ) -> Option<Memory> {
        if self.stack_bytes.is_none_or(|(_, read)| read.elapsed() >= STACKS_HOLD) {
            self.stack_bytes = pages.zip(process.stacks()).map(|(pages, stacks)| {
                (stacks.iter().map(|it| pages.resident_stack_bytes(it)).sum(), Instant::now())
            });
        }
        self.heap_bytes = heap_bytes.or(self.heap_bytes);
        let totals = self.malloc_totals(process, pages);
        let resident = process.resident()?;
        Some(Memory {
            anonymous_bytes: resident.anonymous_bytes,
            file_bytes: resident.file_bytes,
            shared_bytes: resident.shared_bytes,
            swapped_bytes: resident.swapped_bytes,
            stack_bytes: self.stack_bytes.map(|(bytes, _)| bytes),
            managed_bytes: self.heap_bytes,
            allocated_bytes: totals.map(|[used, ..]| used),
            held_bytes: totals.map(|[_, free, _]| free),
            absent_bytes: totals.map_or(0, |[.., absent]| absent),
        })
    }
}
