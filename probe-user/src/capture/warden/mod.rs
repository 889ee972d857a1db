//! A small process of high priority that owns every link, and keeps their cost in the budget.
//!
//! It is apart from gcprobe, in a session of its own, so that nothing that stops, blocks or
//! starves gcprobe can leave a hot probe armed. It ends when its socket closes, however gcprobe
//! ended, and the kernel then removes the probes.

mod client;
mod governor;
mod links;
mod process;
mod protocol;
#[cfg(test)]
mod simulation;

pub use client::Warden;
pub use process::{WardenArgs, run};
pub use protocol::{Command, Coverage, Pace, ProbeKey, ProbeSpec, Report};
