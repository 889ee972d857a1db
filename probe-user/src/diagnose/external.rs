//! Collections that are set off by memory which a heap's objects hold outside it.

use super::{MIB, usage::Usage};
use crate::profile::{Catalog, RuntimeId};

/// So many times the bytes of the heap's own objects.
const LEAST_FACTOR: f64 = 8.0;
/// Less than this for each collection is not what sets them off.
const LEAST_BYTES_PER_COLLECTION: f64 = (8 * MIB) as f64;

/// The collector that counts such memory, if nearly all that its process allocates is of that kind.
pub fn driven_collector(catalog: &Catalog, usage: &Usage) -> Option<RuntimeId> {
    let counts_it = |runtime: RuntimeId| !catalog[runtime].advice.external_memory.is_empty();
    let (&(_, collector), total) = usage.summary.collectors.iter().find(|it| counts_it(it.0.1))?;
    let [mut outside, mut inside] = [0.0; 2];
    for (site, volume) in usage.allocations(catalog) {
        *if catalog.runtime_of(site) == collector { &mut inside } else { &mut outside } +=
            volume.bytes;
    }
    let least = (LEAST_FACTOR * inside).max(LEAST_BYTES_PER_COLLECTION * total.collections as f64);
    (outside > least).then_some(collector)
}

pub const CAUSE: &str = "The cause is memory that objects hold outside the heap.";
