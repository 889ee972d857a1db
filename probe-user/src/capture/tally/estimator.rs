//! Turns the samples of one process into figures, whatever the governor does with its probes.
//! docs/architecture.md has the formulas, with the letters used here, and a worked example.
//!
//! A sample from an armed probe is one call. Samples from windows give each site a rate, which is
//! booked for the time that its probe was not armed.

use rustc_hash::FxHashMap;

use super::{
    Hit, Rows, Sample, What,
    calls::Calls,
    counter::Counter,
    dense::{AllocatorSample, DenseCalls},
    exposure::{cost_ns, exposures},
    probe_rates::{PeerRates, ProbeRates, Sight, TickEnd},
    sampled_pauses::{SampledPauses, stretch},
    volumes::{SizedSite, Volumes},
};
use crate::{
    capture::warden::{Coverage, ProbeKey, ProbeKind, Window},
    profile::{Accuracy, Collection, RuntimeId, SiteId},
    runtimes::Counters,
};

/// A site is scaled up once it has been seen before, or this often in one window. A call that
/// happened once would otherwise be reported hundreds of times.
const CONVINCING_SIGHTINGS: usize = 8;
/// One large request, scaled up, could outweigh all else. So until its site has been seen this
/// often, it stands only for itself.
const CONVINCING_LARGE_SIGHTINGS: usize = 4;
/// A storm takes two seconds to show, and could hide in most of that.
const LONGEST_UNSAMPLED_NS: f64 = 1.5e9;
/// For when no window's report comes for long.
const MAX_HITS: usize = 1 << 16;

#[derive(Default)]
pub struct Estimator {
    probes: FxHashMap<ProbeKey, ProbeRates>,
    runtimes: FxHashMap<RuntimeId, (Calls, SampledPauses)>,
    /// Since the last window's report.
    hits: Vec<Hit>,
    sightings: Vec<Sample>,
    /// Of this tick.
    allocator_samples: Vec<AllocatorSample>,
    /// The latest window's breakpoints were in until then.
    disturbed_until_ns: u64,
}

impl Estimator {
    pub fn expect(&mut self, key: ProbeKey, runtime: RuntimeId, kind: ProbeKind, is_late: bool) {
        self.probes.insert(key, ProbeRates::new(runtime, kind, is_late));
        self.runtimes.entry(runtime).or_default();
    }

    pub fn read_counters(&mut self, runtime: RuntimeId, at_ns: u64, counters: Counters) {
        let (calls, pauses) = self.runtimes.entry(runtime).or_default();
        calls.bytes.read(at_ns, counters.allocated_bytes);
        pauses.count.read(at_ns, counters.collections);
        pauses.clock_ns.read(at_ns, counters.pause_ns);
    }

    /// For a runtime that has just been found. If it `is_new`, all that it has counted so far
    /// happened during the capture.
    pub fn begin_counters(
        &mut self,
        runtime: RuntimeId,
        at_ns: u64,
        first: Counters,
        is_new: bool,
    ) {
        self.runtimes.insert(runtime, Default::default());
        self.read_counters(runtime, at_ns, first);
        if let Some((calls, pauses)) = self.runtimes.get_mut(&runtime).filter(|_| is_new) {
            let counters = [&mut calls.bytes, &mut pauses.count, &mut pauses.clock_ns];
            counters.into_iter().for_each(Counter::count_from_zero);
        }
    }

    pub fn coverage(&self, key: ProbeKey) -> Option<Coverage> {
        self.probes.get(&key)?.coverage
    }

    pub fn sees_every_call(&self, key: ProbeKey) -> bool {
        self.coverage(key) == Some(Coverage::Armed)
    }

    pub fn is_sampling(&self) -> bool {
        self.probes.values().any(|probe| probe.coverage == Some(Coverage::Sampled))
    }

    /// Whether a hot function has gone without a window for long.
    pub fn lacks_windows(&self) -> bool {
        let mut calls = self.probes.values().filter(|probe| probe.kind == ProbeKind::Calls);
        calls.any(|probe| probe.unsampled_ns > LONGEST_UNSAMPLED_NS)
    }

    pub fn set_coverage(&mut self, key: ProbeKey, coverage: Coverage, at_ns: u64, rows: &mut Rows) {
        let Some(probe) = self.probes.get_mut(&key) else { return };
        probe.set_coverage(coverage, at_ns);
        if coverage == Coverage::Sampled {
            self.runtimes.entry(probe.runtime).or_default().0.lose_sight_of(key, rows);
        }
    }

