//! The Boehm-Demers-Weiser collector, as libgc.so or linked in.

use std::sync::Arc;

use gcprobe_ebpf::Register;

use super::{Clue::*, trap::signed_sum, *};
use crate::{elf::arch::Term, target::Process};

const COLLECT: &str = "GC_try_to_collect_inner";
const MARK: &str = "GC_stopped_mark";
const SWEEP: &str = "GC_finish_collection";
const ALLOCATED_BYTES: &str = "GC_get_total_bytes";
const HEAP_BYTES: &str = "GC_get_heap_size";

const BEGIN: Marker = Marker::new(
    Signal::Begin(None),
    Hook::entry(COLLECT).with_stack().reading(&[Value::Getter(ALLOCATED_BYTES)]),
)
.describing(began);
const END: Marker = Marker::new(
    Signal::End(None),
    Hook::exits(COLLECT).reading(&[Value::Getter(HEAP_BYTES), Value::Getter("GC_get_free_bytes")]),
)
.describing(|hit| {
    let heap_bytes = Some(hit.values[0]).filter(|&bytes| bytes > 0);
    let used_bytes = heap_bytes.and_then(|bytes| bytes.checked_sub(hit.values[1]));
    Detail { heap_bytes, used_bytes, ..Detail::default() }
});

/// A collection is a marking that ran to its end: the collector may decline to start one, or give
/// it up. In incremental mode the two phases run on their own.
///
/// `GC_mark_from` marks one small slice a call: probing it would halve the program's speed and
/// double the pauses being measured. CPU samples show it instead.
static WITH_PHASES: PauseMarkers = PauseMarkers {
    lone_phase_kind: Some("incremental"),
    ..PauseMarkers::on_one_thread(&[
        BEGIN.describing(|hit| Detail { counts: Some(Counts::Nothing), ..began(hit) }),
        END,
        Marker::new(Signal::Begin(Some("mark")), Hook::entry(MARK)),
        Marker::new(
            Signal::End(Some("mark")),
            Hook::exits(MARK).reading(&[Value::Register(Register::RESULT)]),
        )
        .describing(|hit| {
            let has_finished = hit.values[0] as u8 != 0;
            Detail::counting(if has_finished { Counts::Collection } else { Counts::FurtherPause })
        }),
        Marker::new(Signal::Begin(Some("sweep")), Hook::entry(SWEEP)).optional(),
        Marker::new(Signal::End(Some("sweep")), Hook::exits(SWEEP))
            .describing(|_| Detail::counting(Counts::FurtherPause))
            .optional(),
    ])
};

/// For a build that has inlined the marking.
static WITHOUT_PHASES: PauseMarkers = PauseMarkers::on_one_thread(&[BEGIN, END]);

fn began(hit: &HookHit) -> Detail {
    Detail { allocated: Some(hit.values[0]).filter(|&bytes| bytes > 0), ..Detail::default() }
}

/// `GC_malloc_kind` and the layers below it, in the order in which a call can cross them.
const KIND: Allocation = Allocation::of(0).layer(3).block(Block::Sampled);
const GLOBAL: Allocation = Allocation::of(0).layer(4).path(Path::Slow);
const GENERIC: Allocation = Allocation::of(0).layer(5).path(Path::Slow);
const LARGE: Allocation =
    Allocation::of(0).layer(6).path(Path::Rounded { from_bytes: 0 }).block(Block::Sampled);
/// A refill takes at most one heap block, and less where it reuses a swept one.
const REFILL: Allocation = Allocation::of(0).layer(6).path(Path::Refill { guessed_bytes: 3072 });
const SPECIAL: Allocation = Allocation::of(0).layer(2).block(Block::Sampled);

