//! Which processes to trace, and what can be read of them from outside.

mod changes;
mod debug_files;
mod debuginfod;
mod files;
mod launch;
mod libraries;
mod process;
mod selector;

pub use changes::{Change, Changes};
pub use debug_files::{DebugFiles, DebugInfo};
pub use files::{FileId, reopen_regular};
pub use launch::{Launch, Launched};
pub use libraries::binary_with_libraries;
pub use process::{Mapping, Process, all_pids};
pub use selector::{Selector, Target, read_binary};
