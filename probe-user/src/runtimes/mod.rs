//! Where to probe. A runtime is mostly data: how to recognise it, and its probe points by role.

mod boehm;
mod code_table;
mod custom;
mod description;
mod glibc;
mod go;
mod hotspot;
mod inspector;
mod interpreter;
mod jemalloc;
mod loader;
mod locate;
mod malloc;
mod mimalloc;
mod module;
mod modules;
mod musl;
mod node;
mod python;
mod recover;
mod ruby;
mod signals;
mod survey;
mod tap;
mod tcmalloc;
mod wanted;
mod wrappers;

pub use code_table::{CodeTable, ReadCodeTable};
pub use custom::CustomProbe;
pub use description::*;
pub use inspector::*;
pub use interpreter::SourceCode;
pub use locate::{Edge, Located, Trap};
pub use module::{Class, Module, ModuleId};
pub use modules::Modules;
pub use signals::*;
pub use survey::{Candidate, survey};
pub use tap::{Tap, Value};
pub use wanted::Wanted;
pub use wrappers::{is_standard_library, is_wrapper};

pub const NOTHING_TO_PROBE: &str = "nothing to probe: it has no allocator, collector or loader \
    that gcprobe knows; a stripped static binary needs its debug symbols, or name a function with --probe";

/// In a file that holds several, a function belongs to the first that lists it.
static RUNTIMES: &[&Runtime] = &[
    &boehm::BOEHM,
    &glibc::GLIBC,
    &jemalloc::IN_RUST,
    &jemalloc::PREFIXED,
    &jemalloc::JEMALLOC,
    &mimalloc::MIMALLOC,
    &tcmalloc::TCMALLOC,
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
