//! `allocation-storm`: allocation is costly now, or a site has jumped against its own past.

use rustc_hash::FxHashMap;

use super::{
    Kind, SECOND_NS,
    episode::{Description, Evidence, Symptom},
    suspects::{self, Suspects},
    window::{Samples, Usage, Volume},
    words,
};
use crate::{
    profile::{Accuracy, Catalog, SiteId},
    show,
};

const BEGINS_AT_SHARE: f64 = 0.5;
const LASTS_AT_SHARE: f64 = 0.35;
/// Of all the processes in the storm together.
const FEWEST_BUSY_CORES: f64 = 0.25;
const LEAST_LOAD_PER_SECOND: f64 = 20_000.0;
/// Samples count the probes as the allocator, and their cost is known only to about a tenth.
const LEAST_OWN_SHARE_OF_ALLOCATOR: f64 = 0.1;
/// Without samples, a storm is this many calls for each second of the process's own CPU time.
const UNSAMPLED_CALLS_PER_CPU_SECOND: f64 = 500_000.0;

/// A JIT's inline allocation looks like the program in samples. At this many bytes of objects for
/// each second of the process's own CPU time, clearing them is much of what it does.
const OBJECT_BYTES_PER_CPU_SECOND: f64 = (1 << 30) as f64;

const JUMP_FACTOR: f64 = 10.0;
/// 250,000 small calls, or 122 MiB in large ones.
const JUMP_LOAD_PER_SECOND: f64 = 250_000.0;
const SHORTEST_PAST_NS: u64 = 5 * SECOND_NS;
/// The usual load is a mean over this many windows, and ten times as many during a jump.
const USUAL_WINDOWS: f64 = 60.0;

#[derive(Default)]
pub struct Detector {
    /// Load per second, only of sites that come near enough to a jump's to matter.
    usual: FxHashMap<SiteId, f64>,
    windows: f64,
}

pub struct AllocationStorm {
    /// Of the whole process.
    allocated: Volume,
    /// Sampled time in the allocator and the collector, and in all, without the probes.
    managing_ns: f64,
    sampled_ns: f64,
    busy_cores: f64,
    load_per_second: f64,
    is_costly: bool,
    is_torrent: bool,
    /// The leading function's load over its usual one, if it has jumped.
    jump: Option<f64>,
    suspects: Suspects,
}

impl Detector {
    pub fn detect(
        &mut self,
        catalog: &Catalog,
        usage: &Usage,
        is_known: bool,
    ) -> Option<Symptom<AllocationStorm>> {
        let jumps = self.jumps(catalog, usage, is_known);
        if usage.allocations.is_empty() || usage.is_starting_up() && !is_known {
            return None;
        }
        let Samples { allocator_ns, collector_ns, elsewhere_ns } = usage.samples;
        let managing_ns = collector_ns
            + (allocator_ns - usage.overhead_ns).max(allocator_ns * LEAST_OWN_SHARE_OF_ALLOCATOR);
        let sampled_ns = managing_ns + elsewhere_ns;
        let own_cpu_seconds = (usage.cpu_ns - usage.overhead_ns) / SECOND_NS as f64;
        let objects =
            usage.allocations.iter().filter(|(site, _)| catalog[**site].type_name.is_some());
        let is_torrent = objects.map(|(_, volume)| volume.bytes).sum::<f64>()
            > own_cpu_seconds.max(0.0)
                * OBJECT_BYTES_PER_CPU_SECOND
                * if is_known { 0.5 } else { 1.0 };
        let is_costly = if sampled_ns > 0.0 {
            managing_ns / sampled_ns >= if is_known { LASTS_AT_SHARE } else { BEGINS_AT_SHARE }
        } else {
            usage.allocated.calls >= own_cpu_seconds * UNSAMPLED_CALLS_PER_CPU_SECOND
        };
        let suspects = if !jumps.is_empty() {
            let jumped = jumps.keys().map(|site| (*site, usage.allocations[site]));
            Suspects::new(catalog, jumped, &FxHashMap::default())
        } else if is_costly || is_torrent {
            Suspects::of(catalog, usage, &FxHashMap::default())
        } else {
            return None;
        };
        let function = suspects.function();
        let is_leader =
            |site: SiteId| suspects::blamed(catalog, catalog[site].stack) == function.as_ref();
        let factors = jumps.iter().filter(|&(&site, _)| is_leader(site)).map(|(_, &factor)| factor);
        let storm = AllocationStorm {
            allocated: usage.allocated,
            managing_ns,
            sampled_ns,
            busy_cores: usage.cpu_ns / usage.length_ns(),
            load_per_second: usage.per_second(usage.allocated.load()),
            is_costly,
            is_torrent,
            jump: factors.reduce(f64::min),
            suspects,
        };
        Some(Symptom::new(usage, function, storm))
    }

