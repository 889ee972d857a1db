//! How a runtime that does not move its objects tells whether a sampled one is still there.
//!
//! An address is soon given to another object, which may look just the same. So a collector's own
//! verdict is read before that can have happened: after the first collection that the object meets.

use gcprobe_ebpf::PAGE_BYTES;
use zerocopy::IntoBytes;

use super::HookHit;
use crate::target::{Page, Pages, Process};

/// It is also used by the threads that read the process, so it keeps no state.
pub trait ObjectReader: Send + Sync {
    /// The object that a refill is for.
    fn at_refill(&self, _: &HookHit) -> Option<Object> {
        None
    }

    /// The object in a new block, by the kernel's copy of its start. Without contents it has gone.
    fn in_block(
        &self,
        _address: u64,
        _bytes: u64,
        _: &[u64],
    ) -> Option<(Object, Option<Contents>)> {
        None
    }

    /// For how many collections after an object's birth the verdict of the first can be read.
    /// 0 where objects are freed as their last reference goes.
    fn telling_collections(&self) -> u64;

    /// How many have begun. `None` once the process has ended.
    fn collections(&self, process: &Process) -> Option<u64>;

    fn look(&self, object: &Object, collections: u64, pages: &Pages) -> Sight;

    /// The size and alignment of its pools, each of which has blocks of one size and says so.
    fn pool_bytes(&self) -> Option<u64> {
        None
    }

    /// The size of a pool's blocks, and how many are in use. `None` if no pool is there.
    fn pool_at(&self, _address: u64, _: &Pages) -> Option<(u64, u64)> {
        None
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Object {
    /// These three are in the runtime's own terms: where it is, and of what kind.
    pub place: u64,
    pub index: u64,
    pub kind: u64,
    pub bytes: u64,
    /// How many had begun when it was made.
    pub collections: u64,
    pub mutability: Mutability,
}

/// What it means when other contents are found in an object's place.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Mutability {
    #[default]
    Mutable,
    /// Another object is there.
    Constant,
    /// The same kind is reused without an allocation, so even a field that is filled in is a doubt.
    Recycled,
}

/// The start of an object, with zeros for what changes while it stays the same object.
#[derive(Clone, Copy)]
pub struct Contents {
    pub address: u64,
    pub words: [u64; 8],
}

#[derive(Clone, Copy)]
pub enum Sight {
    /// The collector has not come by yet, or its marks can't be read.
    Unknown,
    /// It has gone, unless the collector is still marking.
    Unmarked,
    /// Without contents it has gone. Unless `is_first`, this may be said of a later object.
    Judged { contents: Option<Contents>, is_first: bool },
}

/// `None` unless all of them are in memory.
pub(super) fn resident_words(pages: &Pages, address: u64, words: &mut [u64]) -> Option<()> {
    let last = address.checked_add(size_of_val(words) as u64)?.checked_sub(1)?;
    let mut numbers = address / PAGE_BYTES..=last / PAGE_BYTES;
    numbers.all(|page| pages.at(page * PAGE_BYTES) == Some(Page::Resident)).then_some(())?;
    pages.read(address, words.as_mut_bytes())
}

pub(super) fn resident_word(pages: &Pages, address: u64) -> Option<u64> {
    let mut word = [0];
    resident_words(pages, address, &mut word).map(|()| word[0])
}

impl Contents {
    /// As much of `bytes` as there is room for.
    pub(super) fn read(pages: &Pages, address: u64, bytes: u64) -> Option<Self> {
        let mut words = [0; 8];
        let count = words.len().min(bytes as usize / 8);
        resident_words(pages, address, &mut words[..count]).map(|()| Self { address, words })
    }
}
