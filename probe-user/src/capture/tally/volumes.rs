//! Weighted sums of samples, by site. The same type holds a rate, and a rate times a time.

use rustc_hash::FxHashMap;

use super::{Sample, What};
use crate::profile::{Collection, SiteId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Source {
    pub site: SiteId,
    pub tid: u32,
    pub unit: Unit,
    /// From a window whose calls were too close together to time.
    pub is_dense: bool,
    /// Its bytes are in the runtime's own count. One site may have both kinds.
    pub is_counted: bool,
}

/// What a volume's `amount` is of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unit {
    RequestedBytes,
    HeapBytes,
    LookupNs,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Volume {
    pub calls: f64,
    pub amount: f64,
    /// What these calls add to the runtime's own count of bytes, if it has one.
    pub counted_bytes: f64,
}

/// A site, and the size of the objects that it makes.
pub type SizedSite = (SiteId, u64);

#[derive(Clone, Default)]
pub struct Volumes {
    pub sites: FxHashMap<Source, Volume>,
    /// Each with the number of pauses that it stands for.
    pub pauses: Vec<(Collection, f64)>,
}

impl Volume {
    pub fn add(&mut self, other: Self, factor: f64) {
        self.calls += other.calls * factor;
        self.amount += other.amount * factor;
        self.counted_bytes += other.counted_bytes * factor;
    }
}

impl Volumes {
    pub fn add(&mut self, sample: &Sample, weight: f64, is_dense: bool) {
        let volume = |calls, amount: u64, counted_bytes: u64| Volume {
            calls,
            amount: amount as f64,
            counted_bytes: counted_bytes as f64,
        };
        let (site, unit, volume) = match sample.what {
            What::Allocation { site, size, rounded, heap_bytes, .. } => {
                let unit = if rounded { Unit::HeapBytes } else { Unit::RequestedBytes };
                (site, unit, volume(1.0, size, heap_bytes.unwrap_or(0)))
            }
            What::Lookup { site, .. } => (site, Unit::LookupNs, volume(1.0, 0, 0)),
            What::Latency { site, ns } => (site, Unit::LookupNs, volume(0.0, ns, 0)),
            What::Collection(ref pause) => return self.pauses.push((*pause.clone(), weight)),
        };
        let is_counted = volume.counted_bytes > 0.0;
        let source = Source { site, tid: sample.thread.tid, unit, is_dense, is_counted };
        self.sites.entry(source).or_default().add(volume, weight * sample.batch().unwrap_or(1.0));
    }

    /// Adds `factor` times another.
    pub fn merge(&mut self, other: &Self, factor: f64) {
        self.merge_where(other, factor, |_, _| true);
        self.pauses.extend(other.pauses.iter().map(|(pause, n)| (pause.clone(), n * factor)));
    }

    /// The same for some of its sites.
    pub fn merge_where(
        &mut self,
        other: &Self,
        factor: f64,
        is_chosen: impl Fn(&Source, &Volume) -> bool,
    ) {
        for (source, volume) in other.sites.iter().filter(|(s, v)| is_chosen(s, v)) {
            self.sites.entry(*source).or_default().add(*volume, factor);
        }
    }

    /// Pools the bytes of `site` and of a loop's sites, and divides them as one turn of the loop does.
    /// What was divided so before stays as it is. So does a site whose objects were of other sizes.
    pub fn share_out(&mut self, site: SizedSite, turn: &[SizedSite]) {
        let is_pooled = |source: &Source, volume: &mut Volume| {
            let mean = (volume.amount / volume.calls).round() as u64;
            let sizes =
                || turn.iter().chain([&site]).filter(|it| it.0 == source.site).map(|it| it.1);
            sizes().any(|size| size <= mean) && sizes().any(|size| size >= mean)
        };
        let turn_bytes: u64 = turn.iter().map(|&(_, bytes)| bytes).sum();
        for (source, pooled) in Vec::from_iter(self.sites.extract_if(is_pooled)) {
            for &(site, bytes) in turn {
                let part = Volume { calls: pooled.amount / bytes as f64, ..pooled };
                let share = bytes as f64 / turn_bytes as f64;
                self.sites.entry(Source { site, ..source }).or_default().add(part, share);
            }
        }
    }

    /// Its sites' part of another process, where no thread is known.
    pub fn without_threads(&self) -> Self {
        let mut sites = FxHashMap::<Source, Volume>::default();
        for (source, volume) in &self.sites {
            sites.entry(Source { tid: 0, ..*source }).or_default().add(*volume, 1.0);
        }
        Self { sites, pauses: Vec::new() }
    }

    pub fn counted_bytes(&self) -> f64 {
        self.sites.values().map(|volume| volume.counted_bytes).sum()
    }
}

/// Makes whole numbers of fractions, without losing any over time.
#[derive(Default)]
pub struct Rounding(f64);

impl Rounding {
    pub fn round(&mut self, amount: f64) -> u64 {
        let whole = (self.0 + amount).round().max(0.0);
        self.0 = (self.0 + amount - whole).clamp(-1.0, 1.0);
        whole as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_site_that_makes_two_sizes_in_a_turn_keeps_its_share() {
        let turn = [(1, 512), (1, 128), (2, 256)].map(|(site, bytes)| (SiteId(site), bytes));
        let source = Source {
            site: SiteId(2),
            tid: 1,
            unit: Unit::HeapBytes,
            is_dense: false,
            is_counted: true,
        };
        let mut volumes = Volumes::default();
        volumes.sites.insert(source, Volume { calls: 3.5, amount: 896.0, counted_bytes: 896.0 });
        for _ in 0..3 {
            volumes.share_out(turn[2], &turn);
            assert_eq!(volumes.sites[&source].amount.round(), 256.0);
        }
    }

    #[test]
    fn sharing_out_gives_a_turns_shares_however_often_and_spares_other_sizes() {
        let mut random = fastrand::Rng::with_seed(15);
        let turn =
            [(1, 512), (2, 128), (2, 128), (3, 256)].map(|(site, bytes)| (SiteId(site), bytes));
        for _ in 0..100 {
            let (mut volumes, mut pooled) = (Volumes::default(), 0.0);
            for (site, size) in [(0, 512.0), (1, 512.0), (3, 256.0), (4, 512.0)] {
                let amount = size * f64::from(random.u32(1..1000));
                let source = Source {
                    site: SiteId(site),
                    tid: 1,
                    unit: Unit::HeapBytes,
                    is_dense: false,
                    is_counted: true,
                };
                volumes
                    .sites
                    .insert(source, Volume { calls: amount / size, amount, counted_bytes: amount });
                pooled += if site < 4 { amount } else { 0.0 };
            }
            let whole = volumes.counted_bytes();
            (0..random.u8(1..4)).for_each(|_| volumes.share_out((SiteId(0), 512), &turn));
            let of = |site| {
                volumes
                    .sites
                    .iter()
                    .find(|it| it.0.site.0 == site)
                    .map(|it| (it.1.amount, it.1.calls))
            };
            let turns = pooled / 1024.0;
            let expected = [
                None,
                Some((512.0 * turns, turns)),
                Some((256.0 * turns, 2.0 * turns)),
                Some((256.0 * turns, turns)),
            ];
            assert_eq!(([0, 1, 2, 3].map(of), volumes.counted_bytes()), (expected, whole));
        }
    }
}
