//! What the samples have shown of one site.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::{
    Fingerprint, Pool,
    blocks::Followed,
    bounds::Claim,
    cohorts::{Amount, Cohorts, Standing},
};

/// A site's latest fingerprints, among which likenesses are sought.
const RECENT_FINGERPRINTS: usize = 32;
const ALIKE_SHARE: f64 = 0.1;
const TURNOVER_SHARE: f64 = 0.15;
/// Windows see few of all frees, so this many of blocks that looked alive stand for most.
pub const TELLING_FREES: u32 = 3;

#[derive(Default)]
pub struct Site {
    pub pool: Pool,
    pub cohorts: Cohorts,
    /// Of its latest blocks; or, if it makes objects, of the latest that have gone.
    pub recent: VecDeque<Fingerprint>,
    /// Of its blocks that were looked at: all, and those with the contents of another.
    pub seen: u32,
    pub alike: u32,
    /// Of those that had lasted: the ones seen being freed, and all that have gone.
    pub late_frees: u32,
    pub late_deaths: u32,
    /// The sizes of its samples, and what they take in the heap.
    pub sampled_bytes: (f64, f64),
    /// By size: its young objects whose fate is known, and those that lasted without a doubt.
    pub fates: FxHashMap<u64, (f64, f64)>,
    pub is_estimated: bool,
    pub is_rough: bool,
    /// If so: how many of its samples of each size are sure to be left, in this tick.
    pub sure_sizes: FxHashMap<u64, f64>,
    pub resizes: bool,
    /// What its rows of allocations come to, with what `Change::uncounted` has added.
    pub booked: Amount,
    pub has_unwatched: bool,
    /// Its bytes and blocks in the last row.
    pub told: Option<(u64, u64)>,
}

impl Site {
    pub fn claim(&self, judged_until_ns: u64) -> Option<Claim> {
        Some(Claim {
            estimate: self
                .cohorts
                .estimate(judged_until_ns)
                .filter(|it| it.allocated.blocks > 0.0)?,
            is_replaced: self.late_frees >= TELLING_FREES,
            is_proven: !self.has_unwatched,
            turns_over: f64::from(self.late_deaths) > TURNOVER_SHARE * f64::from(self.seen),
            resizes: self.resizes,
            is_exact: !self.is_estimated,
            is_rough: self.is_rough,
            sure_sizes: self.sure_sizes.iter().map(|(&size, &blocks)| (size, blocks)).collect(),
            overhead: self.sampled_bytes.1 / self.sampled_bytes.0.max(1.0),
        })
    }

    pub fn book_uncounted(&mut self, left: Amount) -> (u64, u64) {
        let blocks = (left.blocks - self.booked.blocks).floor();
        if blocks < 1.0 || left.bytes <= self.booked.bytes {
            return (0, 0);
        }
        let bytes = (left.bytes - self.booked.bytes).ceil();
        self.booked.add(Amount { blocks, bytes });
        (blocks as u64, bytes as u64)
    }

    pub fn compare(&mut self, fingerprint: Fingerprint) {
        self.seen = self.seen.saturating_add(1);
        self.alike = self.alike.saturating_add(self.recent.contains(&fingerprint).into());
        self.recent.truncate(RECENT_FINGERPRINTS);
        self.recent.push_front(fingerprint);
    }

    /// For a block whose free might not have been seen.
    pub fn standing_of_block(&self, block: &Followed) -> Standing {
        match block.looks > 0 && !block.has_changed && self.is_distinctive() {
            true => Standing::Sure,
            // With nothing to tell it by, it is most likely replaced in its turn.
            false if block.is_replacement && (block.is_suspect || !self.is_distinctive()) => {
                Standing::Replaced
            }
            false if block.is_suspect => Standing::Suspect,
            false => Standing::Doubtful,
        }
    }

    /// Whether contents that have not changed show that the block is the same.
    fn is_distinctive(&self) -> bool {
        f64::from(self.alike) <= ALIKE_SHARE * f64::from(self.seen)
    }
}
