//! r: the rate of each site of one probe in one process, and how long that rate stands in.

use rustc_hash::FxHashMap;

use super::{
    Sample,
    exposure::Exposure,
    volumes::{SizedSite, Volumes},
};
use crate::{
    capture::warden::{Coverage, IDLE_SHARE, ProbeKey, ProbeKind, Window},
    profile::RuntimeId,
};

pub struct ProbeRates {
    pub runtime: RuntimeId,
    pub kind: ProbeKind,
    /// `None` until the warden has taken it on.
    pub coverage: Option<Coverage>,
    /// The process has run its code during this tick, before it was armed.
    pub is_late: bool,
    /// Calls were missed in this tick that no rate stands in for.
    pub has_missed: bool,
    /// This tick's refills while it was armed, each of which stands for a batch of calls.
    pub refills: Volumes,
    /// For `Volumes::share_out`. They wait for the tick's end, since a window's sightings may come in
    /// after the run that they started.
    pub found_loops: Vec<(SizedSite, Vec<SizedSite>)>,
    /// T: how long it has been sampled in this tick, up to `accrued_to_ns`.
    sampled_ns: u64,
    /// How long its process has been busy since it was disarmed, with no rate to stand in.
    pub unsampled_ns: f64,
    accrued_to_ns: u64,
    last_window_ns: u64,
    /// Σ Δ·n/τ and Σ Δ, over this tick's windows.
    weighted: Volumes,
    weight_ns: u64,
    /// Per nanosecond, from the latest tick that had a window.
    rates: Option<Volumes>,
}

/// The rates of the processes that run one program, and their number. Those that have had no
/// window yet are given the mean.
#[derive(Default)]
pub struct PeerRates(FxHashMap<ProbeKey, (Volumes, f64)>);

/// What a probe saw of a tick, from best to worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sight {
    EveryCall,
    Samples,
    /// For some of the time, nothing.
    Part,
}

impl ProbeRates {
    pub fn new(runtime: RuntimeId, kind: ProbeKind, is_late: bool) -> Self {
        Self {
            runtime,
            kind,
            coverage: None,
            is_late,
            has_missed: false,
            refills: Volumes::default(),
            found_loops: Vec::new(),
            sampled_ns: 0,
            unsampled_ns: 0.0,
            accrued_to_ns: 0,
            last_window_ns: 0,
            weighted: Volumes::default(),
            weight_ns: 0,
            rates: None,
        }
    }

    fn accrue(&mut self, at_ns: u64) {
        match self.coverage {
            Some(Coverage::Sampled) => self.sampled_ns += at_ns.saturating_sub(self.accrued_to_ns),
            Some(Coverage::Blind) => self.has_missed = true,
            Some(Coverage::Armed) | None => {}
        }
        self.accrued_to_ns = self.accrued_to_ns.max(at_ns);
    }

    pub fn set_coverage(&mut self, coverage: Coverage, at_ns: u64) {
        self.accrue(at_ns);
        (self.coverage, self.last_window_ns) = (Some(coverage), at_ns);
    }

    pub fn is_in(&self, window: &Window) -> bool {
        self.kind == window.kind && self.coverage == Some(Coverage::Sampled)
    }

    /// Δ: a window stands for the time since the one before it.
    fn stands_for_ns(&self, window: &Window) -> u64 {
        window.closed_ns.saturating_sub(self.last_window_ns)
    }

    pub fn add(&mut self, window: &Window, sighting: &Sample, exposure: &Exposure) {
        let weight = self.stands_for_ns(window) as f64 / exposure.own_ns;
        let is_dense = exposure.dense_from_ns.is_some_and(|from_ns| sighting.at_ns >= from_ns);
        self.weighted.add(sighting, weight, is_dense);
    }

    /// After all its sightings were added.
    pub fn close(&mut self, window: &Window) {
        self.weight_ns += self.stands_for_ns(window);
        self.last_window_ns = window.closed_ns;
    }

    fn update(&mut self) {
        let (weighted, weight_ns) = (std::mem::take(&mut self.weighted), self.weight_ns);
        if weight_ns > 0 {
            self.rates.insert(Volumes::default()).merge(&weighted, 1.0 / weight_ns as f64);
        }
        self.weight_ns = 0;
        for (site, turn) in self.found_loops.drain(..) {
            let unbooked = [&mut self.refills].into_iter().chain(&mut self.rates);
            unbooked.for_each(|volumes| volumes.share_out(site, &turn));
        }
    }

    /// At the end of a tick.
    pub fn share(&mut self, key: ProbeKey, peers: &mut PeerRates) {
        self.update();
        if let Some(rates) = self.rates.as_ref().filter(|_| self.kind != ProbeKind::Collections) {
            let (sum, processes) = peers.0.entry(key).or_default();
            sum.merge(&rates.without_threads(), 1.0);
            *processes += 1.0;
        }
    }

    /// Ends a tick, and adds r·T to the estimate. A process that has not run made no calls.
    pub fn cut(&mut self, key: ProbeKey, end: &TickEnd, estimate: &mut Volumes) -> Sight {
        self.update();
        self.accrue(end.span.end);
        let sampled_ns = std::mem::take(&mut self.sampled_ns) as f64;
        let of_peers = || end.peers.0.get(&key).map(|(sum, processes)| (sum, *processes));
        let rates = self.rates.as_ref().map(|rates| (rates, 1.0)).or_else(of_peers);
        if let Some((rates, processes)) = rates.filter(|_| end.busy_share > 0.0 && sampled_ns > 0.0)
        {
            estimate.merge(rates, sampled_ns / processes);
        }
        estimate.merge(&std::mem::take(&mut self.refills), 1.0);
        let is_unsampled = rates.is_none() && sampled_ns > 0.0 && end.busy_share >= IDLE_SHARE;
        self.unsampled_ns = if is_unsampled { self.unsampled_ns + sampled_ns } else { 0.0 };
        // Calls that a late probe did see are labelled one by one.
        let is_short = self.has_missed || (self.is_late && self.kind == ProbeKind::Collections);
        let sight = match rates {
            _ if is_short => Sight::Part,
            _ if sampled_ns == 0.0 => Sight::EveryCall,
            Some(_) => Sight::Samples,
            None => Sight::Part,
        };
        (self.has_missed, self.is_late) = (false, self.is_late && self.coverage.is_none());
        self.rates.take_if(|_| self.coverage != Some(Coverage::Sampled));
        sight
    }
}

/// One process in the tick that is ending.
pub struct TickEnd<'a> {
    pub pid: u32,
    /// On the kernel's clock. It ends with the process, if that has ended.
    pub span: std::ops::Range<u64>,
    /// Its use of the CPU, as a share of one core.
    pub busy_share: f64,
    pub peers: &'a PeerRates,
}
