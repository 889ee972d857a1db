//! Ticks and their sums: the model that capture writes and every later stage reads.
//!
//! Nothing here knows whether a tick is live or recorded, and nothing here does I/O.

mod accuracy;
mod catalog;
mod collector;
mod distribution;
mod excerpt;
mod group;
#[cfg(test)]
pub mod scenario;
mod selection;
mod tick;
mod totals;
mod tree;

pub use accuracy::*;
pub use catalog::*;
pub use collector::*;
pub use distribution::*;
pub use excerpt::*;
pub use group::*;
pub use selection::*;
pub use tick::*;
pub use totals::*;
pub use tree::*;

pub const SECOND_NS: u64 = 1_000_000_000;
