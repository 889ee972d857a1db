//! glibc's malloc. C++ `new` and Rust's default allocator get there too.

use super::{Clue::Says, malloc::*, *};

/// A small request that grows the heap is merely the one that found it full.
const GROWTH: Path = Path::Rounded { from_bytes: 32 << 10 };
/// The largest chunk whose bin is found by a shift of 12 bits. `_int_malloc` begins by finding the
/// request's bin, so only larger ones take the branch beyond, whether or not the heap has room.
const LAST_SMALL_CHUNK: u64 = (11 << 12) - 1;
const LARGE: Allocation =
    Allocation::of(0).layer(4).path(Path::Rounded { from_bytes: LAST_SMALL_CHUNK });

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
        Probe::allocation("_int_malloc", LARGE)
            .at_saying("smallbin double linked list corrupted", Landmark::Above(LAST_SMALL_CHUNK)),
        Probe::allocation(
            "sysmalloc",
            Allocation::of(0).layer(5).path(GROWTH).block(Block::Sampled),
        )
        .needed_for("rare large allocations between samples"),
        free("free"),
    ],
    parts: &[Part {
        functions: &[
            "sysmalloc*",
            "__libc_malloc2",
            "__libc_calloc2",
            "_int_malloc",
            "_int_free*",
            "_int_realloc",
            "_int_memalign",
            "_mid_memalign*",
            "tcache_*",
            "malloc_consolidate",
            "malloc_hook_ini",
            "malloc_usable_size",
        ],
        work: Work::Helping,
    }],
    inspector: None,
    advice: Advice {
        large_objects: "Blocks of 128 KiB or more can cost an mmap and page faults each time.",
        large_from_bytes: 128 << 10,
        page_faults: "Or start with MALLOC_TRIM_THRESHOLD_=268435456 and \
            MALLOC_MMAP_THRESHOLD_=33554432, so that glibc keeps what is freed; each arena may \
            then hold 256 MiB more. Blocks over 32 MiB always go back.",
        fragmentation: "Or start with MALLOC_MMAP_THRESHOLD_=131072, so that large blocks go back \
            when they are freed, which costs page faults; or call malloc_trim(0) now and then. \
            With many threads, MALLOC_ARENA_MAX=2 helps too.",
        ..ADVICE
    },
};
