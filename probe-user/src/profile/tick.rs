//! What happened in one short interval, already named and summed.
//!
//! Times are nanoseconds since the capture began. Counts are already scaled up where they
//! were sampled.

use std::time::SystemTime;

use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;

use super::{
    Accuracy, Blend, Catalog, Distribution, KeyId, Name, ProbeId, RuntimeId, SiteId, StackId,
    Vitals,
};

/// What holds for a whole capture.
#[derive(Clone, Debug, PartialEq)]
pub struct Header {
    /// The target as it was given on the command line.
    pub target: String,
    pub host: String,
    pub started: SystemTime,
    /// The share of time that probes may cost; `None` under `--exact`.
    pub budget: Option<f64>,
    /// Every free was followed, so `live` rows have peaks and short-lived blocks.
    pub leaks: bool,
    /// Smaller requests were left out.
    pub min_size: u64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tick {
    pub start_ns: u64,
    pub length_ns: u64,
    /// Entries to add to the reader's catalog before it reads the rest.
    pub new_names: Catalog,
    /// Every process that was traced during the tick.
    pub processes: Vec<Process>,
    pub allocations: Vec<Allocations>,
    pub collections: Vec<Collection>,
    pub lookups: Vec<Lookups>,
    pub cpu: Vec<CpuTime>,
    /// Only for sites whose figures changed.
    pub live: Vec<Live>,
    pub gaps: Vec<Gap>,
    pub lost_events: u64,
    /// The time that probes cost the targets.
    pub overhead_ns: u64,
    /// Things that the reader should know, each said once.
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Thread {
    pub pid: u32,
    /// 0 where no single thread is known.
    pub tid: u32,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Process {
    pub pid: u32,
    pub command: Name,
    /// The owner, whose rights limit which source files may be read.
    pub uid: u32,
    /// Where its source paths lead. `None` for the host's files.
    pub root: Option<std::sync::Arc<Root>>,
    pub runtimes: Vec<RuntimeId>,
    /// CPU time used during the tick, by the kernel's own account.
    pub cpu_ns: u64,
    pub rss_bytes: u64,
    /// The size of the collected heap, where the runtime tells it.
    pub heap_bytes: Option<u64>,
    /// Names of threads, each given in the first tick that mentions the thread.
    pub new_threads: Vec<(u32, Name)>,
    pub vitals: Vitals,
}

/// The root folder of a process in a container or a sandbox.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Root {
    /// Tells that folder from every other.
    pub id: Name,
    /// From outside; `/` if it is the top of its mounts.
    pub path: Name,
    /// The process, with its start in clock ticks since boot.
    pub pid: u32,
    pub start_time: u64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Allocations {
    pub site: SiteId,
    pub thread: Thread,
    pub calls: u64,
    pub bytes: u64,
    /// `bytes` is heap bytes, not what was asked for.
    pub rounded: bool,
    pub accuracy: Accuracy,
    /// Request sizes as they were seen, not scaled.
    pub sizes: Distribution,
    /// The last call that was seen.
    pub example: Option<Call>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Call {
    pub at_ns: u64,
    pub bytes: u64,
}

/// One collection, given in the tick in which it ended.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Collection {
    pub runtime: RuntimeId,
    pub thread: Thread,
    pub start_ns: u64,
    pub pause_ns: u64,
    /// How many collections this one stands for: more than 1 only when they were sampled, and 0
    /// for a further pause of a collection that is already counted.
    pub count: u64,
    pub accuracy: Accuracy,
    /// The runtime's own words for it: `young`, `full`.
    pub kind: Option<Name>,
    pub cause: Option<Name>,
    /// The program asked for it.
    pub explicit: bool,
    pub phases: Vec<Phase>,
    /// Equal to a site's stack when an allocation there set it off.
    pub trigger: Option<StackId>,
    pub allocated_since_last: Option<u64>,
    /// The heap's size, and what is in use in it, after the collection.
    pub heap_bytes: Option<u64>,
    pub used_bytes: Option<u64>,
    pub freed_objects: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Phase {
    pub name: Name,
    pub duration_ns: u64,
}

/// Timed calls of the loader, or of a function given to `--probe`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Lookups {
    pub site: SiteId,
    pub thread: Thread,
    pub calls: u64,
    pub total_ns: u64,
    pub accuracy: Accuracy,
    /// Latencies and keys as they were seen, not scaled.
    pub latencies_ns: Distribution,
    pub keys: Vec<(KeyId, u64)>,
    /// The table of keys was full, so there were more distinct keys than are listed.
    pub more_keys: bool,
}

/// Sampled CPU time, and so always an estimate.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CpuTime {
    pub stack: StackId,
    pub thread: Thread,
    pub activity: Activity,
    pub time_ns: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Activity {
    #[default]
    Program,
    Allocator,
    /// With the phase, where one is known: `mark`, `sweep`.
    Collector(Option<Name>),
    Lookup,
}

/// The blocks that one site allocated during the capture.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Live {
    pub site: SiteId,
    pub pid: u32,
    /// Not yet freed at the end of the tick.
    pub bytes: u64,
    pub blocks: u64,
    /// The most that `bytes` was during the tick.
    pub peak_bytes: u64,
    /// Blocks freed during the tick within a millisecond of their allocation.
    pub short_lived: u64,
    pub basis: Basis,
}

/// How a site's live blocks are known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Basis {
    /// They can no longer be told, and the row only withdraws the one before.
    Unknown,
    /// From sampled blocks, which show no peak and no short lives.
    Samples,
    #[default]
    Frees,
}

/// A probe that did not see every call during the tick. No site of that probe is exact then,
/// even one that has no row in the tick.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Gap {
    pub pid: u32,
    pub probe: ProbeId,
    /// It times collections, so their totals are not exact either.
    pub collections: bool,
    /// `Estimate` when samples stand in for what was missed, `AtLeast` when nothing does.
    pub accuracy: Accuracy,
}