pub static BOEHM: Runtime = Runtime {
    name: "boehm",
    marks: &[Mark::Symbol("GC_generic_malloc"), Mark::Text("Marking for collection")],
    hidden: &[
        Hidden { function: "GC_stopped_mark", clues: &[Says(&["Marking for collection"])] },
        Hidden {
            function: "GC_try_to_collect_inner",
            clues: &[Says(&["Initiating full world-stop"]), Calls("GC_stopped_mark", 1)],
        },
        Hidden {
            function: "GC_finish_collection",
            clues: &[
                Says(&[
                    "Finalize and initiate sweep",
                    "Finalize plus initiate sweep",
                    "Finalize + initiate sweep",
                ]),
                CalledBy("GC_try_to_collect_inner", 1),
            ],
        },
        Hidden {
            function: "GC_collect_or_expand",
            clues: &[Says(&["Out of Memory! Heap size"]), Calls("GC_try_to_collect_inner", 1)],
        },
        Hidden {
            function: "GC_allochblk_nth",
            clues: &[Says(&["Repeated allocation of very large block"])],
        },
        Hidden { function: "GC_allochblk", clues: &[Calls("GC_allochblk_nth", 1)] },
        Hidden {
            function: "GC_alloc_large",
            clues: &[Calls("GC_collect_or_expand", 1), Calls("GC_allochblk", 2)],
        },
        Hidden {
            function: "GC_mark_some",
            clues: &[Says(&["Marked from %"]), CalledBy("GC_stopped_mark", 1)],
        },
        Hidden { function: "GC_finalize", clues: &[Says(&["Finalization cycle involving"])] },
        Hidden { function: "GC_mark_local", clues: &[Says(&["Starting mark helper"])] },
        Hidden {
            function: "GC_mark_from",
            clues: &[CalledBy("GC_mark_some", 3), CalledBy("GC_finalize", 1)],
        },
        // As a shared library is built, with GC_finalize inlined.
        Hidden {
            function: "GC_mark_from",
            clues: &[CalledBy("GC_mark_some", 2), CalledBy("GC_finish_collection", 2)],
        },
        // The same two, where the compiler has merged the calls in GC_mark_some.
        Hidden {
            function: "GC_mark_from",
            clues: &[
                CalledBy("GC_mark_some", 1),
                CalledBy("GC_mark_local", 1),
                CalledBy("GC_finalize", 3),
            ],
        },
        Hidden {
            function: "GC_mark_from",
            clues: &[
                CalledBy("GC_mark_some", 1),
                CalledBy("GC_mark_local", 1),
                CalledBy("GC_finish_collection", 3),
            ],
        },
    ],
    probes: &[
        Probe::new(COLLECT, Role::Pauses(&WITH_PHASES)),
        Probe::new(COLLECT, Role::Pauses(&WITHOUT_PHASES)).needed_for("collections"),
        Probe::allocation("GC_malloc_kind", KIND).needed_for("small allocations"),
        Probe::allocation("GC_malloc", KIND).unless("GC_malloc_kind"),
        Probe::allocation("GC_malloc_atomic", KIND).unless("GC_malloc_kind"),
        Probe::allocation("GC_realloc", Allocation::of(1).layer(1).block(Block::Sampled)),
        Probe::allocation("GC_memalign", Allocation::of(1).layer(1).block(Block::Sampled)),
        Probe::allocation("GC_calloc_explicitly_typed", Allocation::of(0).times(1).layer(1)),
        Probe::allocation("GC_malloc_explicitly_typed", SPECIAL),
        Probe::allocation("GC_malloc_explicitly_typed_ignore_off_page", SPECIAL),
        Probe::allocation("GC_finalized_malloc", SPECIAL),
        Probe::allocation("GC_gcj_malloc", SPECIAL),
        Probe::allocation("GC_gcj_malloc_ignore_off_page", SPECIAL),
        Probe::allocation("GC_generic_malloc_ignore_off_page", KIND),
        Probe::allocation("GC_generic_malloc_uncollectable", KIND),
        Probe::allocation("GC_malloc_uncollectable", KIND)
            .unless("GC_generic_malloc_uncollectable"),
        Probe::allocation("GC_malloc_kind_global", GLOBAL),
        Probe::allocation("GC_generic_malloc", GENERIC),
        Probe::allocation("GC_alloc_large", LARGE).needed_for("large allocations between samples"),
        Probe::allocation("GC_generic_malloc_many", REFILL),
    ],
    parts: &[
        Part {
            functions: &[
                "GC_stopped_mark",
                "GC_mark_some",
                "GC_mark_from",
                "GC_mark_local",
                "GC_help_marker",
            ],
            work: Work::Collecting(Some("mark")),
        },
        Part { functions: &["GC_finish_collection"], work: Work::Collecting(Some("sweep")) },
        Part { functions: &["GC_try_to_collect_inner"], work: Work::Collecting(None) },
        Part {
            functions: &["GC_gcollect*", "GC_try_to_collect", "GC_try_to_collect_general"],
            work: Work::CollectingOnRequest,
        },
        Part {
            functions: &[
                "GC_malloc*",
                "GC_generic_*",
                "GC_debug_malloc*",
                "GC_posix_memalign",
                "GC_strdup",
                "GC_strndup",
                "GC_free",
            ],
            work: Work::Allocating,
        },
        Part { functions: &["GC_*"], work: Work::Helping },
    ],
    inspector: Some(inspector),
    advice: Advice {
        thrash: "Or start with a larger GC_INITIAL_HEAP_SIZE, so that collections come less often.",
        explicit_collections: "Remove the GC_gcollect() call: the collector runs by itself when it needs to.",
        allocation: "Use GC_malloc_atomic for data without pointers, so that it is not scanned.",
        large_objects: "Objects over 2 KiB take whole heap blocks, and bring the next collection on quickly.",
        large_from_bytes: 2 << 10,
        leak: "Look for a list or table that keeps old objects reachable.",
        ..Advice::NONE
    },
};