    /// The sites far above their usual load, and by what factor. Also learns what is usual.
    fn jumps(
        &mut self,
        catalog: &Catalog,
        usage: &Usage,
        is_known: bool,
    ) -> FxHashMap<SiteId, f64> {
        const NEGLIGIBLE: f64 = JUMP_LOAD_PER_SECOND / 1000.0;
        let slack = if is_known { 0.5 } else { 1.0 };
        let load = |volume: &Volume| usage.per_second(volume.load());
        for (&site, _) in usage.allocations.iter().filter(|(_, sum)| load(sum) > NEGLIGIBLE) {
            self.usual.entry(site).or_default();
        }
        self.windows = (self.windows + 1.0).min(USUAL_WINDOWS);
        let mut jumps = FxHashMap::default();
        self.usual.retain(|&site, usual| {
            let now = usage.allocations.get(&site).map_or(0.0, load);
            let factor = now / usual.max(NEGLIGIBLE);
            let has_jumped = usage.age_ns() >= SHORTEST_PAST_NS
                && now >= JUMP_LOAD_PER_SECOND * slack
                && factor >= JUMP_FACTOR * slack
                && suspects::blamed(catalog, catalog[site].stack).is_some();
            if has_jumped {
                jumps.insert(site, factor);
            }
            *usual += (now - *usual) / if has_jumped { USUAL_WINDOWS * 10.0 } else { self.windows };
            now.max(*usual) > NEGLIGIBLE
        });
        jumps
    }
}

/// A nearly idle service may spend most of its little time allocating, and that is no storm.
pub fn that_matter(mut symptoms: Vec<Symptom<AllocationStorm>>) -> Vec<Symptom<AllocationStorm>> {
    let sum = |field: fn(&AllocationStorm) -> f64| -> f64 {
        symptoms.iter().map(|symptom| field(&symptom.evidence)).sum()
    };
    if sum(|storm| storm.busy_cores) < FEWEST_BUSY_CORES
        || sum(|storm| storm.load_per_second) < LEAST_LOAD_PER_SECOND
    {
        symptoms.retain(|symptom| symptom.evidence.jump.is_some());
    }
    symptoms
}

impl AllocationStorm {
    fn sampled_share(&self) -> Option<f64> {
        (self.sampled_ns > 0.0).then(|| self.managing_ns / self.sampled_ns)
    }

    fn sentence(&self, seconds: f64) -> String {
        let mark = show::mark(self.allocated.blend.accuracy());
        let rates = format!(
            "{mark}{} calls/s, {mark}{}/s",
            words::rate(self.allocated.calls / seconds),
            show::bytes(self.allocated.bytes / seconds),
        );
        match self.sampled_share() {
            Some(share) if self.is_costly => {
                format!("~{} of the CPU goes to managing memory: {rates}.", show::percent(share))
            }
            _ if self.is_costly || self.is_torrent => {
                format!("Allocation runs almost without a break: {rates}.")
            }
            _ => format!("Allocation has jumped to {rates}."),
        }
    }
}

impl Evidence for AllocationStorm {
    const KIND: Kind = Kind::AllocationStorm;
    const TITLE: &str = "Allocation storm";
    const ONE_PER_PROCESS: bool = true;

    fn merge(&mut self, other: Self) {
        self.allocated.merge(other.allocated);
        self.managing_ns += other.managing_ns;
        self.sampled_ns += other.sampled_ns;
        self.is_costly |= other.is_costly;
        self.is_torrent |= other.is_torrent;
        self.jump = self.jump.or(other.jump);
        self.suspects.merge(other.suspects);
    }

    fn describe(&self, catalog: &Catalog, seconds: f64) -> Description {
        let suspect = self.suspects.first();
        let accuracy = self.allocated.blend.accuracy();
        let cause = suspect.and_then(|suspect| {
            let weight = match self.jump {
                Some(factor) if factor >= 100.0 => "over 100 times its usual rate".into(),
                Some(factor) => format!("~{factor:.0} times its usual rate"),
                None if suspect.volume.mean_size() > 2.0 * self.allocated.mean_size() => format!(
                    "{}{} of the bytes",
                    show::share_mark(accuracy),
                    show::percent(suspect.volume.bytes / self.allocated.bytes.max(1.0)),
                ),
                None => format!(
                    "{}{} of the calls",
                    show::share_mark(accuracy),
                    show::percent(suspect.volume.calls / self.allocated.calls.max(1.0)),
                ),
            };
            let takes = suspect.takes(catalog, seconds)?;
            Some(format!("{} {takes}, {weight}.", words::chain(catalog, suspect.stack)))
        });
        let on_size = suspect.and_then(|suspect| suspect.advice_on_size(catalog));
        let advice = suspect.and_then(|suspect| suspect.advice(catalog));
        let shows_samples = self.is_costly && self.sampled_ns > 0.0;
        Description {
            // Halved: a program would do some of this work even at its best.
            severity: self.sampled_share().unwrap_or(BEGINS_AT_SHARE) / 2.0,
            stack: suspect.map(|suspect| suspect.stack),
            evidence: self.sentence(seconds),
            cause: cause.unwrap_or_else(|| words::NO_CULPRIT.into()),
            advice: words::advice_on_allocation(
                on_size,
                advice.map_or("", |advice| &advice.allocation),
            ),
            accuracy: if shows_samples { accuracy.max(Accuracy::Estimate) } else { accuracy },
        }
    }
}
