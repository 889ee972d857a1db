//! A simulated program, as a formula for when it makes each call when nothing delays it.

use crate::profile::SiteId;

/// For `length_ns`, one site makes a burst of calls every `period_ns`, and sleeps in between.
#[derive(Clone, Copy, Debug)]
pub struct Phase {
    pub site: SiteId,
    pub bytes: u64,
    pub length_ns: u64,
    pub burst: u64,
    pub gap_ns: u64,
    pub period_ns: u64,
}

impl Phase {
    /// It computes between its calls, and never sleeps.
    pub fn steady(site: u32, seconds: f64, gap_ns: u64) -> Self {
        Self::bursty(site, seconds, (1, gap_ns), gap_ns)
    }

    pub fn bursty(site: u32, seconds: f64, (burst, gap_ns): (u64, u64), period_ns: u64) -> Self {
        let length_ns = (seconds * 1e9) as u64;
        Self { site: SiteId(site), bytes: 64, length_ns, burst, gap_ns, period_ns }
    }

    fn calls_before(&self, at_ns: u64) -> u64 {
        let in_burst = (at_ns % self.period_ns).div_ceil(self.gap_ns).min(self.burst);
        at_ns / self.period_ns * self.burst + in_burst
    }

    fn time_of(&self, call: u64) -> u64 {
        call / self.burst * self.period_ns + call % self.burst * self.gap_ns
    }

    pub fn busy_share(&self) -> f64 {
        (self.burst * self.gap_ns) as f64 / self.period_ns as f64
    }
}

/// Times are the program's own: without what probes took from it.
#[derive(Clone, Debug)]
pub struct Program(pub Vec<Phase>);

impl Program {
    pub fn length_ns(&self) -> u64 {
        self.0.iter().map(|phase| phase.length_ns).sum()
    }

    /// Each phase with its start.
    fn phases(&self) -> impl Iterator<Item = (u64, &Phase)> {
        self.0.iter().scan(0, |end_ns, phase| {
            *end_ns += phase.length_ns;
            Some((*end_ns - phase.length_ns, phase))
        })
    }

    /// With whether it is running then.
    pub fn phase_at(&self, at_ns: u64) -> Option<(&Phase, bool)> {
        let (start_ns, phase) = self.phases().find(|(start, it)| at_ns < start + it.length_ns)?;
        Some((phase, (at_ns - start_ns) % phase.period_ns < phase.burst * phase.gap_ns))
    }

    /// The first at or after a moment.
    pub fn next_call(&self, at_ns: u64) -> Option<(u64, &Phase)> {
        self.phases().find_map(|(start_ns, phase)| {
            let call_ns = phase.time_of(phase.calls_before(at_ns.saturating_sub(start_ns)));
            (call_ns < phase.length_ns).then_some((start_ns + call_ns, phase))
        })
    }

    /// For each phase.
    pub fn calls_before(&self, at_ns: u64) -> impl Iterator<Item = (&Phase, u64)> {
        self.phases().map(move |(start_ns, phase)| {
            (phase, phase.calls_before(at_ns.saturating_sub(start_ns).min(phase.length_ns)))
        })
    }
}
