//! A small process of high priority that owns every link, and keeps their cost in the budget.
//!
//! It is apart from gcprobe, in a session of its own, so that nothing that stops, blocks or
//! starves gcprobe can leave a hot probe armed. It ends when its socket closes, however gcprobe
//! ended, and the kernel then removes the probes.

mod actions;
mod client;
mod closer;
mod debuggers;
mod governor;
mod links;
mod pace;
mod population;
mod process;
mod protocol;
mod schedule;
mod target;

pub use client::Warden;
#[cfg(test)]
pub use governor::{Action, Governor};
pub use process::{WardenArgs, run};
pub use protocol::{Command, Coverage, ProbeKey, ProbeKind, ProbeSpec, Report, Window};
pub use schedule::IDLE_SHARE;
