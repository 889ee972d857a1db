//! glibc's malloc. C++ `new` and Rust's default allocator get there too.

use super::{Clue::Says, malloc::*, *};

/// A small request that grows the heap is merely the one that found it full.
const GROWTH: Path = Path::Rounded { from_bytes: 32 << 10 };

pub static GLIBC: Runtime = Runtime {
    name: "glibc",
    // Other allocators define `__libc_malloc` too, but not these.
    marks: &[Mark::Symbol("gnu_get_libc_version"), Mark::Symbol("_int_malloc")],
    hidden: &[Hidden { function: "sysmalloc", clues: &[Says(&["old_top == initial_top (av)"])] }],
    probes: &[
        Probe::allocation("malloc", MALLOC.layer(3)).needed_for("allocations"),
        Probe::allocation("calloc", CALLOC.layer(2)),
        Probe::allocation("realloc", REALLOC.layer(2)),
        Probe::allocation("posix_memalign", POSIX_MEMALIGN),
        Probe::allocation("aligned_alloc", MEMALIGN),
        Probe::allocation("memalign", MEMALIGN.layer(1)),
        Probe::allocation("valloc", MALLOC),
        Probe::allocation("pvalloc", MALLOC),
        Probe::allocation("sysmalloc", Allocation::of(0).layer(4).path(GROWTH))
            .needed_for("rare large allocations between samples"),
        free("free"),
    ],
    parts: &[Part {
        functions: &[
            "sysmalloc*",
            "_int_malloc",
            "_int_free*",
            "_int_realloc",
            "_int_memalign",
            "_mid_memalign*",
            "tcache_init*",
            "malloc_consolidate",
            "malloc_hook_ini",
            "malloc_usable_size",
        ],
        work: Work::Helping,
    }],
    counters: None,
    inspector: None,
    advice: Advice {
        large_objects: "Blocks of 128 KiB or more can cost an mmap and page faults each time.",
        large_from_bytes: 128 << 10,
        ..ADVICE
    },
};
