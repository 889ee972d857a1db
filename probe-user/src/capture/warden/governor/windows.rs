//! Who gets the next window, and which probes it shows to be calm enough to be armed again.

use super::{ARMED_SHARE, Action, Governor, Key, Probe, Trial, blocks::BLOCKS_SHARE, keys_of};
use crate::capture::warden::{
    ProbeKind, Window,
    schedule::{IDLE_SHARE, LONGEST_WINDOW_NS, is_spent},
};

impl Governor {
    /// The window that was asked for has its probes in place only now. Where breakpoints linger
    /// after it, a short one would save nothing.
    pub fn opened(&mut self, now_ns: u64, lingers: bool) {
        if let Some((window, _)) = &mut self.window {
            window.opened_ns = now_ns;
            window.limit_ns = if lingers { LONGEST_WINDOW_NS as u64 } else { window.limit_ns };
        }
    }

    pub(super) fn next_window_ns(&self) -> u64 {
        self.sampled_kinds.iter().map(|&kind| self.schedule.due_ns(kind)).min().unwrap_or(0)
    }

    /// What armed probes leave is shared evenly.
    fn income_of_a_kind(&self) -> f64 {
        let left = self.income() - self.armed_rate().min(ARMED_SHARE * self.income());
        left / self.sampled_kinds.len().max(1) as f64
    }

    /// It goes to the probe that has waited longest, of the kinds that are due. A busy process's
    /// time counts for more.
    pub(super) fn open_window(&mut self) {
        self.sampled_kinds = self.sampled().map(|(_, probe)| probe.kind).collect();
        let wait = |(key, probe): (&Key, &Probe)| {
            (
                (self.now_ns - probe.since_ns) as f64 * self.population.weight(key.0),
                key.0,
                probe.kind,
            )
        };
        let due = self.sampled().filter(|(_, it)| self.schedule.due_ns(it.kind) <= self.now_ns);
        let next = due.map(wait).max_by(|a, b| a.0.total_cmp(&b.0));
        let Some((_, pid, kind)) = next else { return };
        let own = self.probes.range(keys_of(pid));
        let probes = own.filter(|(key, it)| it.kind == kind && !self.armed.contains_key(key));
        let probes = probes.map(|(key, _)| key.1).collect();
        self.actions.push_back(Action::Open { pid, probes });
        let (now_ns, busy_share) = (self.now_ns, self.population.busy_share(pid));
        let (limit_ns, disturbed) = (self.schedule.limit_ns(kind, busy_share), now_ns..now_ns);
        let (opened_ns, closed_ns) = (now_ns, now_ns);
        let window = Window { pid, kind, opened_ns, closed_ns, limit_ns, disturbed, busy_share };
        (self.window, self.window_credit_before_ns) = (Some((window, 0.0)), self.window_credit_ns);
    }

    pub(super) fn close_window_of(&mut self, pid: u32) {
        if self.window.as_ref().is_some_and(|(window, _)| window.pid == pid) {
            self.close_window();
        }
    }

    pub(super) fn close_window(&mut self) {
        let Some((mut window, cost_ns)) = self.window.take() else { return };
        window.closed_ns = self.now_ns.max(window.opened_ns);
        self.actions.push_back(Action::Close(window.clone()));
        let is_spent = is_spent(&window, cost_ns);
        let with_arming_ns = cost_ns.max(self.window_credit_before_ns - self.window_credit_ns);
        let means = (self.window_credit_ns, self.income_of_a_kind());
        self.schedule.closed(&window, is_spent, with_arming_ns, means);
        self.rearm_calm_probes(&window, is_spent);
    }

    fn rearm_calm_probes(&mut self, window: &Window, is_spent: bool) {
        // The last to be sampled leaves no windows to pay for.
        let share = if self.probes.len() == self.armed.len() + 1 { 1.0 } else { ARMED_SHARE };
        let mut room = 0.7 * (share * self.income() - self.armed_rate()).max(0.0);
        if window.kind == ProbeKind::Blocks {
            room = room.min(0.5 * BLOCKS_SHARE * self.income());
        }
        let may_arm =
            !self.is_in_debt() && self.has_seat(window.pid, window.busy_share >= IDLE_SHARE);
        for (&key, probe) in self.probes.range_mut(keys_of(window.pid)) {
            if probe.kind != window.kind || self.armed.contains_key(&key) {
                continue;
            }
            probe.since_ns = self.now_ns;
            probe.trial.spent_windows += u32::from(is_spent);
            probe.trial.length_ns += (window.closed_ns - window.opened_ns).max(1);
            let rate = probe.trial.cost_ns / probe.trial.length_ns as f64;
            // Beside a hot probe windows are short, so many must agree.
            let is_proven = probe.trial.length_ns as f64 >= 2.0 * LONGEST_WINDOW_NS
                || probe.trial.spent_windows >= 12;
            if rate > room {
                probe.trial = Trial::default();
            } else if is_proven && may_arm && self.now_ns >= probe.retry_ns {
                room -= rate;
                self.armed.insert(key, 0.0);
                self.actions.push_back(Action::Arm(key));
            }
        }
    }
}
