//! The objects of Go, Ruby and Python. Each counts as a sample once its fate as a young one is known.

use rustc_hash::FxHashMap;

use super::{
    Fate, Fingerprint, Look, Pool, SampledBlock, Site, Survivors, blocks::Followed,
    cohorts::Standing, fingerprint::Likeness, site::TELLING_FREES,
};
use crate::{
    profile::{SECOND_NS, SiteId},
    runtimes::Mutability,
};

/// A site's latest objects to have gone, and how many of those make one that looks the same doubtful.
const RECENT_DEATHS: usize = 64;
const TELLING_LIKENESSES: usize = 2;
const TURNOVER_SHARE: f64 = 0.1;
/// Objects of a kind that is recycled are trusted only if this share of their site's last.
const RECYCLED_SHARE: f64 = 0.9;
const MAX_SIZES: usize = 64;
const MAX_NEWBORNS: usize = 1 << 14;
const NEWBORN_NS: u64 = 2 * SECOND_NS;

/// The latest block that was seen to be handed out at an address.
pub struct Newborn {
    born_ns: u64,
    glimpse: Option<(SiteId, Fingerprint)>,
}

impl Site {
    fn bury(&mut self, first: Option<Fingerprint>) {
        self.recent.truncate(RECENT_DEATHS);
        first.into_iter().for_each(|it| self.recent.push_front(it));
    }

    /// Whether many of its objects go after they have lasted.
    fn replaces_objects(&self) -> bool {
        self.late_deaths >= TELLING_FREES
            && f64::from(self.late_deaths) > TURNOVER_SHARE * f64::from(self.seen)
    }

    /// Whether its objects that look like this one go, so that one in its place may be a later one.
    fn loses_the_like_of(&self, object: &Followed) -> bool {
        let alike = self.recent.iter().filter(|&&it| Some(it) == object.first);
        (self.is_rough || self.replaces_objects()) && alike.count() >= TELLING_LIKENESSES
    }

    pub(super) fn standing_of_object(&self, object: &Followed) -> Standing {
        let (samples, lasted) = self.fates.get(&object.block.size).copied().unwrap_or_default();
        let is_recycled =
            object.block.object.is_some_and(|it| it.mutability == Mutability::Recycled);
        match object.has_changed {
            true if self.replaces_objects() => Standing::Replaced,
            true if lasted < 0.5 * samples => Standing::Doubtful,
            // Garbage of such a kind is taken over by others, and then lasts.
            _ if is_recycled && lasted < RECYCLED_SHARE * samples => Standing::Doubtful,
            _ if object.is_suspect || self.loses_the_like_of(object) => Standing::Doubtful,
            _ => Standing::Sure,
        }
    }
}

impl Survivors {
    /// Whatever was at that address has gone.
    pub fn handed_out(&mut self, address: u64, born_ns: u64) {
        let has_room = self.newborns.len() < MAX_NEWBORNS;
        let earlier = match has_room || self.newborns.contains_key(&address) {
            true => self.newborns.insert(address, Newborn { born_ns, glimpse: None }),
            false => None,
        };
        if let Some((site, first)) = earlier.and_then(|it| it.glimpse) {
            self.sites.entry(site).or_default().bury(Some(first));
        }
        self.lose_object(address);
    }

    /// The kernel's copy of a block that was `handed_out`.
    pub fn glimpsed_object(&mut self, block: &SampledBlock, first: Fingerprint) {
        let newborn = self.newborns.get_mut(&block.address);
        if let Some(newborn) = newborn.filter(|it| it.born_ns == block.born_ns) {
            newborn.glimpse = Some((block.site, first));
        }
    }

    /// What its new pools hold by the size of their blocks, when it had grown by that much in all.
    pub fn grew_in(&mut self, mut classes: FxHashMap<u64, f64>, grown_bytes: u64) {
        let whole = classes.values().sum::<f64>().max(grown_bytes.max(1) as f64);
        classes.values_mut().for_each(|bytes| *bytes /= whole);
        self.class_shares = Some(classes);
    }

    pub fn has_kept_objects(&self) -> bool {
        let mut own = self.sites.values().filter(|site| site.pool == Pool::Objects);
        own.any(|site| site.told.is_some_and(|(bytes, _)| bytes > 0))
    }

    pub(super) fn forget_newborns(&mut self, now_ns: u64) {
        self.newborns.retain(|_, it| it.born_ns + NEWBORN_NS > now_ns);
    }

    /// `is_rough` for a runtime that frees at once, and has no count of its objects.
    pub fn settle_young(&mut self, fate: Fate, is_rough: bool) {
        let Fate { block, first, latest, is_suspect, had_lasted } = fate;
        self.count(&block);
        let newborn = self.newborns.get_mut(&block.address);
        let is_replaced = newborn.as_ref().is_some_and(|it| it.born_ns > block.born_ns);
        let site = self.sites.entry(block.site).or_default();
        let latest = latest.filter(|_| !is_replaced);
        site.is_rough = is_rough;
        if site.fates.len() < MAX_SIZES || site.fates.contains_key(&block.size) {
            let (samples, lasted) = site.fates.entry(block.size).or_default();
            *samples += 1.0;
            *lasted += f64::from(latest.is_some() && !is_suspect);
        }
        match latest {
            Some(_) => {
                site.seen = site.seen.saturating_add(1);
                self.lose_object(block.address);
                let object = self.blocks.insert(block, false);
                (object.first, object.fingerprint, object.is_suspect) = (first, latest, is_suspect);
            }
            None if is_replaced => {}
            None => {
                newborn.into_iter().for_each(|it| it.glimpse = None);
                site.bury(first.filter(|_| is_rough || had_lasted));
            }
        }
    }

    fn lose_object(&mut self, address: u64) {
        for object in self.blocks.take(address..address.saturating_add(1)) {
            let site = self.sites.entry(object.block.site).or_default();
            site.late_deaths = site.late_deaths.saturating_add(1);
            site.bury(object.first);
        }
    }

    pub(super) fn looked_at_object(&mut self, block: &SampledBlock, look: Look) {
        let Some(object) = self.blocks.find(block) else { return };
        let likeness = match (look, object.fingerprint) {
            (Look::Contents(now), Some(before)) => before.likeness(&now),
            (Look::Free | Look::Absent, _) => Likeness::Different,
            _ => Likeness::Same,
        };
        let is_constant = block.object.is_some_and(|it| it.mutability == Mutability::Constant);
        match likeness {
            Likeness::Same => {}
            Likeness::Similar if !is_constant => object.has_changed = true,
            Likeness::Similar | Likeness::Different => self.lose_object(block.address),
        }
    }
}
