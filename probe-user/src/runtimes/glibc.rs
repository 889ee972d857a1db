//! glibc's malloc. C++ `new` and Rust's default allocator get there too.

use gcprobe_ebpf::Register;

use super::{Clue::Says, *};

const OLD_BLOCK: Block = Block::Replacing(Register::ARGUMENTS[0]);
const fn returning(allocation: Allocation) -> Allocation {
    allocation.block(Block::Returned)
}

/// A small request that grows the heap is merely the one that found it full.
const GROWTH: Path = Path::Rounded { from_bytes: 32 << 10 };

pub static GLIBC: Runtime = Runtime {
    name: "glibc",
    // Other allocators define `__libc_malloc` too, but not these.
    marks: &[Mark::Symbol("gnu_get_libc_version"), Mark::Symbol("_int_malloc")],
    hidden: &[Hidden { function: "sysmalloc", clues: &[Says(&["old_top == initial_top (av)"])] }],
    probes: &[
        Probe::allocation("malloc", returning(Allocation::of(0).layer(3)))
            .needed_for("allocations"),
        Probe::allocation("calloc", returning(Allocation::of(0).times(1).layer(2))),
        Probe::allocation("realloc", Allocation::of(1).layer(2).block(OLD_BLOCK)),
        Probe::allocation("reallocarray", Allocation::of(1).times(2).block(OLD_BLOCK)),
        Probe::allocation("posix_memalign", Allocation::of(2).block(Block::Stored)),
        Probe::allocation("aligned_alloc", returning(Allocation::of(1))),
        Probe::allocation("memalign", returning(Allocation::of(1).layer(1))),
        Probe::allocation("valloc", returning(Allocation::of(0))),
        Probe::allocation("pvalloc", returning(Allocation::of(0))),
        Probe::allocation("sysmalloc", Allocation::of(0).layer(4).path(GROWTH))
            .needed_for("rare large allocations between samples"),
        Probe::new("free", Role::Free(Register::ARGUMENTS[0])),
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
        leak: "Free each block where its owner is done with it.",
        ..Advice::NONE
    },
};
