//! The Go callers of code that runs on its thread's own stack: C, and parts of the runtime such as
//! the `go` statement. Their goroutine waits on another stack, which the kernel follows by its
//! frame pointers.

use gcprobe_ebpf::{FrameLayout, Hops, Register, Walker};

use super::code_of;
use crate::elf::{
    Binary,
    arch::{
        Instruction,
        field::Access,
        runtimes::GO_GOROUTINE,
        trace::{Origin, Path, Trace},
    },
};

/// In a thread ("m"): the goroutine that stands for its own stack ("g0").
const THREAD_OWN_STACK: u16 = 0;
/// In a goroutine. Debuggers and Go's own assembly rely on these.
const GOROUTINE_THREAD: u16 = 48;
const GOROUTINE_SAVED_SP: u16 = 56;
/// In a frame, after its caller's frame pointer.
const RETURN_ADDRESS: u16 = 8;

pub fn calls_c(binary: &Binary) -> bool {
    binary.symbols.has("crosscall2*")
}

/// `None` where the runtime's code does not show its structures.
pub fn walker(binary: &Binary, bias: u64) -> Option<Walker> {
    let frame = [GOROUTINE_THREAD, running_goroutine(binary)?, saved_frame_pointer(binary)?];
    let layout = FrameLayout {
        running_thread: Hops::new([GOROUTINE_THREAD]),
        first_thread: Hops::new([]),
        next_thread: 0,
        state: Hops::new([THREAD_OWN_STACK]),
        anchor: GOROUTINE_SAVED_SP,
        frame: Hops::new(frame),
        caller: 0,
        frame_bytes: 0,
        block: 0,
        block_words: 0,
        code: 0,
        position: RETURN_ADDRESS,
        stamp: 0,
        flags: 0,
        root_register: GO_GOROUTINE,
        padding: [0; 3],
    };
    if !calls_c(binary) {
        return Some(Walker { root: 0, layout });
    }
    // C has its own use for that register, so the thread is searched for.
    let (all_threads, next_thread) = thread_list(binary)?;
    let layout = FrameLayout {
        running_thread: Hops::new([0]),
        first_thread: Hops::new([0]),
        next_thread,
        root_register: Register::NONE,
        ..layout
    };
    Some(Walker { root: all_threads.wrapping_add(bias), layout })
}

/// `runtime.allm`, and the offset of the link in a thread. A new thread is given the old head of
/// the list, and is then stored through the address of that head.
fn thread_list(binary: &Binary) -> Option<(u64, u16)> {
    let code = code_of(binary, "runtime.mcommoninit")?;
    let is_stored_to = |head| {
        code.array_windows()
            .any(|[lea, next]| lea.data_address() == Some(head) && next.is_exchange())
    };
    code.iter().find_map(|load| {
        let head = load.data_address().filter(|&head| is_stored_to(head))?;
        // The collector's write barrier may note the old head first, at the start of a buffer.
        let after = code.iter().skip_while(|it| it.address() <= load.address()).take(12);
        let link = (after.filter_map(Instruction::field_use))
            .find(|it| (it.access, it.bytes) == (Access::Store, 8) && it.offset > 8)?;
        Some((head, link.offset.try_into().ok()?))
    })
}

/// After its work, `systemstack` goes back to its thread's goroutine: the one field of the thread
/// that it loads, besides the thread's own stack.
fn running_goroutine(binary: &Binary) -> Option<u16> {
    let start = binary.symbols.matching("runtime.systemstack*").map(|it| it.addresses.start);
    let loads = start.flat_map(|start| Trace::of(binary, start).loads);
    let mut fields = loads.filter_map(|(path, _)| match path.hops[..] {
        [_, thread, field] if thread == i64::from(GOROUTINE_THREAD) => u16::try_from(field).ok(),
        _ => None,
    });
    fields.find(|&field| field != THREAD_OWN_STACK)
}

fn saved_frame_pointer(binary: &Binary) -> Option<u16> {
    let start = binary.symbols.matching("gosave_systemstack_switch").next()?.addresses.start;
    let at_start = |register| Path::at(Origin::Register(register));
    let stores = Trace::of(binary, start).stores;
    let offset_of = |is_wanted: &dyn Fn(&Path) -> bool| {
        u16::try_from(stores.iter().find(|(_, value)| is_wanted(value))?.0.offset).ok()
    };
    offset_of(&Path::is_on_stack).filter(|&offset| offset == GOROUTINE_SAVED_SP)?;
    offset_of(&|value| *value == at_start(Register::FRAME_POINTER))
}
