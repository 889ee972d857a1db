//! Calls that come too close together for a window to time are counted by the CPU time they take.

use rustc_hash::FxHashSet;

use super::{
    Rows,
    volumes::{Source, Unit, Volumes},
};
use crate::{capture::warden::IDLE_SHARE, profile::SiteId};

/// How many times as long as the fast path a slow path usually takes.
const SLOW_PATH_FACTOR: f64 = 8.0;
/// A free that takes over so many fast paths is on a slow path, and its time tells no more.
const SLOWEST_FAST_FREE: f64 = 3.0;
/// How many times as long all takes in a process that has just woken, and finds the caches cold.
const COLD_SLOWDOWN: f64 = 2.0;
/// So many samples beyond the windows' estimate may be chance, and are held back. Each stands for
/// about a million calls.
const SAMPLES_OF_NOISE: f64 = 2.0;
/// So many are not, and none is held back.
const CONVINCING_SAMPLES: f64 = 6.0;
/// As many as this that did not come make up for later ones, or chance would only ever add.
const SAMPLES_OWED: f64 = 4.0;

/// A CPU sample in an allocator, in user mode.
pub struct AllocatorSample {
    pub at_ns: u64,
    pub path: AllocatorPath,
    /// p/c: how many fast paths take as long as one sample stands for.
    pub fast_paths: f64,
}

#[derive(Clone, Copy)]
pub enum AllocatorPath {
    /// An allocation function's own code.
    Fast(SiteId),
    /// Something that it called.
    Slow(SiteId),
    Free,
}

/// For all the processes of one program, since each alone may have too few samples.
#[derive(Default)]
pub struct DenseCalls {
    samples: Vec<AllocatorSample>,
    /// From the tick before, at sites that its windows did not see: a burst that began at its end.
    unclaimed: Vec<AllocatorSample>,
    /// What windows have given each process in this tick, and in the one before.
    estimates: Vec<(u32, Volumes)>,
    earlier: Vec<(u32, Volumes)>,
    held_back_calls: f64,
    calls_per_sample: f64,
}

impl DenseCalls {
    pub fn add_samples(&mut self, samples: Vec<AllocatorSample>, busy_share: f64) {
        let slowdown = if busy_share < IDLE_SHARE { COLD_SLOWDOWN } else { 1.0 };
        let slowed =
            |it: AllocatorSample| AllocatorSample { fast_paths: it.fast_paths / slowdown, ..it };
        self.samples.extend(samples.into_iter().map(slowed));
    }

    pub fn add(&mut self, pid: u32, estimate: Volumes) {
        self.estimates.push((pid, estimate));
    }

    /// Ends a tick, and books what the samples show beyond the windows' own estimate. Says whether
    /// any calls were dense.
    pub fn cut(&mut self, rows: &mut Rows) -> bool {
        let (mut samples, now) =
            (std::mem::take(&mut self.samples), std::mem::take(&mut self.estimates));
        let is_dense = |source: &Source| source.is_dense && source.unit != Unit::LookupNs;
        let calls = |estimates: &[(u32, Volumes)], is_chosen: &dyn Fn(&Source) -> bool| -> f64 {
            let volumes = estimates.iter().flat_map(|(_, estimate)| &estimate.sites);
            volumes.filter(|(source, _)| is_chosen(source)).map(|(_, volume)| volume.calls).sum()
        };
        let has_dense = calls(&now, &is_dense) > 0.0;
        // A burst that ended early in this tick was last seen in the one before.
        let shares = if has_dense { &now } else { &self.earlier };
        let sources = shares.iter().flat_map(|(_, estimate)| estimate.sites.keys());
        let sites = FxHashSet::from_iter(sources.filter(|it| is_dense(it)).map(|it| it.site));
        let is_of_dense_site = |source: &Source| sites.contains(&source.site);
        let seen = now.iter().flat_map(|(_, estimate)| estimate.sites.keys());
        let seen = FxHashSet::from_iter(seen.map(|it| it.site).chain(sites.iter().copied()));
        let is_unclaimed = |sample: &mut AllocatorSample| match sample.path {
            AllocatorPath::Fast(site) | AllocatorPath::Slow(site) => !seen.contains(&site),
            AllocatorPath::Free => false,
        };
        let unclaimed = samples.extract_if(.., is_unclaimed).collect();
        samples.extend(std::mem::replace(&mut self.unclaimed, unclaimed));
        let shown = calls_shown(&samples, &sites);
        let excess = self.held_back_calls + shown - calls(&now, &is_of_dense_site);
        self.calls_per_sample = samples.last().map_or(self.calls_per_sample, |it| it.fast_paths);
        self.held_back_calls = match excess < CONVINCING_SAMPLES * self.calls_per_sample {
            true => (excess.max(-SAMPLES_OWED * self.calls_per_sample))
                .min(SAMPLES_OF_NOISE * self.calls_per_sample),
            false => 0.0,
        };
        let factor = (excess - self.held_back_calls) / calls(shares, &is_dense).max(1.0);
        for (pid, estimate) in shares.iter().filter(|_| factor > 0.0) {
            let mut more = Volumes::default();
            more.merge_where(estimate, factor, |source, _| is_dense(source));
            rows.add_estimate(*pid, &more);
        }
        self.earlier = now;
        has_dense
    }
}

/// k·p/c, for the calls of these sites.
fn calls_shown(samples: &[AllocatorSample], sites: &FxHashSet<SiteId>) -> f64 {
    let [mut fast, mut slow, mut free] = [0.0_f64; 3];
    for sample in samples {
        match sample.path {
            AllocatorPath::Fast(site) if sites.contains(&site) => fast += sample.fast_paths,
            AllocatorPath::Slow(site) if sites.contains(&site) => slow += sample.fast_paths,
            AllocatorPath::Free => free += sample.fast_paths,
            AllocatorPath::Fast(_) | AllocatorPath::Slow(_) => {}
        }
    }
    // A processor overlaps a call with the free beside it, and may give the time of both to the free.
    let with_frees = (fast + free.clamp(fast, SLOWEST_FAST_FREE * fast)) / 2.0;
    // Each call runs the function's own code once, but that may be no more than a jump.
    with_frees.max(slow / SLOW_PATH_FACTOR)
}
