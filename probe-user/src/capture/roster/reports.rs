//! What the warden's reports mean for the traced processes.

use super::Roster;
use crate::{
    capture::{
        tally::Rows,
        warden::{Command, Coverage, Report},
    },
    show,
};

impl Roster {
    pub fn heed(&mut self, at_ns: u64, report: Report, rows: &mut Rows) {
        match report {
            Report::Covers { pid, probe, coverage } => {
                let Some(traced) = self.traced.get_mut(&pid) else { return };
                traced.estimator.set_coverage(probe, coverage, at_ns);
                let is_collection =
                    self.points.probe(probe).is_some_and(|known| known.spec.is_precious);
                if is_collection && coverage != Coverage::Continuous {
                    traced.collections.abandon();
                    traced.pauses = Default::default();
                }
            }
            Report::Window { pid, opened_ns } => {
                let Some(traced) = self.traced.get_mut(&pid) else { return };
                traced.pauses.close_window();
                let was_paced = traced.estimator.rhythm.pace.is_some();
                traced.estimator.close_window(opened_ns, at_ns, &traced.subject, rows);
                let rhythm = &traced.estimator.rhythm;
                if was_paced || rhythm.pace.is_some() {
                    self.warden.send(&Command::Pace { pid, pace: rhythm.pace });
                }
                if rhythm.misses_ends_of_bursts {
                    self.notes.say(
                        "Calls come in bursts too dense to follow within the budget, so sites late in \
                         a burst are under-counted or missed. --exact sees them.",
                    );
                }
            }
            Report::Failed { pid, probe, error } if self.traced.contains_key(&pid) => {
                let Some(known) = self.points.probe(probe) else { return };
                let module =
                    show::file_name(known.module.binary.path.to_str().unwrap_or("its module"));
                self.notes.say(format!(
                    "{} in {module} can't be probed: {error}",
                    known.located.probe.function
                ));
            }
            Report::Spent { cost_ns } => rows.overhead_ns += cost_ns,
            Report::Paused => self.notes.say(
                "The probes were out while gcprobe was stopped, so that time's calls are missing.",
            ),
            Report::Failed { .. } | Report::Synced => {}
        }
    }
}