impl Activity {
    pub fn label(&self) -> &'static str {
        match self {
            Self::Program => "program",
            Self::Allocator => "allocator",
            Self::Collector(_) => "collector",
            Self::Lookup => "lookup",
        }
    }
}

impl Tick {
    /// Gives the accuracy of a row from its pid, its site and its own label, with its probe's gaps.
    pub fn row_accuracy(&self, catalog: &Catalog) -> impl Fn(u32, SiteId, Accuracy) -> Accuracy {
        let mut gaps = FxHashMap::<(u32, ProbeId), Blend>::default();
        for gap in &self.gaps {
            gaps.entry((gap.pid, gap.probe)).or_default().add(0, gap.accuracy);
        }
        move |pid, site, seen| {
            let mut blend = gaps.get(&(pid, catalog[site].probe)).copied().unwrap_or_default();
            blend.add(1, seen);
            blend.accuracy()
        }
    }

    pub fn new_threads(&self) -> impl Iterator<Item = (Thread, Name)> {
        self.processes.iter().flat_map(|&Process { pid, ref new_threads, .. }| {
            new_threads.iter().map(move |(tid, name)| (Thread { pid, tid: *tid }, name.clone()))
        })
    }

    pub fn end_ns(&self) -> u64 {
        self.start_ns.saturating_add(self.length_ns)
    }

    /// Checks a tick from outside against a catalog that already has its `new_names`.
    /// Later stages index the catalog without checking.
    pub fn check(&self, catalog: &Catalog) -> Result<()> {
        catalog.check(&self.new_names)?;
        let mut sites = (self.allocations.iter().map(|row| row.site))
            .chain(self.lookups.iter().map(|row| row.site))
            .chain(self.live.iter().map(|row| row.site));
        let mut stacks = (self.cpu.iter().map(|row| row.stack))
            .chain(self.collections.iter().filter_map(|collection| collection.trigger));
        let mut runtimes = (self.processes.iter().flat_map(|process| &process.runtimes))
            .chain(self.collections.iter().map(|collection| &collection.runtime));
        let mut keys = self.lookups.iter().flat_map(|row| &row.keys);
        ensure!(
            sites.all(|site| site.is_in(catalog))
                && stacks.all(|stack| stack.is_in(catalog))
                && runtimes.all(|runtime| runtime.is_in(catalog))
                && keys.all(|(key, _)| key.is_in(catalog))
                && self.gaps.iter().all(|gap| gap.probe.is_in(catalog)),
            "a figure refers to a name that was never given"
        );
        Ok(())
    }
}
