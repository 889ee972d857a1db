//! What a probe saw, once its event has been given a meaning.

use crate::{
    capture::warden::ProbeKey,
    profile::{Collection, KeyId, RuntimeId, SiteId, Thread},
};

/// From this size on, most allocators take a slow path that stays armed.
pub const LARGE_REQUEST_BYTES: u64 = 32 << 10;

#[derive(Clone, Debug)]
pub struct Sample {
    pub probe: ProbeKey,
    pub runtime: RuntimeId,
    pub thread: Thread,
    /// On the kernel's clock.
    pub at_ns: u64,
    pub what: What,
}

#[derive(Clone, Debug)]
pub enum What {
    Allocation {
        site: SiteId,
        /// Where its share goes while the site has been seen too rarely to be scaled up.
        other: SiteId,
        size: u64,
        /// `size` is what the heap gave rather than what was asked for.
        rounded: bool,
        /// What one call adds to the runtime's own counter, if that has one.
        heap_bytes: Option<u64>,
        /// A guess at the number of objects, where the probe saw a refill and not a call.
        batch: Option<f64>,
    },
    /// `key` is `Some(None)` when the table of keys is full.
    Lookup {
        site: SiteId,
        other: SiteId,
        key: Option<Option<KeyId>>,
    },
    Latency {
        site: SiteId,
        ns: u64,
    },
    Collection(Box<Collection>),
}

impl Sample {
    /// The site of a call.
    pub fn site(&self) -> Option<SiteId> {
        match self.what {
            What::Allocation { site, .. } | What::Lookup { site, .. } => Some(site),
            What::Latency { .. } | What::Collection(_) => None,
        }
    }

    pub fn is_large_request(&self) -> bool {
        matches!(self.what, What::Allocation { size: LARGE_REQUEST_BYTES.., batch: None, .. })
    }

    /// The same call, at no particular site.
    pub fn unplaced(&self) -> Self {
        let mut sample = self.clone();
        if let What::Allocation { site, other, .. } | What::Lookup { site, other, .. } =
            &mut sample.what
        {
            *site = *other;
        }
        sample
    }

    pub fn heap_bytes(&self) -> Option<u64> {
        match self.what {
            What::Allocation { heap_bytes, .. } => heap_bytes,
            _ => None,
        }
    }

    pub fn batch(&self) -> Option<f64> {
        match self.what {
            What::Allocation { batch, .. } => batch,
            _ => None,
        }
    }
}
