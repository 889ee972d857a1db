//! Live bytes by site under a budget: what the site allocated, times the share of its sampled
//! blocks that is still there. docs/memory.md says how a block is judged.

mod blocks;
mod bounds;
mod cohorts;
mod fingerprint;
mod objects;
mod shares;
mod site;
#[cfg(test)]
mod tests;
mod young;

use std::{collections::VecDeque, ops::Range};

use rustc_hash::{FxHashMap, FxHashSet};

use self::{
    blocks::{Followed, FollowedBlocks},
    cohorts::{Amount, Standing},
    objects::Newborn,
    site::Site,
};
pub use self::{
    blocks::{Look, Pool, SampledBlock},
    bounds::Usage,
    fingerprint::Fingerprint,
    young::{Fate, Young},
};
use crate::profile::{Accuracy, Allocations, Basis, Live, SiteId};

/// Blocks from the last part of a window are left out: their frees would come just after it.
const TAIL_DIVISOR: u64 = 5;
const LONGEST_TAIL_NS: u64 = 1_000_000;
/// For when no window's report comes.
const MAX_PENDING: usize = 1 << 14;
/// Garbage is swept after one collection, and its place is taken by the next.
const COLLECTIONS_TO_TELL: u64 = 2;

pub struct Survivors {
    blocks: FollowedBlocks,
    sites: FxHashMap<SiteId, Site>,
    /// Samples that may yet be left out, each with whether a window saw it.
    pending: Vec<(SampledBlock, bool)>,
    /// In the open window: its first sample's time, and the addresses of older blocks that were freed.
    window_began_ns: Option<u64>,
    vacated: FxHashSet<u64>,
    /// By pool: since when every free has been seen.
    watched_since_ns: [Option<u64>; Pool::ALL.len()],
    /// When the last two looks began, the latest first.
    looked_ns: [u64; 2],
    /// The collector's latest counts, each with the last look that found it.
    collections: VecDeque<(u64, u64)>,
    newborns: FxHashMap<u64, Newborn>,
    /// By the size of their blocks, the pools' shares of the growth.
    class_shares: Option<FxHashMap<u64, f64>>,
    random: fastrand::Rng,
}

/// A site whose live bytes have changed.
pub struct Change {
    pub live: Live,
    /// Calls and bytes that it must have allocated beyond its estimate, to hold that much.
    pub uncounted: (u64, u64),
}

impl Default for Survivors {
    fn default() -> Self {
        let (blocks, sites, pending, watched_since_ns, looked_ns, collections) = Default::default();
        let random = fastrand::Rng::with_seed(0);
        Self {
            blocks,
            sites,
            pending,
            watched_since_ns,
            looked_ns,
            collections,
            window_began_ns: None,
            vacated: FxHashSet::default(),
            newborns: FxHashMap::default(),
            class_shares: None,
            random,
        }
    }
}

impl Survivors {
    pub fn sample(&mut self, block: SampledBlock, in_window: bool) {
        self.freed(block.address..block.address.saturating_add(1));
        if self.pending.len() < MAX_PENDING {
            self.pending.push((block, in_window));
            self.window_began_ns = self.window_began_ns.or(in_window.then_some(block.born_ns));
            let is_replacement = !block.is_resized && self.vacated.contains(&block.address);
            self.blocks.insert(block, in_window && is_replacement);
        }
    }

    /// Settles the pending samples of windows, or else those of armed probes.
    fn admit(&mut self, of_windows: bool, is_fair: impl Fn(u64) -> bool) {
        for (block, _) in Vec::from_iter(self.pending.extract_if(.., |it| it.1 == of_windows)) {
            match is_fair(block.born_ns) {
                true => self.count(&block),
                false => self.blocks.forget(&block),
            }
        }
    }

    /// The burst that got a probe disarmed would outweigh many windows, and its frees were not seen.
    pub fn disarmed(&mut self, at_ns: u64) {
        self.admit(false, |born_ns| born_ns + super::DISARMING_BURST_NS < at_ns);
    }

