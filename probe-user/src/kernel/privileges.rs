//! What this process is allowed to do.

use nix::sys::resource::{Resource, getrlimit, setrlimit};

#[derive(Clone, Copy, PartialEq)]
pub struct Capability {
    pub name: &'static str,
    /// From linux/capability.h.
    bit: u8,
}

impl Capability {
    pub const DAC_OVERRIDE: Self = Self { name: "CAP_DAC_OVERRIDE", bit: 1 };
    pub const DAC_READ_SEARCH: Self = Self { name: "CAP_DAC_READ_SEARCH", bit: 2 };
    pub const SYS_PTRACE: Self = Self { name: "CAP_SYS_PTRACE", bit: 19 };
    pub const SYS_ADMIN: Self = Self { name: "CAP_SYS_ADMIN", bit: 21 };
    pub const PERFMON: Self = Self { name: "CAP_PERFMON", bit: 38 };
    pub const BPF: Self = Self { name: "CAP_BPF", bit: 39 };
    pub const CHECKPOINT_RESTORE: Self = Self { name: "CAP_CHECKPOINT_RESTORE", bit: 40 };

    /// Itself, or a broader one that includes it.
    pub fn is_held(self) -> bool {
        let broader = match self {
            Self::PERFMON | Self::BPF | Self::CHECKPOINT_RESTORE => Self::SYS_ADMIN,
            Self::DAC_READ_SEARCH => Self::DAC_OVERRIDE,
            _ => self,
        };
        let status = procfs::process::Process::myself().and_then(|own| own.status());
        status.is_ok_and(|status| status.capeff & (1 << self.bit | 1 << broader.bit) != 0)
    }
}

/// Each perf link takes a descriptor, and so does each process and each binary.
pub fn raise_file_limit() {
    if let Ok((_, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        // If it fails, whatever runs out of descriptors says so.
        _ = setrlimit(Resource::RLIMIT_NOFILE, hard, hard);
    }
}

/// Tried on a thread of its own, because limits, capabilities and cgroups all have a say.
pub fn may_run_in_real_time() -> bool {
    std::thread::spawn(run_in_real_time).join().unwrap_or(false)
}

/// For the calling thread and those that it starts. Says whether it was allowed.
pub fn run_in_real_time() -> bool {
    set_scheduler(libc::SCHED_FIFO, 10)
}

/// For the calling thread.
pub fn leave_real_time() {
    set_scheduler(libc::SCHED_OTHER, 0);
}

fn set_scheduler(policy: libc::c_int, sched_priority: libc::c_int) -> bool {
    // SAFETY: the kernel only reads the parameters.
    unsafe { libc::sched_setscheduler(0, policy, &libc::sched_param { sched_priority }) == 0 }
}
