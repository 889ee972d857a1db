//! musl's malloc, shared or linked in.

use super::{malloc::*, *};

pub static MUSL: Runtime = Runtime {
    name: "musl",
    // The loader's last stage, and start-up code that every static program has.
    marks: &[Mark::Symbol("__dls3"), Mark::Symbol("__init_libc")],
    probes: &layered([
        Probe::allocation("posix_memalign", POSIX_MEMALIGN),
        Probe::allocation("memalign", MEMALIGN),
        Probe::allocation("aligned_alloc", MEMALIGN),
        Probe::allocation("calloc", CALLOC),
        Probe::allocation("realloc", REALLOC),
        Probe::allocation("malloc", MALLOC).needed_for("allocations"),
        free("free"),
    ]),
    parts: &[Part {
        functions: &[
            "__libc_malloc_impl",
            "__libc_realloc",
            "__libc_free",
            "alloc_slot",
            "nontrivial_free",
        ],
        work: Work::Allocating,
    }],
    advice: Advice {
        allocation: "musl's malloc is built to be small, not fast: mimalloc or jemalloc can be linked in.",
        ..ADVICE
    },
    ..Runtime::EMPTY
};
