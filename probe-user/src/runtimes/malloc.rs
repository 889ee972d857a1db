//! The standard allocation functions, and any allocator that defines them and is not known by name.

use gcprobe_ebpf::Register;

use super::*;

// Their signatures, which the allocators' own functions share.
pub const MALLOC: Allocation = Allocation::of(0).block(Block::Returned);
pub const CALLOC: Allocation = MALLOC.times(1);
pub const REALLOC: Allocation = Allocation::of(1).block(Block::Replacing(Register::ARGUMENTS[0]));
pub const MEMALIGN: Allocation = Allocation::of(1).block(Block::Returned);
pub const POSIX_MEMALIGN: Allocation = Allocation::of(2).block(Block::Stored);

pub const fn free(function: &'static str) -> Probe {
    Probe::new(function, Role::Free(Register::ARGUMENTS[0]))
}

/// Gives each allocation a layer of its own. List a function before those that it passes calls to.
pub const fn layered<const N: usize>(mut probes: [Probe; N]) -> [Probe; N] {
    let mut index = 0;
    while index < N {
        if let Role::Allocation(allocation) = &mut probes[index].role {
            allocation.layer = index as u8 + 1;
        }
        index += 1;
    }
    probes
}

pub const ADVICE: Advice =
    Advice { leak: "Free each block where its owner is done with it.", ..Advice::NONE };

/// The layers are glibc's or above them, since this may be a shim in front of it.
pub static UNKNOWN: Runtime = Runtime {
    name: "malloc",
    marks: &[Mark::Unclaimed("malloc")],
    probes: &[
        Probe::allocation("_Znam*", MALLOC),
        Probe::allocation("_Znwm*", MALLOC),
        Probe::allocation("posix_memalign", POSIX_MEMALIGN),
        Probe::allocation("aligned_alloc", MEMALIGN),
        Probe::allocation("memalign", MEMALIGN.layer(1)),
        Probe::allocation("calloc", CALLOC.layer(1)),
        Probe::allocation("realloc", REALLOC.layer(1)),
        Probe::allocation("malloc", MALLOC.layer(2)),
        free("free"),
        free("free_sized"),
        free("free_aligned_sized"),
        free("sdallocx"),
        free("_ZdlPv*"),
        free("_ZdaPv*"),
    ],
    advice: ADVICE,
    ..Runtime::EMPTY
};

pub fn is_standard(function: &str) -> bool {
    ["valloc", "pvalloc", "reallocarray"].contains(&function)
        || UNKNOWN.probes.iter().any(|probe| crate::elf::matches(probe.function, function))
}
