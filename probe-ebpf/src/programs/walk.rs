//! Copies the frames of an interpreter, as a [`Walker`] describes them.
//!
//! The loops are plain ones, since `bpf_loop` takes Linux 5.17. The verifier follows every round of
//! them, but checks an exported function only once. So whatever branches within a round is in such
//! a function, which on Linux 5.10 can take and return only integers.

use aya_ebpf::{
    helpers::{bpf_get_current_pid_tgid, generated},
    macros::map,
    maps::HashMap,
};
use gcprobe_ebpf::{
    FrameLayout, Hops, MAX_SEARCHED_THREADS, MAX_STACK_BYTES, Registers, SourceFrame, SourceFrames,
    Walker,
};

/// By pid.
#[map]
static WALKERS: HashMap<u32, Walker> = HashMap::with_max_entries(1024, 0);

/// How far below the top of its stack a thread is recognised. The next thread's top is a whole
/// stack further, and that is usually 8 MiB.
const MAX_DEPTH_BELOW_TOP: u64 = 512 << 10;
/// Copied where the place of the innermost loop is not known. With the frames it fills two pages.
const GUESSED_NATIVE_BYTES: u64 = 5120;
/// A thread that is found by a register may run on the next stack down, and those can be 8 KiB.
const MAX_DEPTH_BY_REGISTER: u64 = 7 << 10;
/// The low bits of a reference to code may be a tag.
const TAG: u64 = 3;

/// The current thread, found to be running interpreted code.
pub struct Interpreted {
    walker: &'static Walker,
    state: u64,
    /// From the stack pointer up to the interpreter's innermost loop.
    pub native_bytes: u64,
}

impl Interpreted {
    #[inline(always)]
    pub fn find(pid: u32, registers: &Registers) -> Option<Self> {
        // SAFETY: the map's memory is never freed, and no value in it can do more than misread.
        let walker = unsafe { WALKERS.get(pid) }?;
        let sp = registers.sp();
        let state = own_state(pid, sp, registers.get(walker.layout.root_register).unwrap_or(0));
        let native_bytes = depth(&walker.layout, state, sp);
        let has_frames = native_bytes != 0 && follow(&walker.layout.frame, state) != 0;
        has_frames.then_some(Self { walker, state, native_bytes })
    }

    /// Innermost first. Returns how many there are.
    #[inline(never)]
    pub fn walk(&self, frames: &mut SourceFrames) -> u8 {
        let layout = &self.walker.layout;
        let mut frame = follow(&layout.frame, self.state);
        let end = field(self.state, layout.block) + 8 * field(self.state, layout.block_words);
        let mut count = 0;
        for copy in frames {
            let code = field(frame, layout.code) & !TAG;
            let position = position_of(frame, layout.position, layout.flags);
            *copy = SourceFrame { code, stamp: field(code, layout.stamp), position };
            count += 1;
            frame = calling_frame(frame, layout.caller, layout.frame_bytes, end);
            if frame == 0 {
                break;
            }
        }
        count
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn position_of(frame: u64, position: u16, flags: u16) -> u64 {
    let word = field(frame, position);
    match flags & FrameLayout::POSITION_IS_INDEX {
        0 => word,
        _ => (word as u32).wrapping_add(FrameLayout::INDEX_BIAS).into(),
    }
}

/// Zero after the outermost. `end` is that of the frames, where they are an array.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn calling_frame(frame: u64, caller: u16, frame_bytes: u16, end: u64) -> u64 {
    match u64::from(frame_bytes) {
        0 => field(frame, caller),
        bytes if frame + bytes < end => frame + bytes,
        _ => 0,
    }
}

/// Zero if the current thread is none of the interpreter's.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn own_state(pid: u32, sp: u64, in_register: u64) -> u64 {
    // SAFETY: as in `Interpreted::find`.
    let Some(Walker { root, layout }) = (unsafe { WALKERS.get(pid) }) else { return 0 };
    if in_register != 0 {
        let state = follow(&layout.state, follow(&layout.running_thread, in_register));
        return if depth(layout, state, sp) <= MAX_DEPTH_BY_REGISTER { state } else { 0 };
    }
    let state = follow(&layout.state, follow(&layout.running_thread, *root));
    if depth(layout, state, sp) != 0 {
        return state;
    }
    let first = follow(&layout.first_thread, *root);
    let mut thread = first;
    for _ in 0..MAX_SEARCHED_THREADS {
        let state = follow(&layout.state, thread);
        if depth(layout, state, sp) != 0 {
            return state;
        }
        thread = field(thread, layout.next_thread);
        if thread == 0 || thread == first {
            break;
        }
    }
    0
}

/// How much of the native stack to copy. Zero unless the state is the current thread's.
#[inline(always)]
fn depth(layout: &FrameLayout, state: u64, sp: u64) -> u64 {
    depth_by_anchor(state, sp, layout.anchor, layout.next_thread, layout.flags)
}

/// An anchor that is just above `sp` is on the same stack.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn depth_by_anchor(state: u64, sp: u64, anchor: u16, next: u16, flags: u16) -> u64 {
    let bytes = field(state, anchor).wrapping_sub(sp);
    if flags & FrameLayout::ANCHOR_IS_STACK_TOP == 0 {
        return if bytes <= MAX_STACK_BYTES.into() { bytes } else { 0 };
    }
    if bytes <= MAX_DEPTH_BELOW_TOP {
        return bytes.min(GUESSED_NATIVE_BYTES);
    }
    let ids = bpf_get_current_pid_tgid();
    let is_main = ids >> 32 == ids & u64::from(u32::MAX);
    if is_main && state != 0 && field(state, next) == 0 { GUESSED_NATIVE_BYTES } else { 0 }
}

#[inline(always)]
fn follow(hops: &Hops, address: u64) -> u64 {
    let offsets = hops.offsets.iter().rfold(0, |packed, &offset| packed << 16 | u64::from(offset));
    follow_packed(offsets, hops.count, address)
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn follow_packed(offsets: u64, count: u16, mut address: u64) -> u64 {
    for hop in 0..4 {
        if hop < count {
            address = field(address, (offsets >> (16 * hop)) as u16);
        }
    }
    address
}

/// A null structure is not read, since a read that faults is slow.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn field(structure: u64, offset: u16) -> u64 {
    if structure == 0 { 0 } else { load(structure.wrapping_add(offset.into())) }
}

/// Zero where the address can't be read.
#[inline(always)]
pub fn load(address: u64) -> u64 {
    let mut word = 0u64;
    // SAFETY: the kernel checks the address, and the size is that of `word`.
    unsafe { generated::bpf_probe_read_user((&raw mut word).cast(), 8, address as *const _) };
    word
}
