//! gperftools' tcmalloc. The standard functions and C++'s operators are aliases of its own.

use super::{malloc::*, *};

const FULL: Allocation = Allocation::of(0).path(Path::Slow);

pub static TCMALLOC: Runtime = Runtime {
    name: "tcmalloc",
    marks: &[Mark::Symbol("tc_malloc")],
    probes: &layered([
        Probe::allocation("tc_newarray*", MALLOC),
        Probe::allocation("tc_new*", MALLOC),
        Probe::allocation("tc_posix_memalign", POSIX_MEMALIGN),
        Probe::allocation("tc_valloc", MALLOC),
        Probe::allocation("tc_memalign", MEMALIGN),
        Probe::allocation("tc_calloc", CALLOC),
        Probe::allocation("tc_realloc", REALLOC),
        Probe::allocation("tc_malloc", MALLOC).needed_for("allocations"),
        Probe::allocation("tc_malloc_skip_new_handler", MALLOC),
        // Requests over 256 KiB get here.
        Probe::allocation("_ZN8tcmalloc24allocate_full_malloc_oomEm", FULL),
        Probe::allocation("_ZN8tcmalloc27allocate_full_cpp_throw_oomEm", FULL),
        free("tc_free*"),
        free("tc_cfree"),
        free("tc_delete*"),
    ]),
    parts: &[Part { functions: &["tc_*", "_ZN8tcmalloc*"], work: Work::Helping }],
    advice: Advice {
        large_objects: "Blocks over 256 KiB come from the page heap, under a lock that all threads share.",
        large_from_bytes: 256 << 10,
        ..ADVICE
    },
    ..Runtime::EMPTY
};
