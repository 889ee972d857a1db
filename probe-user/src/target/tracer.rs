//! Who holds a process with ptrace.

use std::path::Path;

use super::{Process, process::status};

impl Process {
    /// The thread of a debugger, or of a tool like one, unless it belongs to the process `except`.
    pub fn tracer_of(task: u32, except: u32) -> Option<u32> {
        let tracer = status(task)?.tracerpid as u32;
        let is_excepted = |tracer| Path::new(&format!("/proc/{except}/task/{tracer}")).exists();
        Some(tracer).filter(|&tracer| tracer != 0 && !is_excepted(tracer))
    }
}
