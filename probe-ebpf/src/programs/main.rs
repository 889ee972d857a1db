//! The kernel programs: one for every uprobe, one that samples the CPU, and one for watchpoints.
#![no_std]
#![no_main]

mod context;
mod cost;
mod emit;
mod repeats;
mod thread;
mod wake;
mod walk;

use core::mem::MaybeUninit;

use aya_ebpf::{
    bindings::bpf_perf_event_data,
    macros::{map, perf_event, uprobe},
    maps::{Array, HashMap, LruHashMap},
    programs::{PerfEventContext, ProbeContext},
};
use aya_log_ebpf::debug;
use gcprobe_ebpf::{Cookie, Event, MAX_POINTS, Peek, Point, Register, arch};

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
    let Some(cookie) = context::cookie(context.regs.cast()) else { return 0 };
    let Some(point) = POINTS.get(cookie.point().into()) else {
        debug!(&context, "point {} can't be read", cookie.point());
        return 0;
    };
    let mut room = MaybeUninit::uninit();
    // SAFETY: it is this program's context.
    let registers = unsafe { context::registers(context.regs.cast(), &mut room) };
    let mut hit = Hit::new(cookie, point, registers);
    if !hit.is_counted() {
        hit.cookie = Cookie(with_pid(cookie.0));
        if hit.cookie.pid() != 0 {
            hit.send();
        }
    }
    0
}

/// Exported, so that the verifier checks it once and follows only one way on from it.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn with_pid(cookie: u64) -> u64 {
    match Cookie(cookie) {
        own if own.pid() != Cookie::ANY_PID => cookie,
        shared => Cookie::new(thread::current().pid, shared.point(), shared.window()).0,
    }
}

#[perf_event]
fn sample_cpu(context: PerfEventContext) -> u32 {
    let thread = thread::current();
    if SAMPLED.get_ptr(thread.pid).is_none() {
        return 0;
    }
    let mut room = MaybeUninit::uninit();
    // SAFETY: it is this program's context.
    let registers = unsafe { context::registers(context.ctx.cast(), &mut room) };
    let is_in_kernel = arch::are_in_kernel(registers);
    if !is_in_kernel || context::rewind_to_user(registers) {
        let cookie = Cookie::new(thread.pid, Cookie::CPU_SAMPLE, Cookie::CONTINUOUS);
        let flags = if is_in_kernel { Event::IN_KERNEL } else { 0 };
        Hit { flags, ..Hit::new(cookie, &CPU_SAMPLE, registers) }.send();
    }
    0
}

/// Returns 1 so that the kernel counts the hit, and switches the watchpoint off after the last.
/// aya's attribute would return 0 in its place.
#[unsafe(no_mangle)]
#[unsafe(link_section = "perf_event")]
fn watch_top(context: *const bpf_perf_event_data) -> u32 {
    let thread = thread::current();
    let mut room = MaybeUninit::uninit();
    // SAFETY: it is this program's context, which also has the watched address.
    let (registers, watched) =
        unsafe { (context::registers(context.cast(), &mut room), (*context).addr) };
    // SAFETY: the value is plain words, copied at once.
    let [older, old] = unsafe { TOPS.get(thread.tid) }.copied().unwrap_or_default();
    let top = walk::load(watched);
    // A failure shows as an object without a type.
    let _ = TOPS.insert(thread.tid, [old, top], 0);
    registers.0[Register::TOP.0 as usize] = top;
    registers.0[Register::PREVIOUS_OBJECT.0 as usize] = older;
    let cookie = Cookie::new(thread.pid, Cookie::BUMP, Cookie::CONTINUOUS);
    // A run is few hits, and its stacks must match those of refills for seconds to come.
    Hit { needs_whole_stack: true, ..Hit::new(cookie, &BUMP, registers) }.send();
    1
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}

// The kernel lends the helpers that read memory only to programs under a GPL-compatible licence.
#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";
