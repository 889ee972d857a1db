//! An allocator's totals, cheap enough to read every second.

use std::{ops::Range, time::Duration};

use super::{
    glibc, jemalloc,
    memory::Memory,
    regions::{Ranges, writable_memory},
};
use crate::{
    profile::Accuracy,
    runtimes::{Module, Runtime},
    target::Process,
};

/// For the part of a reading that grows with the heap.
const TIME_LIMIT: Duration = Duration::from_millis(3);
/// A search that fails is repeated ever more rarely, down to once in this many readings.
const LONGEST_WAIT: u32 = 64;

/// Blocks in a thread's own cache count as in use, as they do for the allocator.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Totals {
    /// With the allocator's rounding and headers. Not all of it need be resident.
    pub used_bytes: u64,
    /// Free, but not given back to the kernel as far as the allocator knows. After `malloc_trim`,
    /// glibc still counts what it gave back.
    pub free_bytes: u64,
    /// An estimate where the time ran out, or a structure changed under the reading.
    pub accuracy: Accuracy,
    /// Where its blocks are, in order; without those that glibc maps one by one.
    pub ranges: Vec<Range<u64>>,
}

/// Reads one allocator in one process. After an exec, make a new one.
pub struct TotalsReader {
    variables: Ranges,
    allocator: Allocator,
    failures: u32,
}

enum Allocator {
    Glibc(Option<glibc::Malloc>),
    Jemalloc(Option<jemalloc::Sums>),
}

impl TotalsReader {
    /// For a runtime that was found in a module with this load bias; `None` unless it is glibc's
    /// malloc or jemalloc. It reads nothing yet.
    pub fn of(runtime: &Runtime, module: &Module, bias: u64) -> Option<Self> {
        let allocator = match runtime.name {
            "glibc" => Allocator::Glibc(None),
            "jemalloc" => Allocator::Jemalloc(None),
            _ => return None,
        };
        Some(Self { variables: variables_of(module, bias), allocator, failures: 0 })
    }

    /// `None` while the allocator has not been used, or if its layout does not validate, and for
    /// the first few readings of a jemalloc heap of several gigabytes.
    pub fn read(&mut self, process: &Process) -> Option<Totals> {
        if matches!(self.allocator, Allocator::Glibc(None) | Allocator::Jemalloc(None)) {
            self.failures = self.failures.wrapping_add(1);
            (self.failures.is_power_of_two() || self.failures.is_multiple_of(LONGEST_WAIT))
                .then_some(())?;
        }
        let memory = &mut Memory::of(process).ok()?;
        let totals = match &mut self.allocator {
            Allocator::Glibc(found) => {
                if found.is_none() {
                    *found = glibc::Malloc::find(memory, &self.variables).ok()?;
                }
                glibc::totals(found.as_ref()?, memory, TIME_LIMIT)
            }
            Allocator::Jemalloc(found) => {
                let writable = writable_memory(process).ok()?;
                if found.is_none() {
                    let map = jemalloc::ExtentMap::find(memory, &self.variables, &writable);
                    *found = map.map(jemalloc::Sums::new);
                }
                found.as_mut()?.update(memory, &writable, TIME_LIMIT)
            }
        };
        process.vouch(totals).filter(|totals| totals.used_bytes > 0)
    }
}

/// Where a module's global variables are in a process.
pub(super) fn variables_of(module: &Module, bias: u64) -> Ranges {
    let loaded = |own: &Range<u64>| own.start.wrapping_add(bias)..own.end.wrapping_add(bias);
    module.binary.variables.iter().map(loaded).collect()
}
