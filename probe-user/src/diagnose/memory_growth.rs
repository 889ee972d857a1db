//! `leak`: memory that grows steadily, with the sites whose sampled blocks account for that, or
//! else the part of the RSS in which it is.

mod description;
mod keepers;
mod unjudged;

use rustc_hash::FxHashMap;

use self::{keepers::Keeper, unjudged::Unjudged};
use super::{
    MIB, SECOND_NS,
    episode::{Symptom, Verdict},
    levels::{Levels, Reading, Rise},
    limits::Deadline,
    suspects,
    usage::Usage,
};
use crate::profile::{Basis, Catalog, LimitKind, Memory, Name, Part, SiteId};

/// The least growth with a site to blame; and without one, of each kind of memory.
const LEAST_BYTES: u64 = MIB;
const LEAST_HELD_BYTES: f64 = 4.0 * MIB as f64;
const LEAST_IN_USE_BYTES: f64 = 4.0 * MIB as f64;
const LEAST_STACK_BYTES: f64 = 4.0 * MIB as f64;
const LEAST_ANONYMOUS_BYTES: f64 = 16.0 * MIB as f64;
/// A virtual machine takes this many times as much for itself, while it compiles the program.
const MANAGED_FACTOR: f64 = 8.0;
/// Growth that has stopped for this long is withdrawn, unless it lasted for the second.
const PATIENCE_NS: u64 = 2 * SECOND_NS;
const LASTING_NS: u64 = 600 * SECOND_NS;

#[derive(Default)]
pub struct Detector {
    levels: Levels,
    /// When the process was first seen, and no site had anything yet.
    began_ns: Option<u64>,
    /// Bytes and blocks.
    live: FxHashMap<SiteId, (u64, u64)>,
    unjudged: Unjudged,
    /// By the function to blame, when each finding was raised and when it last held.
    raised: FxHashMap<Option<Name>, (u64, u64)>,
}

pub struct MemoryGrowth {
    pid: u32,
    cause: Cause,
    measure: Measure,
    /// Of the whole process.
    bytes_per_second: f64,
    length_ns: u64,
    memory: Memory,
    part: Option<Part>,
    deadline: Option<Deadline>,
    /// A collected heap is in the process too.
    is_managed: bool,
}

/// The level that has risen.
#[derive(Clone, Copy, PartialEq)]
enum Measure {
    /// Or a part of it.
    Rss,
    /// What collections leave in the heap.
    Left,
    /// The live bytes of that heap's sites.
    Kept,
}

enum Cause {
    Site(Keeper),
    /// At its worst of late, with the allocator's advice.
    Fragmentation(Memory, Name),
    /// With where they are started.
    Threads(Option<SiteId>),
    /// No sample shows it, but no other function allocates enough. With its bytes a second.
    Suspect(SiteId, f64),
    /// With whether blocks were sampled at all.
    Unknown(bool),
}

fn is_collected(catalog: &Catalog, site: SiteId) -> bool {
    catalog[catalog.runtime_of(site)].collects()
}

impl Detector {
    /// `is_explained` if another finding already tells of its growth.
    pub fn detect(
        &mut self,
        catalog: &Catalog,
        usage: &Usage,
        is_explained: bool,
    ) -> Vec<Verdict<MemoryGrowth>> {
        self.remember(catalog, usage);
        let present = self.judge(catalog, usage, is_explained).unwrap_or_default();
        let (pid, now_ns) = (usage.pid, usage.end_ns);
        for Symptom { function, .. } in &present {
            self.raised.entry(function.clone()).or_insert((now_ns, now_ns)).1 = now_ns;
        }
        let has_keeper = present.iter().any(|symptom| symptom.function.is_some());
        let over = self.raised.extract_if(|function, &mut (_, seen_ns)| {
            now_ns.saturating_sub(seen_ns) >= PATIENCE_NS || (function.is_none() && has_keeper)
        });
        let brief =
            over.filter(|(_, (from_ns, to_ns))| to_ns.saturating_sub(*from_ns) < LASTING_NS);
        let withdrawn = brief.map(|(function, _)| Verdict::Withdrawn { pid, function });
        withdrawn.chain(present.into_iter().map(Verdict::Present)).collect()
    }

    /// Whether it has named who keeps the objects of a collected heap.
    pub fn explains_heap(&self, catalog: &Catalog) -> bool {
        let collected = self.live.keys().filter(|&&site| is_collected(catalog, site));
        let mut blamed =
            collected.filter_map(|&site| suspects::blamed(catalog, catalog[site].stack));
        !self.raised.is_empty() && blamed.any(|name| self.raised.contains_key(&Some(name.clone())))
    }

    fn remember(&mut self, catalog: &Catalog, usage: &Usage) {
        self.began_ns.get_or_insert(usage.start_ns);
        for row in usage.summary.live.values() {
            match row.basis {
                Basis::Samples => self.live.insert(row.site, (row.bytes, row.blocks)),
                Basis::Unknown | Basis::Frees => self.live.remove(&row.site),
            };
        }
        self.unjudged.add(catalog, usage, &self.live);
        let Some(memory) = usage.vitals().and_then(|vitals| vitals.memory) else { return };
        let held = self.live.iter().filter(|(_, held)| held.0 > 0);
        let sites = Vec::from_iter(held.map(|(&site, held)| (site, held.0)));
        let kept = sites.iter().filter(|&&(site, _)| is_collected(catalog, site));
        let kept_bytes = kept.map(|&(_, bytes)| bytes).fold(0, u64::saturating_add);
        let left_bytes = usage.vitals().and_then(|vitals| vitals.used_bytes);
        let sites = keepers::leading_sites(catalog, sites);
        self.levels.add(Reading { at_ns: usage.end_ns, memory, left_bytes, kept_bytes, sites });
    }

