//! The dynamic loader's lookups: in libc since glibc 2.34, and in libdl before. The unwinder
//! counts with them, since it looks up the code of every frame.

use gcprobe_ebpf::Register;

use super::*;

const FIRST: Register = Register::ARGUMENTS[0];
const SYMBOL: Role = Role::Lookup(Key::Symbol { handle: FIRST, name: Register::ARGUMENTS[1] });

pub static LOADER: Runtime = Runtime {
    name: "loader",
    marks: &[
        Mark::Symbol("dlsym"),
        Mark::Symbol("dl_iterate_phdr"),
        Mark::Symbol("_Unwind_RaiseException"),
    ],
    probes: &[
        Probe::new("dladdr", Role::Lookup(Key::Address(FIRST))),
        Probe::new("dladdr1", Role::Lookup(Key::Address(FIRST))),
        // Where libdl's two jump to, in a libc that lacks them.
        Probe::new("_dl_addr", Role::Lookup(Key::Address(FIRST))).unless("dladdr"),
        Probe::new("dlsym", SYMBOL),
        Probe::new("dlvsym", SYMBOL),
        Probe::new("dlopen", Role::Lookup(Key::Library(FIRST))),
        Probe::new("dl_iterate_phdr", Role::Lookup(Key::None)),
        // These search as dladdr does, without calling it.
        Probe::new("backtrace_symbols", Role::Lookup(Key::None)),
        Probe::new("backtrace_symbols_fd", Role::Lookup(Key::None)),
    ],
    parts: &[Part { functions: &["_Unwind_*"], work: Work::LookingUp }],
    ..Runtime::EMPTY
};
