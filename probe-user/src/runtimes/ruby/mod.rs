//! CRuby. Objects are sampled where a page of free slots runs out; what they own outside their
//! slots comes from malloc, and is seen there.

mod inspector;
mod layout;
mod objects;

use gcprobe_ebpf::Register;

use self::layout::*;
use super::{Clue::*, *};

const VM: &str = "ruby_current_vm_ptr";
const BEGIN: &str = "begin";
const END: &str = "end";
const MARK: &str = "mark";
const SWEEP: &str = "sweep";

/// The variable at that offset in the collector's state.
macro_rules! objspace {
    ($field:expr) => {
        Value::Variable(VM, &[0, VM_OBJSPACE as i32, $field as i32])
    };
}

/// The notes around each step of sweeping fire thousands of times a second. Ruby's own clock
/// gives the time of those steps for nothing.
static PAUSES: Pauses = Pauses {
    markers: &[
        Marker::new(
            Signal::Begin(Some(MARK)),
            Tap::usdt("ruby:gc__mark__begin").with_stack().reading(&[
                objspace!(OBJSPACE_REASON),
                objspace!(OBJSPACE_OBJECTS),
                objspace!(OBJSPACE_COUNT),
                objspace!(OBJSPACE_TIME_NS),
            ]),
        )
        .named(BEGIN),
        Marker::new(Signal::PhaseEnd(MARK), Tap::entry("gc_sweep")),
        Marker::new(
            Signal::End(Some(MARK)),
            Tap::usdt("ruby:gc__mark__end")
                .reading(&[objspace!(OBJSPACE_FLAGS), objspace!(OBJSPACE_PAGES)]),
        )
        .named(END),
    ],
    is_per_thread: false,
};

/// Both slow paths take a class, flags, the collector's state and the ractor.
const CLASS: Register = Register::ARGUMENTS[0];
const CLASS_AND_FLAGS: [Value; 3] =
    [Value::Argument(0), Value::Behind(CLASS, &[CLASS_SERIAL as i32]), Value::Argument(1)];

/// Reached once for each page of free slots.
static PROTECTED: Refill = Refill {
    tap: Tap::entry("newobj_slowpath_wb_protected").reading(&[
        CLASS_AND_FLAGS[0],
        CLASS_AND_FLAGS[1],
        CLASS_AND_FLAGS[2],
        Value::Argument(3),
        Value::Behind(Register::ARGUMENTS[3], &[RACTOR_FREE_LIST as i32]),
        Value::Behind(Register::ARGUMENTS[2], &[OBJSPACE_OBJECTS as i32]),
    ]),
    weigh: unweighed,
};

/// Reached by every object that has no write barrier.
static UNPROTECTED: Refill = Refill {
    tap: Tap::entry("newobj_slowpath_wb_unprotected").reading(&CLASS_AND_FLAGS),
    weigh: unweighed,
};

/// The inspector weighs it, if it knows this version.
fn unweighed(_: &Seen) -> Option<Batch> {
    Some(Batch { weight: Weight::Bytes(0), object_bytes: SLOT_BYTES, type_name: None })
}

pub static RUBY: Runtime = Runtime {
    name: "ruby",
    marks: &[Mark::Symbol("ruby_api_version")],
    hidden: &[
        Hidden { function: "gc_start", clues: &[Holds("ruby:gc__mark__begin")] },
        Hidden { function: "gc_sweep_step", clues: &[Holds("ruby:gc__sweep__begin")] },
        Hidden { function: "gc_sweep", clues: &[Calls("gc_sweep_step", 2)] },
        Hidden {
            function: "newobj_slowpath_wb_protected",
            clues: &[CalledBy("rb_wb_protected_newobj_of", 1), CalledBy("rb_imemo_new", 1)],
        },
        Hidden {
            function: "newobj_slowpath_wb_unprotected",
            clues: &[
                CalledBy("rb_wb_unprotected_newobj_of", 1),
                CalledBy("rb_data_object_wrap", 1),
            ],
        },
        Hidden {
            function: "heap_prepare",
            clues: &[CalledBy("newobj_slowpath_wb_protected", 1), Calls("gc_sweep", 1)],
        },
    ],
    probes: &[
        Probe::new("gc_start", Role::Pauses(&PAUSES)).needed_for("collections"),
        Probe::new("newobj", Role::Refill(&PROTECTED)).needed_for("Ruby objects"),
        Probe::new("newobj_unprotected", Role::Refill(&UNPROTECTED)),
    ],
    parts: &[
        Part { functions: &["gc_sweep", "gc_sweep_step"], work: Work::Collecting(Some(SWEEP)) },
        Part { functions: &["gc_start"], work: Work::Collecting(Some(MARK)) },
        Part { functions: &["heap_prepare"], work: Work::Collecting(None) },
        Part {
            functions: &["newobj_*", "rb_wb_protected_newobj_of", "rb_wb_unprotected_newobj_of"],
            work: Work::Allocating,
        },
        Part { functions: &["*"], work: Work::Interpreting },
    ],
    inspector: Some(inspector::new),
    advice: Advice {
        thrash: "Or raise RUBY_GC_HEAP_INIT_SLOTS and RUBY_GC_MALLOC_LIMIT, so that collections come less often.",
        explicit_collections: "Remove the GC.start call: the collector runs by itself when it needs to.",
        allocation: "Freeze string literals, and change strings and arrays in place rather than copying them.",
        leak: "Look for a constant, a class variable or a cache that keeps old objects reachable.",
        ..Advice::NONE
    },
    ..Runtime::EMPTY
};
