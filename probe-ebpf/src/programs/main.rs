//! The kernel programs: one for every uprobe, one that samples the CPU, and one for watchpoints.
#![no_std]
#![no_main]

mod cost;
mod emit;
mod thread;
mod walk;

use core::mem::MaybeUninit;

use aya_ebpf::{
    bindings::bpf_perf_event_data,
    helpers::{
        bpf_get_attach_cookie, bpf_get_current_task_btf, bpf_ktime_get_ns, bpf_task_pt_regs,
        generated::bpf_probe_read_kernel,
    },
    macros::{map, perf_event, uprobe},
    maps::{Array, HashMap, LruHashMap},
    programs::{PerfEventContext, ProbeContext},
};
use aya_log_ebpf::debug;
use gcprobe_ebpf::{Cookie, MAX_POINTS, Peek, Point, Register, Registers};

use crate::emit::Hit;

#[map]
static POINTS: Array<Point> = Array::with_max_entries(MAX_POINTS, 0);

/// The processes whose CPU time is sampled.
#[map]
static SAMPLED: HashMap<u32, u8> = HashMap::with_max_entries(4096, 0);

/// The last two values of each watched thread's allocation pointer, the older first.
#[map]
static TOPS: LruHashMap<u32, [u64; 2]> = LruHashMap::with_max_entries(256, 0);

/// What a timer interrupt or a debug exception costs the thread that it lands on.
const INTERRUPT_NS: u32 = 5000;

static CPU_SAMPLE: Point =
    Point { flags: Point::COPY_STACK | Point::RARE, trap_ns: INTERRUPT_NS, ..Point::EMPTY };

static BUMP: Point = Point {
    flags: Point::COPY_STACK,
    trap_ns: INTERRUPT_NS,
    peeks: [
        Peek::word_at(Register::PREVIOUS_OBJECT, 0),
        Peek::word_at(Register::PREVIOUS_OBJECT, 8),
        Peek::NONE,
        Peek::NONE,
    ],
    ..Point::EMPTY
};

#[uprobe]
fn probe(context: ProbeContext) -> u32 {
    // SAFETY: the helpers take no pointer but the context, which is the thread's `pt_regs`.
    let (at_ns, cookie) =
        unsafe { (bpf_ktime_get_ns(), Cookie(bpf_get_attach_cookie(context.regs.cast()))) };
    let mut room = MaybeUninit::uninit();
    match (POINTS.get(cookie.point().into()), read_registers(context.regs.cast(), &mut room)) {
        (Some(point), Some(registers)) => {
            Hit { cookie, at_ns, tid: thread::current().tid, point, registers }.handle();
        }
        _ => debug!(&context, "point {} can't be read", cookie.point()),
    }
    0
}

#[perf_event]
fn sample_cpu(_context: PerfEventContext) -> u32 {
    let thread = thread::current();
    if SAMPLED.get_ptr(thread.pid).is_none() {
        return 0;
    }
    // SAFETY: the task is the current one. These are its user registers even in a system call.
    let (at_ns, address) =
        unsafe { (bpf_ktime_get_ns(), bpf_task_pt_regs(bpf_get_current_task_btf())) };
    if let Some(registers) = read_registers(address as *const _, &mut MaybeUninit::uninit()) {
        let cookie = Cookie::new(thread.pid, Cookie::CPU_SAMPLE, Cookie::CONTINUOUS);
        Hit { cookie, at_ns, tid: thread.tid, point: &CPU_SAMPLE, registers }.handle();
    }
    0
}

/// Returns 1 so that the kernel counts the hit, and switches the watchpoint off after the last.
/// aya's attribute would return 0 in its place.
#[unsafe(no_mangle)]
#[unsafe(link_section = "perf_event")]
fn watch_top(context: *const bpf_perf_event_data) -> u32 {
    let thread = thread::current();
    // SAFETY: the task is the current one, and the context has the watched address.
    let (at_ns, address, watched) = unsafe {
        (bpf_ktime_get_ns(), bpf_task_pt_regs(bpf_get_current_task_btf()), (*context).addr)
    };
    // SAFETY: the value is plain words, copied at once.
    let [older, old] = unsafe { TOPS.get(thread.tid) }.copied().unwrap_or_default();
    let top = walk::load(watched);
    // A failure shows as an object without a type.
    let _ = TOPS.insert(thread.tid, [old, top], 0);
    if let Some(registers) = read_registers(address as *const _, &mut MaybeUninit::uninit()) {
        registers.0[Register::TOP.0 as usize] = top;
        registers.0[Register::PREVIOUS_OBJECT.0 as usize] = older;
        let cookie = Cookie::new(thread.pid, Cookie::BUMP, Cookie::CONTINUOUS);
        Hit { cookie, at_ns, tid: thread.tid, point: &BUMP, registers }.handle();
    }
    1
}

/// In place: a second copy would take a third of the 512 bytes of stack that a program may have.
#[inline(always)]
fn read_registers(
    from: *const Registers,
    room: &mut MaybeUninit<Registers>,
) -> Option<&mut Registers> {
    // SAFETY: the kernel checks the read, and the size is that of the room, which it fills.
    unsafe {
        let size = size_of::<Registers>() as u32;
        let status = bpf_probe_read_kernel(room.as_mut_ptr().cast(), size, from.cast());
        (status == 0).then(|| room.assume_init_mut())
    }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}

// The kernel lends the helpers that read memory only to programs under a GPL-compatible licence.
#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";
