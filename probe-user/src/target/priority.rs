//! The kernel holds a process's lock on its mappings while it is read. A reader that is preempted then
//! keeps that process's `mmap`, `munmap` and `brk` waiting until it runs again, which on a busy
//! machine takes 100 ms. So each read, of some 20 µs, is made at real-time priority.

use std::cell::Cell;

pub struct Ceiling {
    /// Not if the thread has been given a policy of its own, or lacks the right.
    is_possible: Cell<bool>,
}

impl Ceiling {
    /// For the calling thread.
    pub fn new() -> Self {
        Self { is_possible: Cell::new(own_policy() == libc::SCHED_OTHER) }
    }

    pub fn during<T>(&self, read: impl FnOnce() -> T) -> T {
        self.is_possible.set(self.is_possible.get() && set_policy(libc::SCHED_FIFO, 1));
        let outcome = read();
        if self.is_possible.get() {
            set_policy(libc::SCHED_OTHER, 0);
        }
        outcome
    }
}

/// musl's wrappers for these two calls only fail, since the calls are for one thread.
fn own_policy() -> libc::c_int {
    // SAFETY: the call takes no pointer.
    unsafe { libc::syscall(libc::SYS_sched_getscheduler, 0) as libc::c_int }
}

fn set_policy(policy: libc::c_int, priority: libc::c_int) -> bool {
    // SAFETY: the kernel reads its `sched_param`, which is one int, from a variable that outlives the call.
    unsafe { libc::syscall(libc::SYS_sched_setscheduler, 0, policy, &raw const priority) == 0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_threads_own_policy_is_kept() {
        for policy in [libc::SCHED_OTHER, libc::SCHED_BATCH] {
            assert!(set_policy(policy, 0));
            Ceiling::new().during(|| ());
            assert_eq!(own_policy(), policy);
        }
    }
}
