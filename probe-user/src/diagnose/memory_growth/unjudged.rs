//! Who allocates the blocks of which samples tell nothing. A library call that builds a large object
//! spreads it over hundreds of stacks, and none of them gets samples enough.

use rustc_hash::FxHashMap;

use crate::{
    diagnose::{suspects, usage::Usage},
    profile::{Catalog, SiteId},
};

/// The weight of the latest second in a rate.
const LATEST_WEIGHT: f64 = 1.0 / 8.0;
/// In bytes a second.
const LEAST_RATE: f64 = 16.0;
/// A suspect's rate, as a multiple of the growth. Bursts read low, and one far over it makes garbage.
const LIKELY_RATES: std::ops::Range<f64> = 0.125..16.0;
/// All others together take less than this share of both the suspect's rate and the growth.
const MOST_OTHERS_SHARE: f64 = 0.125;

/// Of late, the bytes a second that each site without live bytes has had from malloc.
#[derive(Default)]
pub struct Unjudged(FxHashMap<SiteId, f64>);

impl Unjudged {
    pub fn add(&mut self, catalog: &Catalog, usage: &Usage, live: &FxHashMap<SiteId, (u64, u64)>) {
        // No block is sampled in a process that does not grow.
        if live.is_empty() {
            return self.0.clear();
        }
        self.0.values_mut().for_each(|rate| *rate *= 1.0 - LATEST_WEIGHT);
        for (site, volume) in usage.allocations(catalog) {
            *self.0.entry(site).or_default() += LATEST_WEIGHT * usage.per_second(volume.bytes);
        }
        self.0.retain(|site, rate| {
            *rate >= LEAST_RATE && !live.contains_key(site) && catalog.is_from_malloc(*site)
        });
    }

    /// The one function that is left to account for the growth: its leading site, and its rate.
    pub fn suspect(&self, catalog: &Catalog, grown_per_second: f64) -> Option<(SiteId, f64)> {
        let function = |site: SiteId| suspects::blamed(catalog, catalog[site].stack);
        let (&leading, _) = self.0.iter().max_by(|a, b| a.1.total_cmp(b.1))?;
        let name = function(leading)?;
        let own = self.0.iter().filter(|&(&site, _)| function(site) == Some(name));
        let rate: f64 = own.map(|(_, rate)| rate).sum();
        let others = self.0.values().sum::<f64>() - rate;
        (LIKELY_RATES.contains(&(rate / grown_per_second))
            && others < MOST_OTHERS_SHARE * rate.min(grown_per_second))
        .then_some((leading, rate))
    }
}
