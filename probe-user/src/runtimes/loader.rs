//! The dynamic loader's lookups: in libc since glibc 2.34, and in libdl before.

use gcprobe_ebpf::Register;

use super::*;

const FIRST: Register = Register::ARGUMENTS[0];
const SYMBOL: Role = Role::Lookup(Key::Symbol { handle: FIRST, name: Register::ARGUMENTS[1] });

pub static LOADER: Runtime = Runtime {
    name: "loader",
    marks: &[Mark::Symbol("dlsym"), Mark::Symbol("dl_iterate_phdr")],
    probes: &[
        Probe::new("dladdr", Role::Lookup(Key::Address(FIRST))),
        Probe::new("dladdr1", Role::Lookup(Key::Address(FIRST))),
        // Where libdl's two jump to, in a libc that lacks them.
        Probe::new("_dl_addr", Role::Lookup(Key::Address(FIRST))).unless("dladdr"),
        Probe::new("dlsym", SYMBOL),
        Probe::new("dlvsym", SYMBOL),
        Probe::new("dlopen", Role::Lookup(Key::Library(FIRST))),
        Probe::new("dl_iterate_phdr", Role::Lookup(Key::None)),
    ],
    ..Runtime::EMPTY
};
