//! What the user asked for, as far as it changes the probes.

use std::path::PathBuf;

use super::CustomProbe;

#[derive(Clone, Default)]
pub struct ProbeOptions {
    pub min_size: u64,
    /// Take the cheapest trap, although estimates are calibrated on a dearer one.
    pub prefers_branches: bool,
    pub frees: bool,
    /// Also find the probes that tell where sampled blocks are.
    pub samples_blocks: bool,
    pub debug_folders: Vec<PathBuf>,
    pub custom: Vec<CustomProbe>,
}
