//! The functions whose live bytes account for a rise in a process's memory.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::{Detector, LEAST_BYTES, Measure};
use crate::{
    diagnose::{
        SECOND_NS,
        levels::{Reading, Rise},
        suspects,
    },
    profile::{Catalog, Name, SiteId},
};

/// A reading has the levels of this many sites, and of this many sums of the others.
const MOST_SITES: usize = 24;
const MOST_SUMS: usize = 8;
/// The C library allocates a table of thread-local storage there, which lasts as long as the stack.
const THREAD_START: &str = "pthread_create";
/// A site's growth, as a share of the process's. One far over that is replacing older blocks.
const SITE_SHARES: std::ops::Range<f64> = 0.1..2.5;
/// A site that has slowed to this share of its mean rate is a cache that fills.
const SLOWEST_SHARE: f64 = 0.4;
/// A collected heap must itself have gained this share of what its sites seem to keep.
const LEAST_GAINED_SHARE: f64 = 0.25;
/// The same where only the RSS tells, which also creeps up for other reasons.
const LEAST_RESIDENT_SHARE: f64 = 0.6;

/// The sites of one function.
#[derive(Clone, Copy)]
pub struct Keeper {
    /// The one that grows fastest.
    pub site: SiteId,
    pub bytes_per_second: f64,
    pub held: (u64, u64),
    /// Its sites make several types. Samples tell the function far better than which of those stays.
    pub is_mixed: bool,
}

/// By function.
type Keepers = Vec<(Name, Keeper)>;

/// The sites that hold the most. Of the others, each function's are summed under the earliest of them,
/// since a leak may be spread thinly over many stacks.
pub fn leading_sites(catalog: &Catalog, mut sites: Vec<(SiteId, u64)>) -> Vec<(SiteId, u64)> {
    let largest_first = |&(site, bytes): &(SiteId, u64)| (Reverse(bytes), site);
    sites.sort_unstable_by_key(largest_first);
    let mut sums = FxHashMap::default();
    for (site, bytes) in sites.split_off(sites.len().min(MOST_SITES)) {
        let function = suspects::blamed(catalog, catalog[site].stack);
        let key = (function, catalog.runtime_of(site), catalog.is_from_malloc(site));
        let (earliest, sum): &mut (SiteId, u64) = sums.entry(key).or_insert((site, 0));
        (*earliest, *sum) = (site.min(*earliest), sum.saturating_add(bytes));
    }
    let mut sums = Vec::from_iter(sums.into_values());
    sums.sort_unstable_by_key(largest_first);
    sites.extend(sums.into_iter().take(MOST_SUMS));
    sites.shrink_to_fit();
    sites
}

impl Detector {
    /// The site that has started the most threads whose stacks are still there.
    pub(super) fn thread_starter(&self, catalog: &Catalog) -> Option<SiteId> {
        let starts_threads = |site: SiteId| {
            catalog.frames_of(catalog[site].stack).any(|it| it.function.contains(THREAD_START))
        };
        let starters = self.live.iter().filter(|&(&site, held)| held.1 > 0 && starts_threads(site));
        starters.max_by_key(|&(&site, held)| (held.1, site)).map(|(&site, _)| site)
    }

