//! Tells when a process has ended.

use std::collections::BTreeMap;

use crate::{
    profile::{Name, SECOND_NS, Tick},
    show,
};

/// Helpers that come and go are not worth a line each.
const SHORTEST_LIFE_NS: u64 = 3 * SECOND_NS;
const MOST_LINES: usize = 10;

/// By pid, the command and how long it has been watched.
#[derive(Default)]
pub struct Departures(BTreeMap<u32, (Name, u64)>);

impl Departures {
    pub fn since_last(&mut self, tick: &Tick) -> Vec<String> {
        let mut gone = std::mem::take(&mut self.0);
        for process in &tick.processes {
            let watched_ns = gone.remove(&process.pid).map_or(0, |(_, ns)| ns) + tick.length_ns;
            self.0.insert(process.pid, (process.command.clone(), watched_ns));
        }
        gone.retain(|_, &mut (_, ns)| ns >= SHORTEST_LIFE_NS || tick.processes.is_empty());
        let line = |(pid, (command, _)): (_, &(Name, _))| {
            let program = command.split(' ').next().unwrap_or_default();
            format!("pid {pid} ({}) has ended", show::file_name(program))
        };
        let more = gone.len().saturating_sub(MOST_LINES);
        let more = (more > 0).then(|| format!("{more} more processes have ended"));
        gone.iter().take(MOST_LINES).map(line).chain(more).collect()
    }
}
