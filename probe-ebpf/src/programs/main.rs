//! The kernel programs: one for every uprobe, and one that samples the CPU.
#![no_std]
#![no_main]

mod cost;
mod emit;
mod thread;

use aya_ebpf::{
    helpers::{
        bpf_get_attach_cookie, bpf_get_current_task_btf, bpf_ktime_get_ns, bpf_probe_read_kernel,
        bpf_task_pt_regs,
    },
    macros::{map, perf_event, uprobe},
    maps::{Array, HashMap},
    programs::{PerfEventContext, ProbeContext},
};
use aya_log_ebpf::debug;
use gcprobe_ebpf::{Cookie, MAX_POINTS, Point, Registers};

use crate::emit::Hit;

#[map]
static POINTS: Array<Point> = Array::with_max_entries(MAX_POINTS, 0);

/// The processes whose CPU time is sampled.
#[map]
static SAMPLED: HashMap<u32, u8> = HashMap::with_max_entries(4096, 0);

/// What a timer interrupt costs the thread that it lands on.
const INTERRUPT_NS: u32 = 5000;

static CPU_SAMPLE: Point =
    Point { flags: Point::COPY_STACK | Point::RARE, trap_ns: INTERRUPT_NS, ..Point::EMPTY };

#[uprobe]
fn probe(context: ProbeContext) -> u32 {
    // SAFETY: the helpers take no pointer but the context, which is the thread's `pt_regs`.
    let (at_ns, cookie, registers) = unsafe {
        let at_ns = bpf_ktime_get_ns();
        let cookie = Cookie(bpf_get_attach_cookie(context.regs.cast()));
        (at_ns, cookie, bpf_probe_read_kernel(context.regs.cast::<Registers>()))
    };
    match (POINTS.get(cookie.point().into()), &registers) {
        (Some(point), Ok(registers)) => {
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
    // SAFETY: the kernel checks the read. These are the user registers even in a system call.
    let (at_ns, registers) = unsafe {
        let address = bpf_task_pt_regs(bpf_get_current_task_btf());
        (bpf_ktime_get_ns(), bpf_probe_read_kernel(address as *const Registers))
    };
    if let Ok(registers) = &registers {
        let cookie = Cookie::new(thread.pid, Cookie::CPU_SAMPLE, Cookie::CONTINUOUS);
        Hit { cookie, at_ns, tid: thread.tid, point: &CPU_SAMPLE, registers }.handle();
    }
    0
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}

// The kernel lends the helpers that read memory only to programs under a GPL-compatible licence.
#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";
