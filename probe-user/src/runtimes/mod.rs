//! Where to probe. A runtime is mostly data: how to recognise it, and its probe points by role.

mod boehm;
mod description;
mod glibc;
mod hotspot;
mod inspector;
mod interpreter;
mod loader;
mod locate;
mod module;
mod node;
mod python;
mod recover;
mod ruby;
mod signals;
mod survey;
mod tap;
mod wrappers;

pub use description::*;
pub use inspector::*;
pub use interpreter::SourceCode;
pub use locate::{Edge, Located, Trap};
pub use module::{Class, Module, ModuleId, Modules, Wanted};
pub use signals::*;
pub use survey::{Candidate, survey};
pub use tap::{Tap, Value};
pub use wrappers::{is_standard_library, is_wrapper};

pub const NOTHING_TO_PROBE: &str = "nothing to probe: it has no allocator, collector or loader \
    that gcprobe knows (Boehm GC, glibc, HotSpot); a stripped static binary needs its debug symbols";

static RUNTIMES: &[&Runtime] = &[
    &boehm::BOEHM,
    &glibc::GLIBC,
    &hotspot::HOTSPOT,
    &loader::LOADER,
    &node::NODE,
    &python::PYTHON,
    &ruby::RUBY,
];
