//! The current thread, by the numbers that gcprobe's own pid namespace gives it.

use aya_ebpf::{
    Global,
    bindings::bpf_pidns_info,
    helpers::{bpf_get_current_pid_tgid, bpf_get_ns_current_pid_tgid},
};

/// The device and inode of gcprobe's pid namespace, or zeros in the host's.
#[unsafe(no_mangle)]
static PID_NAMESPACE: Global<[u64; 2]> = Global::new([0; 2]);

pub struct Thread {
    pub pid: u32,
    pub tid: u32,
}

/// Outside that namespace the pid is 0, and the tid is the host's: still good for telling
/// threads apart.
#[inline(always)]
pub fn current() -> Thread {
    let host_ids = bpf_get_current_pid_tgid();
    let [device, inode] = PID_NAMESPACE.load();
    if inode == 0 {
        return Thread { pid: (host_ids >> 32) as u32, tid: host_ids as u32 };
    }
    let mut ids = bpf_pidns_info { pid: 0, tgid: 0 };
    // SAFETY: the size given is that of `ids`.
    let status =
        unsafe { bpf_get_ns_current_pid_tgid(device, inode, &mut ids, size_of_val(&ids) as u32) };
    match status {
        0 => Thread { pid: ids.tgid, tid: ids.pid },
        _ => Thread { pid: 0, tid: host_ids as u32 },
    }
}
