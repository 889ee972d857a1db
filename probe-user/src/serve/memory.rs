//! The metrics on memory: the parts of the RSS, and live bytes by function.

use std::{cmp::Reverse, sync::atomic::AtomicU64};

use prometheus_client::{
    metrics::{family::Family, gauge::Gauge},
    registry::Registry,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    counters::Labels,
    functions::{MOST_FUNCTIONS, label},
};
use crate::profile::{Accuracy, Basis, Catalog, Frame, SiteId, Tick, grow};

#[derive(Default)]
pub struct MemoryMetrics {
    parts: Family<Labels, Gauge<f64, AtomicU64>>,
    live: Family<Labels, Gauge<f64, AtomicU64>>,
    /// A tick has only the levels that changed.
    levels: FxHashMap<(u32, SiteId), (u64, Accuracy)>,
}

impl MemoryMetrics {
    pub fn new(registry: &mut Registry) -> Self {
        let metrics = Self::default();
        let help = "The parts of their resident memory, where known";
        registry.register("target_memory_bytes", help, metrics.parts.clone());
        let help = "What was allocated during the capture and is still there, where known";
        registry.register("live_bytes", help, metrics.live.clone());
        metrics
    }

    /// Sites are numbered anew in each capture.
    pub fn forget_sites(&mut self) {
        self.levels.clear();
    }

    pub fn add(&mut self, catalog: &Catalog, tick: &Tick) {
        self.parts.clear();
        let parts =
            tick.processes.iter().filter_map(|it| it.vitals.memory).flat_map(|it| it.parts());
        for (part, bytes) in parts.filter_map(|(part, bytes)| Some((part, bytes?))) {
            self.parts.get_or_create(&vec![("part", part.key().into())]).inc_by(bytes as f64);
        }

        let pids = FxHashSet::from_iter(tick.processes.iter().map(|process| process.pid));
        let in_tick = tick.row_accuracy(catalog);
        for row in &tick.live {
            let accuracy = match row.basis {
                Basis::Frees => in_tick(row.pid, row.site, Accuracy::Exact).of_live_bytes(),
                Basis::Samples | Basis::Unknown => Accuracy::Estimate,
            };
            let level = self.levels.entry((row.pid, row.site)).or_default();
            *level = (row.bytes, Accuracy::derived([level.1, accuracy]));
        }
        self.levels.retain(|(pid, _), level| level.0 > 0 && pids.contains(pid));
        let mut sums = FxHashMap::default();
        for (&(_, site), &(bytes, accuracy)) in &self.levels {
            let function = &*catalog.culprit(catalog[site].stack).function;
            let runtime = &*catalog[catalog.runtime_of(site)].name;
            grow(sums.entry((function, runtime, accuracy)).or_default(), bytes);
        }
        let mut ranked = Vec::from_iter(sums);
        ranked.sort_unstable_by_key(|&(key, bytes)| (Reverse(bytes), key));
        self.live.clear();
        for (rank, ((function, runtime, accuracy), bytes)) in ranked.into_iter().enumerate() {
            let labels = vec![
                ("function", label(if rank < MOST_FUNCTIONS { function } else { Frame::OTHER })),
                ("runtime", label(runtime)),
                ("accuracy", accuracy.label().into()),
            ];
            self.live.get_or_create(&labels).inc_by(bytes as f64);
        }
    }
}
