//! From single calls to the rows of a tick. Pure logic: no kernel, no clock, no files.

mod blocks;
mod collections;
mod cycles;
mod estimator;
mod exposure;
mod ledger;
mod pauses;
mod pool;
mod rows;
#[cfg(test)]
mod simulation;

pub use blocks::Blocks;
pub use collections::{Collections, HeapAfter, Opening};
pub use cycles::{Bump, Cycles, Object, RUN_LENGTH};
pub use estimator::{Estimator, Outside};
pub use exposure::Hit;
pub use pauses::{Marked, OpenPauses};
pub use rows::{Rows, Sample, What};
