//! Turns the samples of one process into counts, whatever the governor does with its probes.
//!
//! A sample from an armed probe is one call. A sample from a window stands for the time since
//! the window before it, in which its probe was blind. Where the runtime counts its own bytes,
//! samples only share that count out.

use std::collections::VecDeque;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    Hit, Rows, Sample, What,
    exposure::{Exposure, Rhythm, Watched},
    ledger::Ledger,
    pool::{Weighed, count_by_site, scale_to, share_counter},
};
use crate::{
    capture::warden::{Coverage, ProbeKey},
    profile::{Accuracy, RuntimeId, SiteId},
};

/// How many of the last calls before a disarming are kept to tell what caused it.
const RECENT_CALLS: usize = 64;
/// A site is scaled up once it has been in two windows, or this often in one. A call that
/// happened once would otherwise be reported hundreds of times.
const CONVINCING_SIGHTINGS: usize = 8;
const MAX_HEIRS: usize = 256;
/// The last window stands for at most this much of the time after it.
const MAX_TAIL_NS: u64 = 1_000_000_000;

/// What only the process itself can tell.
pub trait Outside {
    /// The runtime's count of heap bytes allocated.
    fn counter(&self, runtime: RuntimeId) -> Option<u64>;
    /// Its recent CPU use, as a share of one core.
    fn busy_share(&self) -> f64;
    /// The share of recent time that one of its threads has spent waiting for a core.
    fn waiting_share(&self, tid: u32) -> f64;
}

#[derive(Default)]
pub struct Estimator {
    probes: FxHashMap<ProbeKey, State>,
    /// The worst that each probe has been during this tick.
    gaps: FxHashMap<ProbeKey, Accuracy>,
    /// Armed during this tick, after the process had begun to run their code.
    late: FxHashSet<ProbeKey>,
    recent: VecDeque<Sample>,
    /// Calls that got their probe disarmed, until a window shows whether they go on.
    suspects: Vec<Sample>,
    sightings: Vec<Sample>,
    hits: Vec<Hit>,
    refills: Vec<Sample>,
    last_window: Vec<Weighed>,
    window_before: Vec<Sample>,
    pub rhythm: Rhythm,
    seen_sites: FxHashSet<SiteId>,
    ledgers: FxHashMap<RuntimeId, Ledger>,
    /// The fraction of a call that rounding has left over.
    carry: f64,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Awaited { is_late: bool },
    Continuous,
    Sampled { since_ns: u64 },
    Blind,
}

impl Estimator {
    pub fn expect(&mut self, probe: ProbeKey, is_late: bool) {
        self.probes.insert(probe, State::Awaited { is_late });
    }

    pub fn has_counter(&mut self, runtime: RuntimeId, outside: &impl Outside) {
        self.ledgers.entry(runtime).or_default().restart(outside.counter(runtime));
    }

    pub fn sees_every_call(&self, probe: ProbeKey) -> bool {
        matches!(self.probes.get(&probe), Some(State::Continuous))
    }

    pub fn is_sampled(&self, probe: ProbeKey) -> bool {
        matches!(self.probes.get(&probe), Some(State::Sampled { .. }))
    }

    fn is_sampling(&self) -> bool {
        self.probes.values().any(|state| matches!(state, State::Sampled { .. }))
    }

    pub fn set_coverage(&mut self, probe: ProbeKey, coverage: Coverage, at_ns: u64) {
        let state = match coverage {
            Coverage::Continuous => State::Continuous,
            Coverage::Sampled => State::Sampled { since_ns: at_ns },
            Coverage::Blind => State::Blind,
        };
        match self.probes.insert(probe, state) {
            Some(State::Awaited { is_late: true }) => _ = self.late.insert(probe),
            Some(State::Blind) => {
                self.ledgers.values_mut().for_each(|ledger| _ = ledger.restart(None))
            }
            _ => {}
        }
        if coverage == Coverage::Sampled {
            self.suspects.extend(self.recent.iter().filter(|call| call.probe == probe).cloned());
        }
        self.note_gap(probe, state);
    }

    fn note_gap(&mut self, probe: ProbeKey, state: State) {
        match state {
            State::Sampled { .. } => self.lost_sight(probe, Accuracy::Estimate),
            State::Blind => self.lost_sight(probe, Accuracy::AtLeast),
            State::Awaited { .. } | State::Continuous => {}
        }
    }

    pub fn lost_sight(&mut self, probe: ProbeKey, accuracy: Accuracy) {
        let worst = self.gaps.entry(probe).or_default();
        *worst = accuracy.max(*worst);
    }

