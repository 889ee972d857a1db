//! The warden's side of the governor: charges go in, and its actions are carried out.

use gcprobe_ebpf::{Charge, Cookie};
use zerocopy::FromBytes;

use super::{
    Coverage, ProbeKey, ProbeKind, Report, Window,
    governor::{Action, Key},
    process::Loop,
};
use crate::kernel::now_ns;

/// A probe that finds the caches full of the program's own work costs this many times its calibration.
const COLD_TRAP_FACTOR: u64 = 2;
/// Hits that take less than this share of a busy process's time are that far apart.
const SPARSE_SHARE: f64 = 0.05;
/// How long a breakpoint outlives the decision to close its link. With a perf link that has no
/// anchor those hits trap, but no program counts them.
const LINGER_NS: u64 = 500_000;
const UNANCHORED_LINGER_NS: u64 = 80_000_000;

pub struct OpenWindow {
    arming_ns: u64,
    hits_ns: u64,
}

impl Loop {
    fn overhead(&mut self, cost_ns: u64) {
        self.unreported_ns += cost_ns;
        self.governor.overhead(cost_ns);
    }

    fn is_cold(&self, key: Key, in_window: bool) -> bool {
        let is_sparse = |window: &OpenWindow| {
            (window.hits_ns as f64) < SPARSE_SHARE * (now_ns() - window.arming_ns) as f64
        };
        match self.links.specs.get(&key).map(|spec| spec.kind) {
            // Armed ones get the benefit of the doubt, since exact pauses are worth the most.
            Some(ProbeKind::Collections) => in_window,
            // Only a budget keeps armed hits far apart.
            _ if !self.has_budget || self.governor.population.busy_share(key.0) < 0.5 => false,
            _ => !in_window || self.window.as_ref().is_some_and(is_sparse),
        }
    }

    /// Hits while a window was still being armed are no part of it.
    pub fn take_charges(&mut self, is_arming: bool) {
        while let Some(charge) = self.charges.next().map(|it| Charge::read_from_bytes(&it).ok()) {
            let Some(Charge { cookie, cost_ns }) = charge else { continue };
            if !self.links.targets.contains_key(&cookie.pid()) {
                continue;
            }
            let (key, in_window) =
                (self.links.key_of(cookie), cookie.window() != Cookie::CONTINUOUS);
            let is_cold = key.is_some_and(|key| self.is_cold(key, in_window));
            let cost_ns = cost_ns * if is_cold { COLD_TRAP_FACTOR } else { 1 };
            self.unreported_ns += cost_ns;
            if let Some((_, probe)) = key {
                *self.links.heat_ns.entry(probe).or_default() += cost_ns;
            }
            if let Some(window) = self.window.as_mut().filter(|_| in_window) {
                window.hits_ns += cost_ns;
            }
            match key.filter(|_| !(is_arming && in_window)) {
                Some(key) => self.governor.charge(key, in_window, cost_ns),
                None => self.governor.overhead(cost_ns),
            }
        }
    }

    pub fn act(&mut self) {
        while let Some(action) = self.governor.next_action() {
            match action {
                Action::Arm((pid, _)) | Action::Open { pid, .. }
                    if self.yields_to_debugger(pid) => {}
                Action::Arm(key) => match self.links.arm(key) {
                    Ok(cost_ns) => {
                        self.unreported_ns += cost_ns;
                        self.covers(key, Coverage::Armed);
                    }
                    Err(error) => self.give_up(key, &error),
                },
                Action::Disarm(key) => {
                    if self.links.disarm(key) && self.links.lingers(key.0) {
                        self.overhead(UNANCHORED_LINGER_NS);
                    }
                    self.covers(key, Coverage::Sampled);
                }
                Action::Open { pid, probes } => self.open_window(pid, probes),
                Action::Close(window) => self.close_window(window),
            }
        }
    }

    fn open_window(&mut self, pid: u32, mut probes: Vec<ProbeKey>) {
        let arming_ns = now_ns();
        self.window = Some(OpenWindow { arming_ns, hits_ns: 0 });
        probes.sort_by_key(|probe| self.links.heat_ns.get(probe));
        let mut is_quiet = true;
        for key in probes.into_iter().map(|probe| (pid, probe)) {
            if is_quiet {
                self.links.closer.pace.rest();
            }
            match self.links.arm_in_window(key) {
                Ok(cost_ns) => self.overhead(cost_ns),
                Err(error) => self.give_up(key, &error),
            }
            self.take_charges(true);
            is_quiet &= !self.links.heat_ns.contains_key(&key.1);
        }
        self.window = Some(OpenWindow { arming_ns, hits_ns: 0 });
        self.governor.opened(now_ns(), self.links.lingers(pid));
    }

    fn close_window(&mut self, window: Window) {
        let Some(OpenWindow { arming_ns, hits_ns }) = self.window.take() else { return };
        let (closed_ns, mut linger_ns) = (now_ns(), LINGER_NS);
        if self.links.lingers(window.pid) {
            linger_ns = UNANCHORED_LINGER_NS;
            self.overhead(hits_ns * linger_ns / (closed_ns - window.opened_ns).max(1));
        }
        self.links.close_window();
        let disturbed = arming_ns..now_ns() + linger_ns;
        self.outbox.add(closed_ns, &Report::Window(Window { closed_ns, disturbed, ..window }));
    }

    pub fn give_up(&mut self, key: Key, error: &std::io::Error) {
        self.governor.remove(key..=key);
        self.covers(key, Coverage::Blind);
        let has_ended = self
            .links
            .targets
            .get(&key.0)
            .map_or(error.kind() == std::io::ErrorKind::NotFound, |it| it.has_ended());
        if !has_ended && error.raw_os_error() != Some(libc::ESRCH) {
            self.report(Report::Failed { pid: key.0, probe: key.1, error: error.to_string() });
        }
    }
}
