//! Where to probe. A runtime is mostly data: how to recognise it, and its probe points by role.

mod block_probes;
mod boehm;
mod code_table;
mod custom;
mod description;
mod examiner;
mod glibc;
mod go;
mod hook;
pub mod hotspot;
mod inlined;
mod inspector;
mod interpreter;
mod jemalloc;
mod landmarks;
mod lifetimes;
mod loader;
mod locate;
mod locate_hooks;
mod malloc;
mod markers;
mod mimalloc;
mod module;
mod modules;
mod musl;
pub mod node;
mod options;
pub mod python;
mod recover;
pub mod ruby;
mod settings;
mod survey;
mod tcmalloc;
mod trap;
mod unsupported;
mod wrappers;

pub use block_probes::{BlockCall, BlockProbe};
pub use code_table::{CodeTable, ReadCodeTable};
pub use custom::CustomProbe;
pub use description::*;
pub use examiner::{Examination, Outcome};
pub use hook::{Edge, Hook, HookHit, MAX_VALUES, Place, Value};
pub use inlined::{InlinedAllocator, InlinedCopy};
pub use inspector::*;
pub use interpreter::SourceCode;
pub use landmarks::{Inside, Landmark};
pub use lifetimes::{Contents, Mutability, Object, ObjectReader, Sight};
pub use markers::*;
pub use module::{Class, Module, ModuleId};
pub use modules::{Code, Modules};
pub use options::ProbeOptions;
pub use settings::limits;
pub use survey::{Candidate, survey};
pub use trap::{Located, Trap};
pub use unsupported::unsupported_runtime;
pub use wrappers::{
    is_go_library, is_installed_library, is_own_allocator, is_standard_library, is_wrapper,
};

/// Why none of these files has a probe.
pub fn nothing_to_probe<'a>(modules: impl Iterator<Item = &'a std::sync::Arc<Module>>) -> String {
    let unreadable = modules.filter(|module| module.probes.is_empty()).flat_map(|it| &it.runtimes);
    let reason = unreadable.flat_map(|found| &found.missing).next().map_or(
        "it has no allocator, collector or loader that gcprobe knows; a stripped static binary \
         needs its debug symbols, or name a function with --probe",
        String::as_str,
    );
    format!("nothing to probe: {reason}")
}

/// In a file that holds several, a function belongs to the first that lists it.
static RUNTIMES: &[&Runtime] = &[
    &boehm::BOEHM,
    &glibc::GLIBC,
    &jemalloc::IN_RUST,
    &jemalloc::PREFIXED,
    &jemalloc::JEMALLOC,
    &mimalloc::MIMALLOC,
    &tcmalloc::TCMALLOC,
    &tcmalloc::GOOGLES,
    &musl::MUSL,
    &jemalloc::STRIPPED,
    &malloc::UNKNOWN,
    &go::GO,
    &hotspot::HOTSPOT,
    &loader::LOADER,
    &node::NODE,
    &python::PYTHON,
    &ruby::RUBY,
];
