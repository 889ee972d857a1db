//! The Boehm-Demers-Weiser collector, as libgc.so or linked in.

use super::{Clue::*, *};

/// `GC_malloc_kind` and the layers below it, in the order in which a call can cross them.
const KIND: Allocation = Allocation::of(0).layer(3);
const GLOBAL: Allocation = Allocation::of(0).layer(4).path(Path::Slow);
const GENERIC: Allocation = Allocation::of(0).layer(5).path(Path::Slow);
const LARGE: Allocation = Allocation::of(0).layer(6).path(Path::Rounded { from_bytes: 0 });
/// A refill takes at most one heap block, and less where it reuses a swept one.
const REFILL: Allocation = Allocation::of(0).layer(6).path(Path::Refill { guessed_bytes: 3072 });
const SPECIAL: Allocation = Allocation::of(0).layer(2);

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
    ],
    probes: &[
        Probe::new(
            "GC_try_to_collect_inner",
            // GC_mark_from marks one small slice a call: probing it would halve the program's
            // speed and double the pauses being measured. CPU samples show it instead.
            Role::Collection(&[
                Phase { function: "GC_stopped_mark", name: "mark", counts_alone: true },
                Phase { function: "GC_finish_collection", name: "sweep", counts_alone: false },
            ]),
        )
        .needed_for("collections"),
        Probe::allocation("GC_malloc_kind", KIND).needed_for("small allocations"),
        Probe::allocation("GC_malloc", KIND).unless("GC_malloc_kind"),
        Probe::allocation("GC_malloc_atomic", KIND).unless("GC_malloc_kind"),
        Probe::allocation("GC_realloc", Allocation::of(1).layer(1)),
        Probe::allocation("GC_memalign", Allocation::of(1).layer(1)),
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
    counters: Some(Counters {
        allocated: "GC_get_total_bytes",
        heap: "GC_get_heap_size",
        free: "GC_get_free_bytes",
        // One byte more, so that a pointer just past the end keeps it alive, in 16-byte granules.
        heap_bytes_of: |size| size.saturating_add(16) & !15,
    }),
    inspector: None,
    advice: Advice {
        thrash: "Or start with a larger GC_INITIAL_HEAP_SIZE, so that collections come less often.",
        explicit_collections: "Remove the GC_gcollect() call: the collector runs by itself when it needs to.",
        allocation: "Use GC_malloc_atomic for data without pointers, so that it is not scanned.",
        large_objects: "Objects over 2 KiB take whole heap blocks, and bring the next collection on quickly.",
        large_from_bytes: 2 << 10,
        leak: "Look for a list or table that keeps old objects reachable.",
    },
};
