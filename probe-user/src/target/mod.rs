//! Which processes to trace, and what can be read of them from outside.

pub mod cgroup;
mod changes;
mod debug_files;
mod debuginfod;
mod file_limit;
mod files;
mod holder;
mod launch;
mod libraries;
mod mapping;
mod pages;
mod pidfd;
mod priority;
mod process;
mod resources;
mod root;
mod selector;
mod tracer;

pub use changes::{Change, Changes};
pub use debug_files::{DebugFiles, DebugInfo};
pub use file_limit::{FileLimit, has_spare_files};
pub use files::{FileId, open_regular_in, reopen_regular};
pub use holder::{Hold, Holder, may_exec};
pub use launch::{Launch, Launched};
pub use libraries::binary_with_libraries;
pub use mapping::Mapping;
pub use pages::{Page, Pages, read_page_map};
pub use pidfd::PidFd;
pub use priority::Ceiling;
pub use process::{Process, all_pids};
pub use resources::KernelCounts;
pub use root::open_root;
pub use selector::{Selector, Target, read_binary};
