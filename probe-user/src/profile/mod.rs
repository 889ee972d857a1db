//! Ticks and their sums: the model that capture writes and every later stage reads.
//!
//! Nothing here knows whether a tick is live or recorded, and nothing here does I/O.

mod accuracy;
mod catalog;
mod collector;
mod distribution;
mod excerpt;
mod folding;
mod group;
mod history;
mod interval;
mod load;
mod memory;
mod owner;
mod row;
mod sampled;
#[cfg(test)]
pub mod scenario;
mod selection;
mod summary;
mod sums;
mod tick;
mod tree;
mod vitals;

pub use accuracy::*;
pub use catalog::*;
pub use collector::*;
pub use distribution::*;
pub use excerpt::*;
pub use group::*;
pub use history::*;
pub use interval::*;
pub use load::*;
pub use memory::*;
pub use owner::*;
pub use row::*;
pub use sampled::*;
pub use selection::*;
pub use summary::*;
pub use sums::*;
pub use tick::*;
pub use tree::*;
pub use vitals::*;

pub const SECOND_NS: u64 = 1_000_000_000;
