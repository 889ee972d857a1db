//! A launched command that is held whenever it execs. What it maps then has not run yet, so its
//! probes are not late.

use super::{ProcessTable, arming::LATE_NOTE};
use crate::target::may_exec;

pub struct Holding {
    pid: u32,
    /// Between an exec and the mapping of the last library.
    is_loading: bool,
    /// Probes were taken to be in time, and the command has not been seen waiting for them yet.
    has_unconfirmed_probes: bool,
}

impl ProcessTable {
    pub fn begin_holding(&mut self, pid: u32) {
        self.holding = Some(Holding { pid, is_loading: false, has_unconfirmed_probes: false });
    }

    pub fn may_exec(&self, pid: u32) -> bool {
        let mut modules = self.traced.get(&pid).into_iter().flat_map(|it| it.space.modules());
        modules.any(|(module, _)| module.binary.is_program && may_exec(&module.binary))
    }

    pub(super) fn note_exec(&mut self, pid: u32) {
        self.holding.iter_mut().filter(|it| it.pid == pid).for_each(|it| it.is_loading = true);
    }

    /// Whether probes that go in now have missed calls.
    pub(super) fn arms_late(&mut self, pid: u32) -> bool {
        match self.holding.as_mut().filter(|it| it.pid == pid && it.is_loading) {
            Some(holding) => holding.has_unconfirmed_probes = true,
            None => return self.is_under_way,
        }
        false
    }

    /// Whether a file that the held command has mapped is still being examined.
    pub fn is_examining_held(&self) -> bool {
        let traced = self.holding.as_ref().and_then(|holding| self.traced.get(&holding.pid));
        traced.is_some_and(|traced| traced.space.pending().next().is_some())
    }

    /// The command is held, and its probes are in. Says whether it is to be held again.
    pub fn confirm_hold(&mut self, is_loaded: bool) -> bool {
        let Some(holding) = &mut self.holding else { return false };
        (holding.is_loading, holding.has_unconfirmed_probes) = (!is_loaded, false);
        let pid = holding.pid;
        !is_loaded || self.may_exec(pid)
    }

    pub fn end_holding(&mut self) {
        let holding = self.holding.take().filter(|holding| holding.has_unconfirmed_probes);
        if let Some(traced) = holding.and_then(|holding| self.traced.get_mut(&holding.pid)) {
            traced.miss_calls();
            self.notes.say(LATE_NOTE);
        }
    }
}