    /// Events of an armed probe found their ring full.
    pub fn lost_events(&mut self, key: ProbeKey) {
        self.probes.entry(key).and_modify(|probe| probe.has_missed = true);
    }

    /// Those of armed probes too, since they slow a window just the same.
    pub fn hit(&mut self, hit: Hit, in_window: bool) {
        if self.hits.len() < MAX_HITS && (in_window || !self.hits.is_empty()) {
            self.hits.push(hit);
        }
    }

    /// `accuracy` is that of one call, as the probe sees it.
    pub fn observe(
        &mut self,
        sample: Sample,
        in_window: bool,
        accuracy: Accuracy,
        rows: &mut Rows,
    ) {
        let Some(probe) = self.probes.get_mut(&sample.probe) else { return };
        if in_window {
            self.sightings.extend((self.sightings.len() < MAX_HITS).then_some(sample));
        } else if sample.batch().is_some() {
            rows.describe(&sample, Accuracy::Estimate);
            probe.refills.add(&sample, 1.0, false);
        } else {
            let is_bound = probe.is_late && accuracy == Accuracy::Exact && sample.site().is_some();
            self.count(sample, if is_bound { Accuracy::AtLeast } else { accuracy }, rows);
        }
    }

    /// More calls like one that an armed probe saw exactly.
    pub fn observe_repeats(&mut self, sample: &Sample, times: u64, rows: &mut Rows) {
        let Some(probe) = self.probes.get(&sample.probe) else { return };
        let accuracy = if probe.is_late { Accuracy::AtLeast } else { Accuracy::Exact };
        rows.count_repeats(sample, times, accuracy);
        let heap_bytes = sample.heap_bytes().unwrap_or(0) as f64 * times as f64;
        self.runtimes.entry(sample.runtime).or_default().0.bytes.book(heap_bytes);
    }

    fn count(&mut self, sample: Sample, accuracy: Accuracy, rows: &mut Rows) {
        rows.count(&sample, accuracy);
        let (calls, pauses) = self.runtimes.entry(sample.runtime).or_default();
        match &sample.what {
            What::Collection(pause) => pauses.count(pause),
            What::Allocation { .. } | What::Lookup { .. } => calls.count(sample),
            What::Latency { .. } => {}
        }
    }

    /// A sighting went on to a slow path that is always armed. All calls like it are seen there,
    /// so it stands only for itself.
    pub fn confirm(&mut self, tid: u32, at_ns: u64, rows: &mut Rows) {
        let is_it = |sample: &Sample| sample.thread.tid == tid && sample.at_ns == at_ns;
        if let Some(index) = self.sightings.iter().rposition(is_it) {
            let sample = self.sightings.remove(index);
            self.count(sample, Accuracy::Estimate, rows);
        }
    }

    /// Refills that went to one site alone belong to a loop, of which this is one turn.
    pub fn share_out(&mut self, probe: ProbeKey, site: SizedSite, turn: Vec<SizedSite>) {
        self.probes.entry(probe).and_modify(|probe| probe.found_loops.push((site, turn)));
    }

    pub fn sampled_allocating(&mut self, sample: AllocatorSample) {
        if sample.at_ns > self.disturbed_until_ns {
            self.allocator_samples.push(sample);
        }
    }

    /// A CPU sample of a thread that is doing the work of one of the runtime's pauses.
    pub fn sampled_pausing(&mut self, runtime: RuntimeId, tid: u32, time_ns: u64) {
        self.runtimes.entry(runtime).or_default().1.add_cpu_sample(tid, time_ns);
    }

