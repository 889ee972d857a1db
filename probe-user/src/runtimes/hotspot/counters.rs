//! The JVM's own counts of collections and of allocated bytes.

use super::{
    memory::{self, Copied},
    tables::{Library, Tables},
};
use crate::target::Process;

/// With more threads, reading all their counters takes too long.
const MAX_THREADS: u64 = 4096;

/// Heaps that give each collection one number, the `GC(n)` of their log, by the symbols of their
/// virtual tables. G1 also numbers a concurrent cycle, which has two pauses or none.
const NUMBERING_HEAPS: &[&str] = &[
    "_ZTV10SerialHeap",
    "_ZTV16GenCollectedHeap",
    "_ZTV20ParallelScavengeHeap",
    "_ZTV7CMSHeap",
    "_ZTV14XCollectedHeap",
    "_ZTV14ZCollectedHeap",
    "_ZTV14ShenandoahHeap",
    "_ZTV26ShenandoahGenerationalHeap",
    "_ZTV11EpsilonHeap",
];
const G1_HEAP: &str = "_ZTV15G1CollectedHeap";
/// In other versions `_total_collections` leaves out some of G1's remark and cleanup pauses.
const COUNTS_EVERY_PAUSE: u64 = 21;

/// Addresses of variables, and offsets in bytes.
pub struct OwnCounters {
    version: u64,
    heap: Option<u64>,
    total_collections: Option<u64>,
    /// What `jstat` shows as YGC, FGC and CGC, once they have been found.
    pause_counters: Option<[u64; 3]>,
    performance_data: Option<PerformanceData>,
    threads: Option<Threads>,
    thread_allocated: Option<u64>,
    exited_threads_bytes: Option<u64>,
}

/// The addresses of the counts of young and of full collections.
#[derive(Clone, Copy)]
pub enum CollectionCounts {
    Named([u64; 2]),
    /// Two `int`s: all collections, and the full ones. Some versions count G1's other pauses too.
    InHeap(u64),
}

enum Threads {
    Array { variable: u64, length: u64, data: u64 },
    Linked { first: u64, next: u64 },
}

/// The named counters that `jstat` reads. `-XX:-UsePerfData` leaves the JVM without them.
struct PerformanceData {
    prologue: u64,
    used_bytes: u64,
    first_entry: u64,
    entry_bytes: u64,
    entry_name: u64,
    entry_value: u64,
}

impl OwnCounters {
    pub fn of(library: Library, tables: &Tables, version: u64) -> Self {
        Self {
            version,
            heap: tables.value(&["Universe::_collectedHeap"]).ok(),
            total_collections: tables.offset(&["CollectedHeap::_total_collections"]).ok(),
            pause_counters: None,
            performance_data: PerformanceData::of(tables).ok(),
            threads: Threads::array(tables).or_else(|_| Threads::linked(tables)).ok(),
            thread_allocated: tables.offset(&["Thread::_allocated_bytes"]).ok(),
            exited_threads_bytes: library.address("_ZN13ThreadService23_exited_allocated_bytesE"),
        }
    }

    /// By the symbol of its virtual table. `None` until there is one.
    pub fn heap_class<'a>(&self, library: &'a Library) -> Option<&'a str> {
        library.class_of(library.process.word(self.heap?)?)
    }

    /// Where the JVM has a count of just what the markers count.
    pub fn collections(&mut self, library: Library) -> Option<u64> {
        let process = library.process;
        let heap = process.word(self.heap?)?;
        if heap == 0 {
            return Some(0);
        }
        match library.class_of(heap)? {
            G1_HEAP if self.version == COUNTS_EVERY_PAUSE => {
                memory::size(process, heap, self.total_collections?)
            }
            // JDK 8 has no count of the remark and cleanup pauses.
            G1_HEAP if self.version > 8 => {
                let found = self.pause_counters;
                self.pause_counters =
                    found.or_else(|| self.performance_data.as_ref()?.invocations(process));
                let mut counters = self.pause_counters?.into_iter();
                counters.try_fold(0_u64, |sum, counter| sum.checked_add(process.word(counter)?))
            }
            class if NUMBERING_HEAPS.contains(&class) => {
                memory::size(process, library.address("_ZN4GCId8_next_idE")?, 0)
            }
            _ => None,
        }
    }

    pub fn young_and_full(&self, process: &Process) -> Option<CollectionCounts> {
        let named = self.performance_data.as_ref().and_then(|data| data.invocations(process));
        named.map(CollectionCounts::Named).or_else(|| {
            let address = process.word(self.heap?)?.checked_add(self.total_collections?)?;
            Some(CollectionCounts::InHeap(address))
        })
    }

    /// What ThreadMXBean counts, but for the buffer that is still being filled: like the probes, it
    /// moves on at a refill.
    pub fn bytes_of_thread(&self, process: &Process, thread: u64) -> Option<u64> {
        memory::word(process, thread, self.thread_allocated?)
    }

    /// The same for all threads. `None` if one came or went meanwhile.
    pub fn allocated_bytes(&self, process: &Process) -> Option<u64> {
        let threads = self.threads.as_ref()?;
        let (Threads::Array { variable, .. } | Threads::Linked { first: variable, .. }) = *threads;
        let state = || Some((process.word(variable)?, process.word(self.exited_threads_bytes?)?));
        let (start, exited) = state()?;
        let add = |sum: u64, thread| sum.checked_add(self.bytes_of_thread(process, thread)?);
        let total = threads.list(process, start)?.into_iter().try_fold(exited, add)?;
        (state()? == (start, exited)).then_some(total)
    }
}

