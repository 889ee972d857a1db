//! Which part of a capture to sum.

use super::{Catalog, Owner, StackId, Thread, Tick};

/// The default selects everything.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Selection {
    pub from_ns: Option<u64>,
    pub to_ns: Option<u64>,
    /// Empty for all.
    pub pids: Vec<u32>,
    pub tid: Option<u32>,
    /// Part of the name of any function on the stack.
    pub function: Option<String>,
    /// Part of the path of any module on the stack.
    pub module: Option<String>,
}

impl Selection {
    /// A tick counts whole when any of it is in range.
    pub fn has_tick(&self, tick: &Tick) -> bool {
        self.from_ns.is_none_or(|from| tick.end_ns() > from)
            && self.to_ns.is_none_or(|to| tick.start_ns < to)
    }

    pub fn has_process(&self, pid: u32) -> bool {
        self.pids.is_empty() || self.pids.contains(&pid)
    }

    pub fn has_thread(&self, thread: Thread) -> bool {
        self.has_process(thread.pid) && self.tid.is_none_or(|wanted| wanted == thread.tid)
    }

    pub fn filters_stacks(&self) -> bool {
        self.function.is_some() || self.module.is_some()
    }

    /// What belongs to a whole process goes with each of its threads.
    pub fn has_owner(&self, Owner { pid, tid }: Owner) -> bool {
        tid.map_or(self.has_process(pid), |tid| self.has_thread(Thread { pid, tid }))
    }

    pub fn has_stack(&self, catalog: &Catalog, stack: StackId) -> bool {
        let frames = || catalog.frames_of(stack);
        let has_function = |part: &str| frames().any(|frame| frame.function.contains(part));
        let has_module = |part: &str| {
            frames().any(|frame| frame.module.as_ref().is_some_and(|path| path.contains(part)))
        };
        self.function.as_deref().is_none_or(has_function)
            && self.module.as_deref().is_none_or(has_module)
    }
}
