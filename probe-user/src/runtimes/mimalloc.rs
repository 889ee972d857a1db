//! mimalloc. Where it replaces the standard functions, they are aliases of its own or lead to them.
//!
//! Which of its functions has the next one inlined differs from build to build, so all are listed.

use gcprobe_ebpf::Register;

use super::{malloc::*, *};

// With a heap as the first argument.
const HEAP_MALLOC: Allocation = Allocation::of(1).block(Block::Returned);
const HEAP_CALLOC: Allocation = HEAP_MALLOC.times(2);
const HEAP_REALLOC: Allocation = Allocation::of(2).block(Block::Replacing(Register::ARGUMENTS[1]));
/// The size of a copy is known only once `strdup` has measured it. The inlined `malloc` then
/// compares it with `MI_SMALL_SIZE_MAX`.
const COPY: Landmark = Landmark::Comparison(1024);
/// A request that gets a page of its own goes to `_mi_os_good_alloc_size`, which begins so.
const OWN_PAGE: Landmark = Landmark::CallComparing((512 << 10) - 1);

pub static MIMALLOC: Runtime = Runtime {
    name: "mimalloc",
    marks: &[Mark::SymbolWithout("mi_free", "Py_GetVersion")],
    probes: &layered([
        Probe::allocation("_ZnamRKSt9nothrow_t", MALLOC),
        Probe::allocation("_ZnwmRKSt9nothrow_t", MALLOC),
        Probe::allocation("mi_strdup", MALLOC).at(COPY),
        Probe::allocation("mi_strndup", MALLOC).at(COPY),
        Probe::allocation("mi_heap_strdup", MALLOC).at(COPY),
        Probe::allocation("mi_heap_strndup", MALLOC).at(COPY),
        Probe::allocation("mi_new_n", CALLOC),
        Probe::allocation("mi_new", MALLOC),
        Probe::allocation("mi_new_nothrow", MALLOC),
        Probe::allocation("mi_new_aligned*", MALLOC),
        Probe::allocation("mi_posix_memalign", POSIX_MEMALIGN),
        Probe::allocation("mi_memalign", MEMALIGN),
        Probe::allocation("mi_aligned_alloc", MEMALIGN),
        Probe::allocation("mi_reallocn", REALLOC.times(2)),
        Probe::allocation("mi_recalloc*", REALLOC.times(2)),
        Probe::allocation("mi_realloc", REALLOC),
        Probe::allocation("mi_reallocf", REALLOC),
        Probe::allocation("mi_realloc_aligned*", REALLOC),
        Probe::allocation("mi_rezalloc*", REALLOC),
        Probe::allocation("mi_urealloc", REALLOC),
        Probe::allocation("mi_heap_recalloc*", HEAP_REALLOC.times(3)),
        Probe::allocation("mi_heap_realloc_aligned*", HEAP_REALLOC),
        Probe::allocation("mi_heap_rezalloc*", HEAP_REALLOC),
        Probe::allocation("mi_heap_realloc", HEAP_REALLOC),
        Probe::allocation("mi_theap_realloc", HEAP_REALLOC),
        Probe::allocation("mi_theap_rezalloc", HEAP_REALLOC),
        Probe::allocation("mi_ucalloc", CALLOC),
        Probe::allocation("mi_calloc*", CALLOC),
        Probe::allocation("mi_mallocn", CALLOC),
        Probe::allocation("mi_heap_calloc*", HEAP_CALLOC),
        Probe::allocation("mi_heap_mallocn", HEAP_CALLOC),
        Probe::allocation("mi_theap_calloc", HEAP_CALLOC),
        Probe::allocation("mi_umalloc*", MALLOC),
        Probe::allocation("mi_uzalloc*", MALLOC),
        Probe::allocation("mi_malloc_aligned", MALLOC),
        Probe::allocation("mi_malloc_aligned_at", MALLOC),
        Probe::allocation("mi_zalloc*", MALLOC),
        Probe::allocation("mi_malloc", MALLOC),
        Probe::allocation("mi_malloc_small", MALLOC),
        Probe::allocation("mi_heap_alloc_new", HEAP_MALLOC),
        Probe::allocation("mi_heap_malloc_aligned", HEAP_MALLOC),
        Probe::allocation("mi_heap_malloc_aligned_at", HEAP_MALLOC),
        Probe::allocation("mi_heap_zalloc*", HEAP_MALLOC),
        Probe::allocation("mi_heap_malloc", HEAP_MALLOC),
        Probe::allocation("mi_heap_malloc_small", HEAP_MALLOC),
        Probe::allocation("mi_theap_alloc_new_n", HEAP_CALLOC),
        Probe::allocation("mi_theap_alloc_new", HEAP_MALLOC),
        Probe::allocation("mi_theap_alloc_new_nothrow", HEAP_MALLOC),
        Probe::allocation("mi_theap_malloc_aligned", HEAP_MALLOC),
        Probe::allocation("mi_theap_zalloc_aligned", HEAP_MALLOC),
        Probe::allocation("mi_theap_zalloc", HEAP_MALLOC),
        Probe::allocation("mi_theap_zalloc_small", HEAP_MALLOC),
        Probe::allocation("mi_theap_malloc", HEAP_MALLOC),
        Probe::allocation("mi_theap_malloc_small", HEAP_MALLOC),
        Probe::allocation("mi_find_page", Allocation::of(0).path(Path::Slow))
            .at_saying("allocation request is too large (%zu bytes)", OWN_PAGE),
        free("mi_free"),
        free("mi_ufree"),
        free("mi_free_small*"),
        free("mi_free_size*"),
        free("mi_free_aligned"),
    ]),
    parts: &[Part { functions: &["mi_*", "_mi_*"], work: Work::Helping }],
    advice: Advice {
        allocation: "Blocks that die together can come from one mi_heap_new(), and go with it.",
        ..ADVICE
    },
    ..Runtime::EMPTY
};
