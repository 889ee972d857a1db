//! The two tcmallocs: gperftools' and Google's. In both, the standard functions and C++'s operators
//! are aliases of their own.

use super::{malloc::*, *};

const FULL: Allocation = Allocation::of(0).path(Path::Slow).block(Block::Sampled);
/// `kMaxSize`, over which a request goes to the page heap.
const LARGE: Landmark = Landmark::Above(256 << 10);
const TCMALLOC_ADVICE: Advice = Advice {
    large_objects: "Blocks over 256 KiB come from the page heap, under a lock that all threads share.",
    large_from_bytes: 256 << 10,
    ..ADVICE
};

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
        Probe::allocation("_ZN8tcmalloc29allocate_full_cpp_nothrow_oomEm", FULL),
        Probe::allocation("tc_calloc", FULL).at(LARGE),
        free("tc_free*"),
        free("tc_cfree"),
        free("tc_delete*"),
    ]),
    parts: &[Part { functions: &["tc_*", "_ZN8tcmalloc*"], work: Work::Helping }],
    advice: TCMALLOC_ADVICE,
    ..Runtime::EMPTY
};

/// It is always linked into the executable, which may be stripped of all but the standard names.
pub static GOOGLES: Runtime = Runtime {
    name: "tcmalloc",
    marks: &[
        Mark::Symbol("TCMallocInternalMalloc"),
        Mark::Symbol("MallocExtension_Internal_GetStats"),
    ],
    probes: &layered([
        Probe::allocation("_Znam*", MALLOC),
        Probe::allocation("_Znwm*", MALLOC),
        Probe::allocation("__size_returning_new*", MALLOC),
        Probe::allocation("tcmalloc_size_returning_operator_new*", MALLOC),
        Probe::allocation("posix_memalign", POSIX_MEMALIGN),
        Probe::allocation("aligned_alloc", MEMALIGN),
        Probe::allocation("memalign", MEMALIGN),
        Probe::allocation("valloc", MALLOC),
        Probe::allocation("pvalloc", MALLOC),
        Probe::allocation("calloc", CALLOC),
        Probe::allocation("reallocarray", REALLOC.times(2)),
        Probe::allocation("realloc", REALLOC),
        Probe::allocation("malloc", MALLOC).needed_for("allocations"),
        // A template, with a copy for each function above.
        Probe::allocation("_ZN8tcmalloc17tcmalloc_internalL16slow_alloc_largeI*", FULL),
        free("free"),
        free("cfree"),
        free("free_sized"),
        free("free_aligned_sized"),
        free("sdallocx"),
        free("_ZdlPv*"),
        free("_ZdaPv*"),
    ]),
    parts: &[Part { functions: &["TCMallocInternal*", "_ZN8tcmalloc*"], work: Work::Helping }],
    advice: TCMALLOC_ADVICE,
    ..Runtime::EMPTY
};