    fn judge(
        &self,
        catalog: &Catalog,
        usage: &Usage,
        is_explained: bool,
    ) -> Option<Vec<Symptom<MemoryGrowth>>> {
        let process = usage.summary.processes.get(&usage.pid)?;
        let memory = process.vitals.memory?;
        let allocated = self.levels.rise(|it| it.memory.allocated_bytes, LEAST_BYTES);
        let private = self.levels.rise(|it| Some(it.memory.private_bytes()), LEAST_BYTES);
        let is_managed = process.runtimes.iter().any(|&runtime| catalog[runtime].collects());
        let factor = if is_managed { MANAGED_FACTOR } else { 1.0 };
        let symptom = |rise: Rise, function, cause, part: Option<Part>| {
            let deadline = private.and_then(|rise| {
                let level = memory.rss_bytes().saturating_sub(memory.file_bytes);
                Deadline::of(usage, LimitKind::Memory, level, rise.bytes_per_second)
            });
            let growth = MemoryGrowth {
                pid: usage.pid,
                cause,
                measure: Measure::Rss,
                bytes_per_second: rise.bytes_per_second,
                length_ns: rise.length_ns(),
                memory,
                part: part.or_else(|| Some(memory.growing_part(&rise.first().memory)?.0)),
                deadline,
                is_managed,
            };
            Symptom { began_ns: rise.first().at_ns, ..Symptom::new(usage, function, growth) }
        };

        let is_in_stacks = |rise: &Rise| {
            memory.change(Part::Stacks, &rise.first().memory)
                >= Some(LEAST_STACK_BYTES.max(rise.bytes() / 3.0))
        };
        if let Some(rise) = private.filter(is_in_stacks) {
            let cause = Cause::Threads(self.thread_starter(catalog));
            return Some(vec![symptom(rise, None, cause, Some(Part::Stacks))]);
        }

        let mut symptoms = Vec::new();
        if let Some((measure, rise, keepers)) = self.heap_keepers(catalog, private) {
            for (function, keeper) in keepers {
                let mut it =
                    symptom(rise, Some(function), Cause::Site(keeper), Some(Part::ManagedHeap));
                let (left, rate) = (rise.last().left_bytes, keeper.bytes_per_second);
                let rate = if measure == Measure::Rss { rate } else { rise.bytes_per_second };
                let of_heap =
                    left.and_then(|left| Deadline::of(usage, LimitKind::Heap, left, rate));
                let of_heap = of_heap.map(|mut deadline| {
                    deadline.is_by_live_bytes = measure == Measure::Rss;
                    deadline
                });
                it.evidence.deadline = of_heap.or(it.evidence.deadline);
                it.evidence.measure = measure;
                symptoms.push(it);
            }
        }
        let is_counted = |site| memory.allocated_bytes.is_some() && catalog.is_from_malloc(site);
        // malloc's count can lag, and then rises in steps.
        let is_in_use = |rise: &Rise| {
            memory.change(Part::InUse, &rise.first().memory) >= Some(rise.bytes() / 2.0)
        };
        for (rise, counted) in [(allocated.or(private.filter(is_in_use)), true), (private, false)] {
            let Some(rise) = rise else { continue };
            let is_chosen = |site| is_counted(site) == counted && !is_collected(catalog, site);
            for (function, keeper) in self.keepers(catalog, rise, is_chosen) {
                if rise.bytes() >= factor * LEAST_BYTES as f64 {
                    let part = counted.then_some(Part::InUse);
                    symptoms.push(symptom(rise, Some(function), Cause::Site(keeper), part));
                }
            }
        }
        if !symptoms.is_empty() || is_explained || self.raised.keys().any(Option::is_some) {
            return Some(symptoms);
        }
        let is_fragmenting = |rise: &Rise| {
            let later = &rise.readings[rise.readings.len() / 2..];
            rise.bytes() >= LEAST_HELD_BYTES
                && !is_managed
                && allocated.is_none_or(|it| it.bytes_per_second < rise.bytes_per_second / 2.0)
                && later.iter().all(|it| it.memory.is_fragmented())
                && memory.change(Part::Other, &rise.first().memory) < Some(rise.bytes() / 2.0)
        };
        if let Some(rise) = private.filter(is_fragmenting) {
            let advice = catalog.fragmentation_advice(&process.runtimes).into();
            let later = rise.readings[rise.readings.len() / 2..].iter().map(|it| it.memory);
            let cause = Cause::Fragmentation(later.max_by_key(|it| it.part(Part::Held))?, advice);
            return Some(vec![symptom(rise, None, cause, Some(Part::Held))]);
        }
        // A collected heap fills whether or not anything is kept, so RSS alone shows nothing there.
        // Python's has no size of its own, and takes only what its objects need.
        let has_no_room = memory.managed_bytes.is_none()
            && process.vitals.used_bytes.is_none()
            && self.live.keys().any(|&site| is_collected(catalog, site));
        let private = private
            .filter(|it| (!is_managed || has_no_room) && it.bytes() >= LEAST_ANONYMOUS_BYTES);
        let allocated = allocated.filter(|it| it.bytes() >= factor * LEAST_IN_USE_BYTES);
        let (rise, part) = (allocated.or(private)?, allocated.map(|_| Part::InUse));
        let suspect = allocated.and_then(|it| self.unjudged.suspect(catalog, it.bytes_per_second));
        let unknown = Cause::Unknown(!self.live.is_empty());
        let cause = suspect.map_or(unknown, |(site, rate)| Cause::Suspect(site, rate));
        Some(vec![symptom(rise, None, cause, part)])
    }
}
