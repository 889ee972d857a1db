//! From single calls to the rows of a tick. Pure logic: no kernel, no clock, no files.

mod blocks;
mod calls;
mod counter;
mod cycles;
mod dense;
mod estimator;
mod exposure;
mod pauses;
mod probe_rates;
mod rows;
mod sample;
mod sampled_pauses;
mod survivors;
mod volumes;

pub use blocks::Blocks;
pub use cycles::{Bump, Cycles, Object, RUN_LENGTH, Unshared};
pub use dense::{AllocatorPath, AllocatorSample, DenseCalls};
pub use estimator::Estimator;
pub use exposure::Hit;
pub use pauses::{MarkerHit, PauseTracker};
pub use probe_rates::{PeerRates, TickEnd};
pub use rows::Rows;
pub use sample::{LARGE_REQUEST_BYTES, Sample, What};
pub use survivors::{Change, Fate, Fingerprint, Look, Pool, SampledBlock, Survivors, Usage, Young};
pub use volumes::SizedSite;

/// The calls in this time before a disarming may be a burst that caused it, and is over.
pub const DISARMING_BURST_NS: u64 = 20_000_000;
