//! CRuby. Objects are sampled where a page of free slots runs out; what they own outside their
//! slots comes from malloc, and is seen there.
//!
//! No build describes its structures, not even one with DWARF, which covers only YJIT. So they are
//! read from the code of functions that every build exports.

mod ages;
mod allocator;
pub mod collections;
mod frames;
mod header;
pub mod heap;
mod inspector;
mod objects;

use std::collections::BTreeSet;

use gcprobe_ebpf::Register;

use self::{
    allocator::{Objspace, Refills, Taking},
    collections::{BEGIN, END, objspace},
};
use super::{Clue::*, *};
use crate::elf::{
    Binary,
    arch::trace::{Origin, Path, Trace},
};

const VERSION: &str = "ruby_api_version";
const MARK: &str = "mark";
const SWEEP: &str = "sweep";
const COUNTS: &str = "counts what rb_gc_count returns";
const TAKES_PAGE: &str = "takes the free slots of a page";

/// Why something can't be read, as a clause about "it", the Ruby.
type Misfit = &'static str;

static PAUSES: PauseMarkers = PauseMarkers::on_one_thread(&[
    Marker::new(
        Signal::Begin(Some(MARK)),
        Hook::found(COUNTS, collections::beginnings).with_stack().named(BEGIN),
    ),
    Marker::new(Signal::NextPhase(SWEEP), Hook::entry("gc_sweep")),
    Marker::new(Signal::End(None), Hook::found(COUNTS, collections::ends).named(END)),
]);

static PAGES: Hook = Hook::found(TAKES_PAGE, |binary| {
    let refills = Refills::find(binary)?;
    let count = Objspace::find(binary, &refills).ok().map(|it| it.field(it.count));
    let place = |Taking { site: (instruction, page), free_list }| {
        let field = |offset| Path::at(Origin::Register(page)).field(offset);
        // The first free slot is the one that the object gets.
        let birth = free_list.zip(count.clone()).map(|(list, count)| [field(list), count]);
        Place {
            instruction,
            values: [field(0)].into_iter().chain(birth.into_iter().flatten()).collect(),
        }
    };
    Ok(refills.sites.into_iter().map(place).collect())
});

pub static RUBY: Runtime = Runtime {
    name: "ruby",
    marks: &[Mark::Symbol(VERSION)],
    hidden: &[
        Hidden {
            function: "gc_start",
            clues: &[Found(
                |binary| {
                    objspace(binary).map(|it| it.gc_start.addresses.start).into_iter().collect()
                },
                COUNTS,
            )],
        },
        Hidden {
            function: "gc_sweep",
            clues: &[Found(
                |binary| objspace(binary).map_or(BTreeSet::new(), |it| it.sweepers),
                "runs the clock for sweeping",
            )],
        },
        Hidden {
            function: "newobj_alloc",
            clues: &[Found(
                |binary| Refills::find(binary).map_or(BTreeSet::new(), |it| it.functions),
                TAKES_PAGE,
            )],
        },
        Hidden {
            function: "gc_continue",
            clues: &[CalledBy("newobj_alloc", 3), Calls("gc_sweep", 1)],
        },
        // Ruby 3.1 has one clock, and two slow paths.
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
        Probe::new("newobj", Role::Refill(&PAGES)).needed_for("Ruby objects"),
    ],
    parts: &[
        Part { functions: &["gc_sweep", "gc_sweep_step"], work: Work::Collecting(Some(SWEEP)) },
        Part { functions: &["gc_start", "gc_marks_*"], work: Work::Collecting(Some(MARK)) },
        Part {
            functions: &["heap_prepare", "gc_continue", "gc_rest"],
            work: Work::Collecting(None),
        },
        Part {
            functions: &["newobj_*", "rb_wb_protected_newobj_of", "rb_wb_unprotected_newobj_of"],
            work: Work::Allocating,
        },
        Part { functions: &["*"], work: Work::Interpreting },
    ],
    inspector: Some(inspector::new),
    advice: Advice {
        thrash: "Or raise RUBY_GC_MALLOC_LIMIT and RUBY_GC_HEAP_0_INIT_SLOTS (RUBY_GC_HEAP_INIT_SLOTS before 3.3), so that collections come less often.",
        explicit_collections: "Remove the GC.start call: the collector runs by itself when it needs to.",
        allocation: "Freeze string literals, and change strings and arrays in place rather than copying them.",
        leak: "Look for a constant, a class variable or a cache that keeps old objects reachable.",
        ..Advice::NONE
    },
};

pub fn version(binary: &Binary) -> [u32; 2] {
    let start = binary.symbols.matching(VERSION).next().map(|symbol| symbol.addresses.start);
    let bytes = start.and_then(|start| binary.bytes_from(start, 8)?.try_into().ok());
    zerocopy::transmute!(bytes.unwrap_or([0u8; 8]))
}

/// What an exported function returns, if that is a field which takes so many loads to reach.
fn getter(binary: &Binary, name: &str, hops: usize) -> Option<Path> {
    let trace = Trace::of(binary, binary.symbols.matching(name).next()?.addresses.start);
    let path = trace.register(Register::RESULT);
    (trace.has_returned && path.hops.len() == hops && path.offset == 0).then_some(path)
}
