//! Books one runtime's estimated calls, fitted to its own count of bytes where it has one.

use std::collections::VecDeque;

use super::{
    Rows, Sample,
    counter::Counter,
    dense::DenseCalls,
    probe_rates::TickEnd,
    volumes::{Source, Unit, Volume, Volumes},
};
use crate::{
    capture::warden::{IDLE_SHARE, ProbeKey},
    profile::Accuracy,
};

/// How many of the last calls at armed probes are kept, to tell what got a probe disarmed.
const RECENT_CALLS: usize = 64;
/// A counter that is this many times ahead of the estimate has bytes of a burst that is over.
const UNLIKE_THE_ESTIMATE: f64 = 3.0;

#[derive(Default)]
pub struct Calls {
    pub bytes: Counter,
    recent: VecDeque<Sample>,
    /// The latest sites that were seen, for what a counter shows and this tick's samples don't.
    earlier: Volumes,
}

impl Calls {
    /// One call at an armed probe.
    pub fn count(&mut self, sample: Sample) {
        self.bytes.book(sample.heap_bytes().unwrap_or(0) as f64);
        if self.recent.len() == RECENT_CALLS {
            self.recent.pop_front();
        }
        self.recent.push_back(sample);
    }

    /// The calls that got a probe disarmed may be over before any window opens.
    pub fn lose_sight_of(&mut self, probe: ProbeKey, rows: &mut Rows) {
        for call in self.recent.iter().filter(|call| call.probe == probe) {
            rows.admit_missed_calls(call);
            self.earlier.add(call, 1.0, false);
        }
    }

    /// Ends a tick. Where the runtime's count of bytes stands in for missed calls, this gives the
    /// accuracy that it lends.
    pub fn cut(
        &mut self,
        mut estimate: Volumes,
        has_gap: bool,
        TickEnd { pid, span, busy_share, .. }: &TickEnd,
        dense: &mut DenseCalls,
        rows: &mut Rows,
    ) -> Option<Accuracy> {
        if !has_gap && estimate.sites.is_empty() {
            self.earlier = Volumes::default();
            self.bytes.settle(span.end);
            return None;
        }
        // Refills are a fair estimate as they are, and better than a counter that has gone.
        let is_of_use = (has_gap || self.bytes.was_read_since(span.end))
            && estimate.counted_bytes() + self.earlier.counted_bytes() > 0.0;
        let bytes = self.bytes.unbooked(span.end).filter(|_| is_of_use);
        if let Some(bytes) = bytes {
            self.fit_to_counter(&mut estimate, bytes, *busy_share);
        }
        self.bytes.book(rows.add_estimate(*pid, &estimate));
        if estimate.sites.values().any(|volume| volume.calls >= 1.0) {
            self.earlier = estimate.clone();
        }
        if bytes.is_none() {
            dense.add(*pid, estimate);
        }
        bytes.map(|_| Accuracy::Estimate)
    }

    /// Makes the estimate add up to `bytes` of the runtime's own count.
    fn fit_to_counter(&self, estimate: &mut Volumes, bytes: f64, busy_share: f64) {
        let mut counted = Volumes::default();
        counted.sites.extend(estimate.sites.extract_if(|source, _| source.is_counted));
        let surplus = bytes - counted.counted_bytes();
        let mut takers = Volumes::default();
        // In a process that is nearly idle, a surplus is bursts that no window fell in.
        if surplus > 0.0 && busy_share >= IDLE_SHARE {
            takers.merge_where(&counted, 1.0, |source, _| source.is_dense);
        }
        if takers.sites.is_empty() && bytes > UNLIKE_THE_ESTIMATE * counted.counted_bytes() {
            takers.merge_where(&self.earlier, 1.0, |source, _| source.is_counted);
        }
        if takers.sites.is_empty() {
            takers = counted.clone();
        }
        if takers.counted_bytes() > 0.0 {
            counted.merge(&takers, surplus / takers.counted_bytes());
        }
        for (source, volume) in counted.sites {
            let in_heap = Volume { amount: volume.counted_bytes, ..volume };
            let source = Source { unit: Unit::HeapBytes, ..source };
            estimate.sites.entry(source).or_default().add(in_heap, 1.0);
        }
    }
}