/// Each counter as a sum of variables, at their addresses in the process.
struct Variables {
    allocated_bytes: Option<Vec<Term>>,
    collections: Option<Vec<Term>>,
    heap_bytes: Option<Vec<Term>>,
}

fn inspector(module: &Arc<Module>, bias: u64) -> Inspector {
    let loaded = |terms: Vec<Term>| {
        let moved = |term: Term| Term { address: term.address.wrapping_add(bias), ..term };
        terms.into_iter().map(moved).collect()
    };
    let getter = |name| module.binary.getter(name);
    let variables = Variables {
        allocated_bytes: getter(ALLOCATED_BYTES).map(loaded),
        collections: getter("GC_get_gc_no").or_else(|| counted_by_marking(module)).map(loaded),
        heap_bytes: getter(HEAP_BYTES).map(loaded),
    };
    // One byte more, so that a pointer just past the end keeps it alive, in 16-byte granules.
    let granules: fn(u64) -> u64 = |size| size.saturating_add(16) & !15;
    Inspector {
        heap_bytes_of: variables.allocated_bytes.is_some().then_some(granules),
        counters: Some(shared(variables)),
        ..Inspector::default()
    }
}

/// `GC_gc_no` without its getter: the only word that the marking adds one to.
fn counted_by_marking(module: &Module) -> Option<Vec<Term>> {
    let code = module.binary.body(*module.starts(MARK).first()?)?.instructions;
    let words = module.binary.incremented_variables(&code, size_of::<u64>());
    let &address = words.first().filter(|_| words.len() == 1)?;
    Some(vec![Term { address, subtracted: false }])
}

impl CounterReader for Variables {
    fn counters(&mut self, process: &Process) -> Counters {
        let sum = |terms: &[Term]| {
            let words = terms.iter().map(|it| Some((process.word(it.address)?, it.subtracted)));
            words.collect::<Option<Vec<_>>>().map(signed_sum)
        };
        // A collection moves bytes from one term to another, so one reading in three may be torn.
        let median = |terms: &[Term]| {
            let mut readings = [sum(terms)?, sum(terms)?, sum(terms)?];
            readings.sort_unstable();
            Some(readings[1])
        };
        Counters {
            allocated_bytes: self.allocated_bytes.as_deref().and_then(median),
            collections: self.collections.as_deref().and_then(sum),
            pause_ns: None,
            heap_bytes: self.heap_bytes.as_deref().and_then(sum),
        }
    }
}
