//! `allocation-storm`: allocation is costly now, or a site has jumped against its own past.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::{
    Kind, SECOND_NS, copying,
    episode::{Description, Evidence, Symptom},
    long_pause,
    suspects::{self, Suspects},
    usage::{Usage, Volume},
    words,
};
use crate::{
    profile::{Accuracy, Catalog, Name, Probe, SiteId},
    show,
};

const BEGINS_AT_SHARE: f64 = 0.5;
const LASTS_AT_SHARE: f64 = 0.35;
/// Less will do in a busy process where one function makes most of the requests, since there is then
/// one place to mend. A second's samples are too few to tell such a share.
const DOMINATED_BEGINS_AT_SHARE: f64 = 0.3;
const DOMINATED_LASTS_AT_SHARE: f64 = 0.2;
const DOMINATED_SECONDS: usize = 4;
const DOMINATED_BUSY_CORES: f64 = 0.75;
const DOMINANT_SHARE_OF_LOAD: f64 = 2.0 / 3.0;
/// In a second, for the collector's time to count.
const FEWEST_COLLECTIONS: u64 = 2;
/// All the processes in the storm together must reach these two.
const FEWEST_BUSY_CORES: f64 = 0.25;
const LEAST_LOAD_PER_SECOND: f64 = 20_000.0;
/// Samples count the probes as the allocator, and their cost is known only to about a tenth.
const LEAST_OWN_SHARE_OF_ALLOCATOR: f64 = 0.1;
/// Following frees costs so much more than a call that past this, samples show only the probes.
const MOST_OVERHEAD_WITH_FREES: f64 = 0.2;
/// Without samples, a storm is this many calls for each second of the process's own CPU time.
const UNSAMPLED_CALLS_PER_CPU_SECOND: f64 = 500_000.0;

/// A JIT's inline allocation looks like the program in samples. At this many bytes of objects for
/// each second of the process's own CPU time, clearing them is much of what it does.
const OBJECT_BYTES_PER_CPU_SECOND: f64 = (1 << 30) as f64;

const JUMP_FACTOR: f64 = 10.0;
/// 250,000 small calls, or 122 MiB in large ones.
const JUMP_LOAD_PER_SECOND: f64 = 250_000.0;
const SHORTEST_PAST_NS: u64 = 5 * SECOND_NS;
/// The usual load is a mean over this many seconds, and ten times as many during a jump.
const USUAL_SECONDS: f64 = 60.0;

#[derive(Default)]
pub struct Detector {
    /// Load per second, only of sites that come near enough to a jump's to matter.
    usual: FxHashMap<SiteId, f64>,
    usual_in_all: f64,
    seconds: f64,
    dominated: Dominated,
    copier: copying::Copier,
    /// In the last second the collector worked for long outside any pause that had ended.
    is_unpaused: bool,
}

/// The last seconds in a row in which one function made most of a busy process's requests.
#[derive(Default)]
struct Dominated {
    function: Option<Name>,
    /// Sampled time in the allocator and the collector, and in all.
    times_ns: VecDeque<[f64; 2]>,
}

impl Dominated {
    /// Adds a second, and gives the share of managing memory once there are enough.
    fn add(&mut self, function: Option<Name>, times_ns: [f64; 2]) -> Option<f64> {
        if function.is_none() || function != self.function {
            *self = Self { function, ..Self::default() };
        }
        self.times_ns.push_back(times_ns);
        if self.times_ns.len() > DOMINATED_SECONDS {
            self.times_ns.pop_front();
        }
        let sum = |index: usize| self.times_ns.iter().map(|it| it[index]).sum::<f64>();
        (self.times_ns.len() == DOMINATED_SECONDS).then(|| sum(0) / sum(1).max(1.0))
    }
}

