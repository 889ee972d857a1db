//! A process as the warden holds it.

use std::io;

use crate::{
    kernel::now_ns,
    target::{PidFd, Process},
};

/// An interpreter takes less CPU time than this to start, and is given the second for it.
const STARTING_CPU_NS: u64 = 20_000_000;
const STARTING_NS: u64 = 200_000_000;

pub struct Target {
    pidfd: PidFd,
    /// A living thread.
    pub task: u32,
    pub has_debugger: bool,
    pub allowed_cores: f64,
    starting_until_ns: u64,
    /// The time and its CPU time, at the last round and at the last look for a debugger.
    at_round: Option<(u64, u64)>,
    at_look: Option<(u64, u64)>,
}

/// Its use of the CPU since `before`, which becomes now.
fn busy_share_since(pid: u32, before: &mut Option<(u64, u64)>) -> Option<f64> {
    let (now_ns, cpu_ns) = (now_ns(), Process::cpu_ns_of(pid)?);
    let (then_ns, then_cpu_ns) = before.replace((now_ns, cpu_ns))?;
    Some(cpu_ns.checked_sub(then_cpu_ns)? as f64 / (now_ns - then_ns).max(1) as f64)
}

impl Target {
    /// Fails if the pid has gone to a process with another start time.
    pub fn open(pid: u32, start_time: u64, task: u32) -> io::Result<Self> {
        let pidfd = PidFd::open(pid)?;
        if Process::start_time_of(pid) != Some(start_time) {
            return Err(io::ErrorKind::NotFound.into());
        }
        let is_new = Process::cpu_ns_of(pid).is_some_and(|cpu_ns| cpu_ns < STARTING_CPU_NS);
        Ok(Self {
            pidfd,
            task,
            has_debugger: false,
            allowed_cores: Process::allowed_cores_of(task),
            starting_until_ns: if is_new { now_ns() + STARTING_NS } else { 0 },
            at_round: None,
            at_look: None,
        })
    }

    pub fn is_starting(&self) -> bool {
        now_ns() < self.starting_until_ns
    }

    pub fn has_ended(&self) -> bool {
        self.pidfd.has_ended()
    }

    /// Since the last call.
    pub fn busy_share(&mut self) -> Option<f64> {
        busy_share_since(self.pidfd.pid, &mut self.at_round)
    }

    /// Since the last call. A debugger stops a process to attach, so one that has run on has none.
    pub fn has_run_on(&mut self) -> bool {
        busy_share_since(self.pidfd.pid, &mut self.at_look).is_some_and(|share| share > 0.5)
    }

    /// gcprobe itself holds a command that it launches.
    pub fn finds_debugger(&self) -> bool {
        Process::tracer_of(self.task, std::os::unix::process::parent_id()).is_some()
    }
}
