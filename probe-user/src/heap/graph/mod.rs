//! What the readers of heaps with known classes and fields share: the order of marking, and its sums.

pub mod gray;
pub mod paths;
pub mod rows;
pub mod tally;

pub type ClassId = u32;
