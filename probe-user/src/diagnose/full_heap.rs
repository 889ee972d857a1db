//! What fills a heap that is up against its limit. Whoever makes garbage then sets off the
//! collections, but is not their cause.

use rustc_hash::FxHashMap;

use super::{MIB, suspects, usage::Usage, words};
use crate::{
    profile::{Basis, Catalog, Name, SiteId},
    show,
};

/// A function is blamed from this much, and from this share of what collections leave.
const LEAST_BYTES: u64 = MIB;
const LEAST_SHARE: f64 = 0.02;
/// The heap must have grown by this share of it. Otherwise it only replaces what was there.
const LEAST_GROWN_SHARE: f64 = 0.25;

/// The live bytes of one process's sites, and the least that a collection has left in its heap.
#[derive(Default)]
pub struct Keepers {
    live_bytes: FxHashMap<SiteId, u64>,
    least_used_bytes: Option<u64>,
}

pub struct Keeper {
    pub function: Name,
    /// The largest of that function's sites.
    pub site: SiteId,
    bytes: u64,
}

impl Keepers {
    /// Call it every second, since only changes have rows.
    pub fn remember(&mut self, catalog: &Catalog, usage: &Usage) {
        let rows = usage.summary.live.values();
        for row in rows.filter(|row| catalog[catalog.runtime_of(row.site)].collects()) {
            match row.basis == Basis::Unknown || row.bytes == 0 {
                true => self.live_bytes.remove(&row.site),
                false => self.live_bytes.insert(row.site, row.bytes),
            };
        }
        let used_bytes = usage.vitals().and_then(|vitals| vitals.used_bytes);
        self.least_used_bytes = self.least_used_bytes.into_iter().chain(used_bytes).min();
    }

    /// The function that has added the most to the heap, if that is a fair part of it.
    pub fn first(&self, catalog: &Catalog, usage: &Usage) -> Option<Keeper> {
        let mut sites = Vec::from_iter(self.live_bytes.iter().map(|(&site, &bytes)| (bytes, site)));
        sites.sort_unstable();
        let mut by_function = FxHashMap::<&Name, (u64, SiteId)>::default();
        for (bytes, site) in sites {
            let Some(function) = suspects::blamed(catalog, catalog[site].stack) else { continue };
            let sum = by_function.entry(function).or_insert((0, site));
            *sum = (sum.0.saturating_add(bytes), site);
        }
        let (function, (bytes, site)) = by_function.into_iter().max_by_key(|&(_, sum)| sum)?;
        let used_bytes = usage.vitals()?.used_bytes;
        let has_grown = used_bytes.zip(self.least_used_bytes).is_none_or(|(now, least)| {
            show::ratio(now.saturating_sub(least), bytes) >= LEAST_GROWN_SHARE
        });
        let is_much = show::ratio(bytes, used_bytes.unwrap_or(usage.rss_bytes)) >= LEAST_SHARE;
        (bytes >= LEAST_BYTES && is_much && has_grown).then(|| Keeper {
            function: function.clone(),
            site,
            bytes,
        })
    }
}

impl Keeper {
    /// `add (cart.go:9) < main fills the heap: ~80 MiB that it made during the capture is still there.`
    pub fn tell(&self, catalog: &Catalog) -> String {
        format!(
            "{} fills the heap: ~{} that it made during the capture is still there.",
            words::chain(catalog, catalog[self.site].stack),
            show::bytes(self.bytes as f64),
        )
    }
}