    pub fn close_window(&mut self, window: &Window, rows: &mut Rows) {
        let span = window.opened_ns..=window.closed_ns;
        // These samples found the thread in a trap, and not in the allocator.
        self.allocator_samples.retain(|sample| !window.disturbed.contains(&sample.at_ns));
        self.disturbed_until_ns = window.disturbed.end;
        let mut hits = Vec::from_iter(self.hits.extract_if(.., |it| it.at_ns <= window.closed_ns));
        hits.retain(|hit| span.contains(&hit.at_ns));
        hits.sort_by_key(|hit| hit.at_ns);
        let exposures = exposures(window, &hits);
        let sightings = self.sightings.extract_if(.., |it| it.at_ns <= window.closed_ns);
        let sightings = Vec::from_iter(sightings.filter(|sample| span.contains(&sample.at_ns)));
        let mut times_seen = FxHashMap::<SiteId, usize>::default();
        for site in sightings.iter().filter_map(Sample::site) {
            *times_seen.entry(site).or_default() += 1;
        }
        times_seen
            .retain(|&site, times| *times < CONVINCING_SIGHTINGS && rows.times_seen(site) == 0);
        for mut sample in sightings {
            let Some(exposure) = exposures.get(&sample.thread.tid) else { continue };
            let is_doubtful = |site| rows.times_seen(site) < CONVINCING_LARGE_SIGHTINGS;
            if sample.is_large_request() && sample.site().is_some_and(is_doubtful) {
                self.count(sample, Accuracy::Estimate, rows);
                continue;
            }
            let is_rare = sample.site().is_some_and(|site| times_seen.contains_key(&site));
            if is_rare && sample.batch().is_none() {
                self.count(sample.clone(), Accuracy::Estimate, rows);
                sample = sample.unplaced();
            }
            if let What::Collection(pause) = &mut sample.what {
                leave_out_traps(pause, &hits);
            }
            rows.describe(&sample, Accuracy::Estimate);
            if let Some(probe) = self.probes.get_mut(&sample.probe).filter(|it| it.is_in(window)) {
                probe.add(window, &sample, exposure);
            }
        }
        let probes = self.probes.values_mut().filter(|probe| probe.is_in(window));
        probes.for_each(|probe| probe.close(window));
    }

    /// Call it for every process of a program, before `cut` for any.
    pub fn share_rates(&mut self, peers: &mut PeerRates) {
        self.probes.iter_mut().for_each(|(&key, probe)| probe.share(key, peers));
    }

    /// Books a tick's estimates. Gives the probes that did not see every call: `Estimate` where
    /// something stands in for what they missed, and otherwise `AtLeast`.
    pub fn cut(
        &mut self,
        end: &TickEnd,
        dense: &mut DenseCalls,
        rows: &mut Rows,
    ) -> Vec<(ProbeKey, Accuracy)> {
        dense.add_samples(std::mem::take(&mut self.allocator_samples), end.busy_share);
        let mut gaps = Vec::new();
        for (&runtime, (calls, pauses)) in &mut self.runtimes {
            let mut estimate = Volumes::default();
            let probes = self.probes.iter_mut().filter(|(_, probe)| probe.runtime == runtime);
            let sights = probes.map(|(&key, it)| (key, it.kind, it.cut(key, end, &mut estimate)));
            let sights = Vec::from_iter(sights.filter(|&(.., sight)| sight != Sight::EveryCall));
            let has_gap = |kind| sights.iter().any(|&(_, of, _)| of == kind);
            let sampled = has_gap(ProbeKind::Collections).then(|| estimate.pauses.split_off(0));
            let by_count = pauses.cut(sampled, runtime, end, rows);
            let has_missed_calls = has_gap(ProbeKind::Calls) || has_gap(ProbeKind::Copies);
            let by_bytes = calls.cut(estimate, has_missed_calls, end, dense, rows);
            for (key, kind, sight) in sights {
                let by_counter = if kind == ProbeKind::Collections { by_count } else { by_bytes };
                let by_rates = (sight == Sight::Samples).then_some(Accuracy::Estimate);
                gaps.push((key, by_counter.or(by_rates).unwrap_or(Accuracy::AtLeast)));
            }
        }
        if !self.is_sampling() {
            (self.hits, self.sightings) = Default::default();
        }
        gaps.retain(|&(_, accuracy)| accuracy != Accuracy::Exact);
        gaps
    }
}

/// Pauses are sampled only when they are so short that the traps within them matter.
fn leave_out_traps(pause: &mut Collection, hits: &[Hit]) {
    let within = pause.start_ns..pause.start_ns + pause.pause_ns;
    let is_within = |hit: &&Hit| hit.tid == pause.thread.tid && within.contains(&hit.at_ns);
    let traps_ns = cost_ns(hits.iter().filter(is_within));
    stretch(pause, (1.0 - traps_ns / pause.pause_ns.max(1) as f64).max(0.25));
}
