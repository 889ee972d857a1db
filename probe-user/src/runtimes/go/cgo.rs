//! The Go callers of C code. C runs on its thread's own stack, while the goroutine that called it
//! waits on another, whose frames the kernel copies by their frame pointers.

use gcprobe_ebpf::{FrameLayout, Hops, Register, Walker};

use super::code_of;
use crate::elf::{
    Binary,
    arch::{
        Instruction,
        field::Access,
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

/// A library's goroutines are left alone, since its host may be an interpreter.
pub fn calls_c(binary: &Binary) -> bool {
    binary.is_program && binary.symbols.has("crosscall2*")
}

/// `None` where the runtime's code does not show its structures.
pub fn walker(binary: &Binary, bias: u64) -> Option<Walker> {
    let (all_threads, next_thread) = thread_list(binary)?;
    let frame = [GOROUTINE_THREAD, running_goroutine(binary)?, saved_frame_pointer(binary)?];
    let layout = FrameLayout {
        running_thread: Hops::new([0]),
        first_thread: Hops::new([0]),
        next_thread,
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
        padding: [0; 2],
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
