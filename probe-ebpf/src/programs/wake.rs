//! Wakes the readers of the rings at the start of the next hit, within the time that it measures.
//! On a virtual machine a wake-up can stall its thread for 50 µs, which must not pass for the
//! program's own work. Until there is a next hit, nothing is pressing.

use aya_ebpf::{
    bindings::BPF_RB_FORCE_WAKEUP,
    macros::map,
    maps::{PerCpuArray, RingBuf},
};

/// By `Sleeper`.
#[map]
static IS_DUE: PerCpuArray<[bool; 2]> = PerCpuArray::with_max_entries(1, 0);

#[derive(Clone, Copy)]
pub enum Sleeper {
    Governor,
    Reader,
}

#[inline(always)]
fn is_due(sleeper: Sleeper) -> Option<&'static mut bool> {
    // SAFETY: the value belongs to this CPU; a program that interrupts this one can at worst
    // lose or repeat one wake-up.
    IS_DUE.get_ptr_mut(0).map(|due| unsafe { &mut (*due)[sleeper as usize] })
}

#[inline(always)]
pub fn soon(sleeper: Sleeper) {
    if let Some(is_due) = is_due(sleeper) {
        *is_due = true;
    }
}

/// With a record that its reader skips. A ring that has no room for one has woken it before.
#[inline(always)]
pub fn if_due(sleeper: Sleeper, ring: &RingBuf) {
    if let Some(is_due @ true) = is_due(sleeper) {
        *is_due = false;
        if let Some(record) = ring.reserve::<u64>(0) {
            record.discard(BPF_RB_FORCE_WAKEUP.into());
        }
    }
}
