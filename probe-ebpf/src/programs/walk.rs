//! Copies the frames of an interpreter, as a [`Walker`] describes them.

use core::ffi::c_void;

use aya_ebpf::{helpers::generated, macros::map, maps::HashMap};
use gcprobe_ebpf::{
    FrameLayout, Hops, MAX_SEARCHED_THREADS, MAX_SOURCE_FRAMES, MAX_STACK_BYTES, SourceFrame,
    SourceFrames, Walker,
};

/// By pid.
#[map]
static WALKERS: HashMap<u32, Walker> = HashMap::with_max_entries(1024, 0);

/// The current thread, found to be running interpreted code.
pub struct Interpreted {
    walker: &'static Walker,
    state: u64,
    /// From the stack pointer up to the interpreter's innermost loop.
    pub native_bytes: u64,
}

impl Interpreted {
    #[inline(always)]
    pub fn find(pid: u32, sp: u64) -> Option<Self> {
        // SAFETY: the map's memory is never freed, and no value in it can do more than misread.
        let walker = unsafe { WALKERS.get(pid) }?;
        let state = own_state(walker, sp);
        let native_bytes = depth(walker, state, sp)?;
        (follow(&walker.layout.frame, state) != 0).then_some(Self { walker, state, native_bytes })
    }

    /// Innermost first. Returns how many there are.
    #[inline(never)]
    pub fn walk(&self, frames: &mut SourceFrames) -> u8 {
        let layout = &self.walker.layout;
        let frame = follow(&layout.frame, self.state);
        let end = field(self.state, layout.block) + 8 * field(self.state, layout.block_words);
        let mut copying = Copying { layout, frames, frame, end, count: 0 };
        repeat(MAX_SOURCE_FRAMES, copy_frame, &mut copying);
        copying.count as u8
    }
}

struct Copying<'a> {
    layout: &'a FrameLayout,
    frames: &'a mut SourceFrames,
    frame: u64,
    /// Of the frames, where they are an array.
    end: u64,
    count: u64,
}

extern "C" fn copy_frame(index: u64, copying: &mut Copying) -> u64 {
    let Copying { layout, frame, end, .. } = *copying;
    let (code, position) = (field(frame, layout.code), field(frame, layout.position));
    // A read that faults is slow.
    let stamp = if code == 0 { 0 } else { field(code, layout.stamp) };
    copying.frames[index as usize % MAX_SOURCE_FRAMES] = SourceFrame { code, stamp, position };
    copying.count = index + 1;
    copying.frame = match u64::from(layout.frame_bytes) {
        0 => field(frame, layout.caller),
        bytes if frame + bytes < end => frame + bytes,
        _ => return STOP,
    };
    if copying.frame == 0 { STOP } else { GO_ON }
}

struct Search<'a> {
    walker: &'a Walker,
    sp: u64,
    first: u64,
    thread: u64,
    state: u64,
}

/// The caller checks it: the current thread may be none of the interpreter's.
#[inline(never)]
fn own_state(walker: &Walker, sp: u64) -> u64 {
    let layout = &walker.layout;
    let state = follow(&layout.state, follow(&layout.running_thread, walker.root));
    if depth(walker, state, sp).is_some() {
        return state;
    }
    let first = follow(&layout.first_thread, walker.root);
    let mut search = Search { walker, sp, first, thread: first, state };
    repeat(MAX_SEARCHED_THREADS, try_thread, &mut search);
    search.state
}

extern "C" fn try_thread(_: u64, search: &mut Search) -> u64 {
    let layout = &search.walker.layout;
    search.state = follow(&layout.state, search.thread);
    if search.thread == 0 || depth(search.walker, search.state, search.sp).is_some() {
        return STOP;
    }
    search.thread = field(search.thread, layout.next_thread);
    if search.thread == search.first { STOP } else { GO_ON }
}

const GO_ON: u64 = 0;
const STOP: u64 = 1;

/// The verifier goes through a step once, where it would go through every round of a plain loop.
#[inline(always)]
fn repeat<T>(at_most: usize, step: extern "C" fn(u64, &mut T) -> u64, context: &mut T) {
    // SAFETY: the helper passes the context to the step, and nowhere else.
    unsafe {
        generated::bpf_loop(at_most as u32, step as *mut c_void, (&raw mut *context).cast(), 0)
    };
}

/// `None` unless the state's anchor is just above `sp`, and so on the same stack.
#[inline(always)]
fn depth(walker: &Walker, state: u64, sp: u64) -> Option<u64> {
    if state == 0 {
        return None;
    }
    let bytes = field(state, walker.layout.anchor).wrapping_sub(sp);
    (1..=MAX_STACK_BYTES.into()).contains(&bytes).then_some(bytes)
}

#[inline(never)]
fn follow(hops: &Hops, mut address: u64) -> u64 {
    for hop in 0..hops.offsets.len() {
        if hop >= hops.count.into() || address == 0 {
            break;
        }
        address = field(address, hops.offsets[hop]);
    }
    address
}

#[inline(always)]
fn field(structure: u64, offset: u16) -> u64 {
    load(structure.wrapping_add(offset.into()))
}

/// Zero where the address can't be read.
#[inline(always)]
pub fn load(address: u64) -> u64 {
    let mut word = 0u64;
    // SAFETY: the kernel checks the address, and the size is that of `word`.
    unsafe { generated::bpf_probe_read_user((&raw mut word).cast(), 8, address as *const _) };
    word
}