pub struct AllocationStorm {
    /// The time that its figures are of, without the seconds that had no symptom, and when that ends.
    stormy_ns: u64,
    end_ns: u64,
    /// Of the whole process.
    allocated: Volume,
    /// Sampled time in the allocator and the collector, and in all, without the probes.
    managing_ns: f64,
    sampled_ns: f64,
    /// What was taken out of both for the probes.
    probes_ns: f64,
    /// Sampled time in which the leading function copies into its new buffers.
    copying_ns: f64,
    busy_cores: f64,
    load_per_second: f64,
    is_costly: bool,
    /// Objects are made so fast that clearing them is much of the work.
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
        let mut allocations = FxHashMap::default();
        allocations.reserve(usage.summary.sites.len());
        allocations.extend(usage.allocations(catalog));
        let mut requests = allocations.clone();
        requests.retain(|&site, _| &*catalog[catalog[site].probe].function != Probe::EVERY_OBJECT);
        let jumps = self.jumps(catalog, usage, &requests, is_known);
        let lone_cycle_ns = self.lone_cycle_ns(usage) * f64::from(!is_known);
        if allocations.is_empty() || usage.is_starting_up(catalog) && !is_known {
            return None;
        }
        let allocated = usage.allocated(catalog);
        let [allocator_ns, collector_ns, elsewhere_ns] = usage.sampled_ns();
        let collector_ns = collector_ns - lone_cycle_ns;
        let managing_ns = collector_ns
            + (allocator_ns - usage.overhead_ns).max(allocator_ns * LEAST_OWN_SHARE_OF_ALLOCATOR);
        let sampled_ns = managing_ns + elsewhere_ns;
        let own_cpu_seconds = (usage.cpu_ns - usage.overhead_ns) / SECOND_NS as f64;
        let objects = allocations.iter().filter(|(site, _)| catalog[**site].type_name.is_some());
        let is_torrent = objects.map(|(_, volume)| volume.bytes).sum::<f64>()
            > own_cpu_seconds.max(0.0)
                * OBJECT_BYTES_PER_CPU_SECOND
                * if is_known { 0.5 } else { 1.0 };
        let is_distorted = usage.summary.sites.values().any(|total| total.is_followed)
            && 1.0 - usage.own_share() > MOST_OVERHEAD_WITH_FREES;
        let leaders = Suspects::of(catalog, usage, &FxHashMap::default());
        let dominant = leaders.first().filter(|leader| {
            leader.volume.load() >= DOMINANT_SHARE_OF_LOAD * allocated.load()
                && usage.cpu_ns - lone_cycle_ns >= DOMINATED_BUSY_CORES * usage.length_ns()
        });
        let dominated_share =
            self.dominated.add(dominant.map(|it| it.function.clone()), [managing_ns, sampled_ns]);
        let copying_ns = leaders.first().map_or(0.0, |it| self.copier.time_ns(catalog, usage, it));
        let is_costly = if is_distorted {
            false
        } else if sampled_ns > 0.0 {
            let (bar, dominated_bar) = match is_known {
                true => (LASTS_AT_SHARE, DOMINATED_LASTS_AT_SHARE),
                false => (BEGINS_AT_SHARE, DOMINATED_BEGINS_AT_SHARE),
            };
            (managing_ns + copying_ns) / sampled_ns >= bar || dominated_share >= Some(dominated_bar)
        } else {
            let calls: f64 = requests.values().map(|volume| volume.calls).sum();
            calls >= own_cpu_seconds * UNSAMPLED_CALLS_PER_CPU_SECOND
        };
        let suspects = if !jumps.is_empty() {
            let jumped = jumps.keys().map(|site| (*site, allocations[site]));
            Suspects::new(catalog, jumped, &FxHashMap::default())
        } else if is_costly || is_torrent {
            leaders
        } else {
            return None;
        };
        let function = suspects.function();
        let is_leader =
            |site: SiteId| suspects::blamed(catalog, catalog[site].stack) == function.as_ref();
        let factors = jumps.iter().filter(|&(&site, _)| is_leader(site)).map(|(_, &factor)| factor);
        let storm = AllocationStorm {
            stormy_ns: usage.end_ns.saturating_sub(usage.start_ns),
            end_ns: usage.end_ns,
            allocated,
            managing_ns,
            sampled_ns,
            probes_ns: allocator_ns + collector_ns - managing_ns,
            copying_ns,
            busy_cores: (usage.cpu_ns - lone_cycle_ns) / usage.length_ns(),
            load_per_second: usage.per_second(allocated.load()),
            is_costly,
            is_torrent,
            jump: factors.reduce(f64::min),
            suspects,
        };
        Some(Symptom::new(usage, function, storm))
    }

    /// The collector's time that is no pattern: one cycle over a large heap keeps even a quiet
    /// service's collector busy for a second.
    fn lone_cycle_ns(&mut self, usage: &Usage) -> f64 {
        let (gc, [_, collector_ns, _]) = (usage.summary.gc(), usage.sampled_ns());
        // A long pause that has not ended yet looks like a concurrent collector, but not for long.
        let unpaused_ns = collector_ns - gc.pause_ns as f64;
        let is_unpaused = unpaused_ns >= long_pause::LONG_NS as f64 / 2.0;
        let was_unpaused = std::mem::replace(&mut self.is_unpaused, is_unpaused);
        let unended_ns = if is_unpaused && !was_unpaused { unpaused_ns } else { 0.0 };
        match gc.longest_pause_ns {
            _ if gc.collections < FEWEST_COLLECTIONS => collector_ns,
            longest_ns @ long_pause::LONG_NS.. => collector_ns.min(longest_ns as f64 + unended_ns),
            _ => unended_ns,
        }
    }

    /// The sites far above their usual load, and by what factor. Also learns what is usual.
    fn jumps(
        &mut self,
        catalog: &Catalog,
        usage: &Usage,
        allocations: &FxHashMap<SiteId, Volume>,
        is_known: bool,
    ) -> FxHashMap<SiteId, f64> {
        const NEGLIGIBLE: f64 = JUMP_LOAD_PER_SECOND / 1000.0;
        let slack = if is_known { 0.5 } else { 1.0 };
        let load = |volume: &Volume| usage.per_second(volume.load());
        for (&site, _) in allocations.iter().filter(|(_, sum)| load(sum) > NEGLIGIBLE) {
            self.usual.entry(site).or_default();
        }
        self.seconds = (self.seconds + 1.0).min(USUAL_SECONDS);
        let memory_s = |has_jumped| if has_jumped { USUAL_SECONDS * 10.0 } else { self.seconds };
        let in_all: f64 = allocations.values().map(load).sum();
        let (mut jumps, rise_in_all) = (FxHashMap::default(), in_all - self.usual_in_all);
        self.usual.retain(|&site, usual| {
            let now = allocations.get(&site).map_or(0.0, load);
            let factor = now / usual.max(NEGLIGIBLE);
            let has_jumped = usage.age_ns() >= SHORTEST_PAST_NS
                && now >= JUMP_LOAD_PER_SECOND * slack
                && factor >= JUMP_FACTOR * slack
                // Otherwise the load has only moved here, as when a JIT inlines its function.
                && rise_in_all >= slack * (now - *usual) / 2.0
                && suspects::blamed(catalog, catalog[site].stack).is_some();
            if has_jumped {
                jumps.insert(site, factor);
            }
            *usual += (now - *usual) / memory_s(has_jumped);
            now.max(*usual) > NEGLIGIBLE
        });
        self.usual_in_all += rise_in_all / memory_s(!jumps.is_empty());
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

    fn is_copying(&self) -> bool {
        self.is_costly && self.copying_ns > self.managing_ns
    }

    fn sentence(&self, seconds: f64) -> String {
        let mark = show::mark(self.allocated.blend.accuracy());
        let rates = format!(
            "{mark}{} calls/s, {mark}{}/s",
            words::rate(self.allocated.calls / seconds),
            show::bytes(self.allocated.bytes / seconds),
        );
        match self.sampled_share() {
            _ if self.is_copying() => {
                let share = show::percent(self.copying_ns / (self.sampled_ns + self.probes_ns));
                format!("~{share} of the CPU goes to copying into new buffers: {rates}.")
            }
            Some(share) if self.is_costly => {
                // As the table of CPU time has it.
                let measured =
                    (self.managing_ns + self.probes_ns) / (self.sampled_ns + self.probes_ns);
                let untraced = words::without_probes(measured, share);
                let measured = show::percent(measured);
                format!("~{measured} of the CPU goes to managing memory{untraced}: {rates}.")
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
        self.stormy_ns += other.stormy_ns.min(other.end_ns.saturating_sub(self.end_ns));
        self.end_ns = self.end_ns.max(other.end_ns);
        self.allocated.merge(other.allocated);
        self.managing_ns += other.managing_ns;
        self.sampled_ns += other.sampled_ns;
        self.probes_ns += other.probes_ns;
        self.copying_ns += other.copying_ns;
        self.is_costly |= other.is_costly;
        self.is_torrent |= other.is_torrent;
        self.jump = self.jump.or(other.jump);
        self.suspects.merge(other.suspects);
    }

    fn describe(&self, catalog: &Catalog, _: f64) -> Description {
        let seconds = self.stormy_ns.max(1) as f64 / SECOND_NS as f64;
        let suspect = self.suspects.first();
        let accuracy = self.allocated.blend.accuracy();
        let cause = suspect.and_then(|suspect| {
            let weight = match self.jump {
                Some(factor) if factor >= 100.0 => "over 100 times its usual rate".into(),
                Some(factor) => format!("~{factor:.0} times its usual rate"),
                None if suspect.typical().mean_size() > 2.0 * self.allocated.mean_size() => {
                    format!(
                        "{}{} of the bytes",
                        show::share_mark(accuracy),
                        show::percent(suspect.volume.bytes / self.allocated.bytes.max(1.0)),
                    )
                }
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
        let specific = suspect.and_then(|it| it.advice(catalog)).map_or("", |it| &it.allocation);
        let shows_samples = self.is_costly && self.sampled_ns > 0.0;
        Description {
            // Halved: a program would do some of this work even at its best.
            severity: self.sampled_share().unwrap_or(BEGINS_AT_SHARE) / 2.0,
            stack: suspect.map(|suspect| suspect.stack),
            evidence: self.sentence(seconds),
            cause: cause.unwrap_or_else(|| words::NO_CULPRIT.into()),
            advice: match self.is_copying() {
                true => copying::ADVICE.into(),
                false => words::advice_on_allocation(on_size, specific),
            },
            accuracy: if shows_samples { Accuracy::Estimate } else { accuracy },
        }
    }
}
