//! The kernel programs and the system calls around them.

mod alarm;
mod anchors;
mod calibrate;
mod checks;
mod features;
mod link;
mod multi;
mod perf;
mod privileges;
mod programs;
mod relay;
mod repeats;
mod tracefs;

pub use alarm::Alarm;
pub use anchors::Anchors;
pub use calibrate::Costs;
pub use checks::{Verdict, checks};
pub use link::{Link, LinkKind, Linker, Uprobe};
pub use perf::{RecordRing, Watchpoint};
pub use privileges::{Capability, leave_real_time, raise_file_limit, run_in_real_time};
pub use programs::{Maps, Programs, Rings};
pub use relay::Relays;
pub use repeats::RepeatTables;

/// The clock of every event.
pub fn now_ns() -> u64 {
    let now = nix::time::ClockId::CLOCK_MONOTONIC.now().expect("Linux has a monotonic clock");
    std::time::Duration::from(now).as_nanos() as u64
}

/// Its device and inode, unless it is the host's.
fn own_pid_namespace() -> std::io::Result<Option<[u64; 2]>> {
    use std::os::unix::fs::MetadataExt;
    /// From linux/proc_ns.h.
    const HOST_INODE: u64 = 0xEFFF_FFFC;
    let namespace = std::fs::metadata("/proc/self/ns/pid")?;
    Ok((namespace.ino() != HOST_INODE).then(|| [namespace.dev(), namespace.ino()]))
}

/// # Safety
/// Every address in `attributes` must be valid for `command`, which must return a descriptor.
unsafe fn bpf_descriptor(
    command: aya_obj::generated::bpf_cmd,
    attributes: &aya_obj::generated::bpf_attr,
) -> std::io::Result<std::os::fd::OwnedFd> {
    // SAFETY: the caller vouches for the attributes, and the descriptor is new.
    unsafe {
        let result = libc::syscall(libc::SYS_bpf, command, attributes, size_of_val(attributes));
        Ok(std::os::fd::FromRawFd::from_raw_fd(checked(result)? as i32))
    }
}

/// The result of a system call that may put a probe in. The kernel then leaks an error number of
/// its own, ENOTSUPP, for which libc has no text.
fn checked(result: libc::c_long) -> std::io::Result<libc::c_long> {
    const ENOTSUPP: i32 = 524;
    match std::io::Error::last_os_error() {
        _ if result >= 0 => Ok(result),
        error if error.raw_os_error() == Some(ENOTSUPP) => Err(std::io::Error::other(
            "the kernel does not support this instruction or request (ENOTSUPP)",
        )),
        error => Err(error),
    }
}

fn empty_bpf_attributes() -> aya_obj::generated::bpf_attr {
    // SAFETY: it is a C union of integers, and the kernel wants unused fields zero.
    unsafe { std::mem::zeroed() }
}