    fn count(&mut self, block: &SampledBlock) {
        let site = self.sites.entry(block.site).or_default();
        site.pool = block.pool;
        site.resizes |= block.is_resized;
        site.sampled_bytes.0 += block.size as f64;
        site.sampled_bytes.1 += block.heap_bytes() as f64;
        site.cohorts.add_sample(block.born_ns, block.size);
    }

    /// All of the window's probes were in during `span`.
    pub fn close_window(&mut self, span: Range<u64>) {
        let tail_ns = (span.end.saturating_sub(span.start) / TAIL_DIVISOR).min(LONGEST_TAIL_NS);
        (self.window_began_ns, self.vacated) = Default::default();
        self.admit(true, |born_ns| (span.start..span.end - tail_ns).contains(&born_ns));
    }

    /// A block that then takes the address of one from before the window adds nothing to the heap.
    pub fn freed_block(&mut self, address: u64, in_window: bool) {
        let born_ns = self.blocks.get(address).map(|it| it.block.born_ns);
        let is_new = born_ns.zip(self.window_began_ns).is_some_and(|(born, began)| born >= began);
        if in_window && !is_new && self.vacated.len() < MAX_PENDING {
            self.vacated.insert(address);
        }
        self.freed(address..address.saturating_add(1));
    }

    /// Those that begin at these addresses were given back, or their place was handed out again.
    pub fn freed(&mut self, addresses: Range<u64>) {
        for Followed { block, looks, .. } in self.blocks.take(addresses) {
            if let Some(site) = self.sites.get_mut(&block.site).filter(|_| looks > 1) {
                site.late_frees = site.late_frees.saturating_add(1);
                site.late_deaths = site.late_deaths.saturating_add(1);
            }
        }
    }

    /// The kernel's copy of a block, from moments after its allocation.
    pub fn glimpsed(&mut self, address: u64, words: &[u64]) {
        if let Some(it) = self.blocks.get(address).filter(|it| it.fingerprint.is_none()) {
            it.fingerprint = Some(Fingerprint::of(words, address, it.block.size));
        }
    }

    pub fn watch_frees(&mut self, pool: Pool, sees_all: bool, at_ns: u64) {
        let since_ns = &mut self.watched_since_ns[pool as usize];
        *since_ns = sees_all.then(|| since_ns.unwrap_or(at_ns));
    }

    fn is_watched(&self, block: &SampledBlock) -> bool {
        self.watched_since_ns[block.pool as usize].is_some_and(|it| it <= block.born_ns)
    }

    pub fn allocated(&mut self, row: &Allocations) {
        let amount = Amount { blocks: row.calls as f64, bytes: row.bytes as f64 };
        let site = self.sites.entry(row.site).or_default();
        site.cohorts.add_allocated(amount);
        site.booked.add(amount);
        site.is_estimated |= row.accuracy != Accuracy::Exact;
    }

    pub fn blocks_to_look_at(&mut self) -> Vec<SampledBlock> {
        self.blocks.thin_out(&mut self.random);
        self.blocks.iter().map(|it| it.block).collect()
    }

    /// The looks began at `at_ns`, when the collector had run that many times.
    pub fn looked(&mut self, at_ns: u64, collections: u64, looks: &[(SampledBlock, Look)]) {
        for (block, look) in looks {
            if block.pool == Pool::Objects {
                self.looked_at_object(block, *look);
                continue;
            }
            let is_watched = self.is_watched(block);
            let Some(followed) = self.blocks.find(block) else { continue };
            let (site, has_lasted) =
                (self.sites.entry(block.site).or_default(), followed.looks > 1);
            if let (0, &Look::Contents(fingerprint)) = (followed.looks, look) {
                site.compare(fingerprint);
            }
            if !followed.look(*look, &site.recent) && !is_watched {
                site.late_deaths = site.late_deaths.saturating_add(has_lasted.into());
                self.blocks.forget(block);
            }
        }
        self.looked_ns = [at_ns, self.looked_ns[0]];
        self.collections.pop_front_if(|(count, _)| *count == collections);
        self.collections.truncate(COLLECTIONS_TO_TELL as usize);
        self.collections.push_front((collections, at_ns));
    }