    /// Who keeps the objects of a collected heap, by the first measure of it that they keep pace with.
    ///
    /// Its RSS may have been reached long before, or grow in steps that are far apart.
    pub(super) fn heap_keepers<'a>(
        &'a self,
        catalog: &Catalog,
        private: Option<Rise<'a>>,
    ) -> Option<(Measure, Rise<'a>, Keepers)> {
        let measures = [Measure::Rss, Measure::Left, Measure::Kept];
        measures.into_iter().find_map(|measure| {
            let rise = match measure {
                Measure::Rss => private,
                Measure::Left => self.levels.rise(|it| it.left_bytes, LEAST_BYTES),
                Measure::Kept => self.levels.rise(|it| Some(it.kept_bytes), LEAST_BYTES),
            }?;
            let keepers = self.keepers(catalog, rise, |site| super::is_collected(catalog, site));
            let rate: f64 = keepers.iter().map(|(_, keeper)| keeper.bytes_per_second).sum();
            let kept = rate * rise.length_ns() as f64 / SECOND_NS as f64;
            let kept_by_all = rise.gain(|it| Some(it.kept_bytes), 0).unwrap_or(0.0).max(kept);
            // Entries that replace older ones are kept too, but the heap gains nothing by them.
            let has_gained = match rise.gain(|it| it.left_bytes, 0) {
                Some(gain) => gain >= LEAST_GAINED_SHARE * kept,
                None if measure == Measure::Kept => {
                    let of_late = rise.gain(|it| it.memory.managed_bytes, rise.readings.len() / 3);
                    of_late >= Some(LEAST_GAINED_SHARE * kept_by_all)
                }
                None => rise.bytes() >= LEAST_RESIDENT_SHARE * kept_by_all,
            };
            (has_gained && !keepers.is_empty()).then_some((measure, rise, keepers))
        })
    }

    /// The functions whose live bytes rose along with the process's, the fastest first.
    pub(super) fn keepers(
        &self,
        catalog: &Catalog,
        rise: Rise,
        is_chosen: impl Fn(SiteId) -> bool,
    ) -> Keepers {
        let rates = rise.last().sites.iter().filter(|&&(site, _)| is_chosen(site));
        let rates = rates.filter_map(|&(site, _)| {
            let (mean, of_late) = site_rates(rise, site, self.began_ns?)?;
            let function = suspects::blamed(catalog, catalog[site].stack).cloned();
            // Single levels are noisy, so one that has been named is given more room.
            let room = if self.raised.contains_key(&function) { 0.5 } else { 1.0 };
            (mean > 0.0 && of_late >= room * SLOWEST_SHARE * mean).then_some((site, mean))
        });
        let mut rates = Vec::from_iter(rates);
        rates.retain(|&(_, rate)| rate < SITE_SHARES.end * rise.bytes_per_second);
        rates.sort_by(|a, b| b.1.total_cmp(&a.1));
        let mut keepers = indexmap::IndexMap::<Name, Keeper>::new();
        for (site, rate) in rates {
            let Some(function) = suspects::blamed(catalog, catalog[site].stack) else { continue };
            let none = Keeper { site, bytes_per_second: 0.0, held: (0, 0), is_mixed: false };
            let keeper = keepers.entry(function.clone()).or_insert(none);
            keeper.bytes_per_second += rate;
            keeper.is_mixed |= catalog[site].type_name != catalog[keeper.site].type_name;
        }
        for (&site, &(bytes, blocks)) in self.live.iter().filter(|(site, _)| is_chosen(**site)) {
            let function = suspects::blamed(catalog, catalog[site].stack);
            if let Some(Keeper { held, .. }) = function.and_then(|it| keepers.get_mut(it)) {
                *held = (held.0.saturating_add(bytes), held.1.saturating_add(blocks));
            }
        }
        keepers.retain(|_, it| it.bytes_per_second >= SITE_SHARES.start * rise.bytes_per_second);
        keepers.into_iter().collect()
    }
}

/// How fast its live bytes rose over the whole time, and over the later half.
fn site_rates(rise: Rise, site: SiteId, began_ns: u64) -> Option<(f64, f64)> {
    let level = |it: &Reading| Some((it.at_ns, it.sites.iter().find(|it| it.0 == site)?.1));
    let is_whole = rise.first().at_ns.saturating_sub(began_ns) <= rise.length_ns() / 3;
    let start = is_whole.then_some((began_ns, 0));
    let levels = Vec::from_iter(start.into_iter().chain(rise.readings.iter().filter_map(level)));
    let &(last_ns, last) = levels.last().filter(|_| levels.len() >= 3)?;
    let rate_since = |(at_ns, bytes): (u64, u64)| {
        (last as f64 - bytes as f64) * SECOND_NS as f64
            / last_ns.saturating_sub(at_ns).max(1) as f64
    };
    let middle_ns = levels[0].0.midpoint(last_ns);
    let middle = levels[levels.partition_point(|it| it.0 < middle_ns).clamp(1, levels.len() - 2)];
    Some((rate_since(levels[0]), rate_since(middle)))
}
