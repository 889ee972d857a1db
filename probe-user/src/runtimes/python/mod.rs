//! CPython: the cycle collector, and Python frames for whatever reaches malloc. pymalloc is inlined
//! into its callers and reuses freed blocks at once, so no point in it sees a fair sample.

mod code;

use std::sync::Arc;

use gcprobe_ebpf::{FrameLayout, Hops, Register, SourceFrame, Walker};

use super::{interpreter::Remote, *};
use crate::{profile::Accuracy, target::Process};

/// The version that the offsets here and in `code` are for.
const VERSION: [u8; 2] = [3, 11];
const RUNTIME: &str = "_PyRuntime";
const RUNTIME_MAIN_INTERPRETER: u16 = 48;
const RUNTIME_THREAD: u16 = 576;
const THREAD_INTERPRETER: u16 = 16;
const THREAD_LOOP: u16 = 56;
const INTERPRETER_THREADS: u16 = 16;
const INTERPRETER_COLLECTS: u16 = 660;
/// The youngest generation's threshold, and then its count.
const INTERPRETER_YOUNG: u16 = 688;

/// The root is `_PyRuntime`, and the anchor is the `_PyCFrame` of the innermost loop.
const FRAMES: FrameLayout = FrameLayout {
    running_thread: Hops::new([RUNTIME_THREAD]),
    first_thread: Hops::new([RUNTIME_MAIN_INTERPRETER, INTERPRETER_THREADS]),
    next_thread: 8,
    state: Hops::new([]),
    anchor: THREAD_LOOP,
    frame: Hops::new([THREAD_LOOP, 8]),
    caller: 48,
    frame_bytes: 0,
    block: 0,
    block_words: 0,
    code: 32,
    position: 56,
    stamp: code::CODE_LINES,
    padding: [0; 3],
};

/// Functions, and offsets that their code must have.
const EVIDENCE: &[(&str, &[u16])] = &[
    ("PyThreadState_GetFrame", &[THREAD_LOOP, FRAMES.code, code::CODE_INSTRUCTIONS]),
    ("PyInterpreterState_ThreadHead", &[INTERPRETER_THREADS]),
    ("PyGC_IsEnabled", &[THREAD_INTERPRETER, INTERPRETER_COLLECTS]),
];

const PYMALLOC_NOTE: &str = "Python serves requests of up to 512 bytes from its own pools, which \
    can't be seen: that is most objects. Start it with PYTHONMALLOC=malloc to see them too.";

const BEGIN: &str = "begin";
const GENERATIONS: [&str; 3] = ["generation 0", "generation 1", "generation 2"];

/// The variable at that offset in the running interpreter.
macro_rules! interpreter {
    ($field:expr) => {
        Value::Variable(RUNTIME, &[RUNTIME_THREAD as i32, THREAD_INTERPRETER as i32, $field as i32])
    };
}

static PAUSES: Pauses = Pauses {
    markers: &[
        Marker::new(
            Signal::Begin(None),
            Tap::usdt("python:gc__start").or_entry("gc_collect_main").with_stack().reading(&[
                Value::Argument(0),
                Value::Register(Register::ARGUMENTS[1]),
                interpreter!(INTERPRETER_COLLECTS),
                interpreter!(INTERPRETER_YOUNG),
            ]),
        )
        .describing(generation)
        .named(BEGIN),
        Marker::new(Signal::End(None), Tap::usdt("python:gc__done").or_exits("gc_collect_main")),
    ],
    is_per_thread: true,
};

/// It is the note's first argument. The function has it second, after an address. From 3.13 the
/// function may be left to choose one, and then may return without collecting.
fn generation(seen: &Seen) -> Detail {
    let name = |number: u64| GENERATIONS.get(number as usize);
    let name = name(seen.values[0]).or(name(seen.values[1] & u64::from(u32::MAX)));
    let accuracy = if name.is_some() { Accuracy::Exact } else { Accuracy::Estimate };
    Detail { kind: name.map(|&name| name.into()), accuracy, ..Detail::default() }
}

pub static PYTHON: Runtime = Runtime {
    name: "python",
    marks: &[Mark::Symbol("Py_GetVersion")],
    hidden: &[Hidden { function: "gc_collect_main", clues: &[Clue::Holds("python:gc__start")] }],
    probes: &[Probe::new("gc_collect_main", Role::Pauses(&PAUSES)).needed_for("collections")],
    parts: &[
        Part { functions: &["gc_collect_main"], work: Work::Collecting(None) },
        Part { functions: &["*"], work: Work::Interpreting },
    ],
    inspector: Some(inspector),
    advice: Advice {
        thrash: "Or raise gc.set_threshold(), and call gc.freeze() once long-lived data is loaded.",
        explicit_collections: "Remove the gc.collect() call: the collector runs by itself when it needs to.",
        ..Advice::NONE
    },
    ..Runtime::EMPTY
};

struct Python {
    runtime: u64,
    code_type: u64,
}

fn inspector(module: &Arc<Module>, bias: u64) -> Box<dyn Inspector> {
    let version = module.numbers("Py_Version").map(|[number]| number.to_be_bytes());
    let is_known = version.is_some_and(|version| version.starts_with(&VERSION));
    let variable = |symbol| Some(module.address_of(symbol)?.wrapping_add(bias));
    match (variable(RUNTIME), variable("PyCode_Type")) {
        (Some(runtime), Some(code_type)) if is_known && module.confirms(EVIDENCE) => {
            Box::new(Python { runtime, code_type })
        }
        _ => Box::new(Noting(format!(
            "The structures of this Python{} are not known, only those of {}.{}, so stacks have no \
             Python frames. {PYMALLOC_NOTE}",
            version.map(|[major, minor, ..]| format!(" {major}.{minor}")).unwrap_or_default(),
            VERSION[0],
            VERSION[1],
        ))),
    }
}

impl Inspector for Python {
    fn walker(&self) -> Option<Walker> {
        Some(Walker { root: self.runtime, layout: FRAMES })
    }

    fn source_code(&mut self, process: &Process, frame: SourceFrame) -> Option<SourceCode> {
        code::read(Remote(process, frame.code), self.code_type, frame.stamp)
    }

    /// The collector starts by itself only when the youngest generation is over its threshold.
    fn describe(&mut self, marker: &Marker, seen: &Seen, detail: &mut Detail) {
        if let (BEGIN, [_, _, collects, young, ..]) = (marker.name, seen.values) {
            let (threshold, count) = (young as i32, (young >> 32) as i32);
            detail.explicit = Some(collects as u32 == 0 || threshold == 0 || count <= threshold);
        }
    }

    fn notes(&mut self) -> Vec<String> {
        vec![PYMALLOC_NOTE.into()]
    }
}
