//! The live blocks of one process, for `--leaks`.

use rustc_hash::FxHashMap;

use crate::profile::{Live, SiteId};

/// About 400 MB of table.
const MAX_BLOCKS: usize = 7_000_000;
const SHORT_LIFE_NS: u64 = 1_000_000;

#[derive(Clone, Copy)]
pub struct Block {
    site: SiteId,
    bytes: u64,
    born_ns: u64,
}

/// An allocation that has not returned yet.
struct Request {
    block: Block,
    /// Where its return address is.
    frame: u64,
    /// The block that `realloc` was given, with its address.
    replaced: Option<(u64, Block)>,
    is_followed: bool,
}

#[derive(Default)]
pub struct Blocks {
    live: FxHashMap<u64, Block>,
    requests: FxHashMap<u32, Request>,
    /// With whether each has changed in this tick.
    sites: FxHashMap<SiteId, (Live, bool)>,
    pub is_full: bool,
}

impl Blocks {
    /// The old block goes at once: another thread may be handed its address before this returns.
    /// A request under `--min-size` is not followed, but still lets go of that.
    pub fn request(
        &mut self,
        tid: u32,
        frame: u64,
        (site, bytes, at_ns): (SiteId, u64, u64),
        replaces: Option<u64>,
        is_followed: bool,
    ) {
        let replaced = replaces.and_then(|address| Some((address, self.remove(address)?)));
        let block = Block { site, bytes, born_ns: at_ns };
        self.requests.insert(tid, Request { block, frame, replaced, is_followed });
    }

    /// `address` is 0 when the call failed.
    pub fn returned(&mut self, tid: u32, frame: u64, address: u64) {
        let is_its_return = self.requests.get(&tid).is_some_and(|request| request.frame == frame);
        let Some(request) = is_its_return.then(|| self.requests.remove(&tid)).flatten() else {
            return;
        };
        match (address, request.replaced) {
            // A failed realloc leaves the old block alone. One to no bytes frees it.
            (0, Some((address, old))) if request.block.bytes > 0 => self.insert(address, old),
            (1.., _) if request.is_followed => self.insert(address, request.block),
            _ => {}
        }
    }

    /// A block from before we attached is unknown, and changes nothing.
    pub fn free(&mut self, address: u64, at_ns: u64) {
        if let Some(block) = self.remove(address) {
            let is_short = at_ns.saturating_sub(block.born_ns) < SHORT_LIFE_NS;
            self.site(block.site).short_lived += u64::from(is_short);
        }
    }

    fn insert(&mut self, address: u64, block: Block) {
        // An address that is handed out again was freed in some way that we did not see.
        self.remove(address);
        if self.live.len() >= MAX_BLOCKS {
            self.is_full = true;
            return;
        }
        self.live.insert(address, block);
        let site = self.site(block.site);
        (site.bytes, site.blocks) = (site.bytes + block.bytes, site.blocks + 1);
        site.peak_bytes = site.peak_bytes.max(site.bytes);
    }

    fn remove(&mut self, address: u64) -> Option<Block> {
        let block = self.live.remove(&address)?;
        let site = self.site(block.site);
        (site.bytes, site.blocks) = (site.bytes - block.bytes, site.blocks - 1);
        Some(block)
    }

    fn site(&mut self, site: SiteId) -> &mut Live {
        let (live, has_changed) = self.sites.entry(site).or_default();
        *has_changed = true;
        live
    }

    pub fn end_thread(&mut self, tid: u32) {
        self.requests.remove(&tid);
    }

    /// An exec frees everything.
    pub fn clear(&mut self) {
        self.live.clear();
        for (live, has_changed) in self.sites.values_mut() {
            (live.bytes, live.blocks, *has_changed) = (0, 0, true);
        }
    }

    /// The sites that changed during the tick.
    pub fn cut(&mut self, pid: u32) -> impl Iterator<Item = Live> {
        let changed = self.sites.iter_mut().filter(|(_, (_, has_changed))| *has_changed);
        changed.map(move |(&site, (live, has_changed))| {
            let row = Live { site, pid, ..live.clone() };
            (live.peak_bytes, live.short_lived, *has_changed) = (live.bytes, 0, false);
            row
        })
    }
}