    /// Blocks from before this time have had every chance to be found gone.
    fn judged_until_ns(&self, pool: Pool) -> u64 {
        let latest = self.collections.front().map_or(0, |&(count, _)| count);
        let mut earlier = self.collections.iter().filter(|it| it.0 + COLLECTIONS_TO_TELL <= latest);
        match pool {
            Pool::Collected => earlier.next().map_or(0, |&(_, at_ns)| at_ns),
            Pool::Malloc | Pool::Mapped | Pool::Objects => self.looked_ns[1],
        }
    }

    /// Ends a tick, after its calls were given to `allocated`. Gives the sites that have changed.
    /// `usage` is also told the live bytes of the pools before.
    pub fn cut(
        &mut self,
        pid: u32,
        now_ns: u64,
        usage: impl Fn(Pool, u64) -> Usage,
    ) -> Vec<Change> {
        self.admit(false, |_| true);
        self.forget_newborns(now_ns);
        for site in self.sites.values_mut() {
            site.cohorts.cut(now_ns);
            site.has_unwatched = false;
            site.sure_sizes.clear();
        }
        for followed @ &Followed { ref block, weight, .. } in self.blocks.iter() {
            let is_watched = self.is_watched(block);
            let Some(site) = self.sites.get_mut(&block.site) else { continue };
            let standing = match block.pool {
                Pool::Objects => site.standing_of_object(followed),
                _ if is_watched => Standing::Sure,
                _ => site.standing_of_block(followed),
            };
            if site.is_rough && matches!(standing, Standing::Sure) {
                *site.sure_sizes.entry(block.size).or_default() += weight;
            }
            let amount = Amount { blocks: weight, bytes: weight * block.size as f64 };
            site.cohorts.add_survivor(block.born_ns, amount, standing);
            site.has_unwatched |= !is_watched;
        }
        let (mut rows, mut live_bytes) = (Vec::new(), 0_u64);
        for pool in Pool::ALL {
            let judged_until_ns = self.judged_until_ns(pool);
            let own = self.sites.iter_mut().filter(|(_, site)| site.pool == pool);
            let claims =
                own.filter_map(|(&id, site)| Some((site.claim(judged_until_ns)?, (id, site))));
            let (claims, sites): (Vec<_>, Vec<_>) = claims.unzip();
            let usage = usage(pool, live_bytes);
            let settled = match pool {
                Pool::Objects => shares::settle(&claims, usage, self.class_shares.as_ref()),
                _ => bounds::settle(&claims, usage),
            };
            log::trace!("{pool:?} of pid {pid}: {usage:?}");
            for (((id, site), claim), left) in sites.into_iter().zip(&claims).zip(settled) {
                log::trace!("{id:?}: {left:?} from {claim:?}");
                let level = left.map(|it| (it.bytes.round() as u64, it.blocks.round() as u64));
                live_bytes = live_bytes.saturating_add(level.unwrap_or_default().0);
                if std::mem::replace(&mut site.told, level) != level {
                    let uncounted = site.book_uncounted(left.unwrap_or_default());
                    rows.push(Change { live: row(pid, id, level), uncounted });
                }
            }
        }
        rows
    }

    /// An exec frees everything. Gives the rows that say so.
    pub fn clear(&mut self, pid: u32) -> Vec<Live> {
        let told = std::mem::take(self).sites.into_iter().filter(|(_, site)| site.told.is_some());
        told.map(|(site, _)| row(pid, site, Some((0, 0)))).collect()
    }
}

fn row(pid: u32, site: SiteId, level: Option<(u64, u64)>) -> Live {
    let (bytes, blocks) = level.unwrap_or_default();
    let basis = if level.is_some() { Basis::Samples } else { Basis::Unknown };
    Live { site, pid, bytes, blocks, basis, ..Live::default() }
}
