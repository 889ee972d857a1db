//! What the warden's reports mean for the traced processes.

use super::{ProcessTable, SEE_DOCTOR};
use crate::{
    capture::{
        tally::Rows,
        warden::{Coverage, ProbeKind, Report},
    },
    show,
};

impl ProcessTable {
    pub fn handle_report(&mut self, at_ns: u64, report: Report, rows: &mut Rows) {
        match report {
            Report::Covers { pid, probe, coverage } => {
                let Some(traced) = self.traced.get_mut(&pid) else { return };
                traced.estimator.set_coverage(probe, coverage, at_ns, rows);
                traced.memory.set_coverage(probe, coverage, at_ns);
                let kind = self.points.probe(probe).map(|installed| installed.spec.kind);
                if kind == Some(ProbeKind::Collections) && coverage != Coverage::Armed {
                    traced.pauses = Default::default();
                }
            }
            Report::Window(window) => {
                let Some(traced) = self.traced.get_mut(&window.pid) else { return };
                if window.kind == ProbeKind::Collections {
                    traced.pauses = Default::default();
                }
                if window.kind == ProbeKind::Blocks {
                    traced.memory.close_window(&window, rows);
                }
                traced.estimator.close_window(&window, rows);
            }
            Report::Failed { pid, probe, error } if self.traced.contains_key(&pid) => {
                let Some(installed) = self.points.probe(probe) else { return };
                let module =
                    show::file_name(installed.module.binary.path.to_str().unwrap_or("its module"));
                let function = installed.located.probe.function;
                if installed.block_call.is_some() {
                    let note = format!("Blocks can't be followed through {function} in {module}");
                    return self.notes.say(format!("{note}, so live bytes may be blank: {error}"));
                }
                let note = format!("{function} in {module} can't be probed: {error}");
                self.miss(Some(pid), "the calls of a function", &note, SEE_DOCTOR);
            }
            Report::Spent { cost_ns } => rows.overhead_ns += cost_ns,
            Report::Paused => self.miss(
                None,
                "part of the time",
                "The probes were out while gcprobe was stopped, so that time's calls are missing.",
                "Leave it running, or select a time after that.",
            ),
            Report::Debugged { pid } => self.miss(
                None,
                "part of the time",
                &format!(
                    "Pid {pid} had a debugger attached, so its probes were out and that time's \
                     calls are missing."
                ),
                "Detach the debugger, and record again.",
            ),
            Report::Crowded => self.notes.say(
                "There are too many processes to probe all of them all the time. Most are sampled \
                 in turn, the busy ones most often, so a rare call can be missed.",
            ),
            Report::Failed { .. } | Report::Synced => {}
        }
    }
}
