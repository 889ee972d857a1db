//! The kernel programs and the system calls around them.

mod calibrate;
mod checks;
mod link;
mod multi;
mod perf;
mod privileges;
mod programs;

pub use calibrate::Costs;
pub use checks::{Verdict, checks};
pub use link::{Link, LinkKind, Linker, Uprobe};
pub use perf::{RecordRing, Watchpoint};
pub use privileges::{Capability, raise_file_limit, run_in_real_time};
pub use programs::{Maps, Programs, Rings};

/// The clock of every event.
pub fn now_ns() -> u64 {
    let now = nix::time::ClockId::CLOCK_MONOTONIC.now().expect("Linux has a monotonic clock");
    std::time::Duration::from(now).as_nanos() as u64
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
        Ok(std::os::fd::FromRawFd::from_raw_fd(nix::errno::Errno::result(result)? as i32))
    }
}

fn empty_bpf_attributes() -> aya_obj::generated::bpf_attr {
    // SAFETY: it is a C union of integers, and the kernel wants unused fields zero.
    unsafe { std::mem::zeroed() }
}
