//! Tells the governor what probes cost, so that it can sleep while they cost little.

use aya_ebpf::{
    bindings::BPF_RB_NO_WAKEUP,
    helpers::bpf_get_prandom_u32,
    macros::map,
    maps::{PerCpuArray, RingBuf},
};
use gcprobe_ebpf::{CHARGE_NS, Charge, Cookie, WAKE_NS};

use crate::wake::{self, Sleeper};

#[map]
pub static CHARGES: RingBuf = RingBuf::with_byte_size(64 << 10, 0);

#[repr(C)]
struct Account {
    unreported_ns: u64,
    report_at_ns: u64,
    /// Reported, but without waking the governor.
    unheard_ns: u64,
}

#[map]
static ACCOUNT: PerCpuArray<Account> = PerCpuArray::with_max_entries(1, 0);

#[inline(always)]
pub fn charge(cookie: Cookie, cost_ns: u64) {
    // SAFETY: the value belongs to this CPU; a program that interrupts this one can at worst
    // lose one addition.
    let Some(account) = ACCOUNT.get_ptr_mut(0).map(|account| unsafe { &mut *account }) else {
        return;
    };
    account.unreported_ns += cost_ns;
    if account.unreported_ns < account.report_at_ns {
        return;
    }
    let wakes = account.unheard_ns + account.unreported_ns >= u64::from(WAKE_NS);
    let charge = Charge { cookie, cost_ns: account.unreported_ns };
    if CHARGES.output::<Charge>(charge, BPF_RB_NO_WAKEUP.into()).is_ok() {
        if wakes {
            wake::soon(Sleeper::Governor);
        }
        account.unheard_ns = if wakes { 0 } else { account.unheard_ns + charge.cost_ns };
        account.unreported_ns = 0;
        // A random mark, or probes that fire in a fixed cycle could always miss it.
        // SAFETY: the helper has no arguments.
        let random = unsafe { bpf_get_prandom_u32() };
        account.report_at_ns = u64::from(CHARGE_NS / 2 + random % CHARGE_NS);
    }
}