impl CollectionCounts {
    pub fn read(self, process: &Process) -> Option<[u64; 2]> {
        match self {
            Self::Named([young, full]) => Some([process.word(young)?, process.word(full)?]),
            Self::InHeap(address) => {
                let both = Copied::read(process, address, 8)?;
                let full = both.size(4)?;
                Some([both.size(0)?.checked_sub(full)?, full])
            }
        }
    }
}

impl Threads {
    fn array(tables: &Tables) -> Result<Self, String> {
        Ok(Self::Array {
            variable: tables.value(&["ThreadsSMRSupport::_java_thread_list"])?,
            length: tables.offset(&["ThreadsList::_length"])?,
            data: tables.offset(&["ThreadsList::_threads"])?,
        })
    }

    fn linked(tables: &Tables) -> Result<Self, String> {
        let first = tables.value(&["Threads::_thread_list"])?;
        Ok(Self::Linked { first, next: tables.offset(&["JavaThread::_next"])? })
    }

    /// `start` is what its variable holds.
    fn list(&self, process: &Process, start: u64) -> Option<Vec<u64>> {
        match *self {
            Self::Array { length, data, .. } => {
                let count = memory::size(process, start, length).filter(|&it| it <= MAX_THREADS)?;
                memory::words(process, memory::word(process, start, data)?, count)
            }
            Self::Linked { next, .. } => {
                let (mut threads, mut thread) = (Vec::new(), start);
                while thread != 0 && threads.len() as u64 <= MAX_THREADS {
                    threads.push(thread);
                    thread = memory::word(process, thread, next)?;
                }
                (thread == 0).then_some(threads)
            }
        }
    }
}

impl PerformanceData {
    fn of(tables: &Tables) -> Result<Self, String> {
        Ok(Self {
            prologue: tables.value(&["PerfMemory::_prologue"])?,
            used_bytes: tables.offset(&["PerfDataPrologue::used"])?,
            first_entry: tables.offset(&["PerfDataPrologue::entry_offset"])?,
            entry_bytes: tables.offset(&["PerfDataEntry::entry_length"])?,
            entry_name: tables.offset(&["PerfDataEntry::name_offset"])?,
            entry_value: tables.offset(&["PerfDataEntry::data_offset"])?,
        })
    }

    /// Of the first `N` collectors: young, full, and concurrent.
    fn invocations<const N: usize>(&self, process: &Process) -> Option<[u64; N]> {
        let start = process.word(self.prologue)?;
        let all = Copied::read(process, start, memory::size(process, start, self.used_bytes)?)?;
        let address_of = |collector: usize| {
            let name = format!("sun.gc.collector.{collector}.invocations\0");
            let mut entry = all.size(self.first_entry)?;
            loop {
                let text = all.0.get((entry + all.size(entry + self.entry_name)?) as usize..)?;
                if text.starts_with(name.as_bytes()) {
                    return start.checked_add(entry + all.size(entry + self.entry_value)?);
                }
                entry += all.size(entry + self.entry_bytes).filter(|&bytes| bytes > 0)?;
            }
        };
        (0..N).map(address_of).collect::<Option<Vec<_>>>()?.try_into().ok()
    }
}