    pub fn hit(&mut self, hit: Hit, in_window: bool) {
        // Armed probes slow a window too. The limit is for when no window ends for long.
        if in_window || (!self.hits.is_empty() && self.hits.len() < 1 << 16) {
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
        if in_window {
            return self.sightings.push(sample);
        }
        if sample.batch().is_some() {
            return self.refills.push(sample);
        }
        let accuracy = if self.late.contains(&sample.probe) { Accuracy::AtLeast } else { accuracy };
        self.count(&sample, 1, accuracy, rows);
        if sample.site().is_some() {
            if self.recent.len() == RECENT_CALLS {
                self.recent.pop_front();
            }
            self.recent.push_back(sample);
        }
    }

    /// A sighting went on to a slow path that is always armed. All calls like it are seen there,
    /// so it stands only for itself.
    pub fn confirm(&mut self, tid: u32, at_ns: u64, rows: &mut Rows) {
        let is_it = |sample: &Sample| sample.thread.tid == tid && sample.at_ns == at_ns;
        if let Some(index) = self.sightings.iter().rposition(is_it) {
            let sample = self.sightings.remove(index);
            self.count(&sample, 1, Accuracy::Estimate, rows);
        }
    }

    fn count(&mut self, sample: &Sample, calls: u64, accuracy: Accuracy, rows: &mut Rows) {
        if let Some(heap_bytes) = sample.heap_bytes() {
            self.ledgers
                .entry(sample.runtime)
                .or_default()
                .explain(heap_bytes.saturating_mul(calls));
        }
        rows.add(sample, calls, accuracy);
    }

    pub fn close_window(
        &mut self,
        opened_ns: u64,
        closed_ns: u64,
        outside: &impl Outside,
        rows: &mut Rows,
    ) {
        let window = opened_ns..=closed_ns;
        let mut hits: Vec<Hit> = self.hits.extract_if(.., |hit| hit.at_ns <= closed_ns).collect();
        hits.retain(|hit| window.contains(&hit.at_ns));
        hits.sort_by_key(|hit| (hit.tid, hit.at_ns));
        let mut samples: Vec<Sample> =
            self.sightings.extract_if(.., |s| s.at_ns <= closed_ns).collect();
        samples.retain(|sample| window.contains(&sample.at_ns));

        let busy_share = outside.busy_share();
        self.rhythm.follow(busy_share);
        let exposures: FxHashMap<u32, Exposure> = (hits.chunk_by(|a, b| a.tid == b.tid))
            .map(|hits| {
                let calls =
                    samples.iter().filter(|s| s.thread.tid == hits[0].tid && s.site().is_some());
                let busy_share = busy_share + outside.waiting_share(hits[0].tid);
                let watched =
                    Watched { window: window.clone(), hits, calls: calls.count(), busy_share };
                (hits[0].tid, self.rhythm.exposure(&watched))
            })
            .collect();
        self.window_before = self.last_window.drain(..).map(|weighed| weighed.sample).collect();
        self.last_window = (samples.into_iter())
            .filter_map(|sample| {
                Some(Weighed { exposure: *exposures.get(&sample.thread.tid)?, sample, calls: 0.0 })
            })
            .collect();
        self.extrapolate(closed_ns, u64::MAX, outside, rows);
        self.seen_sites.extend(self.last_window.iter().filter_map(|weighed| weighed.sample.site()));
    }

    /// Lets the last window stand for the time that each sampled probe has been blind.
    fn extrapolate(
        &mut self,
        until_ns: u64,
        at_most_ns: u64,
        outside: &impl Outside,
        rows: &mut Rows,
    ) {
        let mut pool = self.last_window.clone();
        for weighed in &mut pool {
            if let Some(&State::Sampled { since_ns }) = self.probes.get(&weighed.sample.probe) {
                let blind_ns = until_ns.saturating_sub(since_ns).min(at_most_ns);
                weighed.calls =
                    blind_ns as f64 / weighed.exposure.ns * weighed.sample.batch().unwrap_or(1.0);
            }
        }
        for state in self.probes.values_mut() {
            if let State::Sampled { since_ns } = state {
                *since_ns = until_ns;
            }
        }
        let mut suspects = std::mem::take(&mut self.suspects);
        let in_pool: FxHashSet<_> = pool.iter().map(|weighed| weighed.sample.site()).collect();
        // Those that the window does not have were a burst, which ended unseen.
        let frequent = count_by_site(suspects.iter());
        suspects.retain(|call| {
            !in_pool.contains(&call.site()) && frequent[&call.site()] >= CONVINCING_SIGHTINGS
        });
        self.settle(pool, suspects, outside, rows);
    }

    fn settle(
        &mut self,
        mut pool: Vec<Weighed>,
        mut burst: Vec<Sample>,
        outside: &impl Outside,
        rows: &mut Rows,
    ) {
        pool.extend(self.refills.drain(..).map(Weighed::alone));
        let in_pool = count_by_site(pool.iter().map(|weighed| &weighed.sample));
        let mut earlier = std::mem::take(&mut self.window_before);
        earlier.retain(|call| !in_pool.contains_key(&call.site()));
        for (&runtime, ledger) in &mut self.ledgers {
            let is_counted =
                |sample: &Sample| sample.runtime == runtime && sample.heap_bytes().is_some();
            let counted = pool.iter().filter(|it| is_counted(&it.sample) && it.calls > 0.0);
            let heirs = Vec::from_iter(counted.take(MAX_HEIRS).cloned());
            if !heirs.is_empty() {
                ledger.heirs = heirs;
            }
            let Some(bytes) = ledger.read(outside.counter(runtime)) else { continue };
            let ended = burst.iter().chain(&earlier).filter(|call| is_counted(call));
            let ended = ended.cloned().map(Weighed::alone).collect();
            let mut ongoing = pool.extract_if(.., |weighed| is_counted(&weighed.sample)).collect();
            share_counter(bytes as f64, &mut ongoing, ended);
            // Whatever it was, the counter has had it shared out.
            burst.retain(|call| !is_counted(call));
            pool.append(&mut ongoing);
        }
        for Weighed { sample, exposure, calls } in &pool {
            self.carry += calls;
            let calls = self.carry as u64;
            self.carry -= calls as f64;
            let is_convincing = sample.site().is_none_or(|site| {
                self.seen_sites.contains(&site)
                    || in_pool.get(&Some(site)).is_none_or(|&seen| seen >= CONVINCING_SIGHTINGS)
            });
            if is_convincing || sample.batch().is_some() {
                let accuracy =
                    if exposure.is_bound { Accuracy::AtLeast } else { Accuracy::Estimate };
                self.count(sample, calls, accuracy, rows);
            } else {
                self.count(sample, 1, Accuracy::Estimate, rows);
                self.count(&sample.unplaced(), calls.saturating_sub(1), Accuracy::Estimate, rows);
            }
        }
        for mut call in burst {
            // On no thread, so that it gets a row of its own, with no calls: see `Blend::add`.
            call.thread.tid = 0;
            if let What::Lookup { key, .. } = &mut call.what {
                *key = None;
            }
            rows.add(&call, 0, Accuracy::AtLeast);
        }
    }

    /// Accounts for the time after the last window, when the process or the capture has ended.
    pub fn finish(&mut self, at_ns: u64, outside: &impl Outside, rows: &mut Rows) {
        self.last_window.retain(|weighed| !matches!(weighed.sample.what, What::Collection(_)));
        if self.is_sampling() {
            self.ledgers.values_mut().for_each(|ledger| ledger.run_on(at_ns));
            self.extrapolate(at_ns, MAX_TAIL_NS, outside, rows);
            self.bequeath(rows);
        }
    }

    /// A short life may have had no window, or none that saw a runtime's objects.
    fn bequeath(&mut self, rows: &mut Rows) {
        for mut ledger in std::mem::take(&mut self.ledgers).into_values() {
            scale_to(ledger.owed_bytes() as f64, &mut ledger.heirs);
            for heir in ledger.heirs.iter().filter(|heir| heir.calls >= 1.0) {
                rows.add(&heir.sample, heir.calls as u64, Accuracy::Estimate);
            }
        }
    }

    /// Between windows, since a counter can't be read once its process has ended.
    pub fn read_counters(&mut self, outside: &impl Outside, at_ns: u64) {
        if self.is_sampling() {
            self.ledgers.iter_mut().for_each(|(&id, it)| it.read_at(outside.counter(id), at_ns));
        }
    }

    /// Ends a tick, and gives its gaps.
    pub fn cut(&mut self, outside: &impl Outside, rows: &mut Rows) -> Vec<(ProbeKey, Accuracy)> {
        if !self.is_sampling() {
            if !self.refills.is_empty() {
                self.settle(Vec::new(), Vec::new(), outside, rows);
            }
            self.ledgers
                .iter_mut()
                .for_each(|(&id, ledger)| _ = ledger.restart(outside.counter(id)));
            (self.hits, self.sightings) = Default::default();
        }
        self.late.clear();
        let gaps = self.gaps.drain().collect();
        for (probe, state) in self.probes.clone() {
            self.note_gap(probe, state);
        }
        gaps
    }
}
