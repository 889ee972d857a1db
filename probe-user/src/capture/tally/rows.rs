//! The rows of the tick that is being filled.

use rustc_hash::FxHashMap;

use crate::{
    capture::warden::ProbeKey,
    profile::{
        Accuracy, Activity, Allocations, Call, Collection, CpuTime, KeyId, Lookups, RuntimeId,
        SiteId, StackId, Thread, Tick,
    },
};

/// Distinct keys that one row lists in one tick.
const MAX_KEYS: usize = 4096;

/// One thing that a probe saw.
#[derive(Clone, Debug)]
pub struct Sample {
    pub probe: ProbeKey,
    pub runtime: RuntimeId,
    pub thread: Thread,
    /// On the kernel's clock.
    pub at_ns: u64,
    pub what: What,
}

#[derive(Clone, Debug)]
pub enum What {
    Allocation {
        site: SiteId,
        /// Where its share goes while the site has been seen too rarely to be scaled up.
        other: SiteId,
        size: u64,
        /// `size` is what the heap gave rather than what was asked for.
        rounded: bool,
        /// What one call adds to the runtime's own counter, if that has one.
        heap_bytes: Option<u64>,
        /// A guess at the number of objects, where the probe saw a refill and not a call.
        batch: Option<f64>,
    },
    /// `key` is `Some(None)` when the table of keys is full.
    Lookup {
        site: SiteId,
        other: SiteId,
        key: Option<Option<KeyId>>,
    },
    Latency {
        site: SiteId,
        ns: u64,
    },
    Collection(Box<Collection>),
}

impl Sample {
    /// The site of a call.
    pub fn site(&self) -> Option<SiteId> {
        match self.what {
            What::Allocation { site, .. } | What::Lookup { site, .. } => Some(site),
            What::Latency { .. } | What::Collection(_) => None,
        }
    }

    /// The same call, at no particular site.
    pub fn unplaced(&self) -> Self {
        let mut sample = self.clone();
        if let What::Allocation { site, other, .. } | What::Lookup { site, other, .. } =
            &mut sample.what
        {
            *site = *other;
        }
        sample
    }

    /// The same call, in the bytes of the runtime's own counter.
    pub fn in_heap_bytes(&self) -> Self {
        let mut sample = self.clone();
        if let What::Allocation { size, rounded, heap_bytes: Some(heap_bytes), .. } =
            &mut sample.what
        {
            (*size, *rounded) = (*heap_bytes, true);
        }
        sample
    }

    pub fn heap_bytes(&self) -> Option<u64> {
        match self.what {
            What::Allocation { heap_bytes, .. } => heap_bytes,
            _ => None,
        }
    }

    pub fn batch(&self) -> Option<f64> {
        match self.what {
            What::Allocation { batch, .. } => batch,
            _ => None,
        }
    }
}

/// Apart by accuracy, so that a few lower bounds don't make a whole row one.
type RowKey = (SiteId, Thread, Accuracy);

#[derive(Default)]
pub struct Rows {
    /// When the capture began, on the kernel's clock.
    pub origin_ns: u64,
    pub overhead_ns: u64,
    allocations: FxHashMap<RowKey, Allocations>,
    lookups: FxHashMap<RowKey, (Lookups, FxHashMap<KeyId, u64>)>,
    collections: Vec<Collection>,
    cpu: FxHashMap<(StackId, Thread, Activity), u64>,
}

impl Rows {
    /// Memory that one allocator takes from another. It has its share of that one's counter, but
    /// no row: the program's requests for it are counted instead.
    pub const BACKING: SiteId = SiteId(u32::MAX);

    /// Counts a sample as `calls` calls.
    pub fn add(&mut self, sample: &Sample, calls: u64, accuracy: Accuracy) {
        let (thread, at_ns) = (sample.thread, sample.at_ns.saturating_sub(self.origin_ns));
        match sample.what {
            What::Allocation { site, size, rounded, .. } => {
                let row = self.add_allocations(
                    site,
                    thread,
                    (calls, calls.saturating_mul(size)),
                    accuracy,
                );
                row.rounded |= rounded && calls > 0;
                row.sizes.add(size, 1);
                row.example = Some(Call { at_ns, bytes: size });
            }
            What::Lookup { site, key, .. } => {
                let (row, keys) = self.lookup_row(site, thread, accuracy);
                row.calls += calls;
                match key {
                    Some(Some(key)) if keys.len() < MAX_KEYS || keys.contains_key(&key) => {
                        *keys.entry(key).or_default() += 1;
                    }
                    Some(_) => row.more_keys = true,
                    None => {}
                }
            }
            What::Latency { site, ns } => {
                let (row, _) = self.lookup_row(site, thread, accuracy);
                row.total_ns += ns * calls;
                row.latencies_ns.add(ns, 1);
            }
            What::Collection(ref collection) if calls > 0 => self.collections.push(Collection {
                start_ns: at_ns,
                count: collection.count * calls,
                accuracy: accuracy.max(collection.accuracy),
                ..Collection::clone(collection)
            }),
            What::Collection(_) => {}
        }
    }

    pub fn add_allocations(
        &mut self,
        site: SiteId,
        thread: Thread,
        (calls, bytes): (u64, u64),
        accuracy: Accuracy,
    ) -> &mut Allocations {
        let new = || Allocations { site, thread, accuracy, ..Allocations::default() };
        let row = self.allocations.entry((site, thread, accuracy)).or_insert_with(new);
        row.calls = row.calls.saturating_add(calls);
        row.bytes = row.bytes.saturating_add(bytes);
        row
    }

    fn lookup_row(
        &mut self,
        site: SiteId,
        thread: Thread,
        accuracy: Accuracy,
    ) -> &mut (Lookups, FxHashMap<KeyId, u64>) {
        let new =
            || (Lookups { site, thread, accuracy, ..Lookups::default() }, FxHashMap::default());
        self.lookups.entry((site, thread, accuracy)).or_insert_with(new)
    }

    pub fn add_cpu(&mut self, stack: StackId, thread: Thread, activity: Activity, time_ns: u64) {
        *self.cpu.entry((stack, thread, activity)).or_default() += time_ns;
    }

    /// Moves the rows into a tick.
    pub fn cut(&mut self, tick: &mut Tick) {
        tick.overhead_ns = std::mem::take(&mut self.overhead_ns);
        self.allocations.retain(|&(site, ..), _| site != Self::BACKING);
        tick.allocations = self.allocations.drain().map(|(_, row)| row).collect();
        let with_keys =
            |(row, keys): (Lookups, FxHashMap<_, _>)| Lookups { keys: Vec::from_iter(keys), ..row };
        tick.lookups = self.lookups.drain().map(|(_, entry)| with_keys(entry)).collect();
        tick.collections = std::mem::take(&mut self.collections);
        tick.collections.sort_by_key(|collection| collection.start_ns);
        tick.cpu = (self.cpu.drain())
            .map(|((stack, thread, activity), time_ns)| CpuTime {
                stack,
                thread,
                activity,
                time_ns,
            })
            .collect();
    }
}
