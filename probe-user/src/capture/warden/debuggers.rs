//! Keeps out of a debugger's way. One that set a breakpoint on top of ours would take ours for the
//! program's own code, and put it back after we had gone. That kills the process.

use super::{Report, process::Loop};

/// A debugger takes several times as long to read symbols, between attaching and its first
/// breakpoint.
pub const LOOK_NS: u64 = 15_000_000;
const PROCESSES_IN_A_LOOK: usize = 16;

impl Loop {
    /// Takes the probes out of a process that has got a debugger, and says whether it has one.
    pub fn yields_to_debugger(&mut self, pid: u32) -> bool {
        let Some(target) = self.links.targets.get_mut(&pid) else { return false };
        if !target.has_debugger && target.finds_debugger() {
            target.has_debugger = true;
            self.withdraw(pid);
            self.report(Report::Debugged { pid });
            return true;
        }
        target.has_debugger
    }

    /// At a few processes, in turn.
    pub fn look_for_debuggers(&mut self) {
        let (targets, last) = (&self.links.targets, self.looked_at_pid);
        let in_turn = targets.range(last + 1..).chain(targets.range(..=last));
        let exposed = in_turn.filter(|&(&pid, it)| it.has_debugger || self.links.has_armed(pid));
        for pid in Vec::from_iter(exposed.map(|(&pid, _)| pid).take(PROCESSES_IN_A_LOOK)) {
            self.looked_at_pid = pid;
            let Some(target) = self.links.targets.get_mut(&pid) else { continue };
            if !target.has_debugger {
                _ = target.has_run_on() || self.yields_to_debugger(pid);
            } else if target.finds_debugger() {
                // Again and again, so that no tick of this time can be cleared.
                self.report(Report::Debugged { pid });
            } else {
                target.has_debugger = false;
                self.restore(pid);
            }
        }
    }
}
