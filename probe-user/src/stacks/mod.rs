//! From copied stack bytes to named frames.
//!
//! Unwinding runs beside the rings and must keep up with them, so it yields only numbers. Naming
//! reads debug information, which can take seconds, and runs on a thread of its own.

mod dwarf;
#[cfg(test)]
mod hostile;
mod line_tables;
mod lines;
mod namer;
mod path;
mod perf_map;
mod source;
mod space;
mod suspended;
mod table;
mod unwind;

pub use namer::{Namer, Unnamed};
pub use path::Path;
pub use perf_map::PerfMap;
pub use source::SourceNames;
pub use space::AddressSpace;
pub use table::{LocationId, RawSite, StackKey, Stacks};
pub use unwind::{Ending, Snapshot, Walk};
