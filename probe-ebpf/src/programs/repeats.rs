//! Counts an allocation whose stack and size user space already knows, in place of an event.
//!
//! The exported functions are so for the verifier's sake, as in `walk`.

use core::mem::replace;

use aya_ebpf::{
    bindings::BPF_F_MMAPABLE,
    helpers::generated::bpf_probe_read_user,
    macros::map,
    maps::{Array, HashMap},
};
use gcprobe_ebpf::{
    Cookie, MAX_PATH_STEPS, MAX_POINTS, PATH_REGISTERS, PATH_WORDS, PathKey, Point, RepeatCounter,
    RepeatingThread, Repeats, request,
};

use crate::{emit::Hit, thread};

// The loader sets the sizes of these three.
#[map]
static PATH_NODES: Array<u64> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
static COUNTERS: Array<RepeatCounter> = Array::with_max_entries(1, BPF_F_MMAPABLE);
/// By tid.
#[map]
static REPEATING: HashMap<u32, RepeatingThread> = HashMap::with_max_entries(1, 0);

/// Part of every root, since a new library may take the addresses of one that is gone.
#[map]
static LIBRARY_LOADS: Array<u64> = Array::with_max_entries(1, 0);

/// Says whether the hit has been counted, and so needs no event.
#[inline(always)]
pub fn count(hit: &Hit) -> bool {
    if hit.point.flags & Point::LOADS_CODE != 0
        && let Some(loads) = LIBRARY_LOADS.get_ptr_mut(0)
    {
        // SAFETY: it is a plain word, and any change to it will do.
        unsafe { *loads += 1 };
    }
    if hit.point.flags & Point::ALLOCATES == 0 || hit.size < hit.point.min_size {
        return false;
    }
    let [one, other] = PATH_REGISTERS.map(|register| hit.registers.get(register).unwrap_or(0));
    count_call(hit.cookie.0, hit.registers.sp(), one, other, request(hit.size, hit.registers)) != 0
}

/// For a hit that was not counted.
#[inline(always)]
pub fn describe(hit: &Hit) -> Repeats {
    Repeats {
        root: PathKey(root_key(hit.cookie.0, hit.tid, hit.registers.sp())),
        last_counted: PathKey(take_last_counted(hit.cookie.0, hit.tid)),
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn root_key(cookie: u64, tid: u32, sp: u64) -> u64 {
    root(cookie, tid, sp).0
}

/// Without the pid, which a shared link's cookie does not have yet when a call is counted.
#[inline(always)]
fn root(cookie: u64, tid: u32, sp: u64) -> PathKey {
    let loads = LIBRARY_LOADS.get(0).copied().unwrap_or(0);
    PathKey::NONE.then(loads << 32 | u64::from(tid)).then(Cookie(cookie).point().into()).then(sp)
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn take_last_counted(cookie: u64, tid: u32) -> u64 {
    // Samples have points beyond these, and may have interrupted the thread's own program.
    let is_uprobe = u32::from(Cookie(cookie).point()) < MAX_POINTS;
    let thread = is_uprobe.then(|| repeating(tid)).flatten();
    thread.map_or(PathKey::NONE, |thread| replace(&mut thread.last_counted, PathKey::NONE)).0
}

#[inline(always)]
fn repeating(tid: u32) -> Option<&'static mut RepeatingThread> {
    // SAFETY: the value belongs to this thread, and no program that interrupts this one uses it.
    REPEATING.get_ptr_mut(tid).map(|thread| unsafe { &mut *thread })
}

/// 1 if it has, and otherwise 0. `one` and `other` are the `PATH_REGISTERS`.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn count_call(cookie: u64, sp: u64, one: u64, other: u64, request: u64) -> u64 {
    let tid = thread::current().tid;
    let Some(thread) = repeating(tid) else { return 0 };
    let last_cookie = replace(&mut thread.last_cookie, cookie);
    let last_caller = replace(&mut thread.last_caller, RepeatCounter::UNKNOWN_CALLER);
    (thread.words[0], thread.words[1]) = (one, other);
    let root = root(cookie, tid, sp);
    let Some((leaf, counter)) = find(root, &mut thread.words, sp, request) else { return 0 };
    thread.last_caller = counter.caller;
    // A function that jumps to this one leaves no frame, so only user space can tell whether this
    // is its call going on.
    let may_be_passed_on = last_cookie != cookie
        && (last_caller == RepeatCounter::UNKNOWN_CALLER || last_caller == counter.caller);
    if may_be_passed_on && counter.caller != RepeatCounter::NESTED {
        return 0;
    }
    counter.calls += 1;
    thread.last_counted = leaf;
    1
}

#[inline(always)]
fn find(
    root: PathKey,
    words: &mut [u64; PATH_WORDS],
    sp: u64,
    request: u64,
) -> Option<(PathKey, &'static mut RepeatCounter)> {
    let stack_bytes = value_at(root)?;
    let stack = &mut words[PATH_REGISTERS.len()..];
    // Hidden from the optimiser, which would drop the bound that the verifier needs.
    let length = core::hint::black_box(stack_bytes as usize).min(size_of_val(stack));
    // SAFETY: the kernel checks the address, and the length is at most that of `stack`.
    let status =
        unsafe { bpf_probe_read_user(stack.as_mut_ptr().cast(), length as u32, sp as *const _) };
    if status != 0 {
        return None;
    }
    let mut key = root.then(stack_bytes.into());
    for _ in 0..=MAX_PATH_STEPS {
        match value_at(key)? {
            PathKey::END => break,
            index => key = key.then(words[index as usize % PATH_WORDS]),
        }
    }
    let leaf = key.then(request);
    // SAFETY: the tid is part of the key, so no other thread gets past the comparison.
    let counter = unsafe { &mut *COUNTERS.get_ptr_mut(value_at(leaf)?)? };
    (counter.key == leaf).then_some((leaf, counter))
}

#[inline(always)]
fn value_at(key: PathKey) -> Option<u32> {
    // SAFETY: it is an aligned word, which user space writes all at once.
    key.value_in(unsafe { PATH_NODES.get_ptr(key.node_index())?.read_volatile() })
}
