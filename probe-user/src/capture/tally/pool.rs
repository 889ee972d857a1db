//! Samples with the number of calls that each stands for.

use rustc_hash::FxHashMap;

use super::{Sample, exposure::Exposure};
use crate::profile::SiteId;

#[derive(Clone)]
pub struct Weighed {
    pub sample: Sample,
    pub exposure: Exposure,
    pub calls: f64,
}

impl Weighed {
    /// A sample from no window: one call, or one batch.
    pub fn alone(sample: Sample) -> Self {
        let exposure = Exposure { ns: 1.0, is_bound: false };
        Self { calls: sample.batch().unwrap_or(1.0), exposure, sample }
    }
}

pub fn count_by_site<'a>(
    samples: impl Iterator<Item = &'a Sample>,
) -> FxHashMap<Option<SiteId>, usize> {
    let mut counts = FxHashMap::default();
    samples.for_each(|sample| *counts.entry(sample.site()).or_default() += 1);
    counts
}

/// A counter that is this many times ahead of a window's own reckoning has bytes from elsewhere.
const UNLIKE_THE_WINDOW: f64 = 3.0;

/// Gives `bytes` of a runtime's own counter to the samples of a window, or in part to `ended`:
/// samples from before it, of sites that it no longer has.
pub fn share_counter(mut bytes: f64, pool: &mut Vec<Weighed>, mut ended: Vec<Weighed>) {
    let timed = heap_bytes(pool);
    let is_timed = !pool.iter().any(|weighed| weighed.exposure.is_bound);
    if !ended.is_empty() && is_timed && bytes > UNLIKE_THE_WINDOW * timed {
        scale_to(bytes - timed, &mut ended);
        bytes = timed;
    } else {
        ended.clear();
    }
    scale_to(bytes, pool);
    pool.iter_mut().for_each(|weighed| weighed.exposure.is_bound = false);
    pool.append(&mut ended);
}

fn heap_bytes(pool: &[Weighed]) -> f64 {
    pool.iter().map(|weighed| weighed.calls * weighed.sample.heap_bytes().unwrap_or(0) as f64).sum()
}

pub fn scale_to(bytes: f64, pool: &mut [Weighed]) {
    let factor = bytes / heap_bytes(pool).max(f64::MIN_POSITIVE);
    for weighed in pool.iter_mut().filter(|weighed| weighed.calls > 0.0) {
        weighed.calls *= factor;
        weighed.sample = weighed.sample.in_heap_bytes();
    }
}
