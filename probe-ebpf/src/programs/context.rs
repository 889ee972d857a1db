//! What a program learns of its hit: the link's cookie, and the thread's registers.
//!
//! Linux 5.15 has a helper for each. The loader says whether they are there, and the verifier does
//! not look at a call that can't be reached.

use core::mem::MaybeUninit;

use aya_ebpf::{
    Global,
    helpers::{
        bpf_get_attach_cookie, bpf_get_current_task_btf, bpf_task_pt_regs,
        generated::bpf_probe_read_kernel,
    },
    macros::map,
    maps::{PerCpuArray, ProgramArray},
};
use gcprobe_ebpf::{
    Cookie, Registers,
    arch::{SAVED_REGISTERS_BYTES, are_in_kernel},
};

#[unsafe(no_mangle)]
static HAS_COOKIES: Global<u64> = Global::new(1);
#[unsafe(no_mangle)]
static HAS_TASK_REGISTERS: Global<u64> = Global::new(1);

/// Without cookies each link has a relay: a program that puts its cookie here, and goes on to the
/// one in `RELAY_TARGET`. Such kernels let nothing preempt the two.
#[map]
static RELAYED_COOKIE: PerCpuArray<u64> = PerCpuArray::with_max_entries(1, 0);
#[map]
static RELAY_TARGET: ProgramArray = ProgramArray::with_max_entries(1, 0);

/// The size of a thread's kernel stack, and also its alignment.
const KERNEL_STACK_BYTES: u64 = 16 << 10;

#[inline(always)]
pub fn cookie(context: *mut Registers) -> Option<Cookie> {
    match HAS_COOKIES.load() {
        0 => RELAYED_COOKIE.get(0).copied().map(Cookie),
        // SAFETY: the helper takes the context.
        _ => Some(Cookie(unsafe { bpf_get_attach_cookie(context.cast()) })),
    }
}

/// In place: a second copy would take a third or more of the 512 bytes of stack that a program may have.
///
/// # Safety
/// `context` is the program's. Those of uprobes and of perf events both begin with the registers.
#[inline(always)]
pub unsafe fn registers(
    context: *const Registers,
    room: &mut MaybeUninit<Registers>,
) -> &mut Registers {
    let (from, to) = (context.cast::<u64>(), room.as_mut_ptr().cast::<u64>());
    // SAFETY: both have that many words. The verifier wants each read on its own.
    unsafe {
        for index in 0..size_of::<Registers>() / size_of::<u64>() {
            to.add(index).write(from.add(index).read_volatile());
        }
        // Or the optimiser keeps a second copy of the words that it has seen.
        core::hint::black_box(room).assume_init_mut()
    }
}

/// Replaces registers that were interrupted in the kernel by those that the thread entered it with.
#[inline(always)]
pub fn rewind_to_user(registers: &mut Registers) -> bool {
    let size = size_of::<Registers>();
    let saved = match HAS_TASK_REGISTERS.load() {
        // They end the thread's kernel stack. On an interrupt's stack the check below fails.
        0 => (registers.sp() | (KERNEL_STACK_BYTES - 1)) - (SAVED_REGISTERS_BYTES - 1),
        // SAFETY: the task is the current one.
        _ => unsafe { bpf_task_pt_regs(bpf_get_current_task_btf()) as u64 },
    };
    // SAFETY: the kernel checks the address, and gives zeros if it is bad.
    unsafe { bpf_probe_read_kernel((&raw mut *registers).cast(), size as u32, saved as *const _) };
    !are_in_kernel(registers)
}
