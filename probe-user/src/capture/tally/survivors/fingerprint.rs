//! Tells a block from a later one at its address, by hashes of its first words.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Fingerprint {
    /// 0 for a word that is zero, or was not read.
    hashes: [u32; Self::WORDS],
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Likeness {
    Same,
    /// Its owner changed a field, or another block of its kind has taken its place.
    Similar,
    Different,
}

impl Fingerprint {
    pub const WORDS: usize = 8;

    /// What lies beyond the block is left out. So are pointers into it, which any block of its
    /// kind would have at that address.
    pub fn of(words: &[u64], address: u64, size: u64) -> Self {
        let hash = |index: usize| {
            let own_bits = 8 * size.saturating_sub(8 * index as u64).min(8) as u32;
            let mask = u64::MAX.checked_shr(64 - own_bits).unwrap_or(0);
            match words.get(index).map_or(0, |word| word & mask) {
                word if word == 0 || word.wrapping_sub(address) <= size => 0,
                word => FxBuildHasher.hash_one(word) as u32 | 1,
            }
        };
        Self { hashes: std::array::from_fn(hash) }
    }

    /// Whether all that set it apart from its `peers` has changed, and only what they share is left.
    pub fn loses_identity<'a>(
        &self,
        later: &Self,
        peers: impl Iterator<Item = &'a Self> + Clone,
    ) -> bool {
        let is_shared = |at: usize| {
            peers.clone().any(|peer| peer != self && peer.hashes[at] == self.hashes[at])
        };
        let mut own =
            (0..Self::WORDS).filter(|&at| self.hashes[at] != 0 && !is_shared(at)).peekable();
        own.peek().is_some() && own.all(|at| self.hashes[at] != later.hashes[at])
    }

    /// A zero that was filled in is no change: that is how a block gets linked to the next.
    pub fn likeness(&self, later: &Self) -> Likeness {
        let pairs = || self.hashes.iter().zip(&later.hashes).filter(|&(&before, _)| before != 0);
        match (pairs().filter(|(before, after)| before != after).count(), pairs().count()) {
            (0, _) => Likeness::Same,
            (changed @ 3.., all) if 4 * changed > 3 * all => Likeness::Different,
            _ => Likeness::Similar,
        }
    }
}
